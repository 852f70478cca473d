"""Three ways for a transformer to join words and regions.

Each takes the embedded words and the regions' standardised features and box codes, and returns the
last states of both, and one vector for the pair. The first region is the whole image.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from crossvqa.models.bert import Attention, Layer, LayerNorm, Mlp, Sizes, Stream, layers
from crossvqa.models.layers import Dense, dropout

_INWARD = (None, "embed")
_CORNERS, _BOX_CODE = 4, 5


class Joined(NamedTuple):
    words: Float[Array, "B T D"]
    regions: Float[Array, "B R D"]
    pooled: Float[Array, "B D"]


class Shape(NamedTuple):
    text: Sizes
    image: Sizes
    text_layers: int
    image_layers: int
    cross_layers: int
    feature_size: int


class VisualBert(nnx.Module):
    """One stream (Li et al., 2019). The regions also get their boxes, as in the other two."""

    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.width, self.dropout_rate = shape.text.width, shape.text.dropout_rate
        self.region = Dense(shape.feature_size, self.width, _INWARD, rngs, bias=0.0)
        self.box = Dense(_BOX_CODE, self.width, _INWARD, rngs)
        self.text_norm = LayerNorm(self.width)
        self.text_layers = layers(shape.text_layers, shape.text, rngs)
        self.pool = Dense(self.width, self.width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(self, text: Stream, image: Stream, boxes: Array, rngs: nnx.Rngs | None) -> Joined:
        x = jnp.concatenate([text.x, self.region(image.x) + self.box(boxes)], axis=1)
        x = dropout(self.text_norm(x), self.dropout_rate, rngs)
        both = Stream(x, jnp.concatenate([text.mask, image.mask], axis=1))
        for layer in self.text_layers:
            both = layer(both, rngs)
        words, regions = jnp.split(both.x, [text.x.shape[1]], axis=1)
        return Joined(words, regions, jnp.tanh(self.pool(words[:, 0])))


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

    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        sizes = shape.text
        self.width, self.dropout_rate = sizes.width, sizes.dropout_rate
        self.region = Dense(shape.feature_size, self.width, _INWARD, rngs, bias=0.0)
        self.box = Dense(_CORNERS, self.width, _INWARD, rngs, bias=0.0)
        self.text_norm, self.region_norm, self.box_norm = (LayerNorm(self.width) for _ in range(3))
        self.text_layers = layers(shape.text_layers, sizes, rngs)
        self.image_layers = layers(shape.image_layers, sizes, rngs)
        self.cross_layers = nnx.List([CrossLayer(sizes, rngs) for _ in range(shape.cross_layers)])
        self.pool = Dense(self.width, self.width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(self, text: Stream, image: Stream, boxes: Array, rngs: nnx.Rngs | None) -> Joined:
        x = self.region_norm(self.region(image.x)) + self.box_norm(self.box(boxes[..., :_CORNERS]))
        image = image._replace(x=dropout(x / 2, self.dropout_rate, rngs))
        text = text._replace(x=dropout(self.text_norm(text.x), self.dropout_rate, rngs))
        for layer in self.text_layers:
            text = layer(text, rngs)
        for layer in self.image_layers:
            image = layer(image, rngs)
        for cross in self.cross_layers:
            text, image = cross(text, image, rngs)
        return Joined(text.x, image.x, jnp.tanh(self.pool(text.x[:, 0])))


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

    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        text, image = shape.text, shape.image
        self.width, self.dropout_rate = image.width, text.dropout_rate
        self.region = Dense(shape.feature_size, image.width, _INWARD, rngs, bias=0.0)
        self.box = Dense(_BOX_CODE, image.width, _INWARD, rngs)
        self.text_norm, self.region_norm = LayerNorm(text.width), LayerNorm(image.width)
        self.text_layers = layers(shape.text_layers, text, rngs)
        self.image_layers = layers(shape.image_layers, image, rngs)
        count = shape.cross_layers
        self.cross_layers = nnx.List([CoAttention(text, image, rngs) for _ in range(count)])
        self.pool_text = Dense(text.width, self.width, ("embed", "mlp"), rngs, bias=0.0)
        self.pool_image = Dense(image.width, self.width, ("embed", "mlp"), rngs, bias=0.0)

    def __call__(self, text: Stream, image: Stream, boxes: Array, rngs: nnx.Rngs | None) -> Joined:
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
        return Joined(text.x, image.x, jax.nn.relu(pooled[0]) * jax.nn.relu(pooled[1]))
