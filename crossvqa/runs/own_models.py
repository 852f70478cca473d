"""Has one of our own checkpoints answer a set of questions."""

from collections.abc import Callable, Sequence

from crossvqa.answerers.classifiers import ClassifierAnswerer
from crossvqa.answerers.query import Query
from crossvqa.config.recipe import Recipe
from crossvqa.data.example import Example
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet, answers_by_id
from crossvqa.errors import InputError
from crossvqa.models.model import answers_questions
from crossvqa.preparation.featurizing import Featurized, featurize_new
from crossvqa.preparation.inputs import Source
from crossvqa.runs.generated import GeneratedFolder
from crossvqa.runtime import storage
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.task_data import trained_lengths


def predict(
    model: SavedModel, question_set: QuestionSet, data: DataDir, recipe: Recipe
) -> Predictions:
    _check(model)
    model.check_vocabulary(data.vocabulary)
    bank = FeatureBank.of([data.source(name) for name in question_set.sources])
    items = _with_twins(question_set)
    return _answers(
        model, bank, recipe, items, lambda q: data.source(q.image_source).row(q.image_id)
    )


def predict_on_new_images(
    model: SavedModel, question_set: QuestionSet, folder: GeneratedFolder, recipe: Recipe
) -> Predictions:
    """Adds any features that `generate` did not need. An unreadable image gets no answer."""
    _check(model)
    items = _with_twins(question_set)
    with storage.locked(folder.features_folder):
        found = {name: _featurized(name, items, folder, recipe) for name in question_set.sources}
    rows = {(name, i.image_id): i.row for name, one in found.items() for i in one.images}
    if not (stores := {name: one.store for name, one in found.items() if one.images}):
        raise InputError(f"{folder.folder}: none of its images can be read")
    bank = FeatureBank(stores, next(iter(found.values())).featurizer)
    shown = [item for item in items if item.query[:2] in rows]
    answers = _answers(model, bank, recipe, shown, lambda query: rows[query[:2]])
    return {item.id: answers.get(item.id) for item in items}


def _featurized(
    name: str, items: Sequence[Item], folder: GeneratedFolder, recipe: Recipe
) -> Featurized:
    files = {i.query.image_id: i.query.image_path for i in items if i.query.image_source == name}
    source = Source(name, [Example(key, key, file, part="test") for key, file in files.items()])
    return featurize_new(source, folder.features_folder, recipe.preparation)


def _check(model: SavedModel) -> None:
    if not answers_questions(model.config):
        raise InputError(f"{model.folder}: holds no model that answers questions")


def _with_twins(question_set: QuestionSet) -> list[Item]:
    twins = (twin for item in question_set.items for twin in question_set.twins.get(item.id, ()))
    return [*question_set.items, *twins]


def _answers(
    model: SavedModel,
    bank: FeatureBank,
    recipe: Recipe,
    items: Sequence[Item],
    row_of: Callable[[Query], int],
) -> Predictions:
    runner = model.runner(bank, recipe.partitioning.mesh(), recipe.classifier.batch_size)
    lengths = trained_lengths(model.manifest)
    return answers_by_id(items, ClassifierAnswerer(model, runner, row_of, lengths))
