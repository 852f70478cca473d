"""A published vision-language model's decoder, tuned as the paper's generator or as a VQA model.

It reads one turn of its own chat template. The image is the frozen tower's stored vectors, the
user's text is a style and controls or else a question, and the reply is the target.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from crossvqa.architectures import idefics3, published
from crossvqa.architectures.interface import DecoderSize
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.models.beam_search import Beams, Start, beam_search
from crossvqa.models.decoder import Decoder, KeysValues, Lora, make_views
from crossvqa.models.layers import draw_parameter
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.models.pairs import (
    check_controls,
    compute_pair_metrics,
    find_forced_prefix,
    select_controls,
)
from crossvqa.runtime.storage import IF_SET
from crossvqa.text.chat_format import ChatPieces, load_chat_pieces
from crossvqa.text.pieces import EOS_ID, PAD_ID
from crossvqa.text.vocabulary import NO_STYLE, Vocabulary

# About that of the published token embeddings.
_STYLE_SCALE = 0.1
_SIZES = [field.name for field in dataclasses.fields(DecoderSize) if field.name != "variant"]


@dataclasses.dataclass(frozen=True)
class VlmConfig:
    """A tuned model's sizes, by default SmolVLM-256M's. An error gives those of another model.

    Attributes:
        architecture: `gemma3`, or None for Idefics3 and SmolVLM.
    """

    pretrained: str = idefics3.SMALLEST
    lora_rank: int | None = 16
    num_regions: int = 64
    num_pieces: int = 49_280
    width: int = 576
    mlp_width: int = 1536
    num_heads: int = 9
    num_key_heads: int = 3
    head_width: int = 64
    num_layers: int = 30
    rope_theta: float = 100_000.0
    norm_epsilon: float = 1e-5
    # Not compared, so that changing them does not train again.
    beam_width: int = dataclasses.field(default=5, compare=False)
    beam_alpha: float = dataclasses.field(default=0.6, compare=False)
    rematerialize: bool = dataclasses.field(default=False, compare=False)
    _: dataclasses.KW_ONLY
    architecture: str | None = dataclasses.field(default=None, metadata=IF_SET)
    rope_scaling: tuple[float, ...] = dataclasses.field(default=(), metadata=IF_SET)
    query_width: int | None = dataclasses.field(default=None, metadata=IF_SET)
    window: int | None = dataclasses.field(default=None, metadata=IF_SET)
    global_period: int | None = dataclasses.field(default=None, metadata=IF_SET)
    local_rope_theta: float | None = dataclasses.field(default=None, metadata=IF_SET)

    def __post_init__(self) -> None:
        if min(self.beam_width, 1 if self.lora_rank is None else self.lora_rank) < 1:
            raise InputError("beam_width must be at least 1, and lora_rank too unless it is None")
        if self.beam_alpha < 0:
            raise InputError("beam_alpha must be at least 0")
        if self.architecture and self.architecture not in published.ARCHITECTURES:
            raise InputError(f"architecture must be one of {list_some(published.ARCHITECTURES)}")
        object.__setattr__(self, "rope_scaling", tuple(self.rope_scaling))

    @property
    def size(self) -> DecoderSize:
        variant = published.ARCHITECTURES[self.architecture or "idefics3"].variant
        return DecoderSize(**{name: getattr(self, name) for name in _SIZES}, variant=variant)

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> str:
        return vocabulary.decode(prediction["tokens"][0])

    def check_featurizer(self, featurizer: Mapping[str, Any]) -> None:
        """Refuses another tower's vectors, which could be as wide and would mean nothing."""
        is_tower = featurizer.get("type") in ("smolvlm", "vlm_tower")
        if not (is_tower and featurizer.get("model") == self.pretrained):
            raise InputError(_explain_mismatch("features", self))

    def first_weights(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        if vocabulary.pieces != load_chat_pieces(self.pretrained):
            raise InputError(_explain_mismatch("word pieces", self))
        with published.open_model(self.pretrained) as model:
            needed = {name: getattr(model.decoder, name) for name in _SIZES}
            if model.variant != self.size.variant:
                needed["architecture"] = model.read_settings("config")["model_type"]
        if wrong := [f"{key} = {x!r}" for key, x in needed.items() if x != getattr(self, key)]:
            kind = type(self).__name__
            raise InputError(f"{self.pretrained} needs {kind} to have {', '.join(wrong)}")
        with published.open_model(self.pretrained, with_weights=True) as model:
            weights = model.read_decoder_weights()
        known = ChatPieces(vocabulary.pieces).order
        order = np.concatenate([known, np.arange(len(known), self.num_pieces)])
        weights["ends/table"] = weights["ends/table"][order]
        if "ends/kernel" in weights:
            weights["ends/kernel"] = weights["ends/kernel"][:, order]
        return {f"decoder/{path}": weight for path, weight in weights.items()}


@dataclasses.dataclass(frozen=True)
class VlmGeneratorConfig(VlmConfig):
    """VQAG on a published vision-language model. Its data must be prepared for that model.

    Attributes:
        pretrained: Its name on the hub, or its folder.
        lora_rank: None trains all of the decoder's weights.
        controls: Any of `prefix` (P), `category` (C), `answer` (A) and `answers` (Ã). With P alone
            the answer is the model's own, and not one that the tagger proposes.
        image_mask_rate, beam_alpha, rematerialize: As in `GeneratorConfig`.
    """

    controls: tuple[str, ...] = ("prefix",)
    image_mask_rate: float = 0.1

    features = ("inputs", "style", "targets")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "controls", check_controls(self.controls))

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "VlmGenerator":
        return VlmGenerator(self, data, rngs)


@dataclasses.dataclass(frozen=True)
class VlmAnswererConfig(VlmConfig):
    """A published vision-language model that is tuned to write a question's top answer.

    Attributes:
        question_only: Hides every image.
        max_tokens: Of an answer that it writes.
    """

    question_only: bool = False
    beam_width: int = dataclasses.field(default=1, compare=False)
    max_tokens: int = dataclasses.field(default=10, compare=False)

    features = ("inputs", "targets")

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "VlmAnswerer":
        return VlmAnswerer(self, data, rngs)


class _Segment(NamedTuple):
    """A stretch of the turn. What is not `seen` takes no position, unless it is the tile."""

    x: Float[Array, "B T D"]
    seen: Bool[Array, "B T"]
    is_tile: bool = False


class _Vlm(nnx.Module):
    def __init__(self, config: VlmConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        if data.turn is None:
            raise InputError(_explain_mismatch("word pieces", config))
        self.turn, self.sep_id = tuple(data.turn), data.sep_id
        self.beam_width, self.beam_alpha = config.beam_width, config.beam_alpha
        self.rematerialize = config.rematerialize
        self.decoder = Decoder(
            config.size, Lora(config.lora_rank, rngs) if config.lora_rank else None
        )

    def build_prompt(self, batch: Batch, rngs: nnx.Rngs | None) -> list[_Segment]:
        raise NotImplementedError

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        return compute_pair_metrics(self.logits(batch, rngs), batch, self.sep_id)

    def logits(self, batch: Batch, rngs: nnx.Rngs | None) -> Float[Array, "B T V"]:
        """Returns the logits for each token of `targets`, from those before it."""
        targets = batch["targets"]
        x, *_ = self._read([*self.build_prompt(batch, rngs), self._embed_text(targets[:, :-1])])
        return self.decoder.ends.logits(x[:, -targets.shape[1] :])

    def search(self, batch: Batch, prefix: Int[Array, "B P"], length: int) -> Beams:
        """Returns beams, which all attend to one reading of the prompt and the padded `prefix`."""
        ends, width, counts = self.decoder.ends, self.beam_width, (prefix != PAD_ID).sum(axis=1)
        x, kept, seen, positions = self._read(
            [*self.build_prompt(batch, None), self._embed_text(prefix)]
        )
        logits = ends.logits(x[:, -1 - prefix.shape[1] :])
        forced = jnp.take_along_axis(jax.nn.log_softmax(logits[:, :-1]), prefix[..., None], -1)
        log_p = forced[..., 0].sum(axis=1, where=prefix != PAD_ID)
        tokens = jnp.pad(prefix, [(0, 0), (0, length - prefix.shape[1])])
        first = Start(tokens, log_p, jax.vmap(lambda row, n: row[n])(logits, counts))
        room = [(0, 0), (0, 0), (0, width * length), (0, 0)]
        cache = jax.tree.map(lambda shared: jnp.pad(shared, room), kept), seen, positions
        return beam_search(self._step, cache, first, width=width, alpha=self.beam_alpha)

    def _step(self, tokens: Array, steps: Array, ancestors: Array, cache: Any) -> tuple[Array, Any]:
        """Decodes one step. An item's beams attend as one text, each masked to its ancestors."""
        kept, seen, positions = cache
        size, width = tokens.shape
        ends = self.decoder.ends
        is_past = jnp.arange(ancestors.shape[-1])[:, None] <= steps
        is_own = (is_past & (ancestors[..., None] == jnp.arange(width))).reshape(size, width, -1)
        sees = jnp.concatenate([seen[:, None].repeat(width, axis=1), is_own], axis=-1)
        start = positions[:, -1:] + 1
        of_keys = jnp.hstack([positions, start + jnp.arange(is_own.shape[-1]) // width])
        x, views = ends.embed(tokens), make_views(ends.size, start + steps, of_keys, sees)
        offset, written = seen.shape[1] + steps * width, []
        layers = zip(self.decoder.layers, ends.size.list_local_layers(), kept, strict=True)
        for layer, is_local, old in layers:
            queries, new = layer.project(x, views[is_local])
            keys = jax.lax.dynamic_update_slice_in_dim(old.keys, new.keys, offset, axis=2)
            values = jax.lax.dynamic_update_slice_in_dim(old.values, new.values, offset, axis=2)
            written.append(KeysValues(keys, values))
            x = layer(x, queries, written[-1], views[is_local])
        return ends.logits(x), (written, seen, positions)

    def _read(self, parts: list[_Segment]) -> tuple[Array, list[KeysValues], Array, Array]:
        """Returns the outputs, the layers' keys and values, what is seen and the positions."""
        x = jnp.concatenate([part.x for part in parts], axis=1)
        seen = jnp.concatenate([part.seen for part in parts], axis=1)
        is_tile = jnp.hstack([jnp.full_like(part.seen, part.is_tile) for part in parts])
        positions = (seen | is_tile).cumsum(axis=1) - 1
        x, kept = self.decoder(x, positions, seen, is_tile, self.rematerialize)
        return x, kept, seen, positions

    def _embed_text(self, tokens: Int[Array, "B T"]) -> _Segment:
        """Its EOS is left out, since the template ends a turn."""
        return _Segment(self.decoder.ends.embed(tokens), (tokens != PAD_ID) & (tokens != EOS_ID))

    def _wrap_in_turn(
        self, batch: Batch, shown: Bool[Array, " B"], *text: _Segment
    ) -> list[_Segment]:
        fixed = (jnp.tile(jnp.array(part, jnp.int32), (len(shown), 1)) for part in self.turn)
        opening, after_image, closing = (
            _Segment(self.decoder.ends.embed(tokens), jnp.ones(tokens.shape, bool))
            for tokens in fixed
        )
        vectors, seen = batch["regions"].astype(jnp.float32), batch["region_mask"] & shown[:, None]
        return [opening, _Segment(vectors, seen, is_tile=True), after_image, *text, closing]


class VlmGenerator(_Vlm):
    """Reads image, style and controls; writes `question <sep> a1 <dsep> a2 …`."""

    def __init__(self, config: VlmGeneratorConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        super().__init__(config, data, rngs)
        self.controls, self.image_mask_rate = config.controls, config.image_mask_rate
        self.styles = draw_parameter(
            (data.num_styles, config.width), _STYLE_SCALE, (None, "embed"), rngs
        )

    def build_prompt(self, batch: Batch, rngs: nnx.Rngs | None) -> list[_Segment]:
        shown, style = batch["has_image"], batch["style"][:, None]
        if rngs is not None:
            shown &= ~jax.random.bernoulli(rngs.dropout(), self.image_mask_rate, shown.shape)
        indicator = _Segment(jnp.take(self.styles[...], style.clip(0), axis=0), style != NO_STYLE)
        controls, _ = select_controls(batch["inputs"], self.controls, self.sep_id)
        return self._wrap_in_turn(batch, shown, indicator, self._embed_text(controls))

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns beams, as `Generator.predict` does."""
        prefix = find_forced_prefix(batch, self.controls, self.sep_id)
        return self.search(batch, prefix, batch["targets"].shape[1])._asdict()


class VlmAnswerer(_Vlm):
    def __init__(self, config: VlmAnswererConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        super().__init__(config, data, rngs)
        self.question_only, self.max_tokens = config.question_only, config.max_tokens

    def build_prompt(self, batch: Batch, rngs: nnx.Rngs | None) -> list[_Segment]:
        shown = batch["has_image"] & (not self.question_only)
        return self._wrap_in_turn(batch, shown, self._embed_text(batch["inputs"]))

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        """Returns the `loss`, and the `accuracy` of the top answer's tokens."""
        metrics = super().loss(batch, rngs)
        return {name: metrics[name] for name in ("loss", "accuracy")}

    def predict(self, batch: Batch) -> dict[str, Array]:
        return self.search(batch, batch["inputs"][:, :0], self.max_tokens)._asdict()


def _explain_mismatch(what: str, config: VlmConfig) -> str:
    recipe = "gemma3" if config.architecture == "gemma3" else "smolvlm"
    return (
        f"the {what} are not those of {config.pretrained}; pass the same model file to `crossvqa "
        f"prepare`, or use {spell_argument('recipe', recipe)}"
    )
