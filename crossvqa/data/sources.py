"""A source: everything under one name, read, merged and divided into parts."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from crossvqa.data.example import Example, part_named
from crossvqa.data.image_files import read_image
from crossvqa.data.listing import Listing
from crossvqa.data.readers.coco_captions import read_coco_captions
from crossvqa.data.readers.gqa import read_gqa
from crossvqa.data.readers.img2dataset import read_img2dataset
from crossvqa.data.readers.refcocog import read_refcocog
from crossvqa.data.readers.rows import COLUMNS
from crossvqa.data.readers.table import read_table
from crossvqa.data.readers.tfds import read_tfds, tfds_paths
from crossvqa.data.readers.vcr import read_vcr
from crossvqa.data.readers.vizwiz import read_vizwiz
from crossvqa.data.readers.vqa import read_vqa
from crossvqa.errors import InputError, first_few
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path


class Reader(Protocol):
    """A function that reads one format."""

    def __call__(self, listing: Listing, /) -> Iterable[Example]:
        """Yields the examples of the files that it knows, and `take`s each such file."""


READERS: tuple[Reader, ...] = (
    read_tfds,
    read_img2dataset,
    read_gqa,
    read_refcocog,
    read_vcr,
    read_vqa,
    read_vizwiz,
    read_coco_captions,
    read_table,
)
HELD_OUT_SHARE = 0.2

_log = logging.getLogger(__name__)


def check_name(name: str) -> None:
    """A name becomes part of folder, task and TFDS dataset names, so it must suit them all."""
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or "qa" in name.split("_")[1:]:
        raise InputError(
            f"{name!r} cannot name a source: start with a letter, and use lower-case letters, "
            "digits and single underscores, without `_qa` as a word"
        )


def source_paths(given: paths.PathLike) -> list[Path]:
    """What a user's path, `tfds:NAME` or `tfds:NAME@SPLIT` stands for."""
    text = os.fspath(given)
    return tfds_paths(text[5:]) if text.startswith("tfds:") else [paths.as_path(given)]


def read_source(
    named: Sequence[Path],
    columns: Mapping[str, str] | None = None,
    readers: Sequence[Reader] = (),
    find_images: bool = True,
    default_part: str | None = None,
) -> list[Example]:
    """Reads the paths of one source. An image with no text comes as an example without any.

    Args:
        named: Folders or files. A question that two of them hold counts once.
        columns: Maps a table's standard column names to its own headers.
        readers: A user's readers, which get the first pick of the files.
        find_images: False saves walking the folders around a file, when only text is needed.
        default_part: For text that names no part. By default, a hash of the image's id decides.
    """
    if unknown := set(columns or {}) - set(COLUMNS):
        raise InputError(
            f"unknown column {first_few(unknown)}; the columns are {', '.join(COLUMNS)}"
        )
    examples: dict[str, Example] = {}
    images: dict[str, Example] = {}
    for number, path in enumerate(dict.fromkeys(named), 1):
        listing = Listing(path, columns or {}, find_images)
        for example in _read_listing(listing, (*readers, *READERS)):
            example = _add_image(images, example, number)
            if example.has_text:
                _add_text(examples, example)
    return _assign_parts(list(examples.values()), images, default_part)


def hold_out(examples: Iterable[Example]) -> list[Example]:
    """Moves some of the training images, with their questions, to `val`."""
    return [
        dataclasses.replace(e, part="val") if e.part == "train" and _hashed_part(e) == "val" else e
        for e in examples
    ]


def _read_listing(listing: Listing, readers: Sequence[Reader]) -> Iterator[Example]:
    texts = [example for reader in readers for example in reader(listing)]
    for file, reason in listing.passed_over.items():
        # A lone table beside the images was surely meant to be read.
        if not texts and (file.parent == listing.root or not listing.images()):
            beside = listing.is_folder and listing.images()
            raise InputError(
                reason + (". If it holds no questions, move it away" if beside else "")
            )
        _log.warning("Passed over %s", reason)
    if not texts and not listing.images():
        raise InputError(f"{listing.path}: found no images and no questions")
    # A table in a folder that happens to be called `test` is still meant for training.
    top = listing.root if texts else listing.root.parent
    for image in listing.images():
        folders = reversed(image.parts[len(top.parts) : -1])
        parts = (part_named(f) for f in folders if re.fullmatch(r"[A-Za-z]+\d*", f))
        image_id = listing.id_of(image)
        yield Example(image_id, image_id, str(image), part=next(filter(None, parts), None))
    yield from texts


def _add_image(images: dict[str, Example], example: Example, path_number: int) -> Example:
    """Records the example's image, under a new id if another folder's image has this one."""
    if not example.image_id or not (example.image_path or not example.has_text):
        return example
    known = images.get(example.image_id)
    if known and _differ(known.image_path, example.image_path):
        example = dataclasses.replace(example, image_id=f"{example.image_id}@{path_number}")
    known = images.get(image_id := example.image_id)
    is_evidence = example.caption and example.part == "test"  # It holds no question out.
    images[image_id] = Example(
        id=image_id,
        image_id=image_id,
        image_path=(known.image_path if known else None) or example.image_path,
        part=(None if is_evidence else example.part) or (known.part if known else None),
    )
    return example


def _differ(first: str | None, second: str | None) -> bool:
    if not first or not second or first == second:
        return False
    return read_image(first) != read_image(second)


def _add_text(examples: dict[str, Example], example: Example) -> None:
    """Counts a repeated question once, and renames a different one that has its id."""
    content = (example.image_id, example.question, example.caption, example.query)
    new_id, attempt = example.id, 1
    while known := examples.get(new_id):
        if (known.image_id, known.question, known.caption, known.query) == content:
            if not known.answers:
                examples[new_id] = dataclasses.replace(example, id=new_id)
            return
        attempt += 1
        new_id = f"{example.id}@{attempt}"
    examples[new_id] = example if attempt == 1 else dataclasses.replace(example, id=new_id)


def _assign_parts(
    texts: list[Example], images: Mapping[str, Example], default_part: str | None
) -> list[Example]:
    """Gives each text its image's file and a part, then adds the images without text."""
    examples = []
    for example in texts:
        image = images.get(example.image_id, example)
        part = example.part or image.part or default_part or _hashed_part(example)
        if (image.image_path, part) != (example.image_path, example.part):
            example = dataclasses.replace(example, image_path=image.image_path, part=part)
        examples.append(example)
    with_text = {example.image_id for example in texts}
    return examples + [
        dataclasses.replace(image, part=image.part or "test")  # Nothing trains on it.
        for image_id, image in images.items()
        if image_id not in with_text
    ]


def _hashed_part(example: Example) -> str:
    held_out = storage.stable_fraction(example.image_id or example.id) < HELD_OUT_SHARE
    return "val" if held_out else "train"
