"""What a caller says of the generation as arguments, which win over gin."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.chat.interface import Spec
from crossvqa.errors import InputError
from crossvqa.generation.candidates import Filter, Writer
from crossvqa.generation.settings import Generation

# For the arguments that `Generation` takes on trust, their type and what to call it.
_TYPES = {
    "base_url": (str, "text"),
    "api_key_env": (str, "text"),
    "max_images": (numbers.Integral, "a whole number"),
    "correctness": (numbers.Real, "a number"),
}


@dataclasses.dataclass(frozen=True)
class Overrides:
    """The fields of `Generation` that commands take as arguments. None leaves one as gin has it."""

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

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "Overrides":
        """Picks them out of a command's arguments, which `locals()` gives."""
        return cls(**{field.name: arguments.get(field.name) for field in dataclasses.fields(cls)})

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, "")}

    @property
    def objects(self) -> dict[str, Any]:
        """Those that are not plain data, and so cannot be recorded."""
        return {name: value for name, value in self.given.items() if not _is_plain(value)}

    @property
    def bindings(self) -> list[str]:
        """The plain ones as gin, which is how a run records them and a pod is planned."""
        texts = {name: value for name, value in self.given.items() if _is_plain(value)}
        return [f"Generation.{name} = {text!r}" for name, text in texts.items()]

    def apply_to(self, settings: Generation) -> Generation:
        """Returns the settings with those that are given replaced."""
        given = self.given
        for name, (kind, wanted) in _TYPES.items():
            if name in given and not isinstance(given[name], kind):
                raise InputError(
                    f"Generation.{name} must be {wanted}, not {type(given[name]).__name__}"
                )
        return dataclasses.replace(settings, **given)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)
