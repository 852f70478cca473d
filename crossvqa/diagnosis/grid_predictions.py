"""Matches a file of predictions to a grid's questions."""

from collections.abc import Mapping

from crossvqa.data.splits import hash_id
from crossvqa.diagnosis.predictions import Asked, read_predictions
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet
from crossvqa.errors import InputError, list_some
from crossvqa.runtime.paths import Path


def read_for_grid(
    file: Path,
    whole: QuestionSet,
    question_set: QuestionSet,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Predictions:
    """A question goes by its id, or by what an export or its own source calls it."""
    generated = [*whole.kept.values(), *whole.unfiltered.values(), *whole.twins.values()]
    parts = [list(map(_real, items)) for items in whole.real.values()]
    parts += [list(map(_generated, items)) for items in generated]
    answers = read_predictions(file, parts, columns, encoding, may_fail=True)
    if unknown := sorted(answers.keys() - {one.id for part in parts for one in part}):
        raise InputError(
            f"{file}: no one question is called {list_some(unknown)}. A source's own is SOURCE/ID"
        )
    begun = [
        items for items in question_set.real.values() if any(item.id in answers for item in items)
    ]
    needed = (
        [*question_set.kept.values(), *begun] if question_set.kept else question_set.real.values()
    )
    if missing := [item.id for items in needed for item in items if item.id not in answers]:
        raise InputError(
            f"{file}: no prediction for {list_some(missing)}. It is blank if the model gave none"
        )
    return answers


def _real(item: Item) -> Asked:
    source, _, own_id = item.id.partition("/")
    return Asked(item.id, item.image_name, item.query.question, [own_id], source)


def _generated(item: Item) -> Asked:
    return Asked(item.id, "", item.query.question, [str(hash_id(item.id))])
