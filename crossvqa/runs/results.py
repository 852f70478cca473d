"""A run's results: each model's predictions, and the diagnosis that follows from them."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.chat.interface import UNANSWERED
from crossvqa.diagnosis import asking, verdicts
from crossvqa.diagnosis.altered import AlteredAnswers
from crossvqa.diagnosis.question_set import Predictions, QuestionSet
from crossvqa.diagnosis.real_drop import Evidence
from crossvqa.diagnosis.result import Model, Rival, diagnose_scores
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores, Truth
from crossvqa.metrics.accuracy import DEFAULT
from crossvqa.runs import inputs
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, storage
from crossvqa.vision.blobs import Blobs

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StoredAnswers:
    """What a model answered. All else in a result follows from this and the run's verdicts.

    Attributes:
        given_rule, source_rules: The rules that the user named.
        downloads: The hub's models that answered, each as `NAME@COMMIT`.
        origin: As `result_names.origin_of` gives it.
        tokens: What an endpoint counted.
        judge, judge_verdicts: As `judging.judged` gives them.
        altered: By foreign source, the fields of its `AlteredAnswers`.
        questions_digests: What the sources' ids asked, as `inputs.digest_real` gives it.
    """

    name: str
    model: str
    home: str
    predictions: Predictions
    given_rule: str | None = None
    max_images: int | None = None
    source_rules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    downloads: Sequence[str] = ()
    causes: asking.Causes = dataclasses.field(default_factory=dict)
    tokens: Mapping[str, int] | None = None
    judge: Mapping[str, Any] | None = None
    judge_verdicts: verdicts.Verdicts = dataclasses.field(default_factory=dict)
    origin: str | None = None
    altered: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    questions_digests: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def covers(self, question_set: QuestionSet) -> bool:
        return all(
            item.id in self.predictions for items in question_set.kept.values() for item in items
        )

    def is_current(self, whole: QuestionSet) -> bool:
        """Whether the questions that it answered are still those that have their ids."""
        asked = whole.select(self.home, self.max_images)
        now, then = inputs.digest_real(asked), self.questions_digests
        return self.covers(asked) and all(now.get(name, then[name]) == then[name] for name in then)

    def scores(self, whole: QuestionSet, truth: Truth | None = None) -> Scores:
        asked = whole.select(self.home, self.max_images).with_rules(self.source_rules)
        if self.max_images:  # Format 2 drew its sample with copies and training images in it.
            asked = asked.sampled_as(self.predictions)
        return Scores(asked, self.predictions, self.given_rule, truth or {}, self.judge_verdicts)


def current_answers(run: FinishedRun) -> dict[str, StoredAnswers]:
    """Those that were made on the run's present questions."""
    fields, current = {field.name for field in dataclasses.fields(StoredAnswers)} - {"name"}, {}
    for name, result in run.results().items():
        # Format 1 did not say whether the user had named the default rule.
        result.setdefault("given_rule", None if result["rule"] == DEFAULT else result["rule"])
        # Format 2 gave no prediction where the model had given no answer.
        causes = result.get("causes", {}).items()
        result["predictions"] |= {
            key: ""
            for key, (kind, _) in causes
            if kind in UNANSWERED and key in result["predictions"]
        }
        stored = StoredAnswers(name, **{key: result[key] for key in fields & result.keys()})
        if stored.is_current(run.question_set):
            current[name] = stored
        else:
            _log.info("Leaving out %s, which answered older questions; diagnose it again", name)
    return current


def open_sampler(run: FinishedRun | None) -> Sampler:
    """Returns one that keeps its embeddings in the user's cache, and in the run."""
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


def diagnosed(
    whole: QuestionSet,
    truth: Truth,
    stored: StoredAnswers,
    others: Mapping[str, StoredAnswers],
    sampler: Sampler,
    half_width: float | None = None,
) -> dict[str, Any]:
    scores = stored.scores(whole, truth)
    asked = scores.question_set
    rivals = {
        name: Rival(other.predictions, other.home)
        for name, other in others.items()
        if name != stored.name and other.covers(asked)
    }
    evidence = Evidence(sampler, {n: AlteredAnswers(**own) for n, own in stored.altered.items()})
    model = Model(stored.name, stored.model, stored.home)
    found = diagnose_scores(model, scores, evidence, rivals, half_width)
    found |= {
        "downloads": list(stored.downloads),
        "failures": asking.failures(
            stored.causes, {i.id: stored.predictions.get(i.id) for i in asked.items}
        ),
        "tokens": stored.tokens,
        "judge": stored.judge,
    }
    found["warnings"] += [
        *asking.notes(found),
        *(verdicts.notes(stored.judge) if stored.judge else ()),
    ]
    return found


def save(run: FinishedRun, stored: StoredAnswers, result: dict[str, Any]) -> None:
    storage.write_manifest(run.results_folder / f"{stored.name}.json", **result | vars(stored))
