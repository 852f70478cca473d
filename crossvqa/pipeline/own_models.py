"""Has one of our own checkpoints answer an exam."""

from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.evaluation.classifiers import ClassifierAnswerer
from crossvqa.evaluation.exam import Exam, Predictions, answers_by_id
from crossvqa.pipeline.recipe import Recipe
from crossvqa.pipeline.trained import feature_lengths
from crossvqa.training.saved_model import SavedModel


def predict(model: SavedModel, exam: Exam, data: DataDir, recipe: Recipe) -> Predictions:
    if not hasattr(model.config, "question_only"):
        raise InputError(f"{model.folder}: holds no model that answers questions")
    model.check_vocabulary(data.vocabulary)
    bank = FeatureBank.of([data.source(name) for name in exam.sources])
    runner = model.runner(bank, recipe.partitioning.mesh(), recipe.classifier.batch_size)
    answerer = ClassifierAnswerer(model, runner, data, feature_lengths(model)["inputs"])
    items = [*exam.items, *(twin for item in exam.items for twin in exam.twins.get(item.id, ()))]
    return answers_by_id(items, answerer)
