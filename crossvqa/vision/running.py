"""Runs a pretrained tower on this host's devices, always in batches of one shape."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_TEXT_BATCH = 16
# Past this many texts, the oldest are forgotten.
_MAX_TEXTS = 100_000


def inference_type() -> Any:
    """For a chat model's matrix products. A CPU is slow in 16 bits."""
    return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16


def on_all_devices(*modules: Any) -> Any:
    return jax.device_put(modules, _sharding())


def over_devices(pixels: np.ndarray, batch_size: int) -> Array:
    """Pads to a whole batch, so that the last one compiles nothing."""
    size = batch_size + -batch_size % jax.local_device_count()
    if size != len(pixels):
        pixels = np.pad(pixels, [(0, size - len(pixels)), (0, 0), (0, 0), (0, 0)])
    return jax.device_put(pixels, _sharding("data"))


@jax.jit
def apply(module: Any, *inputs: Array) -> Array:
    return module(*inputs)


class TextCache:
    """A text tower that embeds each text once."""

    def __init__(
        self, tower: Any, tokenize: Callable[[Sequence[str]], Int[np.ndarray, "L T"]]
    ) -> None:
        self._tower, self._tokenize = tower, tokenize
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "L E"]:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        for start in range(0, len(new), _TEXT_BATCH):
            batch = new[start : start + _TEXT_BATCH]
            tokens = self._tokenize(batch + batch[:1] * (_TEXT_BATCH - len(batch)))
            self._known.update(zip(batch, np.asarray(apply(self._tower, tokens)), strict=False))
        embeddings = np.stack([self._known[text] for text in texts])
        for text in list(itertools.islice(self._known, max(0, len(self._known) - _MAX_TEXTS))):
            del self._known[text]
        return embeddings


def _sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), ("data",)), jax.P(*axes))
