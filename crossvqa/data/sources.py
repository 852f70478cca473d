"""A source: everything under one name, read, merged and divided into parts."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from crossvqa.data import unused
from crossvqa.data.example import Example
from crossvqa.data.listing import Listing, part_of_folder
from crossvqa.data.merging import Merged
from crossvqa.data.readers import generated
from crossvqa.data.readers.coco_captions import read_coco_captions
from crossvqa.data.readers.columns import COLUMNS
from crossvqa.data.readers.gqa import read_gqa
from crossvqa.data.readers.img2dataset import read_img2dataset
from crossvqa.data.readers.refcocog import read_refcocog
from crossvqa.data.readers.table import read_tables
from crossvqa.data.readers.tfds import read_tfds, tfds_paths
from crossvqa.data.readers.vcr import read_vcr
from crossvqa.data.readers.vizwiz import read_vizwiz
from crossvqa.data.readers.vqa import read_vqa
from crossvqa.data.splits import find_splits
from crossvqa.data.tables.files import TABLE_NAME
from crossvqa.data.tables.text_files import check_encoding
from crossvqa.errors import InputError, list_some
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path


class Reader(Protocol):
    """A function that reads one format."""

    def __call__(self, listing: Listing, /) -> Iterable[Example]:
        """Yields the examples of the files that it knows, and `take`s each such file."""


# Tables come last, and have the files that these leave.
READERS: tuple[Reader, ...] = (
    generated.read_generated,
    read_tfds,
    read_img2dataset,
    read_gqa,
    read_refcocog,
    read_vcr,
    read_vqa,
    read_vizwiz,
    read_coco_captions,
)
HELD_OUT_SHARE = 0.2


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
    if unknown := set(columns or {}) - set(COLUMNS):
        raise InputError(
            f"unknown column {list_some(unknown)}; the columns are {', '.join(COLUMNS)}"
        )
    check_encoding(encoding)
    merged, passed_over, empty = Merged(), [], []
    for number, path in enumerate(dict.fromkeys(named), 1):
        if splits := find_splits(path):
            found = list(generated.examples_of(splits))
        elif (path / "run.json").exists() and (path / storage.OUTPUT_TAG).exists():
            raise InputError(f"{path}: is a run with no splits; name one of its sources instead")
        else:
            listing = Listing(path, columns or {}, find_images, encoding)
            found = _read_listing(listing, (*readers, *READERS), apart)
            passed_over += listing.passed_over
        empty += [path] * (not found)
        for example in found:
            merged.add(example, number)
    # A path that gave nothing is a mistake, whatever the others gave.
    unused.report(passed_over, bool(merged.texts) and not empty, named)
    if empty:
        raise InputError(
            f"{empty[0]}: found no images and no questions; docs/your-data.md lists what is read"
        )
    merged.report(named)
    return _assign_parts(list(merged.texts.values()), merged.images, default_part)


def hold_out(examples: Iterable[Example]) -> list[Example]:
    """Moves some of the training images, with their questions, to `val`."""
    return [
        dataclasses.replace(e, part="val") if e.part == "train" and _hashed_part(e) == "val" else e
        for e in examples
    ]


def _read_listing(
    listing: Listing, readers: Sequence[Reader], apart: Sequence[Path]
) -> list[Example]:
    others = tuple(f"{os.path.realpath(path)}/" for path in apart if path != listing.path)
    for file in listing.files(TABLE_NAME) if others and listing.is_folder else ():
        if f"{os.path.realpath(file)}/".startswith(others):
            listing.take(file)
    texts = [example for reader in readers for example in reader(listing)]
    texts += list(read_tables(listing, texts))
    unused.pass_over_the_rest(listing)
    # A table in a folder that happens to be called `test` is still meant for training.
    top = listing.root if texts else listing.root.parent
    images = ((listing.id_of(image), image) for image in listing.images())
    return [*(Example(i, i, str(f), part=part_of_folder(f, top)) for i, f in images), *texts]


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
    held_out = storage.hash_to_fraction(example.image_id or example.id) < HELD_OUT_SHARE
    return "val" if held_out else "train"
