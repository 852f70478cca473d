"""VizWiz: `train.json`, `val.json` and `test.json`, each a bare list of records."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.data.readers.vqa import answer_texts
from crossvqa.errors import InputError, blame
from crossvqa.runtime.paths import Path


def read_vizwiz(listing: Listing) -> Iterator[Example]:
    pattern = r"(.*[^a-z])?(train|val|test)\.json" if listing.is_folder else r".*\.json"
    for file in listing.files(pattern):
        records = listing.json(file)
        if not isinstance(records, list) or not any(map(_is_vizwiz, records)):
            continue
        listing.take(file)
        seen, found, part = set[str](), set[str](), part_named(file.name)
        for number, record in enumerate(records, 1):
            with blame(f"{file}, record {number}"):
                # There are no ids, and releases number images differently, so the name is the id.
                name = record["image"]
                if name in seen:
                    raise InputError(f"repeats the image {name}")
                if not isinstance(record["question"], str) or not record["question"].strip():
                    raise InputError(f"the question on {name} has no text")
                seen.add(name)
                if image := listing.find_image(name, file):
                    found.add(name)
                yield Example(
                    id=name,
                    image_id=listing.id_of(image) if image else name,
                    image_path=str(image) if image else None,
                    question=record["question"].strip(),
                    answers=answer_texts(record.get("answers", [])),
                    part=part or part_named(name),
                    answer_type=record.get("answer_type"),
                )
        if not found:
            _check_release(listing, file, seen)


def _check_release(listing: Listing, file: Path, names: Collection[str]) -> None:
    """One release numbers its images with 8 digits, and another numbers others with 12."""
    for name in sorted(names):
        if parts := re.fullmatch(r"(VizWiz_[a-z]+_)(\d+)(\.jpg)", name):
            digits = parts[2].lstrip("0").zfill(8 if len(parts[2]) == 12 else 12)
            if other := listing.find_image(f"{parts[1]}{digits}{parts[3]}", file):
                raise InputError(
                    f"{file}: names {name}, and the folder has {other.name}. The annotations and "
                    "the images are of different releases, which number the images differently; "
                    "download both from one release"
                )


def _is_vizwiz(record: Any) -> bool:
    """A record with an `answer` of its own is a table's row."""
    if not isinstance(record, dict) or not {"question", "image"} <= record.keys():
        return False
    if "answer" in record:
        return False
    return "answerable" in record or str(record.get("image")).startswith("VizWiz_")
