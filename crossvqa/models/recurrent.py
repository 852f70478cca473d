"""The recurrent question generators that the paper compares with, as one model.

They are IA2Q and IC2Q (Wang et al., 2017), their variational forms (Jain et al., 2017), and the
information-maximising forms of Krishna et al. (2019). They write no answer.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from crossvqa.errors import InputError
from crossvqa.models.beam_search import Start, beam_search
from crossvqa.models.layers import Dense, Gru, ImageEmbed, dropout
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.models.pairs import select_controls, shift_right
from crossvqa.text.pieces import EOS_ID, PAD_ID
from crossvqa.text.vocabulary import Vocabulary

_CONTROLS = ("answer", "category")
# Each term's weight, for one dimension, against the loss on a whole question.
_PRIOR_WEIGHT, _RECALL_WEIGHT, _MATCH_WEIGHT = 0.01, 0.01, 0.05


@dataclasses.dataclass(frozen=True)
class RecurrentConfig:
    """A GRU writes the question from a code of the image and one control.

    Attributes:
        control: `answer` or `category`.
        variational: The code is drawn from a Gaussian, which is pulled toward the unit one.
        maximize_information: Trains on the answer's code, from which the image and the answer
            must be recalled, and fits the category's code to it. It implies `variational`.
    """

    control: str = "answer"
    variational: bool = False
    maximize_information: bool = False
    width: int = 512
    code_width: int = 100
    num_regions: int = 16
    dropout_rate: float = 0.1
    feature_dropout_rate: float = 0.1

    features = ("inputs", "targets")

    def __post_init__(self) -> None:
        if self.control not in _CONTROLS:
            raise InputError("RecurrentConfig.control must be answer or category")

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "Recurrent":
        return Recurrent(self, data, rngs)

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> str:
        return vocabulary.decode(prediction["tokens"][0])


class Gaussian(NamedTuple):
    mean: Float[Array, "B Z"]
    log_variance: Float[Array, "B Z"]

    def draw(self, rngs: nnx.Rngs | None) -> Float[Array, "B Z"]:
        noise = 0 if rngs is None else jax.random.normal(rngs.dropout(), self.mean.shape)
        return self.mean + noise * jnp.exp(self.log_variance / 2)

    def kl_divergence(self, other: "Gaussian") -> Float[Array, " B"]:
        """Returns KL(self ‖ other)."""
        gap = self.log_variance - other.log_variance
        distance = (self.mean - other.mean) ** 2 * jnp.exp(-other.log_variance)
        return (jnp.exp(gap) + distance - gap - 1).sum(axis=-1) / 2


class _Coder(nnx.Module):
    """From an image and a control to a code, and back."""

    def __init__(self, config: RecurrentConfig, rngs: nnx.Rngs) -> None:
        width, code = config.width, config.code_width
        self.hidden = Dense(2 * width, width, ("embed", "mlp"), rngs, bias=0.0)
        self.moments = Dense(width, 2 * code, ("mlp", None), rngs, bias=0.0)
        self.recall = Dense(code, 2 * width, (None, "embed"), rngs, bias=0.0)

    def __call__(self, inputs: Float[Array, "B D"]) -> Gaussian:
        return Gaussian(*jnp.split(self.moments(jax.nn.relu(self.hidden(inputs))), 2, axis=-1))


class Recurrent(nnx.Module):
    def __init__(self, config: RecurrentConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        self.config, self.sep_id = config, data.sep_id
        width = config.width
        self.image = ImageEmbed(data, width, config.feature_dropout_rate, rngs)
        self.reader, self.writer = (Gru(data.num_pieces, width, width, rngs) for _ in range(2))
        used = _CONTROLS if config.maximize_information else (config.control,)
        self.coders = nnx.Dict({control: _Coder(config, rngs) for control in used})
        self.start = Dense(config.code_width, width, (None, "embed"), rngs, bias=0.0)

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        config = self.config
        is_variational = config.variational or config.maximize_information
        codes, drawn, penalty = {}, {}, jnp.zeros(len(batch["weight"]))
        for control, coder in self.coders.items():
            inputs = self._read(batch, control, rngs)
            code = codes[control] = coder(inputs)
            drawn[control] = code.draw(rngs if is_variational else None)
            if is_variational:
                penalty += _PRIOR_WEIGHT * code.kl_divergence(jax.tree.map(jnp.zeros_like, code))
            if config.maximize_information:
                error = coder.recall(drawn[control]) - jax.lax.stop_gradient(inputs)
                penalty += _RECALL_WEIGHT * (error**2).sum(axis=-1)
        if config.maximize_information:
            penalty += _MATCH_WEIGHT * codes["answer"].kl_divergence(codes["category"])
        # It learns from the answer's code, and is measured on the one that it will be given.
        is_taught = config.maximize_information and rngs is not None
        losses, weights = self._write(drawn["answer" if is_taught else config.control], batch, rngs)
        words = Mean.of(losses, weights)
        extra = Mean.of(penalty, batch["weight"]).total if rngs is not None else 0
        return {"loss": words._replace(total=words.total + extra), "question_loss": words}

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns the beams of the code's mean, as the generator does."""
        control, width = self.config.control, 5
        state = jnp.tanh(self.start(self.coders[control](self._read(batch, control, None)).mean))

        def write(tokens: Array, states: Array) -> tuple[Array, Array]:
            states = self.writer.advance(states, self.writer.project(tokens))
            return self.writer.words.attend(states), states

        def step(
            tokens: Array, steps: Array, ancestors: Array, states: Array
        ) -> tuple[Array, Array]:
            parents = ancestors[:, :, steps - 1, None]  # At first all the states are alike.
            return write(tokens, jnp.take_along_axis(states, parents, axis=1))

        blank = jnp.full_like(batch["targets"], PAD_ID)
        logits, state = write(blank[:, 0], state)
        start, states = Start(blank, jnp.zeros(len(blank)), logits), state[:, None].repeat(width, 1)
        return beam_search(step, states, start, width=width, alpha=0.6)._asdict()

    def _read(self, batch: Batch, control: str, rngs: nnx.Rngs | None) -> Float[Array, "B D"]:
        whole, regions = self.image(batch, rngs)
        pooled = (regions * batch["region_mask"][..., None]).mean(axis=1)
        image = jnp.tanh(whole + pooled) * batch["has_image"][:, None]
        tokens, _ = select_controls(batch["inputs"], [control], self.sep_id)
        return jnp.concatenate([image, self.reader(tokens)], axis=-1)

    def _write(self, code: Array, batch: Batch, rngs: nnx.Rngs | None) -> tuple[Array, Array]:
        """Returns each token's loss and weight, for the question alone."""
        is_sep = batch["targets"] == self.sep_id
        is_past = jnp.cumsum(is_sep, axis=1) - is_sep > 0
        targets = jnp.where(is_past, PAD_ID, jnp.where(is_sep, EOS_ID, batch["targets"]))
        previous = shift_right(targets)

        def step(h: Array, x: Array) -> tuple[Array, Array]:
            h = self.writer.advance(h, x)
            return h, h

        _, states = jax.lax.scan(step, jnp.tanh(self.start(code)), self.writer.project(previous.T))
        states = dropout(states.swapaxes(0, 1), self.config.dropout_rate, rngs)
        logits = self.writer.words.attend(states)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return losses, (targets != PAD_ID) * batch["weight"][:, None]
