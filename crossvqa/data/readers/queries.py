"""The auxiliary tasks' queries: RefCOCOg's referring expressions, and VCR's choices.

- RefCOCOg has expressions in `refs(umd).p`, and their boxes in the `instances.json` beside it.
- VCR is JSON Lines, each a question with four answers and four rationales for the right one.
"""

import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from crossvqa.data.example import NUM_CHOICES, Example, parse_part
from crossvqa.data.listing import Listing
from crossvqa.data.tables.json_files import parse_json, read_json
from crossvqa.data.tables.text_files import read_lines
from crossvqa.errors import InputError, blame
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path


def read_refcocog(listing: Listing) -> Iterator[Example]:
    # The download also has `refs(google).p`: the same expressions, in parts that share images.
    """Yields each referring expression, with its box."""
    files = listing.files(r"refs\(.*\)\.p")
    chosen = listing.files(r"refs\(umd\)\.p") or files
    for file in (other for other in files if other not in chosen):
        listing.pass_over(file, "refs(umd).p has the same expressions")
    for file in chosen:
        listing.take(file)
        listing.take(file.with_name("instances.json"))
        refs, boxes = _read_refs(file), _read_boxes(file.with_name("instances.json"))
        for number, ref in enumerate(refs, 1):
            with blame(f"{file}, record {number}"):
                if (box := boxes.get(str(ref["ann_id"]))) is None:
                    raise InputError(f"instances.json has no annotation {ref['ann_id']}")
                image_id, image_path = listing.identify_image(str(ref["image_id"]), file)
                for sentence in ref["sentences"]:
                    yield Example(
                        id=f"expression-{sentence['sent_id']}",
                        image_id=image_id,
                        image_path=image_path,
                        query=sentence["sent"].strip(),
                        box=box,
                        part=parse_part(ref["split"].rstrip("AB")),
                    )


def read_vcr(listing: Listing) -> Iterator[Example]:
    """Yields the queries of VCR's files."""
    for file in listing.files(r".*\.jsonl"):
        first = next(filter(str.strip, read_lines(file, listing.encoding)), "")
        if '"answer_choices"' not in first or '"img_fn"' not in first:
            continue
        listing.take(file)
        for number, line in enumerate(read_lines(file, listing.encoding), 1):
            if line.strip():
                with blame(f"{file}, line {number}"):
                    yield from _make_vcr_examples(listing, file, number, parse_json(line))


class _PlainDataUnpickler(pickle.Unpickler):
    """An unpickler that runs no code: a pickle can call only what it looks up by name."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"holds {module}.{name}, and only plain data is read from a pickle")


def _read_refs(file: Path) -> list[Any]:
    with blame(file):
        try:
            refs = _PlainDataUnpickler(io.BytesIO(paths.read_bytes(file)), encoding="utf-8").load()
        except (pickle.UnpicklingError, EOFError, IndexError, OverflowError, MemoryError) as error:
            raise InputError(f"not a whole pickle of plain data: {error}") from error
        if not isinstance(refs, list):
            raise InputError("must hold a list")
        return refs


def _read_boxes(file: Path) -> dict[str, tuple[float, ...]]:
    content = read_json(file)
    boxes: dict[str, tuple[float, ...]] = {}
    with blame(file):
        sizes = {i["id"]: (float(i["width"]), float(i["height"])) for i in content["images"]}
        annotations = list(content["annotations"])
    for number, record in enumerate(annotations, 1):
        with blame(f"{file}, annotation {number}"):
            x, y, w, h = map(float, record["bbox"])
            width, height = sizes[record["image_id"]]
            if min(width, height) <= 0:
                raise InputError("its image has no size")
            boxes[record["id"]] = (x / width, y / height, (x + w) / width, (y + h) / height)
    return boxes


def _make_vcr_examples(
    listing: Listing, file: Path, number: int, record: Mapping[str, Any]
) -> Iterator[Example]:
    """Yields the choice of an answer, then of a rationale. The test file labels neither."""
    image_id, image_path = listing.identify_image(record["img_fn"], file)
    query = _join_tokens(record["question"], record["objects"])
    for kind in ("answer", "rationale"):
        choices = tuple(
            _join_tokens(tokens, record["objects"]) for tokens in record[f"{kind}_choices"]
        )
        right = int(record[f"{kind}_label"]) if f"{kind}_label" in record else None
        if len(choices) != NUM_CHOICES or right not in (None, *range(NUM_CHOICES)):
            raise InputError(f"needs {NUM_CHOICES} {kind}_choices, and a label that is one of them")
        yield Example(
            id=f"{record.get('annot_id', f'{file.stem}-{number}')}-{kind}",
            image_id=image_id,
            image_path=image_path,
            query=query,
            choices=choices,
            right_choice=right,
            part=parse_part(file.name),
        )
        if right is None:
            return
        query += f" {choices[right]}"


def _join_tokens(tokens: Sequence[Any], objects: Sequence[str]) -> str:
    """A list among the words points at objects.

    >>> _join_tokens(["Why", "are", [0, 2], "here", "?"], ["person", "car", "dog"])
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
