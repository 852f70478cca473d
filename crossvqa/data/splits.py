"""Generated splits on disk, read without TensorFlow."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

from crossvqa import paths, storage
from crossvqa.data.example import Example
from crossvqa.paths import Path

VERSION = "1.0.0"
MANIFEST = "split.json"
RECORDS = "records.jsonl"
REJECTED = "rejected.jsonl"


def split_name(image_source: str, style: str) -> str:
    return f"i_{image_source}_qa_{style}"


@dataclasses.dataclass(frozen=True)
class GeneratedPair:
    """One record of a split: the pair, its controls, and its beam score."""

    id: str
    image_id: str
    image_path: str | None
    question: str
    answers: list[str]
    image_source: str
    style: str
    prefix: str
    category: str
    control_answers: list[str]
    score: float

    def as_example(self) -> Example:
        return Example(
            self.id, self.image_id, self.image_path, self.question, tuple(self.answers), "test"
        )


@dataclasses.dataclass(frozen=True)
class Split:
    """A version folder. Beside the TFRecords, it holds the same records as JSON Lines."""

    folder: Path

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        return storage.read_manifest(self.folder / MANIFEST)

    @property
    def name(self) -> str:
        return split_name(self.manifest["image_source"], self.manifest["style"])

    def summary(self) -> dict[str, Any]:
        keys = "image_source style statistics rejected removed_percent filter_model".split()
        return {key: self.manifest[key] for key in keys}

    def pairs(self) -> Iterator[GeneratedPair]:
        for record in storage.read_lines(self.folder / RECORDS):
            if record["image_path"]:
                record["image_path"] = str(
                    paths.normalized(self.folder / Path(record["image_path"]))
                )
            yield GeneratedPair(**record)

    def relocatable(self, record: dict[str, Any]) -> dict[str, Any]:
        """A record to store. A picture inside the run gets a relative path, to move with it."""
        path, run = record["image_path"], self.folder.parents[2]
        inside = path and Path(path).is_relative_to(run)
        return record | {"image_path": os.path.relpath(path, self.folder) if inside else path}


def find_splits(path: Path) -> list[Split]:
    """The splits that `path` is or holds, as a version, a split, `RUN/splits` or a run."""
    for named in ([path], paths.matching(path, "i_*"), paths.matching(path / "splits", "i_*")):
        folders = [folder for one in named for folder in (one, one / VERSION)]
        if found := [Split(folder) for folder in folders if (folder / MANIFEST).exists()]:
            return found
    return []
