"""The writer and filters that a caller passes as arguments, which win over gin."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from crossvqa.answerers.chat import Spec
from crossvqa.config.recipe import Recipe
from crossvqa.generation.filters.filter import Filter
from crossvqa.generation.writers.writer import Writer


@dataclasses.dataclass(frozen=True)
class Overrides:
    """Fields of `Generation`. Names become bindings, which a run records; objects cannot."""

    writer: Writer | None = None
    filters: Sequence[str | Filter] | None = None
    filter_model: Spec | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, "")}

    @property
    def objects(self) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if not _is_text(value)}

    @property
    def bindings(self) -> list[str]:
        texts = {name: value for name, value in self.given.items() if _is_text(value)}
        return [f"Generation.{name} = {text!r}" for name, text in texts.items()]

    def applied(self, recipe: Recipe) -> Recipe:
        generation = dataclasses.replace(recipe.generation, **self.objects)
        return dataclasses.replace(recipe, generation=generation)


def _is_text(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str) for item in items)
