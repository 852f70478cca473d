"""GQA: an object from each question's id to its `imageId`, `question` and one `answer`."""

from collections.abc import Iterator
from typing import Any

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.errors import blame

_OFFICIAL = r".*_all_questions.*\.json"
_NAMES = rf"{_OFFICIAL}|.*(_balanced_questions|gqa).*\.json"


def read_gqa(listing: Listing) -> Iterator[Example]:
    if listing.files(r"(train|val)_balanced_questions\.json"):
        for file in listing.files(_OFFICIAL):
            listing.pass_over(file, "the balanced questions are read instead")
    for file in listing.files(_NAMES if listing.is_folder else r".*\.json"):
        if not _is_gqa(content := listing.json(file)):
            continue
        listing.take(file)
        for question_id, record in content.items():
            with blame(f"{file}, question {question_id}"):
                image = listing.find_image(record["imageId"], file)
                answers = (record["answer"],) if "answer" in record else ()
                yield Example(
                    id=question_id,
                    image_id=listing.id_of(image) if image else record["imageId"],
                    image_path=str(image) if image else None,
                    question=record["question"].strip(),
                    answers=answers,
                    part=part_named(file.name) or (None if answers else "test"),
                )


def _is_gqa(content: Any) -> bool:
    records = content.values() if isinstance(content, dict) else ()
    return any(isinstance(record, dict) and "imageId" in record for record in records)
