"""Each image in all its styles, with what reviewers said and what each model answered."""

import base64
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.chat.queries import ChangedImageError, Query, read_image_bytes
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import encode_preview, load_image
from crossvqa.diagnosis.cause_findings import name_cause
from crossvqa.diagnosis.division import Result
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.scores import PASS_MARK, Scores
from crossvqa.errors import InputError
from crossvqa.runtime import paths, storage

# Of a source's images, so many have a failure, if there are enough.
_IMAGES_PER_SOURCE, _FAILING_PER_SOURCE = 40, 30
_EXAMPLES_PER_CAUSE, _MAX_OWN_QUESTIONS, _MAX_ANSWERS = 8, 5, 3
_SIDE, _QUALITY = 320, 70
_OWN = "people's own"

# By id: whether a question is relevant, whether its answer is right, and the true answers.
Reviews = Mapping[str, tuple[bool, bool | None, Sequence[str]]]
_Row = dict[str, Any]

_log = logging.getLogger(__name__)


def build_gallery(
    question_set: QuestionSet,
    models: Mapping[str, Scores],
    results: Mapping[str, Result],
    reviews: Reviews,
) -> dict[str, Any]:
    """Returns what gallery.html shows: a card for some images, and how many questions all have."""
    rows = list(_make_rows(question_set, models, reviews))
    causes = {}
    for model, result in results.items():
        for place, cause in enumerate(result["causes"], 1):
            causes[key := name_cause_filter(model, place)] = (
                f"{model} on {cause['source']}: {paths.hide_folders(name_cause(cause))}"
            )
            ids = set(cause["ids"])
            failed = [row for row in rows if row["id"] in ids and model in row["fails"]]
            for count, row in enumerate(
                sorted(failed, key=lambda r: storage.hash_to_fraction(r["id"]))
            ):
                row["causes"].append(key)
                row["is_example"] |= count < _EXAMPLES_PER_CAUSE
    by_source: dict[str, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        by_source[row["source"]][row["query"].image_id].append(row)
    turns = itertools.zip_longest(*map(_choose_images, by_source.values()))
    totals = Counter((r["source"], r["style"], tuple(r["fails"]), tuple(r["causes"])) for r in rows)
    return {
        "cards": [_make_card(own) for turn in turns for own in turn if own],
        "sources": list(by_source),
        "styles": list(dict.fromkeys(row["style"] for row in rows)),
        "causes": causes,
        "totals": [[*key, count] for key, count in totals.items()],
    }


def name_cause_filter(model: str, place: int) -> str:
    """Returns what the page's address calls a model's first, second or later cause."""
    return f"{model}~{place}"


def _make_rows(
    question_set: QuestionSet, models: Mapping[str, Scores], reviews: Reviews
) -> Iterator[_Row]:
    # A model's own items carry the rules that it was scored by.
    ruled = {name: {i.id: i for i in one.question_set.to_ask} for name, one in models.items()}
    asked = {item.id: item for item in question_set.to_ask}
    groups = [(f"{style} style", items) for (_, style), items in question_set.kept.items()]
    groups += [(_OWN, [asked[item.id] for item in items]) for items in question_set.own.values()]
    for style, item in ((style, item) for style, items in groups for item in items):
        review, answers = _read_review(item, reviews)
        given = {
            name: _mark_prediction(scores, ruled[name][item.id], answers)
            for name, scores in models.items()
            if item.id in scores.predictions and item.id in ruled[name]
        }
        is_corrected = list(answers) != list(item.answers)
        yield {
            "id": item.id,
            "query": item.query,
            "source": item.query.image_source,
            "style": style,
            "review": review,
            "is_generated": style != _OWN and not (is_corrected and answers),
            "answers": [answer for answer, _ in Counter(answers).most_common(_MAX_ANSWERS)],
            "rejected": item.answers[:1] if is_corrected else [],
            "predictions": given,
            "fails": [name for name, one in given.items() if one["mark"] == "fails"],
            "causes": [],
            "is_example": False,
        }


def _choose_images(images: Mapping[str, Sequence[_Row]]) -> list[Sequence[_Row]]:
    """Returns mostly those with a failure, and then any others that show a cause."""

    def rank(key: str) -> tuple[bool, bool, float]:
        """An image that has generated questions can be seen in several styles."""
        own = images[key]
        is_plain = all(row["style"] == _OWN for row in own)
        return (
            is_plain,
            not any(row["predictions"] and row["answers"] for row in own),
            storage.hash_to_fraction(key),
        )

    ordered = sorted(images, key=rank)
    failing = [key for key in ordered if any(row["fails"] for row in images[key])]
    chosen = list(dict.fromkeys([*failing[:_FAILING_PER_SOURCE], *ordered]))[:_IMAGES_PER_SOURCE]
    examples = [key for key in failing if any(row["is_example"] for row in images[key])]
    return [images[key] for key in dict.fromkeys([*chosen, *examples])]


def _make_card(rows: Sequence[_Row]) -> dict[str, Any]:
    styles = defaultdict(list)
    for row in rows:
        styles[row["style"]].append(row)
    if _OWN in styles:
        own = sorted(styles[_OWN], key=lambda row: (not row["is_example"], not row["fails"]))
        styles[_OWN] = own[:_MAX_OWN_QUESTIONS]
    return _embed_image(rows[0]["query"]) | {"styles": styles}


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
    if reply is None or not answers:
        return {"answer": reply, "mark": "unmarked"}
    is_right = scores.score(item, answers) >= PASS_MARK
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
