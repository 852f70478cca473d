"""This very package as a source archive, for hosts that have no other way to get it."""

import io
import json
import re
import sys
import tarfile
from importlib import metadata
from pathlib import Path

NAME = "crossvqa-job.tar.gz"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def write(folder: Path) -> None:
    """Writes `NAME`. It asks for the versions of the dependencies that planned the job."""
    needs = (line for line in metadata.requires("crossvqa") or () if "extra ==" not in line)
    names = [re.split(r"[^\w.-]", line)[0] for line in needs]
    pins = ["jax[tpu]", *(f"{name}=={metadata.version(name)}" for name in names)]
    project = f"""
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"

        [project]
        name = "crossvqa"
        version = "{metadata.version("crossvqa")}"
        dependencies = {json.dumps(pins)}
        scripts = {{ crossvqa = "crossvqa.cli.main:main" }}
    """.encode()
    with tarfile.open(folder / NAME, "w:gz", dereference=True) as archive:
        archive.add(Path(__file__).parents[1], "crossvqa-job/crossvqa", filter=_without_caches)
        entry = tarfile.TarInfo("crossvqa-job/pyproject.toml")
        entry.size = len(project)
        archive.addfile(entry, io.BytesIO(project))


def _without_caches(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith("__pycache__") else entry
