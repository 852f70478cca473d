"""The polarity study: Jolly et al.'s Tables I to III and Figures 1 and 7, and a row with twins."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from crossvqa.config.recipe import Recipe
from crossvqa.data.tables.json_files import read_json
from crossvqa.errors import InputError
from crossvqa.metrics.accuracy import vqa_accuracy
from crossvqa.metrics.diversity import count_mentions, measure_coverage
from crossvqa.metrics.intervals import Estimate, Resampler, average_seeds, to_intervals
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, storage
from crossvqa.studies.choosing import rows_named
from crossvqa.studies.polarity_models import PolarityModels
from crossvqa.text.answers import POLAR, rank_answers

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Polarity:
    """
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


def study_polarity(
    run: FinishedRun, recipe: Recipe, rows: Sequence[str], settings: Polarity
) -> dict[str, Any]:
    chosen, home = rows_named(ROWS, rows), run.summary["home"]
    listed = _listed_answers(settings.answers_file)
    with storage.lock(folder := run.folder / "studies" / "polarity"):
        models = PolarityModels(folder, run.data, home, recipe)
        answers = [answer for answer in run.data.vocabulary.answers if answer not in POLAR]
        # Table III goes by the questions that Φ was trained on.
        trained = count_mentions(answers, models.polar_questions())
        covered = [answer for answer in trained if trained[answer]][: settings.best_covered]
        scorer = _Scorer(models, set(covered), len(answers), settings.seeds)
        estimates = {row.name: scorer.accuracies(row) for row in chosen}
        result = {
            "home": home,
            "seeds": settings.seeds,
            "rows": [scorer.described(row, estimates[row.name]) for row in chosen],
            "differences": _differences(estimates),
            "confusion": scorer.confusion() if any(row.f == "all" for row in chosen) else None,
            **_of_text(run, listed or answers, len(covered)),
        }
        storage.write_manifest(folder / "results.json", **result)
    return result


class _Scorer:
    def __init__(
        self, models: PolarityModels, covered: set[str], num_answers: int, seeds: int
    ) -> None:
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

    def accuracies(self, row: Row) -> list[Estimate]:
        """One for each seed."""
        if not (row.phi and row.f and (asked := self._sets[row.asked]).any()):
            return []
        _log.info("Row %s", row.name)
        estimates = []
        for seed in self._seeds:
            pairs = zip(self._models.answers(row.phi, row.f, seed), self._references, strict=True)
            scores = np.array([vqa_accuracy(*pair) for pair in pairs])
            images = list(self._images[asked])
            estimates.append(self._resampler.mean(scores[asked], images, row.name))
        return estimates

    def described(self, row: Row, estimates: Sequence[Estimate]) -> dict[str, Any]:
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

    def confusion(self) -> dict[str, Any]:
        """By the true polarity, the percentage of all questions given a polar answer, or not."""
        said = np.isin([self._models.answers("all", "all", seed) for seed in self._seeds], POLAR)
        ours = {
            name: [100 * float(np.mean(self._sets[name] & given)) for given in (said, ~said)]
            for name in ("polar", "nonpolar")
        }
        return {"figures": ours, "paper": _PAPER_CONFUSION}


def _differences(estimates: Mapping[str, Sequence[Estimate]]) -> dict[str, Any]:
    """The paper's claims, each paired by image and seed."""
    return {
        f"{first} minus {second}": to_intervals(
            average_seeds(list(np.subtract(estimates[first], estimates[second])))
        )
        for first, second in _COMPARED
        if estimates.get(first) and estimates.get(second)
    }


def _of_text(run: FinishedRun, answers: Sequence[str], best_covered: int) -> dict[str, Any]:
    """Figures 1 and 7, on all the home's training questions, with or without their images."""
    examples = run.training_questions(run.summary["home"])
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


def _listed_answers(file: str | None) -> list[str]:
    listed = read_json(paths.as_path(file)) if file else []
    if not isinstance(listed, list) or not all(isinstance(answer, str) for answer in listed):
        raise InputError(f"{file}: must be a JSON list of answers")
    return listed
