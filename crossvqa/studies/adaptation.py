"""The adaptation study: CrossVQA's Tables 7 and 11, and its Figure 7."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from crossvqa.config.recipe import Recipe
from crossvqa.data.prepared import DataDir
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.question_set import Predictions, QuestionSet
from crossvqa.diagnosis.result import QUESTION_ONLY, Model, Rival, diagnose_scores
from crossvqa.diagnosis.scores import Scores
from crossvqa.errors import InputError
from crossvqa.preparation.data_folder import prepare_sources
from crossvqa.preparation.named_sources import read_sources
from crossvqa.runs import own_models
from crossvqa.runs.model_folders import read_task, train_in
from crossvqa.runtime import paths, storage
from crossvqa.scenes.sources import Scenes, write_auxiliary
from crossvqa.studies.adaptation_rows import AUXILIARY_KINDS, PLAIN, ROWS, Adaptation, Row
from crossvqa.studies.experiment import Experiment, hold_back_val, list_captioned, read_captions
from crossvqa.tasks.location import open_data
from crossvqa.tasks.registry import name_task
from crossvqa.training.batches import TrainingData, select
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training
from crossvqa.training.task_data import join_auxiliary, read_auxiliary

_Trained = tuple[SavedModel, dict[str, Any]]

_log = logging.getLogger(__name__)


def study_adaptation(experiment: Experiment) -> dict[str, Any]:
    """Trains each chosen row on the home source, and measures it on every split."""
    experiment.check_classifiers()
    recipe, settings = experiment.load_settings(Adaptation, "models/vilbert_small.gin")
    chosen = experiment.choose_rows([*ROWS, *map(Row, settings.own_rows)])
    run = experiment.run
    home, validated = run.summary["home"], run.validated
    kept = QuestionSet.of([validated.get(split.name, split) for split in run.grid], {}).kept
    question_set = QuestionSet(kept, kept, run.question_set.select(home).real)

    def predict(saved: SavedModel) -> Predictions:
        return own_models.predict(saved, question_set, run.data, recipe)

    with storage.lock(experiment.folder):
        models = _Models(experiment, recipe, settings)
        left_out = {row.name: reason for row in chosen if (reason := models.find_obstacle(row))}
        rivals = {QUESTION_ONLY: predict(SavedModel(run.folder / "models" / QUESTION_ONLY))}
        rivals[PLAIN.name] = predict(models.train(PLAIN)[0])
        measured = []
        for row in chosen:
            if row.name in left_out:
                continue
            _log.info("Row %s", row.name)
            saved, details = models.train(row)
            predictions = rivals[row.name] if row == PLAIN else predict(saved)
            others = {
                name: Rival(Scores(question_set, theirs, "normalized"), home)
                for name, theirs in rivals.items()
                if name != row.name
            }
            scores = Scores(question_set, predictions, "normalized")
            found = diagnose_scores(Model(row.name, "", home), scores, Evidence(), others)
            measured.append(
                {"name": row.name, **_keep_figures(found), "paper": row.paper, **details}
            )
        result = {
            "home": home,
            "size": settings.size,
            "steps": settings.training.steps,
            "pre_training": models.captioned or None,
            "splits": {s.name: "validated" if s.name in validated else "raw" for s in run.grid},
            "rows": measured,
            "left_out": left_out,
        }
        storage.write_manifest(experiment.folder / "results.json", **result)
    return result


def _keep_figures(found: Mapping[str, Any]) -> dict[str, Any]:
    figures = {name: split["accuracy"] for name, split in found["splits"].items()}
    return {
        "figures": figures | {part: found["shift"][part] for part in ("image", "language")},
        "real": {name: source["accuracy"] for name, source in found["real"].items()},
        "comparisons": found["comparisons"],
    }


class _Models:
    """The study's models. A stage that rows share is trained once."""

    def __init__(self, experiment: Experiment, recipe: Recipe, settings: Adaptation) -> None:
        self._experiment, self.recipe, self.settings = experiment, recipe, settings
        self.folder, self.run = experiment.folder, experiment.run
        self.captioned = list_captioned(self.run.data)
        self._home = self.run.summary["home"]
        self._pre_trained = functools.cache(self._pre_train)
        self.train = functools.cache(self._train)

    def find_obstacle(self, row: Row) -> str | None:
        """Returns why the row cannot be trained, if it cannot."""
        if row.auxiliary and row.auxiliary not in self._auxiliary_data.sources:
            return f"no source is named {row.auxiliary}; see Adaptation.auxiliary_data"
        if row.is_fine_tuned and not self._second_source:
            return "no second source has training questions with images and answers"
        return None

    def _configure_training(self, architecture: str) -> Training:
        file = f"models/{architecture}_{self.settings.size}.gin"
        training = self._experiment.load_settings(Adaptation, file)[1].training
        stored = self.recipe.preparation.featurizer.num_regions
        return _replace_model(training, num_regions=min(training.model.num_regions, stored))

    def _train(self, row: Row) -> _Trained:
        """Returns the model, and what the result says of its training."""
        if own := self.settings.own_rows.get(row.name):
            return self._fit(row.name, own, self._read_questions(self._home, own), None), {}
        training = self._configure_training(row.architecture)
        lengths = training.feature_lengths or self.recipe.classifier.feature_lengths
        training = dataclasses.replace(training, feature_lengths=lengths)
        if row.is_fine_tuned:
            second, start = (
                self._read_questions(str(self._second_source), training),
                self.train(PLAIN),
            )
            return self._fit(row.name, training, second, start[0]), {"source": self._second_source}
        data, initial = (
            self._read_questions(self._home, training),
            self._pre_trained(row.architecture),
        )
        if row.contrastive:
            return self._fit_best_margin(row, training, data, initial)
        if not row.auxiliary:
            return self._fit(row.name, training, data, initial), {}
        kind = AUXILIARY_KINDS[row.auxiliary]
        name = name_task(kind, row.auxiliary)
        auxiliary = self._read_auxiliary(name)
        if row.is_transfer:
            first = _replace_model(training, objective=kind)
            head = self._fit(f"_{row.auxiliary}", first, hold_back_val(auxiliary), initial)
            saved = self._fit(row.name, training, data, head)
        else:
            training = dataclasses.replace(training, auxiliary_task=name)
            saved = head = self._fit(row.name, training, join_auxiliary(data, auxiliary), initial)
        return saved, {"auxiliary": {"task": name, **self._measure(head, auxiliary)}}

    def _fit_best_margin(
        self, row: Row, training: Training, data: TrainingData, initial: SavedModel | None
    ) -> _Trained:
        tried = {}
        for margin in self.settings.margins:
            changed = _replace_model(training, contrastive=row.contrastive, margin=margin)
            tried[margin] = self._fit(f"{row.name}-{margin}", changed, data, initial)
        merits = {m: self._measure(saved, data).get("accuracy", 0) for m, saved in tried.items()}
        best = max(merits, key=merits.__getitem__)
        return tried[best], {"margin": best}

    def _pre_train(self, architecture: str) -> SavedModel | None:
        if not self.captioned:
            return None
        training = dataclasses.replace(
            _replace_model(self._configure_training(architecture), objective="caption"),
            feature_lengths=self.recipe.generator.feature_lengths,
            monitor="loss",
        )
        data = read_captions(self.run.data, training)
        return self._fit(f"_captions-{architecture}", training, data, None)

    def _fit(
        self, name: str, training: Training, data: TrainingData, initial: SavedModel | None
    ) -> SavedModel:
        return train_in(self.folder / name, training, data, self.recipe.partitioning, initial)

    def _measure(self, saved: SavedModel, data: TrainingData) -> dict[str, float]:
        mesh, size = self.recipe.partitioning.build_mesh(), self.settings.training.batch_size
        asked = [task for task in data.val if len(task)]
        return (
            saved.build_runner(data.bank, mesh, size).compute_metrics(asked[0].columns)
            if asked
            else {}
        )

    def _read_questions(self, source: str, training: Training) -> TrainingData:
        data = read_task(self.run.data, name_task("vqa", source), training)
        return hold_back_val(data)

    def _read_auxiliary(self, name: str) -> TrainingData:
        """Reads a task without the images that the grid asks about, as GQA shares COCO's."""
        data = read_auxiliary(self._auxiliary_data, name)
        sources = self.run.sources.values()
        held_out = [p.key.encode() for s in sources for p in s.images.values() if not p.trained]
        is_free = ~np.isin(data.bank.keys, held_out)
        train = [
            dataclasses.replace(task, columns=select(task.columns, is_free[task.columns["row"]]))
            for task in data.train
        ]
        if not any(map(len, train)):
            raise InputError(f"{name}: no training examples")
        return dataclasses.replace(data, train=train)

    @functools.cached_property
    def _auxiliary_data(self) -> DataDir:
        scenes = storage.read_manifest(self.run.folder / "scenes" / "scenes.json").get("scenes")
        if named := self.settings.auxiliary_data:
            data = DataDir(open_data(paths.as_path(named)).folder)
        elif scenes:
            drawn: Scenes = storage.rebuild(scenes)
            read = read_sources(write_auxiliary(drawn, self.folder / "_scenes"), None, None, (), [])
            data = prepare_sources(read, self.folder / "_data", self.recipe.preparation)
        else:
            return self.run.data
        data.vocabulary = self.run.data.vocabulary  # The shared layers read one kind of word piece.
        return data

    @functools.cached_property
    def _second_source(self) -> str | None:
        def can_be(name: str) -> bool:
            source = self.run.data.open_source(name)
            examples = source.read_examples("train")
            return any(e.question and e.answers and e.image_id in source.images for e in examples)

        named = self.settings.second_source
        others = [named] if named else [s for s in self.run.summary["styles"] if s != self._home]
        return next(filter(can_be, others), None)


def _replace_model(training: Training, **fields: Any) -> Training:
    return dataclasses.replace(training, model=dataclasses.replace(training.model, **fields))  # type: ignore[type-var]
