"""A VQA network of your own. A frozen dataclass holds its settings, and builds the module.

A batch holds the task's `features` that the settings name; the image's `global_vector`, `regions`,
`boxes`, `region_mask` and `has_image`; and a `weight` that is 0 for padding. Only an `nnx.Param` is
trained, so draw dropout from the `rngs` that `loss` is given, and use no batch normalisation.

A network that reads only a `vqa` task's features answers questions. `diagnose --model` takes its
checkpoint, and a run takes its settings as `classifier/Training.model`.
"""

import dataclasses
from typing import Any

import jax
import optax
from flax import nnx

import crossvqa

Batch = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 128
    num_regions: int = 4
    features = ("inputs", "answer_ids", "answer_scores")

    def build(self, data: Any, rngs: nnx.Rngs) -> "Network":
        return Network(self.width, data, rngs)

    def read(self, prediction: Batch, vocabulary: Any) -> str:
        return vocabulary.answers[prediction["answer"]]


class Network(nnx.Module):
    """Multiplies the question's word pieces into each region."""

    def __init__(self, width: int, data: Any, rngs: nnx.Rngs) -> None:
        self.pieces = nnx.Embed(data.num_pieces, width, rngs=rngs)
        self.regions = nnx.Linear(data.feature_moments.shape[-1], width, rngs=rngs)
        self.dropout = nnx.Dropout(0.1)
        self.answers = nnx.Linear(width, data.num_answers, rngs=rngs)

    def logits(self, batch: Batch, rngs: nnx.Rngs | None = None) -> jax.Array:
        question = (self.pieces(batch["inputs"]) * (batch["inputs"] > 0)[..., None]).sum(axis=1)
        both = nnx.relu((1 + self.regions(batch["regions"])) * question[:, None])
        pooled = (both * batch["region_mask"][..., None]).sum(axis=1)
        return self.answers(self.dropout(pooled, deterministic=rngs is None, rngs=rngs))

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, crossvqa.Mean]:
        logits = self.logits(batch, rngs)
        answers = jax.nn.one_hot(batch["answer_ids"] - 1, logits.shape[-1])
        scores = (answers * batch["answer_scores"][..., None]).sum(axis=1)
        earned = (scores * jax.nn.one_hot(logits.argmax(axis=-1), logits.shape[-1])).sum(axis=-1)
        return {
            "loss": crossvqa.Mean.of(optax.softmax_cross_entropy(logits, scores), batch["weight"]),
            "accuracy": crossvqa.Mean.of(100 * earned, batch["weight"]),
        }

    def predict(self, batch: Batch) -> Batch:
        return {"answer": self.logits(batch).argmax(axis=-1)}
