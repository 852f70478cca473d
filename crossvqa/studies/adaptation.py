"""The adaptation study: CrossVQA's Tables 7 and 11, and its Figure 7."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from crossvqa.config.recipe import Recipe
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.question_set import Predictions, QuestionSet
from crossvqa.diagnosis.result import QUESTION_ONLY, Model, Rival, diagnose_scores
from crossvqa.diagnosis.scores import Scores
from crossvqa.runs import own_models
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import storage
from crossvqa.studies.adaptation_models import AdaptationModels, with_model
from crossvqa.studies.adaptation_rows import PLAIN, ROWS, Adaptation, Row
from crossvqa.studies.choosing import rows_named
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training

_log = logging.getLogger(__name__)


def study_adaptation(
    run: FinishedRun, rows: Sequence[str], configure: Callable[..., tuple[Recipe, Adaptation]]
) -> dict[str, Any]:
    """`configure` gives the settings, with any model file that it is given."""
    recipe, settings = configure("models/vilbert_small.gin")
    chosen = rows_named([*ROWS, *map(Row, settings.own_rows)], rows)
    home, validated = run.summary["home"], run.validated
    question_set = QuestionSet.of([validated.get(split.name, split) for split in run.grid], {})
    real = run.question_set.select(run.summary["home"]).real
    question_set = QuestionSet(question_set.kept, question_set.kept, real)

    def training_of(architecture: str) -> Training:
        training = configure(f"models/{architecture}_{settings.size}.gin")[1].training
        stored = recipe.preparation.featurizer.num_regions
        return with_model(training, num_regions=min(training.model.num_regions, stored))

    def answers(saved: SavedModel) -> Predictions:
        return own_models.predict(saved, question_set, run.data, recipe)

    with storage.lock(folder := run.folder / "studies" / "adaptation"):
        models = AdaptationModels(folder, run, recipe, settings, training_of)
        left_out = {row.name: reason for row in chosen if (reason := models.obstacle(row))}
        rivals = {QUESTION_ONLY: answers(SavedModel(run.folder / "models" / QUESTION_ONLY))}
        rivals[PLAIN.name] = answers(models.train(PLAIN)[0])
        measured = []
        for row in (row for row in chosen if row.name not in left_out):
            _log.info("Row %s", row.name)
            saved, details = models.train(row)
            predictions = rivals[row.name] if row == PLAIN else answers(saved)
            others = {n: Rival(theirs, home) for n, theirs in rivals.items() if n != row.name}
            scores = Scores(question_set, predictions, "normalized")
            found = diagnose_scores(Model(row.name, "", home), scores, Evidence(), others)
            measured.append({"name": row.name, **_kept(found), "paper": row.paper, **details})
        result = {
            "home": home,
            "size": settings.size,
            "steps": settings.training.steps,
            "pre_training": models.captioned or None,
            "splits": {s.name: "validated" if s.name in validated else "raw" for s in run.grid},
            "rows": measured,
            "left_out": left_out,
        }
        storage.write_manifest(folder / "results.json", **result)
    return result


def _kept(found: Mapping[str, Any]) -> dict[str, Any]:
    figures = {name: split["accuracy"] for name, split in found["splits"].items()}
    return {
        "figures": figures | {part: found["shift"][part] for part in ("image", "language")},
        "real": {name: source["accuracy"] for name, source in found["real"].items()},
        "comparisons": found["comparisons"],
    }
