"""This very package and the user's modules, as archives for the hosts."""

import io
import json
import re
import sys
import tarfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path, PurePosixPath

from crossvqa.errors import InputError
from crossvqa.pods.needs import Needs

NAME = "crossvqa-job.tar.gz"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_MAX_SOURCE_BYTES = 100_000_000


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
        dependencies = {json.dumps(["jax[tpu]", *own_requirements().values(), *extra])}
        scripts = {{ crossvqa = "crossvqa.cli.main:main" }}

        [tool.hatch.build.targets.wheel]
        only-include = {json.dumps(sorted({source.name for source in sources}))}
    """.encode()
    with tarfile.open(folder / NAME, "w:gz", dereference=True) as archive:
        _add(archive, sources, "crossvqa-job/")
        entry = tarfile.TarInfo("crossvqa-job/pyproject.toml")
        entry.size = len(project)
        archive.addfile(entry, io.BytesIO(project))


def of_sources(sources: Sequence[Path]) -> bytes:
    """The modules alone, as a .tar.gz."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", dereference=True) as archive:
        _add(archive, sources, "")
    return content.getvalue()


def own_requirements() -> dict[str, str]:
    """By name. One that depends on the platform may not be installed here, and stays as it is."""
    lines = (line for line in metadata.requires("crossvqa") or () if "extra ==" not in line)
    by_name = {re.split(r"[^\w.-]", line)[0]: line for line in lines}
    return {
        n: line if ";" in line else f"{n}=={metadata.version(n)}" for n, line in by_name.items()
    }


def _add(archive: tarfile.TarFile, sources: Sequence[Path], prefix: str) -> None:
    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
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
        archive.add(source, prefix + source.name, filter=wanted)
