"""MiniLM (Wang et al., 2020), as sentence-transformers tuned it: one vector for a short text."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tokenizers
from flax import nnx
from jaxtyping import Array, Float, Int

from crossvqa.runtime import hub
from crossvqa.runtime.progress import show_progress
from crossvqa.vision.towers import LayerNorm, Linear, Weights, apply, normalize

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Batches are padded to one of these lengths, so that few shapes are compiled.
_LENGTHS, _BATCH = (4, 12, 20, 64), 64
_PAD = 0


class MiniLm:
    """The loaded network. Texts of like meaning get unit vectors that lie close together."""

    def __init__(self, name: str) -> None:
        ways_on = "copy it into this machine's Hugging Face cache"
        with hub.open_model(name, *_FILES, ways_on=ways_on) as folder:
            config = json.loads((folder / "config.json").read_bytes())
            weights = safetensors.numpy.load_file(folder / "model.safetensors")
            self._pieces = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._encoder = _Encoder(weights, config)
        self._pieces.no_padding()
        self._pieces.enable_truncation(_LENGTHS[-1])

    def embed(self, texts: Sequence[str]) -> Float[np.ndarray, "L E"]:
        pieces = [one.ids for one in self._pieces.encode_batch(list(texts))]
        order, vectors = np.argsort(list(map(len, pieces))), []
        starts = range(0, len(order), _BATCH)
        for start in show_progress("Embedding questions", starts, unit=" batches"):
            batch = [pieces[place] for place in order[start : start + _BATCH]]
            tokens = np.full((_BATCH, next(n for n in _LENGTHS if n >= len(batch[-1]))), _PAD)
            for row, ids in zip(tokens, batch, strict=False):
                row[: len(ids)] = ids
            vectors.append(np.asarray(apply(self._encoder, tokens))[: len(batch)])
        return np.concatenate(vectors)[order.argsort()]


load = functools.lru_cache(maxsize=1)(MiniLm)


class _Layer(nnx.Module):
    """BERT's layer, which normalises after each addition."""

    def __init__(self, weights: Weights, name: str, config: Mapping[str, Any]) -> None:
        self.num_heads = config["num_attention_heads"]
        self.query, self.key, self.value = (
            Linear(weights, f"{name}.attention.self.{part}") for part in ("query", "key", "value")
        )
        self.out, self.expand, self.contract = (
            Linear(weights, f"{name}.{part}.dense")
            for part in ("attention.output", "intermediate", "output")
        )
        self.attention_norm, self.mlp_norm = (
            LayerNorm(weights, f"{name}.{part}.LayerNorm", config["layer_norm_eps"])
            for part in ("attention.output", "output")
        )

    def __call__(self, x: Float[Array, "B T F"], mask: Array) -> Float[Array, "B T F"]:
        shape = (*x.shape[:2], self.num_heads, -1)
        q, k, v = (part(x).reshape(shape) for part in (self.query, self.key, self.value))
        attended = jax.nn.dot_product_attention(q, k, v, mask=mask[:, None, None])
        x = self.attention_norm(x + self.out(attended.reshape(x.shape)))
        return self.mlp_norm(x + self.contract(jax.nn.gelu(self.expand(x), approximate=False)))


class _Encoder(nnx.Module):
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        words, places, types = (
            weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        self.words = nnx.Param(jnp.asarray(words))
        self.offsets = nnx.Param(jnp.asarray(places + types[0]))
        self.norm = LayerNorm(weights, "embeddings.LayerNorm", config["layer_norm_eps"])
        self.layers = nnx.List(
            _Layer(weights, f"encoder.layer.{index}", config)
            for index in range(config["num_hidden_layers"])
        )

    def __call__(self, tokens: Int[Array, "B T"]) -> Float[Array, "B F"]:
        mask = tokens != _PAD
        x = self.norm(self.words[...][tokens] + self.offsets[...][: tokens.shape[1]])
        for layer in self.layers:
            x = layer(x, mask)
        return normalize((x * mask[..., None]).sum(axis=1))
