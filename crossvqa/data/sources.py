"""A source: everything under one name, read, merged and divided into parts."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from crossvqa.data.example import Example
from crossvqa.data.image_files import compute_digest
from crossvqa.data.listing import Listing, find_folder_part, pass_over_the_rest, report_unused
from crossvqa.data.readers.captions import read_coco_captions, read_img2dataset
from crossvqa.data.readers.queries import read_refcocog, read_vcr
from crossvqa.data.readers.question_tables import COLUMNS, read_tables
from crossvqa.data.readers.tfds import read_generated, read_splits, read_tfds
from crossvqa.data.readers.vqa import read_gqa, read_vizwiz, read_vqa
from crossvqa.data.splits import find_splits
from crossvqa.data.tables.reading import TABLE_NAME
from crossvqa.data.tables.text_files import check_encoding
from crossvqa.errors import InputError, list_some
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path


class Reader(Protocol):
    """A function that reads one format."""

    def __call__(self, listing: Listing, /) -> Iterable[Example]:
        """Yields the examples of the files that it knows, and `take`s each such file."""


# Tables come last, and have the files that these leave.
READERS: tuple[Reader, ...] = (
    read_generated,
    read_tfds,
    read_img2dataset,
    read_gqa,
    read_refcocog,
    read_vcr,
    read_vqa,
    read_vizwiz,
    read_coco_captions,
)
_HELD_OUT_SHARE = 0.2

_log = logging.getLogger(__name__)


def read_source(
    named: Sequence[Path],
    columns: Mapping[str, str] | None = None,
    readers: Sequence[Reader] = (),
    find_images: bool = True,
    default_part: str | None = None,
    encoding: str | None = None,
    apart: Sequence[Path] = (),
) -> list[Example]:
    """Reads the paths of one source. An image with no text comes as an example without any.

    Args:
        named: Folders or files. A question that two of them hold counts once.
        columns: Maps a table's standard column names to its own headers.
        readers: A user's readers, which get the first pick of the files.
        find_images: False saves walking the folders around a file, when only text is needed.
        default_part: For text that names no part. By default, a hash of the image's id decides.
        encoding: That of the text files.
        apart: Files and folders that the command reads as something else, such as predictions.
    """
    if unknown := [c for c in columns or {} if re.sub(r"^image_\d$", "image", c) not in COLUMNS]:
        raise InputError(
            f"unknown column {list_some(unknown)}; the columns are {', '.join(COLUMNS)}"
        )
    check_encoding(encoding)
    merger, passed_over, empty = _Merger(), [], []
    for number, path in enumerate(dict.fromkeys(named), 1):
        if splits := find_splits(path):
            found = list(read_splits(splits))
        elif (path / "run.json").exists() and (path / storage.OUTPUT_TAG).exists():
            raise InputError(f"{path}: is a run with no splits; name one of its sources instead")
        else:
            listing = Listing(path, columns or {}, find_images, encoding)
            found = _read_listing(listing, (*readers, *READERS), apart)
            passed_over += listing.passed_over
        if not found:
            empty.append(path)
        for example in found:
            merger.add(example, number)
    # A path that gave nothing is a mistake, whatever the others gave.
    report_unused(passed_over, bool(merger.texts) and not empty, named)
    if empty:
        raise InputError(
            f"{empty[0]}: found no images and no questions; docs/data.md lists what is read"
        )
    merger.report(named)
    return _assign_parts(list(merger.texts.values()), merger.images, default_part)


def check_name(name: str) -> None:
    """Raises an `InputError` unless a source's name suits folders, tasks and TFDS datasets."""
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or "qa" in name.split("_")[1:]:
        raise InputError(
            f"{name!r} cannot name a source: start with a letter, and use lower-case letters, "
            "digits and single underscores, without `_qa` as a word"
        )


def hold_out(examples: Sequence[Example]) -> list[Example]:
    """Moves some of the training images, with their questions, to `val` if that has no text."""
    if any(e.part == "val" and e.has_text for e in examples):
        return list(examples)
    return [
        dataclasses.replace(e, part="val") if e.part == "train" and _hash_to_part(e) == "val" else e
        for e in examples
    ]


def _read_listing(
    listing: Listing, readers: Sequence[Reader], apart: Sequence[Path]
) -> list[Example]:
    others = tuple(
        f"{os.path.realpath(path)}/" for path in apart if not listing.path.is_relative_to(path)
    )
    if others and listing.is_folder:
        for file in listing.files(TABLE_NAME):
            if f"{os.path.realpath(file)}/".startswith(others):
                listing.take(file)
    texts = [example for reader in readers for example in reader(listing)]
    texts += list(read_tables(listing, texts))
    pass_over_the_rest(listing)
    # A table in a folder that happens to be called `test` is still meant for training.
    top = listing.root if texts else listing.root.parent
    images = ((listing.id_of(image), image) for image in listing.images())
    return [*(Example(i, i, str(f), part=find_folder_part(f, top)) for i, f in images), *texts]


def _assign_parts(
    texts: list[Example], images: Mapping[str, Example], default_part: str | None
) -> list[Example]:
    """Gives each text its image's file and a part, then adds the images without text."""
    examples = []
    for example in texts:
        image = images.get(example.image_id, example)
        part = example.part or image.part or default_part or _hash_to_part(example)
        if (image.image_path, part) != (example.image_path, example.part):
            example = dataclasses.replace(example, image_path=image.image_path, part=part)
        examples.append(example)
    with_text = {example.image_id for example in texts}
    return examples + [
        dataclasses.replace(image, part=image.part or "test")  # Nothing trains on it.
        for image_id, image in images.items()
        if image_id not in with_text
    ]


def _hash_to_part(example: Example) -> str:
    held_out = storage.hash_to_fraction(example.image_id or example.id) < _HELD_OUT_SHARE
    return "val" if held_out else "train"


class _Merger:
    """What a source's files hold, with the same thing counted once and others kept apart.

    Attributes:
        texts: The questions, captions and queries, by id.
        images: By id, each as an example without text.
    """

    def __init__(self) -> None:
        self.texts: dict[str, Example] = {}
        self.images: dict[str, Example] = {}
        self._namesakes: dict[tuple[str, str], str] = {}
        self._renamed: dict[tuple[str, int], str] = {}
        self._compute_digest = functools.cache(compute_digest)
        self._repeated = 0
        self._disputed: list[str] = []

    def add(self, example: Example, path_number: int) -> None:
        if example.image_id and (example.image_path or not example.has_text):
            example = self._add_image(example, path_number)
        if example.more_images:  # Each came before, as an image without text.
            more = (self._renamed.get((name, path_number), name) for name in example.more_images)
            example = dataclasses.replace(example, more_images=tuple(more))
        if example.has_text:
            self._add_text(example)

    def report(self, named: Sequence[Path]) -> None:
        where = list_some(named)
        if self._repeated:
            _log.info("%s: %d questions are in two files, and count once", where, self._repeated)
        if self._disputed:
            _log.warning(
                "%s: two files give other answers to %s. The first file's are kept",
                where,
                list_some(self._disputed),
            )

    def _add_image(self, example: Example, path_number: int) -> Example:
        """Records the example's image, under a new id if other bytes have this one."""
        name, path = example.image_id, example.image_path
        known = self.images.get(name)
        first = known.image_path if known else None
        if (
            first
            and path
            and first != path
            and self._compute_digest(first) != self._compute_digest(path)
        ):
            digest, free = self._compute_digest(path), f"{name}@{path_number}"
            free = f"{name}@{digest[:8]}" if free in self.images else free
            new_id = self._namesakes.setdefault((name, digest), free)
            self._renamed[name, path_number] = new_id
            example = dataclasses.replace(example, image_id=new_id)
        known = self.images.get(image_id := example.image_id)
        is_evidence = example.caption and example.part == "test"  # It holds no question out.
        self.images[image_id] = Example(
            id=image_id,
            image_id=image_id,
            image_path=(known.image_path if known else None) or path,
            part=(None if is_evidence else example.part) or (known.part if known else None),
        )
        return example

    def _add_text(self, example: Example) -> None:
        """Counts a repeated question once, and renames a different one that has its id."""
        new_id, attempt = example.id, 1
        while known := self.texts.get(new_id):
            differs = known.answers and example.answers and {*known.answers} != {*example.answers}
            if _get_content(known) == _get_content(example) and (example.image_id or not differs):
                self._repeated += bool(example.question)
                if differs:
                    self._disputed.append(new_id)
                if not known.answers:
                    self.texts[new_id] = dataclasses.replace(example, id=new_id)
                return
            attempt += 1
            new_id = f"{example.id}@{attempt}"
        self.texts[new_id] = example if attempt == 1 else dataclasses.replace(example, id=new_id)


def _get_content(example: Example) -> tuple[object, ...]:
    texts = example.question, example.caption, example.query, example.choices, example.context
    return example.image_id, example.more_images, *texts
