"""A data folder: prepared sources, their feature stores, and one vocabulary over them all."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from crossvqa.data import moved
from crossvqa.data.example import PARTS, Example
from crossvqa.data.store import FeatureStore
from crossvqa.data.style_questions import choose_style_questions
from crossvqa.errors import InputError, blame, list_some
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.text.vocabulary import Vocabulary

NO_ROW = -1


@dataclasses.dataclass(frozen=True, slots=True)
class ImageRecord:
    """An image that was read.

    Attributes:
        key: The digest of its bytes, which copies share across sources.
        row: Its row in the source's feature store; `NO_ROW` if the source has none.
        trained: Whether it has training text in this source.
    """

    image_id: str
    path: str | None
    key: str
    row: int
    trained: bool


class PreparedSource:
    """One source's folder. `source.json` is written last, and says what the rest holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.manifest_path = folder / "source.json"
        self.images_path = folder / "pictures.jsonl"
        self.absent_path = folder / "absent.jsonl"
        self.labels_path = folder / "labels.json"
        self.keys_folder = folder / "keys"

    def examples_path(self, part: str) -> Path:
        return self.folder / f"{part}.jsonl"

    def store_folder(self, settings: Any) -> Path:
        """Each kind of features has its own store, so that none overwrites another."""
        return self.folder / "features" / storage.fingerprint(settings)

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        return storage.read_manifest(self.manifest_path)

    @property
    def has_features(self) -> bool:
        return self.manifest["featurizer"] is not None

    @functools.cached_property
    def store(self) -> FeatureStore:
        store = FeatureStore(self.folder / "features" / self.manifest["store"])
        if len(store) < self.manifest["rows"]:
            raise InputError(f"{store.folder}: shards are missing; run `crossvqa prepare` again")
        return store

    @functools.cached_property
    def images(self) -> dict[str, ImageRecord]:
        records = list(storage.read_lines(self.images_path, self._count(self.images_path)))
        with blame(self.images_path):
            for record in records:
                record["path"] = record["path"] and paths.locate(record["path"], self.folder)
            keys = {record["path"]: record["key"] for record in records if record["path"]}
            new = moved.new_locations(keys, self.folder)
            for record in records:
                record["path"] = new.get(record["path"], record["path"])
            return {record["image_id"]: ImageRecord(**record) for record in records}

    @functools.cached_property
    def absent(self) -> dict[str, str]:
        """By id, why an image that held-out text names is not among `images`. Format 1 has none."""
        lines = storage.read_lines(self.absent_path) if self.absent_path.exists() else ()
        return {line["image_id"]: line["reason"] for line in lines}

    @functools.cached_property
    def labels(self) -> list[dict[str, float]]:
        """For each row of the store, its top labels with their scores, the best first."""
        if not (manifest := storage.read_manifest(self.labels_path)):
            raise InputError(f"{self.folder}: only half prepared; run `crossvqa prepare` again")
        return list(manifest["rows"])

    def examples(self, part: str) -> Iterator[Example]:
        """The part's questions, captions and queries."""
        images, file = self.images, self.examples_path(part)
        for number, record in enumerate(storage.read_lines(file, self._count(file)), 1):
            record = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
            try:
                image = images.get(record["image_id"])
                example = Example(**record, image_path=image.path if image else None)
            except (KeyError, TypeError) as error:
                raise InputError(f"{file}, line {number}: damaged ({error})") from error
            yield example

    def all_examples(self) -> list[Example]:
        return [example for part in PARTS for example in self.examples(part)]

    def style_questions(self) -> list[Example]:
        """Returns the questions from which its style is learned."""
        if training := [example for example in self.examples("train") if example.question]:
            return training  # This saves reading the other parts.
        return choose_style_questions(
            self.all_examples(),
            lambda e: bool(e.image_id) and self.absent.get(e.image_id) != "missing_image",
        )

    def row(self, image_id: str) -> int:
        return self.images[image_id].row if image_id in self.images else NO_ROW

    def _count(self, file: Path) -> int:
        """Format 1 counted only the images."""
        images = self.manifest.get("counts", {}).get("images", 0)
        return self.manifest.get("lines", {self.images_path.name: images}).get(file.name, 0)


class DataDir:
    """The folder that `prepare` fills, read lazily."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest_path = folder / "data.json"
        # No source's name starts with an underscore.
        self.vocabulary_folder = folder / "_vocabulary"

    @functools.cached_property
    def sources(self) -> dict[str, PreparedSource]:
        found = map(PreparedSource, paths.list_matching(self.folder))
        return {source.name: source for source in found if source.manifest_path.exists()}

    def source(self, name: str) -> PreparedSource:
        if name not in self.sources:
            raise InputError(
                f"{self.folder} holds no source {name!r} "
                f"(it has: {list_some(self.sources) or 'none'}); "
                f"run `crossvqa prepare --source {name}=PATH --data_dir {self.folder}`"
            )
        return self.sources[name]

    def training_questions(self, name: str) -> list[Example]:
        """Returns those that a style is learned from, or none if the folder lacks its source."""
        return self.sources[name].style_questions() if name in self.sources else []

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.vocabulary_folder)
