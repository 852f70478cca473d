"""Has one of our own checkpoints answer a set of questions."""

from crossvqa.answerers.classifiers import ClassifierAnswerer
from crossvqa.config.recipe import Recipe
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.evaluation.question_set import Predictions, QuestionSet, answers_by_id
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.task_data import trained_lengths


def predict(
    model: SavedModel, question_set: QuestionSet, data: DataDir, recipe: Recipe
) -> Predictions:
    if not hasattr(model.config, "question_only"):
        raise InputError(f"{model.folder}: holds no model that answers questions")
    model.check_vocabulary(data.vocabulary)
    bank = FeatureBank.of([data.source(name) for name in question_set.sources])
    runner = model.runner(bank, recipe.partitioning.mesh(), recipe.classifier.batch_size)
    answerer = ClassifierAnswerer(model, runner, data, trained_lengths(model.manifest)["inputs"])
    items = [
        *question_set.items,
        *(twin for item in question_set.items for twin in question_set.twins.get(item.id, ())),
    ]
    return answers_by_id(items, answerer)
