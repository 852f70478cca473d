"""The folder that `generate` wrote, opened as a run is. Nothing here loads JAX."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from crossvqa.data.example import Example
from crossvqa.data.prepared import PreparedSource
from crossvqa.data.splits import GENERATED_MANIFEST, find_splits
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike

# The new sources' questions and images. No source's name starts with an underscore.
SOURCES = "data/_sources"


def open_run(folder: PathLike) -> FinishedRun:
    """A finished run, or a folder that `generate` wrote."""
    path = paths.as_path(folder)
    is_run = (path / "run.json").exists() or (path / "config.gin").exists()
    return (
        GeneratedFolder(path) if not is_run and find_splits(path / "splits") else FinishedRun(path)
    )


def write_manifest(folder: Path, run: FinishedRun, store: Path, splits: Mapping[str, str]) -> None:
    """The run may move with the folder or stay behind, so both paths to it are kept.

    Args:
        splits: By name, the fingerprint that each will have once it is written.
    """
    is_local = not (paths.is_remote(run.folder) or paths.is_remote(folder))
    storage.write_manifest(
        folder / GENERATED_MANIFEST,
        run=[str(run.folder), *[os.path.relpath(run.folder, folder)] * is_local],
        features=paths.make_relocatable(str(store), folder, top=folder),
        splits=list(splits),
        fingerprints=dict(splits),
        rules=run.rules,
        **{key: run.summary.get(key) for key in ("recipe", "home", "writer", "generator_model")},
    )


class GeneratedFolder(FinishedRun):
    """It has splits and results of its own, and borrows the models and styles of its run."""

    def _summary(self) -> dict[str, Any]:
        found = find_splits(self.folder)
        return storage.read_manifest(self.folder / GENERATED_MANIFEST) | {
            "data_dir": SOURCES,
            "styles": list(dict.fromkeys(split.manifest["style"] for split in found)),
            "splits": {split.name: split.summary() for split in found},
        }

    @functools.cached_property
    def origin(self) -> FinishedRun | None:
        """The run whose styles it is written in, if that can be found."""
        folders = (Path(paths.locate(one, self.folder)) for one in self.summary.get("run", ()))
        return next((FinishedRun(one) for one in folders if (one / "run.json").exists()), None)

    @property
    def features_folder(self) -> Path:
        return Path(paths.locate(self.summary["features"], self.folder))

    @functools.cached_property
    def sources(self) -> dict[str, PreparedSource]:
        names = {split.manifest["image_source"] for split in self.grid}
        return {name: source for name, source in self.data.sources.items() if name in names}

    @property
    def rules(self) -> Mapping[str, str]:
        return self.summary.get("rules", {})

    def training_questions(self, style: str) -> list[Example]:
        return self.origin.data.training_questions(style) if self.origin else []
