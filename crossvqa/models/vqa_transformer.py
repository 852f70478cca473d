"""The VQA models that CrossVQA tests: VisualBERT, LXMERT and ViLBERT."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Int

from crossvqa.errors import InputError, list_some
from crossvqa.models import bert_weights, contrastive, streams
from crossvqa.models.bert import MAX_POSITIONS, Head, Sizes, Stream, Words
from crossvqa.models.layers import Dense, dropout
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.models.objectives import OBJECTIVES
from crossvqa.text.pieces import PAD_ID
from crossvqa.text.vocabulary import Vocabulary

_ENCODERS: dict[str, Any] = {
    "visualbert": streams.VisualBert,
    "lxmert": streams.Lxmert,
    "vilbert": streams.Vilbert,
}
_WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0, 1.0)


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The defaults are those of the paper's ViLBERT.

    Attributes:
        architecture: `visualbert`, `lxmert` or `vilbert`.
        image_width, image_heads: Of ViLBERT's image stream, its MLPs and its co-attention.
        image_layers, cross_layers: VisualBERT has neither.
        bert: A BERT, on the hub or in a folder, to start the text layers from.
        objective: The kind of task: `vqa`; `caption`, for masked words and image-text matching;
            or the auxiliary `exact`, `referring` or `choice`.
        contrastive: Adds the `sum` or the `max` of hinges to the loss of `vqa`.
        margin, num_negatives: Those hinges'.
        question_only: Makes the model that never sees the image.
    """

    architecture: str = "vilbert"
    width: int = 768
    mlp_width: int = 3072
    num_heads: int = 12
    image_width: int = 1024
    image_heads: int = 8
    text_layers: int = 12
    image_layers: int = 8
    cross_layers: int = 8
    num_regions: int = 36
    dropout_rate: float = 0.1
    feature_dropout_rate: float = 0.0
    bert: str | None = None
    objective: str = "vqa"
    contrastive: str | None = None
    margin: float = 0.2
    num_negatives: int = 64
    question_only: bool = False

    # These shape no weights, so training may go on from a checkpoint that had others.
    may_change = ("bert", "objective", "contrastive", "margin", "num_negatives")
    # These weights have a row or a column for each entry, so it may have had another vocabulary.
    by_vocabulary: ClassVar = {
        "words/pieces/table": ("pieces", 0),
        **{f"{head}/output/kernel": ("answers", 1) for head in ("answer", "exact")},
        **{f"{head}/output/bias": ("answers", 0) for head in ("answer", "exact")},
    }

    def __post_init__(self) -> None:
        choices: dict[str, list[Any]] = {
            "architecture": [*_ENCODERS],
            "objective": [*OBJECTIVES],
            "contrastive": [None, *contrastive.LOSSES],
        }
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise InputError(f"TransformerConfig.{name} must be one of {list_some(known)}")
        if self.width % self.num_heads or self.image_width % self.image_heads:
            raise InputError("a TransformerConfig's widths must divide by their numbers of heads")
        has_room = 0 < self.cross_layers <= min(self.text_layers, self.image_layers)
        if self.architecture == "vilbert" and not has_room:
            raise InputError(
                "ViLBERT needs from 1 to as many cross_layers as each stream has layers"
            )

    @property
    def features(self) -> tuple[str, ...]:
        return OBJECTIVES[self.objective].features

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "VqaTransformer":
        return VqaTransformer(self, data, rngs)

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> Any:
        [(name, value)] = prediction.items()
        return vocabulary.answers[int(value)] if name == "answer" else value.tolist()

    def first_weights(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        return bert_weights.load(self.bert, self, vocabulary) if self.bert else {}


class VqaTransformer(nnx.Module):
    def __init__(self, config: TransformerConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        self.config, c = config, config
        shape = streams.Shape(
            Sizes(c.width, c.mlp_width, c.num_heads, c.dropout_rate),
            Sizes(c.image_width, c.image_width, c.image_heads, c.dropout_rate),
            *(c.text_layers, c.image_layers, c.cross_layers, data.feature_moments.shape[-1]),
        )
        self.moments = nnx.Variable(jnp.asarray(data.feature_moments))
        self.words = Words(data.num_pieces, c.width, rngs)
        self.encoder = _ENCODERS[c.architecture](shape, rngs)
        width = self.encoder.width
        # At first, about one answer's worth of probability is spread over them all.
        answers = (data.num_answers, -math.log(data.num_answers))
        self.answer, self.exact = (Head(width, 2 * width, *answers, rngs) for _ in range(2))
        self.word = Head(c.width, c.width, c.width, 0.0, rngs)
        self.match, self.region, self.choice = (
            Dense(width, 1, ("embed", None), rngs, bias=0.0) for _ in range(3)
        )

    def encode(
        self,
        batch: Batch,
        tokens: Int[Array, "B T"],
        rngs: nnx.Rngs | None,
        hidden: Bool[Array, "B T"] | None = None,
    ) -> streams.Joined:
        if tokens.shape[1] >= MAX_POSITIONS:
            raise InputError(f"a transformer reads under {MAX_POSITIONS} tokens; lower the length")
        (whole_mean, whole_spread), (region_mean, region_spread) = self.moments[...]
        whole = (batch["global_vector"] - whole_mean) / whole_spread
        x = jnp.concatenate([whole[:, None], (batch["regions"] - region_mean) / region_spread], 1)
        frame = jnp.broadcast_to(jnp.array(_WHOLE_IMAGE), (len(x), 1, len(_WHOLE_IMAGE)))
        boxes, mask = jnp.concatenate([frame, batch["boxes"]], axis=1), batch["region_mask"]
        if self.config.question_only:
            x, mask = jnp.zeros_like(x), jnp.zeros_like(mask)
        image = Stream(dropout(x, self.config.feature_dropout_rate, rngs), _with_first(mask))
        text = Stream(self.words(tokens, hidden), _with_first(tokens != PAD_ID))
        return self.encoder(text, image, boxes, rngs)

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        """By the objective whose features the batch has, which may be an auxiliary task's."""
        objective = next(o for o in OBJECTIVES.values() if set(o.features) <= batch.keys())
        found = objective.outcome(self, batch, rngs)
        metrics = {"loss": found.loss, "accuracy": 100 * found.earned, "chance": 100 * found.chance}
        return {name: Mean.of(values, batch["weight"]) for name, values in metrics.items()}

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns an `answer`'s place in the vocabulary, a `box`, a `choice` or a `match`."""
        if self.config.objective != "vqa":
            return OBJECTIVES[self.config.objective].outcome(self, batch, None).prediction
        pooled = self.encode(batch, batch["inputs"], None).pooled
        return {"answer": self.answer(pooled).argmax(axis=-1)}


def _with_first(mask: Array) -> Array:
    return jnp.pad(mask, [(0, 0), (1, 0)], constant_values=True)
