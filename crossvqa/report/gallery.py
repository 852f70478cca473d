"""Pictures with their questions, answers and each model's predictions."""

import base64
from collections.abc import Mapping
from typing import Any

from crossvqa.data.picture_files import UnreadablePictureError
from crossvqa.data.pictures import jpeg_bytes, load_picture
from crossvqa.data.splits import split_name
from crossvqa.errors import InputError
from crossvqa.evaluation.answerers import Query
from crossvqa.evaluation.exam import Exam, Item
from crossvqa.evaluation.marking import PASS_MARK, Marking
from crossvqa.evaluation.outside import picture_bytes

PICTURES_PER_SOURCE = 40

_SIDE, _QUALITY = 320, 70


def cards(exam: Exam, models: Mapping[str, Marking]) -> list[dict[str, Any]]:
    """A card a picture, from the sample that `--max_pictures` takes first."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for cell, items in exam.limited(PICTURES_PER_SOURCE).kept.items():
        for item in items:
            source, picture, _, question = item.query
            if (source, picture) not in found:
                url = _thumbnail(item.query)
                found[source, picture] = {"source": source, "id": picture, "url": url, "rows": []}
            given = {n: _marked(m, item) for n, m in models.items() if m.answered([item])}
            row = {"split": split_name(*cell), "question": question, "answers": item.answers}
            found[source, picture]["rows"].append(row | {"predictions": given})
    return list(found.values())


def _marked(marking: Marking, item: Item) -> dict[str, Any]:
    return {"answer": marking.predictions[item.id], "fails": marking.score(item) < PASS_MARK}


def _thumbnail(query: Query) -> str | None:
    try:
        content = jpeg_bytes(load_picture(picture_bytes(query), _SIDE), _SIDE, _QUALITY)
    except (InputError, UnreadablePictureError):
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
