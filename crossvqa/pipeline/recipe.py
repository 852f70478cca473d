"""A whole run's settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from crossvqa.data.sources import Reader
from crossvqa.errors import InputError, some
from crossvqa.generation.settings import Generation
from crossvqa.paths import PathLike
from crossvqa.pipeline import settings
from crossvqa.text.labels import COMMON_THINGS
from crossvqa.text.vocabulary import VocabularySizes
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Training
from crossvqa.vision.featurizer import Featurizer


@dataclasses.dataclass(frozen=True)
class Preparation:
    """How sources become a data folder.

    Attributes:
        category_map: A JSON file that gives answers their categories.
        pieces_from: A T5 whose word pieces to take, for a warm start, and not to train any.
        more_labels: Things for the detector to look for, beside those in the training text.
        readers: Readers for formats of the user's own.
        num_labels: The most labels kept for a picture.
        shard_size: Pictures in a shard of the store, and so the most that an interruption loses.
    """

    featurizer: Featurizer
    sizes: VocabularySizes = dataclasses.field(default_factory=VocabularySizes)
    category_map: str | None = None
    pieces_from: str | None = None
    more_labels: Sequence[str] = COMMON_THINGS
    readers: Sequence[Reader] = ()
    num_labels: int = 10
    shard_size: int = 256


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The stages' settings. `initial_checkpoint` gives the generator its first weights."""

    preparation: Preparation
    generator: Training
    tagger: Training
    classifier: Training
    generation: Generation
    partitioning: Partitioning
    initial_checkpoint: str | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.classifier.model, "question_only"):
            raise InputError("a run's classifier needs a `question_only` field, for its twin")


def default_recipe() -> str:
    return "small" if jax.default_backend() == "cpu" else "base"


def load_recipe(
    name: str,
    gin_files: Sequence[PathLike],
    gin_bindings: Sequence[str],
    gin_search_paths: Sequence[PathLike],
    *others: type,
) -> tuple[list[Any], str]:
    """Returns the named `Recipe` with the user's changes, any other kinds, and the gin text."""
    files = [recipe_file(name), *gin_files]
    return settings.configure([Recipe, *others], files, gin_bindings, gin_search_paths)


def recipe_file(name: str) -> str:
    names = sorted(file.stem for file in (settings.PACKAGED / "recipes").glob("[!_]*.gin"))
    if name not in names:
        raise InputError(f"unknown recipe {name!r}; the recipes are {some(names)}")
    return f"recipes/{name}.gin"


def with_filter(gin_bindings: Sequence[str], filter_model: str | None) -> list[str]:
    return [*gin_bindings, *[f"Generation.filter_model = {filter_model!r}"] * bool(filter_model)]
