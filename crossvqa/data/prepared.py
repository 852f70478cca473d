"""A data folder: prepared sources, their feature stores, and one vocabulary over them all."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from crossvqa.data.example import PARTS, Example
from crossvqa.data.store import FeatureStore
from crossvqa.errors import InputError, first_few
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
        self.labels_path = folder / "labels.json"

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
        return {p["image_id"]: ImageRecord(**p) for p in storage.read_lines(self.images_path)}

    @functools.cached_property
    def labels(self) -> list[dict[str, float]]:
        """For each row of the store, its top labels with their scores, the best first."""
        if not (manifest := storage.read_manifest(self.labels_path)):
            raise InputError(f"{self.folder}: only half prepared; run `crossvqa prepare` again")
        return list(manifest["rows"])

    def examples(self, part: str) -> Iterator[Example]:
        """The part's questions, captions and queries."""
        for record in storage.read_lines(self.examples_path(part)):
            image = self.images.get(record["image_id"])
            record = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
            yield Example(**record, image_path=image.path if image else None)

    def all_examples(self) -> list[Example]:
        return [example for part in PARTS for example in self.examples(part)]

    def row(self, image_id: str) -> int:
        return self.images[image_id].row if image_id in self.images else NO_ROW


class DataDir:
    """The folder that `prepare` fills, read lazily."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest_path = folder / "data.json"
        # No source's name starts with an underscore.
        self.vocabulary_folder = folder / "_vocabulary"

    @functools.cached_property
    def sources(self) -> dict[str, PreparedSource]:
        found = map(PreparedSource, paths.matching(self.folder))
        return {source.name: source for source in found if source.manifest_path.exists()}

    def source(self, name: str) -> PreparedSource:
        if name not in self.sources:
            raise InputError(
                f"{self.folder} holds no source {name!r} "
                f"(it has: {first_few(self.sources) or 'none'}); "
                f"run `crossvqa prepare --source {name}=PATH --data_dir {self.folder}`"
            )
        return self.sources[name]

    def training_questions(self, name: str) -> list[Example]:
        """Empty if the folder no longer has that source."""
        examples = self.sources[name].examples("train") if name in self.sources else ()
        return [example for example in examples if example.question]

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.vocabulary_folder)
