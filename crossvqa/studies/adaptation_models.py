"""Trains the adaptation study's models. A stage that rows share is trained once."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from crossvqa.config.recipe import Recipe
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.preparation.data_folder import prepare_sources
from crossvqa.preparation.named_sources import read_sources
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.model_folders import read_task, train_in
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.scenes.sources import Scenes, write_auxiliary
from crossvqa.studies import choosing
from crossvqa.studies.adaptation_rows import AUXILIARY_KINDS, PLAIN, Adaptation, Row
from crossvqa.tasks.location import open_data
from crossvqa.tasks.registry import name_task
from crossvqa.training.batches import TrainingData, select
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training
from crossvqa.training.task_data import join_auxiliary, read_auxiliary

Trained = tuple[SavedModel, dict[str, Any]]


@dataclasses.dataclass
class AdaptationModels:
    """`training_of` gives an architecture's settings."""

    folder: Path
    run: FinishedRun
    recipe: Recipe
    settings: Adaptation
    training_of: Callable[[str], Training]

    def __post_init__(self) -> None:
        self.captioned = choosing.captioned(self.run.data)
        self._home = self.run.summary["home"]
        self._pre_trained = functools.cache(self._pre_train)
        self.train = functools.cache(self._train)

    def obstacle(self, row: Row) -> str | None:
        """Why the row cannot be trained, if it cannot."""
        if row.auxiliary and row.auxiliary not in self._auxiliary_data.sources:
            return f"no source is named {row.auxiliary}; see Adaptation.auxiliary_data"
        if row.is_fine_tuned and not self._second_source:
            return "no second source has training questions with images and answers"
        return None

    def _train(self, row: Row) -> Trained:
        """Returns the model, and what the result says of its training."""
        if own := self.settings.own_rows.get(row.name):
            return self._fit(row.name, own, self._questions(self._home, own), None), {}
        training = self.training_of(row.architecture)
        lengths = training.feature_lengths or self.recipe.classifier.feature_lengths
        training = dataclasses.replace(training, feature_lengths=lengths)
        if row.is_fine_tuned:
            second, start = self._questions(str(self._second_source), training), self.train(PLAIN)
            return self._fit(row.name, training, second, start[0]), {"source": self._second_source}
        data, initial = self._questions(self._home, training), self._pre_trained(row.architecture)
        if row.contrastive:
            return self._with_best_margin(row, training, data, initial)
        if not row.auxiliary:
            return self._fit(row.name, training, data, initial), {}
        kind = AUXILIARY_KINDS[row.auxiliary]
        auxiliary = self._auxiliary(name := name_task(kind, row.auxiliary))
        if row.is_transfer:
            first = with_model(training, objective=kind)
            head = self._fit(f"_{row.auxiliary}", first, choosing.picking_apart(auxiliary), initial)
            saved = self._fit(row.name, training, data, head)
        else:
            training = dataclasses.replace(training, auxiliary_task=name)
            saved = head = self._fit(row.name, training, join_auxiliary(data, auxiliary), initial)
        return saved, {"auxiliary": {"task": name, **self._metrics(head, auxiliary)}}

    def _with_best_margin(
        self, row: Row, training: Training, data: TrainingData, initial: SavedModel | None
    ) -> Trained:
        tried = {}
        for margin in self.settings.margins:
            changed = with_model(training, contrastive=row.contrastive, margin=margin)
            tried[margin] = self._fit(f"{row.name}-{margin}", changed, data, initial)
        merits = {m: self._metrics(saved, data).get("accuracy", 0) for m, saved in tried.items()}
        best = max(merits, key=merits.__getitem__)
        return tried[best], {"margin": best}

    def _pre_train(self, architecture: str) -> SavedModel | None:
        if not self.captioned:
            return None
        training = dataclasses.replace(
            with_model(self.training_of(architecture), objective="caption"),
            feature_lengths=self.recipe.generator.feature_lengths,
            monitor="loss",
        )
        data = choosing.read_captions(self.run.data, training)
        return self._fit(f"_captions-{architecture}", training, data, None)

    def _fit(
        self, name: str, training: Training, data: TrainingData, initial: SavedModel | None
    ) -> SavedModel:
        return train_in(self.folder / name, training, data, self.recipe.partitioning, initial)

    def _metrics(self, saved: SavedModel, data: TrainingData) -> dict[str, float]:
        mesh, size = self.recipe.partitioning.mesh(), self.settings.training.batch_size
        asked = [task for task in data.val if len(task)]
        return saved.runner(data.bank, mesh, size).metrics(asked[0].columns) if asked else {}

    def _questions(self, source: str, training: Training) -> TrainingData:
        data = read_task(self.run.data, name_task("vqa", source), training)
        return choosing.picking_apart(data)

    def _auxiliary(self, name: str) -> TrainingData:
        """Without the images that the grid asks about: GQA and RefCOCOg share COCO's."""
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
            source = self.run.data.source(name)
            examples = source.examples("train")
            return any(e.question and e.answers and e.image_id in source.images for e in examples)

        named = self.settings.second_source
        others = [named] if named else [s for s in self.run.summary["styles"] if s != self._home]
        return next(filter(can_be, others), None)


def with_model(training: Training, **fields: Any) -> Training:
    return dataclasses.replace(training, model=dataclasses.replace(training.model, **fields))  # type: ignore[type-var]
