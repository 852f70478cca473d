"""What a caller says of the generation as arguments, which win over gin."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.chat.interface import Spec
from crossvqa.config.recipe import Recipe
from crossvqa.generation.filters.filter import Filter
from crossvqa.generation.writers.writer import Writer


@dataclasses.dataclass(frozen=True)
class Overrides:
    """Fields of `Generation`. Plain data becomes bindings, which a run records."""

    writer: Writer | Spec | None = None
    filters: Sequence[str | Filter] | None = None
    filter_model: Spec | None = None
    checker: Spec | None = None
    max_images: int | None = None
    correctness: float | None = None
    base_url: str | None = None
    processor: Mapping[str, Any] | None = None
    api_key_env: str | None = None
    writer_settings: Mapping[str, Any] | None = None
    checker_settings: Mapping[str, Any] | None = None
    filter_model_settings: Mapping[str, Any] | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, "")}

    @property
    def objects(self) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if not _is_plain(value)}

    @property
    def bindings(self) -> list[str]:
        texts = {name: value for name, value in self.given.items() if _is_plain(value)}
        return [f"Generation.{name} = {text!r}" for name, text in texts.items()]

    def applied(self, recipe: Recipe) -> Recipe:
        generation = dataclasses.replace(recipe.generation, **self.objects)
        return dataclasses.replace(recipe, generation=generation)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)
