"""VQAG, the question-answer generator of CrossVQA (Akula et al., 2021, section 3.2)."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.errors import InputError
from crossvqa.models import t5
from crossvqa.models.beam_search import Beams, Start, beam_search
from crossvqa.models.layers import Embed, ImageEmbed, dropout, matmul
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.models.packing import Packing
from crossvqa.models.pairs import (
    check_controls,
    compute_pair_metrics,
    find_forced_prefix,
    select_controls,
    shift_right,
)
from crossvqa.models.t5 import Cache, Decoder, Encoder, StackSize
from crossvqa.text.pieces import PAD_ID
from crossvqa.text.questions import CONTROLS
from crossvqa.text.vocabulary import NO_STYLE, Vocabulary

_WHOLE, _REGION, _LABEL, _FIRST_CONTROL = range(4)


@dataclasses.dataclass(frozen=True)
class GeneratorConfig:
    """The generator's sizes and settings. The defaults are the paper's.

    Attributes:
        controls: Any of `prefix` (P), `category` (C), `answer` (A) and `answers` (Ã).
        num_layers: In the encoder, and again in the decoder.
        pretrained: A T5 or Flan-T5 to start from, by its name on the hub or its folder. The sizes
            must be its own, and so must the data's word pieces (`Preparation.pieces_from`).
        head_width: By default the width over the number of heads.
        gated: As in Flan-T5, a gated GELU in each MLP, and an output layer apart from the tokens'.
        feature_dropout_rate: Dropout on the stored features themselves.
        image_mask_rate: The share of images hidden in training. Without it, a missing
            image would stand for the styles that have none.
        beam_alpha: The power of the length penalty.
        whole_vocabulary: False keeps beams to the word pieces that the training text and labels
            have. That is faster, and changes a few beams, so the model files set True.
        rematerialize: Computes each layer again for its gradient, to save memory.
    """

    controls: tuple[str, ...] = ("prefix", "answers")
    width: int = 512
    mlp_width: int = 1024
    num_heads: int = 8
    num_layers: int = 6
    num_regions: int = 16
    pretrained: str | None = None
    head_width: int | None = None
    gated: bool = False
    dropout_rate: float = 0.1
    feature_dropout_rate: float = 0.1
    image_mask_rate: float = 0.1
    # Not compared, so that changing them does not train again.
    beam_width: int = dataclasses.field(default=5, compare=False)
    beam_alpha: float = dataclasses.field(default=0.6, compare=False)
    whole_vocabulary: bool = dataclasses.field(default=False, compare=False)
    rematerialize: bool = dataclasses.field(default=False, compare=False)

    features = ("inputs", "labels", "style", "targets")

    def __post_init__(self) -> None:
        if self.num_heads < 1 or (self.width % self.num_heads and not self.head_width):
            raise InputError(f"a width of {self.width} does not divide into {self.num_heads} heads")
        if min(self.beam_width, self.num_layers) < 1 or self.beam_alpha < 0:
            raise InputError("beam_width and num_layers must be at least 1, beam_alpha at least 0")
        object.__setattr__(self, "controls", check_controls(self.controls))

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "Generator":
        return Generator(self, data, rngs)

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> str:
        return vocabulary.decode(prediction["tokens"][0])

    def first_weights(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        """Returns published weights, by their paths in the network. The others start at random."""
        return t5.load_weights(self.pretrained, self, vocabulary) if self.pretrained else {}


class Generator(nnx.Module):
    """Reads style, image, labels and controls; writes `question <sep> a1 <dsep> a2 …`."""

    def __init__(self, config: GeneratorConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        self.config = config
        # `jax.jit` compares configs without these, so they are attributes of their own.
        self.beam_width, self.beam_alpha = config.beam_width, config.beam_alpha
        self.pieces = None if config.whole_vocabulary else data.used_pieces
        self.sep_id = data.sep_id
        width = config.width
        size = StackSize(**{f.name: getattr(config, f.name) for f in dataclasses.fields(StackSize)})
        # A multiple of 128 divides over any model axis.
        self.tokens = Embed(data.num_pieces + -data.num_pieces % 128, width, rngs, axis="vocab")
        self.styles = Embed(data.num_styles, width, rngs)
        self.segments = Embed(_FIRST_CONTROL + len(CONTROLS), width, rngs)
        self.image = ImageEmbed(data, width, config.feature_dropout_rate, rngs)
        self.encoder = Encoder(size, rngs)
        self.decoder = Decoder(size, rngs)
        pieces = self.tokens.table.shape[0]
        self.output = Embed(pieces, width, rngs, axis="vocab") if config.gated else None
        # Published token embeddings are far above unit scale, and would drown the image.
        self.gain = nnx.Variable(jnp.ones(()))

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        logits = self.logits(batch, shift_right(batch["targets"]), rngs)
        return compute_pair_metrics(logits, batch, self.sep_id)

    def logits(
        self, batch: Batch, previous: Int[Array, "B T"], rngs: nnx.Rngs | None
    ) -> Float[Array, "B T V"]:
        inputs, mask, unordered = self._embed(batch, rngs)
        memories = self.decoder.remember(self.encoder(inputs, mask, unordered, rngs))
        x = dropout(self.tokens(previous), self.config.dropout_rate, rngs)
        return (self.output or self.tokens).attend(self.decoder(x, memories, mask, rngs))

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns beams of `tokens` as long as `targets`, which is not read, and their `scores`."""
        prefix = find_forced_prefix(batch, self.config.controls, self.sep_id)
        inputs, mask, unordered = self._embed(batch, None)
        if "weight" in batch:  # A row that only fills the batch then costs little.
            mask &= batch["weight"][:, None] > 0
        return self.search(inputs, mask, unordered, prefix, batch["targets"].shape[1])._asdict()

    def search(
        self,
        inputs: Float[Array, "B M D"],
        mask: Bool[Array, "B M"],
        unordered: int,
        prefix: Int[Array, "B P"],
        length: int,
    ) -> Beams:
        """Encodes the inputs, and returns beams of up to `length` tokens.

        Their padded `prefix` is decoded only once. A row whose `mask` is empty is not searched.
        """
        packing = Packing(mask)
        encoded = self.encoder.encode_packed(inputs, mask, unordered, packing)
        memories = self.decoder.remember_packed(encoded, packing)
        output = (self.output or self.tokens).table[...]
        pieces = None if self.pieces is None else jnp.array(self.pieces)
        table = output if pieces is None else output[pieces]

        def step(
            tokens: Array, steps: Array, ancestors: Array, cache: Cache
        ) -> tuple[Array, Cache]:
            x, cache = self.decoder.step(self.tokens(tokens), steps, ancestors, cache)
            return matmul(x, table.T), cache  # Within the loop, XLA makes no transposed copy.

        # The padding goes to the left of the start token, so that all prefixes end together.
        gaps = (prefix == PAD_ID).sum(axis=1)
        given = jax.vmap(jnp.roll)(jnp.pad(prefix, [(0, 0), (1, 0)]), gaps)
        is_token = jnp.arange(given.shape[1]) >= gaps[:, None]
        x, cache = self.decoder.begin(self.tokens(given), is_token, memories, mask)
        logits = matmul(x, table.T)
        forced = (x[:, :-1] * output[given[:, 1:]]).sum(axis=-1)
        log_p = (forced - jax.nn.logsumexp(logits[:, :-1], axis=-1)).sum(1, where=is_token[:, :-1])
        tokens = jnp.pad(prefix, [(0, 0), (0, length - prefix.shape[1])])
        start = Start(tokens, jnp.where(mask.any(axis=1), log_p, -jnp.inf), logits[:, -1])
        return beam_search(
            step,
            cache,
            start,
            width=self.beam_width,
            alpha=self.beam_alpha,
            pieces=pieces,
            grow=Cache.grow,
        )

    def _embed(
        self, batch: Batch, rngs: nnx.Rngs | None
    ) -> tuple[Float[Array, "B M D"], Bool[Array, "B M"], int]:
        """Returns the encoder's inputs, their mask, and how many of the first have no order."""
        seen, style = batch["has_image"][:, None], batch["style"][:, None]
        if rngs is not None:
            seen &= ~jax.random.bernoulli(rngs.dropout(), self.config.image_mask_rate, seen.shape)
        gain = self.gain[...]
        whole, regions = (gain * x for x in self.image(batch, rngs))
        controls, kinds = select_controls(batch["inputs"], self.config.controls, self.sep_id)
        segment = gain * self.segments(jnp.arange(_FIRST_CONTROL + len(CONTROLS)))
        styles = gain * self.styles(style.clip(0)) * (style != NO_STYLE)[..., None]
        embeddings, masks = zip(
            (styles, jnp.ones_like(seen)),
            (whole[:, None] + segment[_WHOLE], seen),
            (regions + segment[_REGION], seen & batch["region_mask"]),
            (self.tokens(batch["labels"]) + segment[_LABEL], seen & (batch["labels"] != PAD_ID)),
            (self.tokens(controls) + segment[_FIRST_CONTROL + kinds], controls != PAD_ID),
            strict=True,
        )
        x = dropout(jnp.concatenate(embeddings, axis=1), self.config.dropout_rate, rngs)
        return x, jnp.concatenate(masks, axis=1), 2 + regions.shape[1]
