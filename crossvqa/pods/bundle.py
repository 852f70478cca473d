"""The code that a job's hosts need: this package, the user's modules, and what those import."""

import ast
import dataclasses
import importlib.util
import io
import json
import re
import sys
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path, PurePosixPath

from crossvqa.errors import InputError
from crossvqa.runtime import user_code

NAME = "crossvqa-job.tar.gz"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_MAX_SOURCE_BYTES = 100_000_000
_NAMED = re.compile(
    r"""^\s*(?:import|from)\s+(\w+)                    # in a gin file
    | (?:^|[='"])py:(\w+)[\w.]*:                       # as a SPEC
    | (?:MIXTURE_OR_TASK_MODULE|Job\.module)\s*=\s*['"](\w+)""",
    re.M | re.X,
)
_ALWAYS_THERE = {"__gin__", "crossvqa", *sys.stdlib_module_names}


@dataclasses.dataclass
class Needs:
    """The Python code that a job needs beside crossvqa.

    Attributes:
        sources: Modules and packages that no index has, and so must be copied.
        versions: By name, the version here of each package to install.
        missing: From a module that is not here either to what names it.
    """

    sources: list[Path] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    missing: dict[str, str] = dataclasses.field(default_factory=dict)


def find_modules(texts: Iterable[str]) -> list[str]:
    """Returns the top-level modules that gin text and a command's arguments name."""
    return sorted({"".join(groups) for text in texts for groups in _NAMED.findall(text)})


def find_needs(modules: Iterable[str]) -> Needs:
    """Follows `import` statements, those inside functions too, and runs none of the code."""
    needs, seen, owners = Needs(), set(_ALWAYS_THERE), metadata.packages_distributions()
    pending: list[tuple[str, str | None]] = [(module, "the job") for module in modules]
    with user_code.import_from_working_directory():
        while pending:
            module, needed_by = pending.pop()
            if module in seen:
                continue
            if not (places := _locate(module)):
                if needed_by:
                    needs.missing[module] = needed_by
                continue
            seen.add(module)
            packages = map(metadata.distribution, owners.get(module, ()))
            if published := [one for one in packages if _is_from_an_index(one, places)]:
                # A build's tag, as in 2.13.0+cpu, is on no public index.
                needs.versions |= {one.name: one.version.partition("+")[0] for one in published}
                continue
            needs.sources += places
            pending += (found for place in places for found in _list_imports(place))
    return needs


def write(folder: Path, needs: Needs) -> None:
    """Writes `NAME`. It asks for the versions of the dependencies that planned the job."""
    sources = [Path(__file__).parents[1], *needs.sources]
    extra = (f"{name}=={version}" for name, version in needs.versions.items())
    project = f"""
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"

        [project]
        name = "crossvqa"
        version = "{metadata.version("crossvqa")}"
        dependencies = {json.dumps(["jax[tpu]", *pin_requirements().values(), *extra])}
        scripts = {{ crossvqa = "crossvqa.cli.main:main" }}

        [tool.hatch.build.targets.wheel]
        only-include = {json.dumps(sorted({source.name for source in sources}))}
    """.encode()
    with tarfile.open(folder / NAME, "w:gz", dereference=True) as archive:
        _add(archive, sources, "crossvqa-job/")
        entry = tarfile.TarInfo("crossvqa-job/pyproject.toml")
        entry.size = len(project)
        archive.addfile(entry, io.BytesIO(project))


def pack_sources(sources: Sequence[Path]) -> bytes:
    """Returns the modules alone, as a .tar.gz."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", dereference=True) as archive:
        _add(archive, sources, "")
    return content.getvalue()


def pin_requirements() -> dict[str, str]:
    """Returns this package's requirements by name, at the versions that are installed.

    One that depends on the platform may not be installed here, and stays as it is.
    """
    lines = (line for line in metadata.requires("crossvqa") or () if "extra ==" not in line)
    by_name = {re.split(r"[^\w.-]", line)[0]: line for line in lines}
    return {
        n: line if ";" in line else f"{n}=={metadata.version(n)}" for n, line in by_name.items()
    }


def _locate(module: str) -> list[Path]:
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


def _list_imports(place: Path) -> Iterator[tuple[str, str | None]]:
    """Yields each imported module, with the file if that cannot load without it."""
    if not place.is_dir() and place.suffix != ".py":  # A compiled module.
        return
    files = list(place.rglob("*.py")) if place.is_dir() else [place]
    for file in files:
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


def _add(archive: tarfile.TarFile, sources: Sequence[Path], prefix: str) -> None:
    def admit(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        name = PurePosixPath(entry.name).name
        if name == "__pycache__" or name.startswith("."):
            return None
        if archive.offset + entry.size > _MAX_SOURCE_BYTES:
            raise InputError(
                f"the modules to send pass {_MAX_SOURCE_BYTES // 10**6} MB at "
                f"{entry.name.removeprefix(prefix)}; keep data in the bucket, outside the package"
            )
        return entry

    for source in sources:
        archive.add(source, prefix + source.name, filter=admit)
