"""A run's results: each model's predictions, and the diagnosis that follows from them."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.evaluation.diagnosis import diagnosis
from crossvqa.evaluation.question_set import Predictions, QuestionSet
from crossvqa.evaluation.scores import Scores
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import released, storage

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StoredAnswers:
    """What a model answered. All else in a result follows from this and the run's verdicts.

    Attributes:
        downloads: The hub's models that answered, each as `NAME@COMMIT`.
    """

    name: str
    model: str
    home: str
    predictions: Predictions
    rule: str = "normalized"
    max_images: int | None = None
    downloads: Sequence[str] = ()

    def covers(self, question_set: QuestionSet) -> bool:
        return all(
            item.id in self.predictions for items in question_set.kept.values() for item in items
        )


def current_answers(run: FinishedRun) -> dict[str, StoredAnswers]:
    """Those that were made on the run's present splits."""
    fields, current = {field.name for field in dataclasses.fields(StoredAnswers)} - {"name"}, {}
    for name, result in run.results().items():
        stored = StoredAnswers(name, **{key: result[key] for key in fields & result.keys()})
        if stored.covers(run.question_set.limited(stored.max_images)):
            current[name] = stored
        else:
            _log.info("Leaving out %s, which answered older splits; diagnose it again", name)
    return current


def diagnosed(
    run: FinishedRun,
    stored: StoredAnswers,
    others: Mapping[str, StoredAnswers],
    half_width: float | None = None,
) -> dict[str, Any]:
    question_set = run.question_set.limited(stored.max_images)
    rivals = {
        n: o.predictions for n, o in others.items() if n != stored.name and o.covers(question_set)
    }
    scores = Scores(question_set, stored.predictions, stored.rule, run.truth)
    homes = {name: other.home for name, other in others.items()}
    found = diagnosis(scores, stored.name, stored.model, stored.home, rivals, half_width, homes)
    return found | {"downloads": list(stored.downloads)}


def save(run: FinishedRun, stored: StoredAnswers, result: dict[str, Any]) -> None:
    storage.write_manifest(
        run.results_folder / f"{stored.name}.json", **result | released.with_old_keys(vars(stored))
    )
