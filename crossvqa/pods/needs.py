"""The Python code that a job needs beside crossvqa: the user's modules, and what those import."""

import ast
import dataclasses
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from crossvqa.errors import InputError
from crossvqa.runtime import user_code

_NAMED = re.compile(
    r"""^\s*(?:import|from)\s+(\w+)                    # in a gin file
    | (?:^|[='"])py:(\w+)[\w.]*:                       # as a SPEC
    | (?:MIXTURE_OR_TASK_MODULE|Job\.module)\s*=\s*['"](\w+)""",
    re.M | re.X,
)
_ALWAYS_THERE = {"__gin__", "crossvqa", *sys.stdlib_module_names}


@dataclasses.dataclass
class Needs:
    """
    Attributes:
        sources: Modules and packages that no index has, and so must be copied.
        versions: By name, the version here of each package to install.
        missing: From a module that is not here either to what names it.
    """

    sources: list[Path] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    missing: dict[str, str] = dataclasses.field(default_factory=dict)


def modules_in(texts: Iterable[str]) -> list[str]:
    """The top-level modules that gin text and a command's arguments name."""
    return sorted({"".join(groups) for text in texts for groups in _NAMED.findall(text)})


def needs_of(modules: Iterable[str]) -> Needs:
    """Follows `import` statements, those inside functions too, and runs none of the code."""
    needs, seen, owners = Needs(), set(_ALWAYS_THERE), metadata.packages_distributions()
    pending: list[tuple[str, str | None]] = [(module, "the job") for module in modules]
    with user_code.import_from_working_directory():
        while pending:
            module, needed_by = pending.pop()
            if module in seen:
                continue
            if not (places := _places(module)):
                needs.missing |= {module: needed_by} if needed_by else {}
                continue
            seen.add(module)
            packages = map(metadata.distribution, owners.get(module, ()))
            if published := [one for one in packages if _is_from_an_index(one, places)]:
                # A build's tag, as in 2.13.0+cpu, is on no public index.
                needs.versions |= {one.name: one.version.partition("+")[0] for one in published}
                continue
            needs.sources += places
            pending += (found for place in places for found in _imports(place))
    return needs


def _places(module: str) -> list[Path]:
    if not (spec := importlib.util.find_spec(module)):
        return []
    if spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec.origin else []
    # Any folder passes for a package, such as one of data.
    folders = map(Path, dict.fromkeys(spec.submodule_search_locations))
    return [folder for folder in folders if any(folder.rglob("*.py"))]


def _is_from_an_index(package: metadata.Distribution, places: list[Path]) -> bool:
    is_in_use = Path(str(package.locate_file(""))) in (place.parent for place in places)
    return is_in_use and not package.read_text("direct_url.json")


def _imports(place: Path) -> Iterator[tuple[str, str | None]]:
    """Each module, with the file if that cannot load without it."""
    for file in place.rglob("*.py") if place.is_dir() else [place] * (place.suffix == ".py"):
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError as error:
            raise InputError(f"{file}, line {error.lineno}: {error.msg}") from error
        # A package may hold files that the job never loads, such as its tests.
        is_loaded = file in (place, place / "__init__.py")
        for node in ast.walk(tree):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            for name in names:
                yield name.partition(".")[0], str(file) if is_loaded and node in tree.body else None
