"""The polarity study: Jolly et al.'s Tables I to III and Figures 1 and 7, and a row with twins."""

import dataclasses
import functools
import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Array

from crossvqa.config.recipe import Recipe
from crossvqa.data.polar_twins import make_twin_examples
from crossvqa.data.prepared import NO_ROW, DataDir
from crossvqa.data.tables.json_files import read_json
from crossvqa.errors import InputError
from crossvqa.metrics.diversity import count_mentions, measure_coverage
from crossvqa.metrics.intervals import Estimate, Resampler, average_seeds, to_intervals
from crossvqa.metrics.published_rules import vqa_accuracy
from crossvqa.models.classifier import Classifier, ClassifierConfig, HeadConfig
from crossvqa.models.model import Batch, ModelConfig
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.model_folders import train_in
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.studies.experiment import Experiment, hold_back
from crossvqa.tasks.records import make_answering_records
from crossvqa.tasks.registry import name_task
from crossvqa.text.answers import POLAR, rank_answers
from crossvqa.training.batches import Columns, TaskData, TrainingData, select
from crossvqa.training.inference import Runner
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.task_data import TaskReader

_COMPARED = (
    ("upper-P", "joint-P"),
    ("upper-NP", "joint-NP"),
    ("upper-P", "cross-P"),
    ("upper-NP", "cross-NP"),
    ("twins-NP", "cross-NP"),
)
_PAPER_CONFUSION = {"polar": [37.59, 0.11], "nonpolar": [0.77, 61.53]}
_PAPER_MATCHED, _PAPER_POLAR = 73.87, 38.0
_NUM_COMMONEST = 20

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Polarity:
    """The polarity study's settings.

    Attributes:
        seeds: How many times each row is trained.
        best_covered: The size of Table III's first set of answers.
        answers_file: A JSON list of the answers whose coverage is counted, in place of the run's.
    """

    seeds: int = 3
    best_covered: int = 500
    answers_file: str | None = None

    def __post_init__(self) -> None:
        if min(self.seeds, self.best_covered) < 1:
            raise InputError("Polarity.seeds and Polarity.best_covered must be at least 1")


class Row(NamedTuple):
    """The questions that Φ and f are trained on, and that they are asked."""

    name: str
    phi: str | None
    f: str | None
    asked: str
    paper: float | None


ROWS = (
    Row("chance-P", None, None, "polar", 50.0),
    Row("chance-NP", None, None, "nonpolar", 0.03),
    Row("joint", "all", "all", "all", 62.4),
    Row("joint-P", "all", "all", "polar", 80.4),
    Row("joint-NP", "all", "all", "nonpolar", 51.4),
    Row("upper-P", "polar", "polar", "polar", 79.6),
    Row("upper-NP", "nonpolar", "nonpolar", "nonpolar", 51.6),
    Row("cross-P", "nonpolar", "polar", "polar", 75.8),
    Row("cross-NP", "polar", "nonpolar", "nonpolar", 28.7),
    Row("cross-NP-covered", "polar", "nonpolar", "covered", 40.0),
    Row("cross-NP-rest", "polar", "nonpolar", "rest", 14.0),
    Row("twins-NP", "twins", "nonpolar", "nonpolar", None),
)


def study_polarity(experiment: Experiment) -> dict[str, Any]:
    """Trains each chosen row's Φ and f on their kinds of question, and measures it on another."""
    experiment.check_classifiers()
    recipe, settings = experiment.load_settings(Polarity)
    run, chosen = experiment.run, experiment.choose_rows(ROWS)
    home, folder = run.summary["home"], experiment.folder
    listed = _read_answers(settings.answers_file)
    with storage.lock(folder):
        models = _Models(folder, run.data, home, recipe)
        answers = [answer for answer in run.data.vocabulary.answers if answer not in POLAR]
        # Table III goes by the questions that Φ was trained on.
        trained = count_mentions(answers, models.list_polar_questions())
        covered = [answer for answer in trained if trained[answer]][: settings.best_covered]
        scorer = _Scorer(models, set(covered), len(answers), settings.seeds)
        estimates = {row.name: scorer.estimate_accuracy(row) for row in chosen}
        result = {
            "home": home,
            "seeds": settings.seeds,
            "rows": [scorer.describe(row, estimates[row.name]) for row in chosen],
            "differences": _compute_differences(estimates),
            "confusion": scorer.count_confusion()
            if any(row.f == "all" for row in chosen)
            else None,
            **_measure_text(run, listed or answers, len(covered)),
        }
        storage.write_manifest(folder / "results.json", **result)
    return result


class _Models:
    """The study's classifiers, and new heads on their frozen Φ.

    Questions are `all`, `polar`, `nonpolar`, or `twins`: the polar ones and the others' twins.

    Attributes:
        val: The home's val questions. They pick no checkpoint.
    """

    def __init__(self, folder: Path, data: DataDir, home: str, recipe: Recipe) -> None:
        if not isinstance(network := recipe.classifier.model, ClassifierConfig):
            raise InputError("the study splits a ClassifierConfig, and this run has another model")
        self._folder, self._data, self._source = folder, data, data.open_source(home)
        self._recipe, self._network = recipe, network
        self._reader = TaskReader.open(
            data, name_task("vqa", home), recipe.classifier.feature_lengths
        )
        self._bank, ([train], [val]) = self._reader.read("train", "val")
        self._train, self.val = train.columns, val.columns
        if not len(val) or len(set(_is_polar(self._train))) < 2:
            raise InputError(f"{home} needs val questions, and both yes/no and other ones in train")
        self._answers: dict[tuple[str, str, int], list[str]] = {}

    def list_polar_questions(self) -> list[str]:
        return [text.decode() for text in self._select_questions("polar")["inputs_pretokenized"]]

    def predict(self, phi: str, f: str, seed: int) -> list[str]:
        """Returns f(Φ(x)) for the val questions, where each part trained on the kind named."""
        if (phi, f, seed) not in self._answers:
            saved, asked = self._fit(f"{phi}-{seed}", self._network, phi, seed), self.val
            if f != phi:
                runner = self._open_runner(saved)
                frozen = dataclasses.replace(runner, model=FrozenPhi(runner.model))  # type: ignore[arg-type]
                head = HeadConfig(
                    joint_width=self._network.joint_width,
                    head_width=self._network.head_width,
                    dropout_rate=self._network.dropout_rate,
                )
                saved = self._fit(f"{f}-on-{phi}-{seed}", head, f, seed, frozen)
                asked = _embed(asked, frozen)
            predictions = self._open_runner(saved).predict(asked)
            self._answers[phi, f, seed] = [
                saved.config.read(p, saved.vocabulary) for p in predictions
            ]
        return self._answers[phi, f, seed]

    def _fit(
        self, name: str, network: ModelConfig, kind: str, seed: int, frozen: Runner | None = None
    ) -> SavedModel:
        columns = self._select_questions(kind)
        columns = _embed(columns, frozen) if frozen else columns
        train, val = ([TaskData(kind, part)] for part in hold_back(columns))
        training = self._recipe.classifier
        training = dataclasses.replace(training, model=network, seed=training.seed + seed)
        data = TrainingData(train, val, self._bank, self._data.vocabulary)
        return train_in(self._folder / name, training, data, self._recipe.partitioning)

    def _select_questions(self, kind: str) -> Columns:
        is_polar = _is_polar(self._train)
        if kind == "all":
            return self._train
        if kind != "twins":
            return select(self._train, is_polar == (kind == "polar"))
        parts = [select(self._train, is_polar), self._twins]
        return {name: np.concatenate([p[name] for p in parts if name in p]) for name in self._train}

    @functools.cached_property
    def _twins(self) -> Columns:
        source = self._source
        examples = [e for e in source.read_examples("train") if e.image_id in source.images]
        twins, _ = make_twin_examples(examples, lambda e: source.labels[source.row(e.image_id)])
        if not twins:
            raise InputError(f"{source.name}: no open question has twins; leave out that row")
        records = make_answering_records(
            source, itertools.chain(*twins.values()), self._data.vocabulary
        )
        return self._reader.find_columns(records, self._bank)

    def _open_runner(self, saved: SavedModel) -> Runner:
        mesh = self._recipe.partitioning.build_mesh()
        return saved.build_runner(self._bank, mesh, self._recipe.classifier.batch_size)


class FrozenPhi(nnx.Module):
    """A classifier's Φ alone, whose prediction is the joint embedding."""

    def __init__(self, classifier: Classifier) -> None:
        self.phi = classifier.phi

    def predict(self, batch: Batch) -> dict[str, Array]:
        return {"phi": self.phi(batch, None)}


class _Scorer:
    """The scores of the models' answers, on each set of the val questions."""

    def __init__(self, models: _Models, covered: set[str], num_answers: int, seeds: int) -> None:
        self._models, self._num_answers, self._seeds = models, num_answers, range(seeds)
        val = models.val
        self._references = [[answer.decode() for answer in own] for own in val["answers"]]
        self._images = np.array([name.decode() for name in val["image_id"]])
        self._resampler = Resampler("val", self._images)
        tops = [top.decode() for top in val["targets_pretokenized"]]
        polar, is_covered = (np.array([t in known for t in tops]) for known in (POLAR, covered))
        self._sets = {
            "all": np.ones(len(tops), bool),
            "polar": polar,
            "nonpolar": ~polar,
            "covered": is_covered,
            "rest": ~polar & ~is_covered,
        }

    def estimate_accuracy(self, row: Row) -> list[Estimate]:
        """Returns an estimate for each seed."""
        if not (row.phi and row.f and (asked := self._sets[row.asked]).any()):
            return []
        _log.info("Row %s", row.name)
        estimates = []
        for seed in self._seeds:
            pairs = zip(self._models.predict(row.phi, row.f, seed), self._references, strict=True)
            scores = np.array([vqa_accuracy(answer, references) for answer, references in pairs])
            images = list(self._images[asked])
            estimates.append(self._resampler.mean(scores[asked], images, row.name))
        return estimates

    def describe(self, row: Row, estimates: Sequence[Estimate]) -> dict[str, Any]:
        estimate = average_seeds(estimates).clip(0, 100) if estimates else None
        if not row.phi:
            chance = 100 / (2 if row.asked == "polar" else max(self._num_answers, 1))
            estimate = np.full(2, chance)
        figures = {
            "accuracy": to_intervals(estimate),
            "questions": int(self._sets[row.asked].sum()),
        }
        paper = {"accuracy": row.paper} if row.paper else {}
        return row._asdict() | {"figures": figures, "paper": paper}

    def count_confusion(self) -> dict[str, Any]:
        """Returns, by true polarity, the percentage of all questions answered yes/no, or not."""
        said = np.isin([self._models.predict("all", "all", seed) for seed in self._seeds], POLAR)
        ours = {
            name: [100 * float(np.mean(self._sets[name] & given)) for given in (said, ~said)]
            for name in ("polar", "nonpolar")
        }
        return {"figures": ours, "paper": _PAPER_CONFUSION}


def _compute_differences(estimates: Mapping[str, Sequence[Estimate]]) -> dict[str, Any]:
    """Returns the differences that the paper claims, each paired by image and seed."""
    return {
        f"{first} minus {second}": to_intervals(
            average_seeds(list(np.subtract(estimates[first], estimates[second])))
        )
        for first, second in _COMPARED
        if estimates.get(first) and estimates.get(second)
    }


def _measure_text(run: FinishedRun, answers: Sequence[str], best_covered: int) -> dict[str, Any]:
    """Measures Figures 1 and 7 on all the home's training questions, with or without images."""
    examples = run.read_training_questions(run.summary["home"])
    tops = [(e.question, top) for e in examples for top in rank_answers(e.answers)[:1]]
    polar = [question for question, top in tops if top in POLAR]
    counts = count_mentions((answer for answer in answers if answer not in POLAR), polar)
    commonest = Counter(top for _, top in tops).most_common(_NUM_COMMONEST)
    return {
        "distribution": {
            "figures": {"polar_percent": 100 * len(polar) / len(tops)},
            "paper": {"polar_percent": _PAPER_POLAR},
            "answers": {answer: 100 * count / len(tops) for answer, count in commonest},
        },
        "coverage": {
            "figures": {"matched_percent": measure_coverage(counts)},
            "paper": {"matched_percent": _PAPER_MATCHED},
            "polar_questions": len(polar),
            "best_covered": best_covered,
            "mentions": counts,
        },
    }


def _read_answers(file: str | None) -> list[str]:
    listed = read_json(paths.as_path(file)) if file else []
    if not isinstance(listed, list) or not all(isinstance(answer, str) for answer in listed):
        raise InputError(f"{file}: must be a JSON list of answers")
    return listed


def _embed(columns: Columns, frozen: Runner) -> Columns:
    """Runs Φ once, so that training f reads neither images nor words."""
    phi = np.stack([output["phi"] for output in frozen.predict(columns)])
    return {**columns, "phi": phi, "row": np.full_like(columns["row"], NO_ROW)}


def _is_polar(columns: Columns) -> np.ndarray:
    return np.array([top.decode() in POLAR for top in columns["targets_pretokenized"]], bool)
