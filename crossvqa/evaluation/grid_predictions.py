"""Matches a file of predictions to a grid's questions."""

from collections import Counter

from crossvqa.data.splits import id_number
from crossvqa.errors import InputError, first_few
from crossvqa.evaluation.predictions import IMAGE, read_predictions
from crossvqa.evaluation.question_set import Predictions, QuestionSet
from crossvqa.runtime.paths import Path


def read_for_grid(file: Path, whole: QuestionSet, question_set: QuestionSet) -> Predictions:
    """A question goes by its id, or by what an export or its own source calls it."""
    generated = {item.id for items in whole.kept.values() for item in items}
    generated |= {item.id for items in whole.unfiltered.values() for item in items}
    real = [item for items in whole.real.values() for item in items]
    others = [(item.id.partition("/")[2], item.id) for item in real]
    others += [(IMAGE + item.query.image_id, item.id) for item in real]
    others += [(str(id_number(key)), key) for key in generated]
    others += [(IMAGE + key + suffix, key) for key in generated for suffix in (".jpg", ".png")]
    uses = Counter(alias for alias, _ in others)
    ids = {alias: key for alias, key in others if uses[alias] == 1}
    ids |= {item.id: item.id for item in whole.items}
    ids |= {twin.id: twin.id for both in whole.twins.values() for twin in both}
    answers = read_predictions(file, ids, may_fail=True)
    if unknown := sorted(answers.keys() - ids.values()):
        raise InputError(
            f"{file}: no one question is called {first_few(unknown)}. A source's own is SOURCE/ID"
        )
    begun = [
        items for items in question_set.real.values() if any(item.id in answers for item in items)
    ]
    needed = (
        [*question_set.kept.values(), *begun] if question_set.kept else question_set.real.values()
    )
    if missing := [item.id for items in needed for item in items if item.id not in answers]:
        raise InputError(
            f"{file}: no prediction for {first_few(missing)}. A failed one can be null"
        )
    return answers
