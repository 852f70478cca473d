"""The VQA models that CrossVQA tests: VisualBERT, LXMERT and ViLBERT.

They differ only in their encoder. Each takes the embedded words and the regions' standardised
features and box codes, of which the first is the whole image, and returns a `JointEncoding`.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.errors import InputError, list_some
from crossvqa.models import bert, objectives
from crossvqa.models.bert import (
    MAX_POSITIONS,
    Attention,
    Head,
    Layer,
    LayerNorm,
    Mlp,
    Sizes,
    Stream,
    Words,
    stack_layers,
)
from crossvqa.models.layers import Dense, dropout
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.models.objectives import OBJECTIVES
from crossvqa.text.pieces import PAD_ID
from crossvqa.text.vocabulary import Vocabulary

_WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0, 1.0)

_INWARD = (None, "embed")
_CORNERS, _BOX_CODE = 4, 5


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """A transformer's sizes and settings. The defaults are those of the paper's ViLBERT.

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
            "contrastive": [None, *objectives.HINGE_LOSSES],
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
        return bert.load_weights(self.bert, self, vocabulary) if self.bert else {}


class JointEncoding(NamedTuple):
    """The last states of the words and of the regions, and one vector for the pair."""

    words: Float[Array, "B T D"]
    regions: Float[Array, "B R D"]
    pooled: Float[Array, "B D"]


class VqaTransformer(nnx.Module):
    def __init__(self, config: TransformerConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        self.config, c = config, config
        shape = _EncoderSizes(
            text=Sizes(c.width, c.mlp_width, c.num_heads, c.dropout_rate),
            image=Sizes(c.image_width, c.image_width, c.image_heads, c.dropout_rate),
            text_layers=c.text_layers,
            image_layers=c.image_layers,
            cross_layers=c.cross_layers,
            feature_size=data.feature_moments.shape[-1],
        )
        self.moments = nnx.Variable(jnp.asarray(data.feature_moments))
        self.words = Words(data.num_pieces, c.width, rngs)
        self.encoder = _ENCODERS[c.architecture](shape, rngs)
        width = self.encoder.width
        # At first, about one answer's worth of probability is spread over them all.
        bias = -math.log(data.num_answers)
        self.answer = Head(width, 2 * width, data.num_answers, bias, rngs)
        self.exact = Head(width, 2 * width, data.num_answers, bias, rngs)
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
    ) -> JointEncoding:
        if tokens.shape[1] >= MAX_POSITIONS:
            raise InputError(f"a transformer reads under {MAX_POSITIONS} tokens; lower the length")
        (whole_mean, whole_spread), (region_mean, region_spread) = self.moments[...]
        whole = (batch["global_vector"] - whole_mean) / whole_spread
        x = jnp.concatenate([whole[:, None], (batch["regions"] - region_mean) / region_spread], 1)
        # VisualBERT gets boxes too, unlike in its paper, since "left" and "right" need them.
        frame = jnp.broadcast_to(jnp.array(_WHOLE_IMAGE), (len(x), 1, len(_WHOLE_IMAGE)))
        boxes, mask = jnp.concatenate([frame, batch["boxes"]], axis=1), batch["region_mask"]
        if self.config.question_only:
            x, mask = jnp.zeros_like(x), jnp.zeros_like(mask)
        image = Stream(dropout(x, self.config.feature_dropout_rate, rngs), _prepend_true(mask))
        text = Stream(self.words(tokens, hidden), _prepend_true(tokens != PAD_ID))
        return self.encoder(text, image, boxes, rngs)

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        """Scores the objective whose features the batch has, which may be an auxiliary task's."""
        objective = next(o for o in OBJECTIVES.values() if set(o.features) <= batch.keys())
        found = objective.score(self, batch, rngs)
        metrics = {"loss": found.loss, "accuracy": 100 * found.earned, "chance": 100 * found.chance}
        return {name: Mean.of(values, batch["weight"]) for name, values in metrics.items()}

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns an `answer`'s place in the vocabulary, a `box`, a `choice` or a `match`."""
        if self.config.objective != "vqa":
            return OBJECTIVES[self.config.objective].score(self, batch, None).prediction
        pooled = self.encode(batch, batch["inputs"], None).pooled
        return {"answer": self.answer(pooled).argmax(axis=-1)}


def _prepend_true(mask: Array) -> Array:
    return jnp.pad(mask, [(0, 0), (1, 0)], constant_values=True)


class _EncoderSizes(NamedTuple):
    text: Sizes
    image: Sizes
    text_layers: int
    image_layers: int
    cross_layers: int
    feature_size: int


class VisualBert(nnx.Module):
    """One stream (Li et al., 2019). The regions also get their boxes, as in the other two."""

    def __init__(self, shape: _EncoderSizes, rngs: nnx.Rngs) -> None:
        self.width, self.dropout_rate = shape.text.width, shape.text.dropout_rate
        self.region = Dense(shape.feature_size, self.width, _INWARD, rngs, bias=0.0)
        self.box = Dense(_BOX_CODE, self.width, _INWARD, rngs)
        self.text_norm = LayerNorm(self.width)
        self.text_layers = stack_layers(shape.text_layers, shape.text, rngs)
        self.pool = Dense(self.width, self.width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(
        self, text: Stream, image: Stream, boxes: Array, rngs: nnx.Rngs | None
    ) -> JointEncoding:
        x = jnp.concatenate([text.x, self.region(image.x) + self.box(boxes)], axis=1)
        x = dropout(self.text_norm(x), self.dropout_rate, rngs)
        both = Stream(x, jnp.concatenate([text.mask, image.mask], axis=1))
        for layer in self.text_layers:
            both = layer(both, rngs)
        words, regions = jnp.split(both.x, [text.x.shape[1]], axis=1)
        return JointEncoding(words, regions, jnp.tanh(self.pool(words[:, 0])))


class CrossLayer(nnx.Module):
    """LXMERT's: one attention serves both ways, and each stream then has a layer of its own."""

    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.cross = Attention(sizes.width, sizes.width, sizes, rngs)
        self.text, self.image = Layer(sizes, rngs), Layer(sizes, rngs)

    def __call__(self, text: Stream, image: Stream, rngs: nnx.Rngs | None) -> tuple[Stream, Stream]:
        text, image = self.cross(text, image, rngs), self.cross(image, text, rngs)
        return self.text(text, rngs), self.image(image, rngs)


class Lxmert(nnx.Module):
    """Two streams, and then a cross encoder (Tan and Bansal, 2019)."""

    def __init__(self, shape: _EncoderSizes, rngs: nnx.Rngs) -> None:
        sizes = shape.text
        self.width, self.dropout_rate = sizes.width, sizes.dropout_rate
        self.region = Dense(shape.feature_size, self.width, _INWARD, rngs, bias=0.0)
        self.box = Dense(_CORNERS, self.width, _INWARD, rngs, bias=0.0)
        self.text_norm, self.region_norm, self.box_norm = (LayerNorm(self.width) for _ in range(3))
        self.text_layers = stack_layers(shape.text_layers, sizes, rngs)
        self.image_layers = stack_layers(shape.image_layers, sizes, rngs)
        self.cross_layers = nnx.List([CrossLayer(sizes, rngs) for _ in range(shape.cross_layers)])
        self.pool = Dense(self.width, self.width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(
        self, text: Stream, image: Stream, boxes: Array, rngs: nnx.Rngs | None
    ) -> JointEncoding:
        x = self.region_norm(self.region(image.x)) + self.box_norm(self.box(boxes[..., :_CORNERS]))
        image = image._replace(x=dropout(x / 2, self.dropout_rate, rngs))
        text = text._replace(x=dropout(self.text_norm(text.x), self.dropout_rate, rngs))
        for layer in self.text_layers:
            text = layer(text, rngs)
        for layer in self.image_layers:
            image = layer(image, rngs)
        for cross in self.cross_layers:
            text, image = cross(text, image, rngs)
        return JointEncoding(text.x, image.x, jnp.tanh(self.pool(text.x[:, 0])))


class CoAttention(nnx.Module):
    """ViLBERT's: each stream's queries meet the other's keys and values."""

    def __init__(self, text: Sizes, image: Sizes, rngs: nnx.Rngs) -> None:
        self.to_image = Attention(text.width, image.width, image, rngs)
        self.to_text = Attention(image.width, text.width, image, rngs)
        self.text, self.image = Mlp(text, rngs), Mlp(image, rngs)

    def __call__(self, text: Stream, image: Stream, rngs: nnx.Rngs | None) -> tuple[Stream, Stream]:
        text, image = self.to_image(text, image, rngs), self.to_text(image, text, rngs)
        return self.text(text, rngs), self.image(image, rngs)


class Vilbert(nnx.Module):
    """Two streams, with co-attention before each of their last layers (Lu et al., 2019)."""

    def __init__(self, shape: _EncoderSizes, rngs: nnx.Rngs) -> None:
        text, image = shape.text, shape.image
        self.width, self.dropout_rate = image.width, text.dropout_rate
        self.region = Dense(shape.feature_size, image.width, _INWARD, rngs, bias=0.0)
        self.box = Dense(_BOX_CODE, image.width, _INWARD, rngs)
        self.text_norm, self.region_norm = LayerNorm(text.width), LayerNorm(image.width)
        self.text_layers = stack_layers(shape.text_layers, text, rngs)
        self.image_layers = stack_layers(shape.image_layers, image, rngs)
        count = shape.cross_layers
        self.cross_layers = nnx.List([CoAttention(text, image, rngs) for _ in range(count)])
        self.pool_text = Dense(text.width, self.width, ("embed", "mlp"), rngs, bias=0.0)
        self.pool_image = Dense(image.width, self.width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(
        self, text: Stream, image: Stream, boxes: Array, rngs: nnx.Rngs | None
    ) -> JointEncoding:
        x = self.region_norm(self.region(image.x) + self.box(boxes))
        image = image._replace(x=dropout(x, self.dropout_rate, rngs))
        text = text._replace(x=dropout(self.text_norm(text.x), self.dropout_rate, rngs))
        # Counted from the end, the three stacks line up.
        for place in range(-max(len(self.text_layers), len(self.image_layers)), 0):
            if -place <= len(self.cross_layers):
                text, image = self.cross_layers[len(self.cross_layers) + place](text, image, rngs)
            if -place <= len(self.text_layers):
                text = self.text_layers[len(self.text_layers) + place](text, rngs)
            if -place <= len(self.image_layers):
                image = self.image_layers[len(self.image_layers) + place](image, rngs)
        pooled = self.pool_text(text.x[:, 0]), self.pool_image(image.x[:, 0])
        return JointEncoding(text.x, image.x, jax.nn.relu(pooled[0]) * jax.nn.relu(pooled[1]))


_ENCODERS: dict[str, Any] = {
    "visualbert": VisualBert,
    "lxmert": Lxmert,
    "vilbert": Vilbert,
}
