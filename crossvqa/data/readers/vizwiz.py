"""VizWiz: `train.json`, `val.json` and `test.json`, each a bare list of records."""

from collections.abc import Iterator
from typing import Any

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing, blame
from crossvqa.data.readers.vqa import answer_texts
from crossvqa.errors import InputError


def read_vizwiz(listing: Listing) -> Iterator[Example]:
    pattern = r"(.*[^a-z])?(train|val|test)\.json" if listing.is_folder else r".*\.json"
    for file in listing.files(pattern):
        records = listing.json(file)
        if not isinstance(records, list) or not any(map(_is_vizwiz, records)):
            continue
        listing.take(file)
        seen, part = set(), part_named(file.name)
        for number, record in enumerate(records, 1):
            with blame(f"{file}, record {number}"):
                # There are no ids, and releases number images differently, so the name is both.
                name = record["image"]
                if name in seen:
                    raise InputError(f"repeats the image {name}")
                if not isinstance(record["question"], str) or not record["question"].strip():
                    raise InputError(f"the question on {name} has no text")
                seen.add(name)
                image = listing.find_image(name, file)
                yield Example(
                    id=name,
                    image_id=name,
                    image_path=str(image) if image else None,
                    question=record["question"].strip(),
                    answers=answer_texts(record.get("answers", [])),
                    part=part or part_named(name),
                    answer_type=record.get("answer_type"),
                )


def _is_vizwiz(record: Any) -> bool:
    if not isinstance(record, dict) or "question" not in record:
        return False
    return "answerable" in record or str(record.get("image")).startswith("VizWiz_")
