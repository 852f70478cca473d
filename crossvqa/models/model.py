"""What the trainer asks of a model.

Shapes in this package: B batch, R regions, F feature width, T tokens, M memory (encoder
positions), D model width, H heads, E head width, V word pieces, K beams, A answers.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from crossvqa.text.chat_format import Turn
from crossvqa.text.vocabulary import Vocabulary

# A task's features, padded; the image's `global_vector`, `regions`, `boxes`, `region_mask`
# and `has_image`; and `weight`, which is 0 for a row that only fills the batch.
Batch = Mapping[str, Array]

_VQA_FEATURES = {"inputs", "targets", "answers", "answer_id", "answer_ids", "answer_scores", "row"}


def hide_image(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Makes every image the same blank one. It keeps its regions, so that no mask is empty."""
    blank = {name: batch[name] * 0 for name in ("global_vector", "regions", "boxes")}
    return {**batch, **blank, "region_mask": batch["region_mask"] | True}


class Mean(NamedTuple):
    """A sum and its count, so that batches and devices add up exactly."""

    total: Array
    weight: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Mean":
        return cls(jnp.sum(values * weights), jnp.sum(weights))


@dataclasses.dataclass(frozen=True)
class DataInfo:
    """What the data decides about a network.

    Attributes:
        feature_moments: The mean and spread of the global vector, then of the regions.
        used_pieces: The ids of the word pieces that the text has, or None for all.
        turn: The chat template's tokens, if the word pieces are a chat model's.
    """

    num_pieces: int
    sep_id: int
    num_styles: int
    num_prefixes: int
    num_categories: int
    num_answers: int
    feature_moments: Float[np.ndarray, "2 2 F"]
    used_pieces: tuple[int, ...] | None = None
    turn: Turn | None = None

    @classmethod
    def of(cls, vocabulary: Vocabulary, feature_moments: np.ndarray) -> "DataInfo":
        return cls(
            num_pieces=vocabulary.num_pieces,
            sep_id=vocabulary.sep_id,
            num_styles=len(vocabulary.styles),
            num_prefixes=len(vocabulary.prefixes),
            num_categories=len(vocabulary.categories),
            num_answers=len(vocabulary.answers),
            feature_moments=feature_moments,
            used_pieces=tuple(vocabulary.used_pieces),
            turn=getattr(vocabulary.tokenizer, "turn", None),
        )


class Model(Protocol):
    """An `nnx.Module` that can be trained and asked."""

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        """Returns `loss` and any other metrics. Without `rngs`, nothing is dropped out."""

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns arrays with one row an example."""


class ModelConfig(Protocol):
    """A frozen dataclass of JSON-like fields, which gin binds and a checkpoint records.

    It may also have `first_weights`, as `GeneratorConfig` does; `may_change` and `by_vocabulary`,
    as `TransformerConfig` does; and `check_featurizer`, as `VlmGeneratorConfig` does.
    """

    @property
    def num_regions(self) -> int:
        """How many of each image's regions the batches carry."""

    @property
    def features(self) -> tuple[str, ...]:
        """The task features that the model reads, so that a wrong task is refused early."""

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> Model:
        """Returns the network with fresh weights."""

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> Any:
        """Turns one row of `predict` into text, or other JSON data."""


def answers_questions(config: Any) -> bool:
    """Returns whether it trains on a `vqa` task. Only then does `read` give an answer."""
    if hasattr(config, "question_only"):  # All of ours that answer have it.
        return True
    is_users = hasattr(config, "features") and not type(config).__module__.startswith("crossvqa.")
    return is_users and set(config.features) <= _VQA_FEATURES
