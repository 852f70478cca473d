"""RefCOCOg: expressions in `refs(umd).p`, and their boxes in the `instances.json` beside it."""

import io
import pickle
from collections.abc import Iterator
from typing import Any, NoReturn

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.data.tables.json_files import read_json
from crossvqa.errors import InputError, blame
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path


def read_refcocog(listing: Listing) -> Iterator[Example]:
    # The download also has `refs(google).p`: the same expressions, in parts that share images.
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
                image = listing.find_image(image_id := str(ref["image_id"]), file)
                for sentence in ref["sentences"]:
                    yield Example(
                        id=f"expression-{sentence['sent_id']}",
                        image_id=listing.id_of(image) if image else image_id,
                        image_path=str(image) if image else None,
                        query=sentence["sent"].strip(),
                        box=box,
                        part=part_named(ref["split"].rstrip("AB")),
                    )


class _PlainData(pickle.Unpickler):
    """A pickle can call only what it looks up by name."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"holds {module}.{name}, and only plain data is read from a pickle")


def _read_refs(file: Path) -> list[Any]:
    with blame(file):
        try:
            refs = _PlainData(io.BytesIO(paths.read_bytes(file)), encoding="utf-8").load()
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
