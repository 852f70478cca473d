"""A run's results: each model's predictions, and the diagnosis that follows from them."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from crossvqa import storage
from crossvqa.evaluation.diagnosis import diagnosis
from crossvqa.evaluation.exam import Exam, Predictions
from crossvqa.evaluation.marking import Marking
from crossvqa.pipeline.finished import FinishedRun

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sitting:
    """What a model answered. All else in a result follows from this and the run's verdicts."""

    name: str
    model: str
    home: str
    predictions: Predictions
    rule: str = "normalized"
    max_pictures: int | None = None

    def covers(self, exam: Exam) -> bool:
        return all(item.id in self.predictions for items in exam.kept.values() for item in items)


def stored_sittings(run: FinishedRun) -> dict[str, Sitting]:
    """Those that were made on the run's present splits."""
    names, current = [field.name for field in dataclasses.fields(Sitting)], {}
    for name, result in run.results().items():
        sitting = Sitting(name, *(result[key] for key in names[1:]))
        if sitting.covers(run.exam.limited(sitting.max_pictures)):
            current[name] = sitting
        else:
            _log.info("Leaving out %s, which answered older splits; diagnose it again", name)
    return current


def diagnosed(
    run: FinishedRun,
    sitting: Sitting,
    others: Mapping[str, Sitting],
    half_width: float | None = None,
) -> dict[str, Any]:
    exam = run.exam.limited(sitting.max_pictures)
    rivals = {n: o.predictions for n, o in others.items() if n != sitting.name and o.covers(exam)}
    marking = Marking(exam, sitting.predictions, sitting.rule, run.truth)
    return diagnosis(marking, sitting.name, sitting.model, sitting.home, rivals, half_width)


def save(run: FinishedRun, sitting: Sitting, result: Mapping[str, Any]) -> None:
    storage.write_manifest(
        run.results_folder / f"{sitting.name}.json", **{**result, **vars(sitting)}
    )
