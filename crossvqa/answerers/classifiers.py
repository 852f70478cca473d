"""Our own models as answerers."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from crossvqa.answerers.query import Query
from crossvqa.text.questions import model_text
from crossvqa.training.inference import Runner
from crossvqa.training.saved_model import SavedModel


@dataclasses.dataclass(frozen=True)
class ClassifierAnswerer:
    """A trained classifier, which sees an image through its stored features.

    Attributes:
        row_of: Gives the row of a query's image in its source's store.
    """

    saved: SavedModel
    runner: Runner
    row_of: Callable[[Query], int]
    lengths: Mapping[str, int]

    def __call__(self, queries: Sequence[Query]) -> list[str]:
        vocabulary, bank = self.saved.vocabulary, self.runner.bank
        rows = [bank.row(query.image_source, self.row_of(query)) for query in queries]
        inputs = vocabulary.encode(
            (model_text(q.question) for q in queries), self.lengths["inputs"]
        )
        columns = {"row": np.array(rows), "inputs": inputs}
        if "targets" in self.saved.config.features:  # A decoder takes its length from them.
            columns["targets"] = np.zeros((len(rows), self.lengths["targets"]), np.int32)
        predictions = self.runner.predict(columns)
        return [self.saved.config.read(prediction, vocabulary) for prediction in predictions]
