"""VCR: JSON Lines, each a question with four answers and four rationales for the right one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.data.example import NUM_CHOICES, Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.data.tables.json_files import parse_json
from crossvqa.data.tables.text_files import lines
from crossvqa.errors import InputError, blame
from crossvqa.runtime.paths import Path


def read_vcr(listing: Listing) -> Iterator[Example]:
    for file in listing.files(r".*\.jsonl"):
        first = next(filter(str.strip, lines(file, listing.encoding)), "")
        if '"answer_choices"' not in first or '"img_fn"' not in first:
            continue
        listing.take(file)
        for number, line in enumerate(lines(file, listing.encoding), 1):
            if line.strip():
                with blame(f"{file}, line {number}"):
                    yield from _examples(listing, file, number, parse_json(line))


def _examples(
    listing: Listing, file: Path, number: int, record: Mapping[str, Any]
) -> Iterator[Example]:
    """The choice of an answer, and then of a rationale. The test file has labels for neither."""
    image = listing.find_image(record["img_fn"], file)
    query = _text(record["question"], record["objects"])
    for kind in ("answer", "rationale"):
        choices = tuple(_text(tokens, record["objects"]) for tokens in record[f"{kind}_choices"])
        right = int(record[f"{kind}_label"]) if f"{kind}_label" in record else None
        if len(choices) != NUM_CHOICES or right not in (None, *range(NUM_CHOICES)):
            raise InputError(f"needs {NUM_CHOICES} {kind}_choices, and a label that is one of them")
        yield Example(
            id=f"{record.get('annot_id', f'{file.stem}-{number}')}-{kind}",
            image_id=listing.id_of(image) if image else record["img_fn"],
            image_path=str(image) if image else None,
            query=query,
            choices=choices,
            right_choice=right,
            part=part_named(file.name),
        )
        if right is None:
            return
        query += f" {choices[right]}"


def _text(tokens: Sequence[Any], objects: Sequence[str]) -> str:
    """A list among the words points at objects.

    >>> _text(["Why", "are", [0, 2], "here", "?"], ["person", "car", "dog"])
    'Why are person 1 and dog 3 here ?'
    """

    def name(index: int) -> str:
        if not 0 <= index < len(objects):
            raise InputError(f"points at object {index}, and has {len(objects)}")
        return f"{objects[index]} {index + 1}"

    return " ".join(
        token if isinstance(token, str) else " and ".join(name(int(index)) for index in token)
        for token in tokens
    )
