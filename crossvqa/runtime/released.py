"""Names that an earlier release offered, and what each is called now.

Users' programs and gin files keep working through these tables. The package itself uses only the
new names.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import inspect
import operator
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T", bound=Callable[..., Any])

MODULES = {
    "crossvqa.builders": "crossvqa.data.builders",
    "crossvqa.hosts": "crossvqa.runtime.hosts",
    "crossvqa.pipeline": "crossvqa.config",
    "crossvqa.pipeline.jobs": "crossvqa.config.jobs",
    "crossvqa.pipeline.recipe": "crossvqa.config.recipe",
}
# Of classes, functions, arguments, fields and the keys of results.
NAMES = {
    "PictureEmbed": "ImageEmbed",
    "PictureFeatureConverter": "ImageFeatureConverter",
    "PictureFeatures": "ImageFeatures",
    "find_picture": "find_image",
    "find_pictures": "find_images",
    "has_picture": "has_image",
    "held_out_pictures": "held_out_images",
    "include_pictures": "include_images",
    "max_pictures": "max_images",
    "min_picture_share": "min_image_share",
    "other_picture": "other_image",
    "picture": "image",
    "picture_heads": "image_heads",
    "picture_id": "id_of_image",
    "picture_layers": "image_layers",
    "picture_mask_rate": "image_mask_rate",
    "picture_width": "image_width",
    "pictured_styles": "styles_with_images",
    "pictures": "images",
    "pictures_on_devices": "images_on_devices",
    "questions_per_picture": "questions_per_image",
    "right_picture": "right_image",
    "train_pictures": "train_images",
}
OLD_NAMES = {new: old for old, new in NAMES.items()}


def keeps_old_names(target: _T) -> _T:
    """Makes a function take its arguments' old names, and a class its members' too."""
    if not isinstance(target, type):
        return _with_old_arguments(target)
    kind: Any = target
    for new in OLD_NAMES.keys() & {*vars(kind), *getattr(kind, "__dataclass_fields__", ())}:
        is_method = inspect.isfunction(member := vars(kind).get(new))
        setattr(kind, OLD_NAMES[new], member if is_method else property(operator.attrgetter(new)))
    kind.__init__ = _with_old_arguments(kind.__init__)
    return target


def old_members(namespace: Mapping[str, Any]) -> Callable[[str], Any]:
    """A module's `__getattr__`, given its globals."""

    def look_up(name: str) -> Any:
        if NAMES.get(name) not in namespace:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace[NAMES[name]]

    return look_up


def with_old_keys(result: Mapping[str, Any]) -> dict[str, Any]:
    return {**result, **{OLD_NAMES[key]: result[key] for key in result if key in OLD_NAMES}}


def current_name(kind: Any, name: str) -> str:
    """What a class calls a field now. A user's own class may well have one of the old names."""
    fields = getattr(kind, "__dataclass_fields__", {})
    return NAMES[name] if name not in fields and NAMES.get(name) in fields else name


def _with_old_arguments(function: Any) -> Any:
    signature = inspect.signature(function)
    renamed = {OLD_NAMES[name]: name for name in signature.parameters if name in OLD_NAMES}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = {new: kwargs.pop(old) for old, new in renamed.items() if old in kwargs}
        return function(*args, **(kwargs | given))

    # gin checks a binding against the signature, and would look through `__wrapped__`.
    old = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in renamed
    )
    vars(call)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *old]
    )
    del call.__wrapped__
    return call


class _OldModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in MODULES:
            return None
        is_package = any(other.startswith(f"{name}.") for other in MODULES)
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        moved = importlib.import_module(MODULES[module.__name__])
        if not hasattr(module, "__path__"):
            vars(module)["__getattr__"] = functools.partial(getattr, moved)


def serve_old_modules() -> None:
    # First, or the `__pycache__` that an upgrade leaves behind would pass for the old package.
    sys.meta_path.insert(0, _OldModules())
