"""Our own models as answerers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from crossvqa.answerers.query import Query
from crossvqa.data.prepared import DataDir
from crossvqa.text.questions import model_text
from crossvqa.training.inference import Runner
from crossvqa.training.saved_model import SavedModel


@dataclasses.dataclass(frozen=True)
class ClassifierAnswerer:
    """A trained classifier, which sees an image through its stored features."""

    saved: SavedModel
    runner: Runner
    data: DataDir
    question_length: int

    def __call__(self, queries: Sequence[Query]) -> list[str]:
        vocabulary, bank = self.saved.vocabulary, self.runner.bank
        rows = [
            bank.row(query.image_source, self.data.source(query.image_source).row(query.image_id))
            for query in queries
        ]
        inputs = vocabulary.encode((model_text(q.question) for q in queries), self.question_length)
        predictions = self.runner.predict({"row": np.array(rows), "inputs": inputs})
        return [self.saved.config.read(prediction, vocabulary) for prediction in predictions]
