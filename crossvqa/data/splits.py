"""Generated splits on disk, read without TensorFlow."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crossvqa.data.example import Example
from crossvqa.errors import InputError, blame
from crossvqa.runtime import formats, paths, storage
from crossvqa.runtime.paths import Path

VERSION = "1.0.0"
VALIDATED_VERSION = "1.1.0"
MANIFEST = "split.json"
RECORDS = "records.jsonl"
REJECTED = "rejected.jsonl"
IMAGES = "pictures.json"
FILES = (MANIFEST, RECORDS, REJECTED, IMAGES, "dataset_info.json", "features.json", "*.tfrecord-*")
# Where `generate` lists the splits that its folder is to hold.
GENERATED_MANIFEST = "data/generated.json"


@dataclasses.dataclass(frozen=True)
class GeneratedPair:
    """One record of a split: the pair, its controls, and its writer's score.

    Attributes:
        checker_score: From 0 to 1, if a checker passed the pair.
        guessed: Whether the checker gave the answer with a blank image too.
        used_caption: Whether a chat model that wrote or checked it saw the image's caption.
        original_id: That of the person's question which it was made from, as `SOURCE/ID`.
    """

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
    checker_score: float | None = None
    guessed: bool | None = None
    used_caption: bool = False
    original_id: str | None = None

    @property
    def number(self) -> int:
        """The id for layouts that want a number. JavaScript holds it exactly."""
        return hash_id(self.id)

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
        return formats.upgrade_split(storage.read_manifest(self.folder / MANIFEST))

    @property
    def name(self) -> str:
        return name_split(self.manifest["image_source"], self.manifest["style"])

    def summarize(self) -> Any:
        """Returns what a run's summary says of this split."""
        keys = "image_source style statistics rejected removed_percent filter_model".split()
        return {key: self.manifest[key] for key in keys} | {"check": self.manifest.get("check")}

    @property
    def chat_models(self) -> dict[str, str]:
        """The SPECs of its `writer` and `checker`, as far as it has them."""
        settings = self.manifest.get("settings", {})
        return {role: settings[role] for role in ("writer", "checker") if settings.get(role)}

    @property
    def is_reworded(self) -> bool:
        """Tells whether an earlier release made its pairs by rewording people's questions."""
        return bool(self.manifest.get("settings", {}).get("reword"))

    @property
    def is_validated(self) -> bool:
        return self.folder.name == VALIDATED_VERSION

    @property
    def retained(self) -> float:
        """The percentage that the filter model kept of what reached it."""
        return 100.0 - self.manifest["removed_percent"].get("disagreed", 0)

    def read_pairs(self) -> Iterator[GeneratedPair]:
        """Reads the pairs that were kept."""
        return map(self._make_pair, self._read_lines(RECORDS))

    def read_image_ids(self) -> set[str]:
        """Returns the images about which anything was proposed, whether or not it was kept."""
        return {
            record["image_id"] for name in (RECORDS, REJECTED) for record in self._read_lines(name)
        }

    def read_unfiltered(self) -> list[GeneratedPair]:
        """Returns what reached the filter model: each question, with its first answer."""
        if not self.manifest["filter_model"] or self.is_validated:
            return list(self.read_pairs())
        rejected = self._read_lines(REJECTED)
        late = [r for r in rejected if r["reason"] in ("disagreed", "unbalanced", "overused")]
        first: dict[tuple[str, str], GeneratedPair] = {}
        for pair in (*map(self._make_pair, late), *self.read_pairs()):
            first.setdefault((pair.image_id, pair.question), pair)
        return list(first.values())

    def with_own_image(self, pair: GeneratedPair) -> GeneratedPair:
        """Points a pair at its image inside the TFRecords, which outlasts the original file."""
        if not (location := self._own_images.get(pair.image_id)):
            return pair
        return dataclasses.replace(pair, image_path=f"{self.folder}/{location}")

    @functools.cached_property
    def _own_images(self) -> Mapping[str, str]:
        return storage.read_manifest(self.folder / IMAGES).get("locations", {})

    def _read_lines(self, name: str) -> Iterator[dict[str, Any]]:
        kept, rejected = self.manifest["statistics"]["questions"], self.manifest["rejected"]
        count = kept if name == RECORDS else sum(rejected.values())
        return storage.read_lines(self.folder / name, count)

    def _make_pair(self, record: Mapping[str, Any]) -> GeneratedPair:
        names = (field.name for field in dataclasses.fields(GeneratedPair))
        fields = {name: record[name] for name in names if name in record}
        with blame(self.folder / RECORDS):
            if path := fields["image_path"]:
                fields["image_path"] = paths.locate(path, self.folder)
            return GeneratedPair(**fields)

    def relocatable(self, record: dict[str, Any]) -> dict[str, Any]:
        """Returns a record to store. An image inside the run gets a path that moves with it."""
        path, run = record["image_path"], self.folder.parents[2]
        return record | {"image_path": path and paths.make_relocatable(path, self.folder, run)}


def find_splits(path: Path) -> list[Split]:
    """Returns the splits that `path` is or holds, as a version, a split, `RUN/splits` or a run.

    Raises:
        InputError: It holds a grid that is still being written, and so may be part old.
    """
    if found := _find_splits_at([path]):
        return found
    for folder in (path, path / "splits"):
        if found := _find_splits_at(paths.list_matching(folder, "i_*")):
            _check_finished(folder.parent, found)
            return found
    return []


def name_split(image_source: str, style: str) -> str:
    """Returns the name of the split with one source's images and questions in one style."""
    return f"i_{image_source}_qa_{style}"


def hash_id(question_id: str) -> int:
    """Returns a number for an id, small enough for JavaScript to hold exactly."""
    return int(storage.fingerprint(question_id), 16) >> 11


def _find_splits_at(named: Iterable[Path]) -> list[Split]:
    folders = (folder for one in named for folder in (one, one / VERSION))
    return [Split(folder) for folder in folders if (folder / MANIFEST).exists()]


def _check_finished(output: Path, found: Iterable[Split]) -> None:
    is_run = (output / "config.gin").exists() and (output / storage.OUTPUT_TAG).exists()
    if is_run and not (output / "run.json").exists():
        raise InputError(f"{output}: not a finished run; repeat the command that was writing it")
    if not (about := storage.read_manifest(output / GENERATED_MANIFEST)):
        return
    wanted = about.get("fingerprints", {})
    written = {s.name for s in found if wanted.get(s.name) in (None, s.manifest.get("fingerprint"))}
    if absent := sorted({*about.get("splits", ())} - written):
        raise InputError(f"{output}: {absent[0]} is not written yet; finish `crossvqa generate`")
