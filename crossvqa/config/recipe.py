"""A whole run's settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from crossvqa.config import parsing
from crossvqa.config.overrides import Overrides
from crossvqa.errors import InputError, list_some
from crossvqa.generation.settings import Generation
from crossvqa.generation.writers.policy import choose_policy
from crossvqa.models.model import answers_questions
from crossvqa.preparation.settings import Preparation
from crossvqa.runtime.paths import PathLike
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Training


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The stages' settings. A stage runs only if a later one needs it.

    Attributes:
        generator, tagger: They are trained unless `Generation.writer` takes their place.
        initial_checkpoint: Gives the generator its first weights.
        train_classifiers: Whether the run trains and diagnoses a classifier and its question-only
            model. By default it does if it trains the generator.
    """

    preparation: Preparation
    generator: Training
    tagger: Training
    classifier: Training
    generation: Generation
    partitioning: Partitioning
    initial_checkpoint: str | None = None
    train_classifiers: bool | None = None

    def __post_init__(self) -> None:
        if not answers_questions(self.classifier.model):
            raise InputError("a run's classifier must read only the features of a `vqa` task")

    @property
    def trainings(self) -> dict[str, Training]:
        """Those that the run carries out, by name."""
        has_generator = not self.generation.writer
        names = ["generator", "tagger"] if has_generator else []
        if has_generator if self.train_classifiers is None else self.train_classifiers:
            names.append("classifier")
        return {name: getattr(self, name) for name in names}

    @property
    def needs_features(self) -> bool:
        """Tells whether the run featurizes its sources, and so also trains a vocabulary on them."""
        return bool(self.trainings) or choose_policy(self.generation).needs_features

    def override(self, overrides: Overrides) -> "Recipe":
        """Returns it with what a caller gave as arguments."""
        return dataclasses.replace(self, generation=overrides.apply_to(self.generation))


def choose_default_recipe() -> str:
    """Returns the name of the recipe that suits this machine."""
    return "small" if jax.default_backend() == "cpu" else "base"


def load_recipe(
    name: str,
    gin_files: Sequence[PathLike],
    gin_bindings: Sequence[str],
    gin_search_paths: Sequence[PathLike],
    *others: type,
    overrides: Overrides | None = None,
) -> tuple[list[Any], str]:
    """Returns the named `Recipe` with the user's changes, any other kinds, and the gin text."""
    files = [find_recipe_file(name), *gin_files]
    [recipe, *rest], text = parsing.configure(
        [Recipe, *others], files, gin_bindings, gin_search_paths
    )
    if overrides and overrides.given:
        recipe = recipe.override(overrides)
        # Only for the record. gin writes it, so it has no secret, and no binding that has lost.
        _, text = parsing.configure(
            [], files, gin_bindings, gin_search_paths, overrides=overrides.bindings
        )
    return [recipe, *rest], text


def find_recipe_file(name: str) -> str:
    """Returns a packaged recipe's file, as gin looks for it."""
    names = sorted(file.stem for file in (parsing.PACKAGED / "recipes").glob("[!_]*.gin"))
    if name not in names:
        raise InputError(f"unknown recipe {name!r}; the recipes are {list_some(names)}")
    return f"recipes/{name}.gin"
