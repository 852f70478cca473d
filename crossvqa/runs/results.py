"""A run's results: each model's answers, the diagnosis that follows from them, and their names.

A new result never takes the place of another model's, or of a fuller one. One that it
does replace is kept.
"""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.chat import addresses
from crossvqa.chat.specs import find_kind
from crossvqa.diagnosis import failures, gate, marking
from crossvqa.diagnosis.division import AlteredAnswers, Evidence, Result
from crossvqa.diagnosis.question_set import Predictions, QuestionSet
from crossvqa.diagnosis.result import Model, Rival, diagnose_scores
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores, Truth
from crossvqa.errors import InputError, spell_argument
from crossvqa.runs import history, inputs
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import formats, hosts, paths, storage
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.vision.blobs import Blobs

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StoredAnswers:
    """What a model answered. All else in a result follows from this and the run's verdicts.

    Attributes:
        given_rule, source_rules: The rules that the user named.
        downloads: The hub's models that answered, and the datasets just read, as `NAME@COMMIT`.
        origin: As `fingerprint_origin` gives it.
        tokens: What an endpoint counted.
        judge, judge_verdicts: As `marking.judge_replies` gives them.
        altered: By foreign source, the fields of its `AlteredAnswers`.
        questions_digests: What the sources' ids asked, as `inputs.digest_real` gives it.
        skips_grid: Whether a file answered only the sources' own questions of a run with a grid.
    """

    name: str
    model: str
    home: str
    predictions: Predictions
    given_rule: str | None = None
    max_images: int | None = None
    source_rules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    downloads: Sequence[str] = ()
    why_failed: failures.WhyFailed = dataclasses.field(default_factory=dict)
    tokens: Mapping[str, int] | None = None
    judge: Mapping[str, Any] | None = None
    judge_verdicts: marking.Verdicts = dataclasses.field(default_factory=dict)
    origin: str | None = None
    altered: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    questions_digests: Mapping[str, str] = dataclasses.field(default_factory=dict)
    skips_grid: bool = False

    @classmethod
    def from_result(cls, name: str, result: Result) -> "StoredAnswers":
        fields = {field.name for field in dataclasses.fields(cls)} - {"name"}
        return cls(name, **{key: result[key] for key in fields & result.keys()})

    def is_current(self, whole: QuestionSet) -> bool:
        """Says whether the questions that it answered are still those that have their ids."""
        asked = self.select(whole)
        now, then = inputs.digest_real(asked), self.questions_digests
        covers = all(item.id in self.predictions for own in asked.kept.values() for item in own)
        return covers and all(now.get(name, then[name]) == then[name] for name in then)

    def select(self, whole: QuestionSet) -> QuestionSet:
        """Returns the part of a run's questions that it is tested on."""
        asked = whole.select(self.home, self.max_images)
        return asked.without_grid() if self.skips_grid else asked

    def compute_scores(self, whole: QuestionSet, truth: Truth | None = None) -> Scores:
        """Returns its scores on the part of a run's questions that it was asked."""
        asked = self.select(whole).with_rules(self.source_rules).select_shown(self.predictions)
        if self.max_images:  # Format 2 drew its sample with copies and training images in it.
            asked = asked.select_sample(self.predictions)
        return Scores(asked, self.predictions, self.given_rule, truth or {}, self.judge_verdicts)


def read_current_answers(run: FinishedRun) -> dict[str, StoredAnswers]:
    """Returns, by name, the stored answers that were made on the run's present questions."""
    current = {}
    for name, result in run.read_results().items():
        stored = StoredAnswers.from_result(name, result)
        if stored.is_current(run.question_set):
            current[name] = stored
        else:
            _log.info("Leaving out %s, which answered older questions; diagnose it again", name)
    return current


def open_baseline(given: PathLike, run: Path | None) -> StoredAnswers:
    """Reads a result's answers from its file, or by its name in a run."""
    name, result = history.find_baseline(given, run and run / "results")
    return StoredAnswers.from_result(name, formats.upgrade_result(result))


def open_sampler(run: FinishedRun | None) -> Sampler:
    """Returns a sampler that keeps its embeddings in the user's cache, and in the run."""
    shared = paths.find_user_cache() / "embeddings"
    if not run:
        return Sampler(None, [shared])
    keys = {
        (name, image.image_id, image.path): image.key
        for name, source in run.sources.items()
        for image in source.images.values()
    }
    if run.summary.get("recipe") == "demo":  # It downloads nothing.
        return Sampler(Blobs(), [run.results_folder / "_embeddings"], keys)
    return Sampler(None, [run.results_folder / "_embeddings", shared], keys)


def compute_diagnosis(
    whole: QuestionSet,
    truth: Truth,
    stored: StoredAnswers,
    others: Mapping[str, StoredAnswers],
    sampler: Sampler,
    half_width: float | None = None,
    baseline: Result | None = None,
) -> dict[str, Any]:
    """Returns a model's result, compared with `others` on the questions that both answered.

    Args:
        baseline: What `gate.compare_with_baseline` found.
    """
    scores = stored.compute_scores(whole, truth)
    asked = scores.question_set
    rivals = {
        name: Rival(other.compute_scores(whole, truth), other.home)
        for name, other in others.items()
        if name != stored.name
    }
    evidence = Evidence(sampler, {n: AlteredAnswers(**own) for n, own in stored.altered.items()})
    model = Model(stored.name, stored.model, stored.home)
    found = diagnose_scores(model, scores, evidence, rivals, half_width)
    found |= {
        "downloads": list(stored.downloads),
        "failures": failures.count_failures(
            stored.why_failed, {i.id: stored.predictions.get(i.id) for i in asked.to_ask}
        ),
        "tokens": stored.tokens,
        "judge": stored.judge,
        "baseline": baseline,
    }
    found["findings"][:0] = gate.describe_gate(found)
    found["warnings"] += failures.describe_asking(found)
    if stored.judge:
        found["warnings"] += marking.describe_judge(stored.judge)
    return found


@hosts.on_lead
def save(run: FinishedRun, stored: StoredAnswers, result: dict[str, Any]) -> None:
    """Writes a result into the run, with the answers that it follows from."""
    history.keep_replaced(file := run.results_folder / f"{stored.name}.json", vars(stored))
    storage.write_manifest(file, **result | vars(stored))
    history.write_events(file, result)


def choose_name(spec: str) -> str:
    """Returns the name that a model's result has by default."""
    return _tidy(re.split("[:/]", spec.rstrip("/"))[-1])


def check_name(name: str) -> None:
    """Refuses a name that a result's file cannot have."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(
            f"{name!r} cannot name a result; give {spell_argument('name')} of letters, digits "
            "and _.-"
        )


def fingerprint_origin(files: Sequence[Path], spec: str, base_url: str | None) -> str | None:
    """Tells apart two files of one name, and two endpoints that serve one."""
    if files:
        return storage.fingerprint(
            *(file if paths.is_remote(file) else os.path.realpath(file) for file in files)
        )
    address = addresses.remove_secrets(addresses.resolve(base_url))
    is_elsewhere = find_kind(spec).is_endpoint and (base_url or address != addresses.OPENAI)
    return storage.fingerprint(address) if is_elsewhere else None


def find_free_name(
    new: StoredAnswers, results: Mapping[str, Result], file: Path | None, is_given: bool
) -> str:
    """Returns a name under which a result replaces no other model's.

    Two files or endpoints with one SPEC get two names, unless the user gave both the same.
    """
    if (earlier := results.get(new.name, {}).get("model", new.model)) != new.model:
        raise InputError(
            f"{new.name} is already the result of {earlier}; give another {spell_argument('name')}"
        )
    if is_given:
        return new.name
    names = _list_longer_names(new.name, file)
    return next(name for name in names if name not in results or _is_same_model(new, results[name]))


def find_lack(new: StoredAnswers, earlier: StoredAnswers | None) -> str | None:
    """Returns what an earlier result has that a new one would lose, as a clause."""
    if not earlier:
        return None
    if new.max_images and (not earlier.max_images or earlier.max_images > new.max_images):
        return "has a result on more images"
    if new.skips_grid and not earlier.skips_grid:
        return "has a result on the splits too"
    ours, theirs = map(_list_answers, (new, earlier))
    lost = sum((ours[key] is None) - (theirs[key] is None) for key in ours.keys() & theirs)
    return f"has a result with {lost:,} more answers" if lost > 0 else None


def _list_answers(stored: StoredAnswers) -> dict[Any, str | None]:
    altered = {
        (source, flaw, key): answer
        for source, found in stored.altered.items()
        for flaw, answers in found["answers"].items()
        for key, answer in answers.items()
    }
    return {**stored.predictions, **altered}


def _is_same_model(new: StoredAnswers, result: Result) -> bool:
    if result["model"] != new.model:
        return False
    if not new.model.startswith("file:"):
        return result.get("origin", new.origin) == new.origin
    return result.get("origin") == new.origin or result["predictions"] == new.predictions


def _list_longer_names(name: str, file: Path | None) -> Iterator[str]:
    yield name
    if file:
        name = f"{_tidy(file.parent.name)[:40]}_{name}".lstrip(".-")
        yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def _tidy(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)
