"""Trains the polarity study's classifiers, and new heads on their frozen Φ."""

import dataclasses
import functools
import itertools

import numpy as np
from flax import nnx
from jaxtyping import Array

from crossvqa.config.recipe import Recipe
from crossvqa.data.polar_twins import make_twin_examples
from crossvqa.data.prepared import NO_ROW, DataDir
from crossvqa.errors import InputError
from crossvqa.models.classifier import Classifier, ClassifierConfig, HeadConfig
from crossvqa.models.model import Batch, ModelConfig
from crossvqa.runs.model_folders import train_in
from crossvqa.runtime.paths import Path
from crossvqa.studies.choosing import held_back
from crossvqa.tasks.records import make_answering_records
from crossvqa.tasks.registry import name_task
from crossvqa.text.answers import POLAR
from crossvqa.training.batches import Columns, TaskData, TrainingData, select
from crossvqa.training.inference import Runner
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.task_data import TaskReader


class PolarityModels:
    """Questions are `all`, `polar`, `nonpolar`, or `twins`: the polar ones and the others' twins.

    Attributes:
        val: The home's val questions. They pick no checkpoint.
    """

    def __init__(self, folder: Path, data: DataDir, home: str, recipe: Recipe) -> None:
        if not isinstance(network := recipe.classifier.model, ClassifierConfig):
            raise InputError("the study splits a ClassifierConfig, and this run has another model")
        self._folder, self._data, self._source = folder, data, data.source(home)
        self._recipe, self._network = recipe, network
        self._reader = TaskReader.open(
            data, name_task("vqa", home), recipe.classifier.feature_lengths
        )
        self._bank, ([train], [val]) = self._reader.read("train", "val")
        self._train, self.val = train.columns, val.columns
        if not len(val) or len(set(_is_polar(self._train))) < 2:
            raise InputError(f"{home} needs val questions, and both yes/no and other ones in train")
        self._answers: dict[tuple[str, str, int], list[str]] = {}

    def polar_questions(self) -> list[str]:
        return [text.decode() for text in self._questions("polar")["inputs_pretokenized"]]

    def answers(self, phi: str, f: str, seed: int) -> list[str]:
        """Those of f(Φ(x)) to the val questions, where each part trained on the kind named."""
        if (phi, f, seed) not in self._answers:
            saved, asked = self._fit(f"{phi}-{seed}", self._network, phi, seed), self.val
            if f != phi:
                runner = self._runner(saved)
                frozen = dataclasses.replace(runner, model=_Embedding(runner.model))  # type: ignore[arg-type]
                sizes = (getattr(self._network, x.name) for x in dataclasses.fields(HeadConfig))
                saved = self._fit(f"{f}-on-{phi}-{seed}", HeadConfig(*sizes), f, seed, frozen)
                asked = _embedded(asked, frozen)
            predictions = self._runner(saved).predict(asked)
            self._answers[phi, f, seed] = [
                saved.config.read(p, saved.vocabulary) for p in predictions
            ]
        return self._answers[phi, f, seed]

    def _fit(
        self, name: str, network: ModelConfig, kind: str, seed: int, frozen: Runner | None = None
    ) -> SavedModel:
        columns = self._questions(kind)
        columns = _embedded(columns, frozen) if frozen else columns
        train, val = ([TaskData(kind, part)] for part in held_back(columns))
        training = self._recipe.classifier
        training = dataclasses.replace(training, model=network, seed=training.seed + seed)
        data = TrainingData(train, val, self._bank, self._data.vocabulary)
        return train_in(self._folder / name, training, data, self._recipe.partitioning)

    def _questions(self, kind: str) -> Columns:
        is_polar = _is_polar(self._train)
        if kind != "twins":
            return (
                self._train if kind == "all" else select(self._train, is_polar == (kind == "polar"))
            )
        parts = [select(self._train, is_polar), self._twins]
        return {name: np.concatenate([p[name] for p in parts if name in p]) for name in self._train}

    @functools.cached_property
    def _twins(self) -> Columns:
        source = self._source
        examples = [e for e in source.examples("train") if e.image_id in source.images]
        twins, _ = make_twin_examples(examples, lambda e: source.labels[source.row(e.image_id)])
        if not twins:
            raise InputError(f"{source.name}: no open question has twins; leave out that row")
        records = make_answering_records(
            source, itertools.chain(*twins.values()), self._data.vocabulary
        )
        return self._reader.columns_of(records, self._bank)

    def _runner(self, saved: SavedModel) -> Runner:
        mesh = self._recipe.partitioning.mesh()
        return saved.runner(self._bank, mesh, self._recipe.classifier.batch_size)


class _Embedding(nnx.Module):
    def __init__(self, classifier: Classifier) -> None:
        self.phi = classifier.phi

    def predict(self, batch: Batch) -> dict[str, Array]:
        return {"phi": self.phi(batch, None)}


def _embedded(columns: Columns, frozen: Runner) -> Columns:
    """Φ runs once here, so training f reads neither images nor words."""
    phi = np.stack([output["phi"] for output in frozen.predict(columns)])
    return {**columns, "phi": phi, "row": np.full_like(columns["row"], NO_ROW)}


def _is_polar(columns: Columns) -> np.ndarray:
    return np.array([top.decode() in POLAR for top in columns["targets_pretokenized"]], bool)
