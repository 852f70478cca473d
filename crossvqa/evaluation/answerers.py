"""The answerer seam: anything that maps a batch of (picture, question) to answers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from crossvqa.data.prepared import DataDir
from crossvqa.text.questions import model_text
from crossvqa.training.inference import Runner
from crossvqa.training.saved_model import SavedModel


class Query(NamedTuple):
    image_source: str
    image_id: str
    image_path: str | None
    question: str


Answerer = Callable[[Sequence[Query]], list[str]]


@dataclasses.dataclass(frozen=True)
class ClassifierAnswerer:
    """A trained classifier, which sees a picture through its stored features."""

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
