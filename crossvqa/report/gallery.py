"""Images with their questions, answers and each model's predictions."""

import base64
from collections.abc import Mapping
from typing import Any

from crossvqa.answerers.query import Query, image_bytes
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import jpeg_bytes, load_image
from crossvqa.data.splits import split_name
from crossvqa.errors import InputError
from crossvqa.evaluation.question_set import Item, QuestionSet
from crossvqa.evaluation.scores import PASS_MARK, Scores

IMAGES_PER_SOURCE = 40

_SIDE, _QUALITY = 320, 70


def cards(question_set: QuestionSet, models: Mapping[str, Scores]) -> list[dict[str, Any]]:
    """A card an image, from the sample that `--max_images` takes first."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for cell, items in question_set.limited(IMAGES_PER_SOURCE).kept.items():
        for item in items:
            source, image, _, question, _ = item.query
            if (source, image) not in found:
                url = _thumbnail(item.query)
                found[source, image] = {"source": source, "id": image, "url": url, "rows": []}
            given = {n: _marked(m, item) for n, m in models.items() if m.answered([item])}
            row = {"split": split_name(*cell), "question": question, "answers": item.answers}
            found[source, image]["rows"].append(row | {"predictions": given})
    return list(found.values())


def _marked(scores: Scores, item: Item) -> dict[str, Any]:
    return {"answer": scores.predictions[item.id], "fails": scores.score(item) < PASS_MARK}


def _thumbnail(query: Query) -> str | None:
    try:
        content = jpeg_bytes(load_image(image_bytes(query), _SIDE), _SIDE, _QUALITY)
    except (InputError, UnreadableImageError):
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
