"""Each image in all its styles, with what reviewers said and what each model answered."""

import base64
import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.chat.queries import ChangedImageError, Query, read_image_bytes
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import encode_preview, load_image
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.scores import PASS_MARK, Scores
from crossvqa.errors import InputError
from crossvqa.runtime import paths, storage

_IMAGES_PER_SOURCE, _MAX_OWN_QUESTIONS, _MAX_ANSWERS = 40, 5, 3
_SIDE, _QUALITY = 320, 70
_OWN = "people's own"

# By id: whether a question is relevant, whether its answer is right, and the true answers.
Reviews = Mapping[str, tuple[bool, bool | None, Sequence[str]]]

_log = logging.getLogger(__name__)


def build_gallery(
    question_set: QuestionSet, models: Mapping[str, Scores], reviews: Reviews
) -> dict[str, Any]:
    """Returns what gallery.html shows: a card for each image.

    The sources take turns, each in the order in which `max_images` takes its images.
    """
    asked = _group_questions(question_set)
    chosen = (
        [images[key] for key in sorted(images, key=storage.hash_to_fraction)[:_IMAGES_PER_SOURCE]]
        for images in asked.values()
    )
    shown = [styles for turn in itertools.zip_longest(*chosen) for styles in turn if styles]
    # A model's own items carry the rules that it was scored by.
    ruled = {name: {i.id: i for i in one.question_set.items} for name, one in models.items()}

    def make_row(item: Item) -> dict[str, Any]:
        review, answers = _read_review(item, reviews)
        given = {
            name: _mark_prediction(scores, ruled[name][item.id], answers)
            for name, scores in models.items()
            if item.id in scores.predictions and item.id in ruled[name]
        }
        return {
            "question": item.query.question,
            "options": item.query.options,
            "review": review,
            "answers": [answer for answer, _ in Counter(answers).most_common(_MAX_ANSWERS)],
            "rejected": [] if list(answers) == list(item.answers) else item.answers[:1],
            "predictions": given,
        }

    cards = []
    for styles in shown:
        first = next(iter(styles.values()))[0]
        rows = {name: [make_row(item) for item in items] for name, items in styles.items()}
        cards.append(_embed_image(first.query) | {"styles": rows})
    return {
        "cards": cards,
        "limit": _IMAGES_PER_SOURCE,
        "own_limit": _MAX_OWN_QUESTIONS,
        "sources": list(asked),
        "styles": list(dict.fromkeys(name for styles in shown for name in styles)),
    }


def _group_questions(question_set: QuestionSet) -> dict[str, dict[str, dict[str, list[Item]]]]:
    """Returns the questions to show, by source, then by image, then by style."""
    asked: dict[str, dict[str, dict[str, list[Item]]]] = {}
    for (source, style), items in question_set.kept.items():
        for item in items:
            styles = asked.setdefault(source, {}).setdefault(item.query.image_id, {})
            styles.setdefault(f"{style} style", []).append(item)
    for source, items in question_set.real.items():
        images = asked.get(source) or {item.query.image_id: {} for item in items}
        for item in items:
            if item.query.image_id in images:
                own = images[item.query.image_id].setdefault(_OWN, [])
                if len(own) < _MAX_OWN_QUESTIONS:
                    own.append(item)
        asked[source] = images
    return asked


def _read_review(item: Item, reviews: Reviews) -> tuple[str, Sequence[str]]:
    """Returns what reviewers said, and the answers to mark by, if any is known."""
    if item.id not in reviews:
        return "", item.answers
    is_relevant, is_right, answers = reviews[item.id]
    if not is_relevant:
        return "reviewers found the question not relevant", ()
    if answers:
        return "confirmed by reviewers" if is_right else "as reviewers answered", answers
    if is_right is None:
        return "reviewers could not tell", item.answers
    return "reviewers found the answer wrong", ()


def _mark_prediction(scores: Scores, item: Item, answers: Sequence[str]) -> dict[str, Any]:
    reply = scores.predictions[item.id]
    if not answers:
        return {"answer": reply, "mark": "unmarked"}
    is_right = reply is not None and scores.score(item, answers) >= PASS_MARK
    return {"answer": reply, "mark": "right" if is_right else "fails"}


def _embed_image(query: Query) -> dict[str, Any]:
    try:
        content = encode_preview(load_image(read_image_bytes(query), _SIDE), _SIDE, _QUALITY)
        url = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
    except (InputError, UnreadableImageError) as error:
        url = None
        if isinstance(error, ChangedImageError):
            _log.warning(
                "%s. The figures are for the old image, and the new one is not shown", error
            )
    return {"source": query.image_source, "id": paths.hide_folders(query.image_id), "url": url}
