"""What questions are about and what images are of, by published networks."""

import contextlib
import functools
import io
import logging
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from crossvqa.errors import InputError
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.text.english.subjects import NARROW_SUBJECTS

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_log = logging.getLogger(__name__)


@runtime_checkable
class Captioned(Protocol):
    """A network that embeds a caption where it would embed the image."""

    def embed_captions(self, captions: Sequence[str]) -> Float[np.ndarray, "L F"]: ...


class Meanings:
    """Embeds each list of texts once. Where a network cannot be had, it gives None.

    Args:
        network: The one that embedded the images.
        caches: As for a `Sampler`.
    """

    def __init__(self, network: Captioned, caches: Sequence[Path]) -> None:
        self._network, self._caches = network, caches
        self._missing: set[object] = set()

    def embed(self, texts: Sequence[str]) -> Float[np.ndarray, "L E"] | None:
        """Returns a unit vector for each text."""
        distinct, places = np.unique(np.array(texts, object), return_inverse=True)
        found = self._load(TEXT_MODEL, _embed_texts, distinct.tolist())
        return None if found is None else found[places]

    def rate_subjects(
        self, embeddings: Float[np.ndarray, "N F"]
    ) -> Float[np.ndarray, "N L"] | None:
        """Returns how well each image fits each of the `NARROW_SUBJECTS`."""
        if self._subjects is None:
            return None
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True) @ self._subjects.T

    @functools.cached_property
    def _subjects(self) -> Float[np.ndarray, "L F"] | None:
        captions = [f"a photo of {subject}" for subject in NARROW_SUBJECTS]
        return self._load(self._network, self._network.embed_captions, captions)

    def _load(
        self, model: object, embed: Callable[[Sequence[str]], np.ndarray], texts: Sequence[str]
    ) -> np.ndarray | None:
        files = [cache / "texts" / storage.fingerprint(model, texts) for cache in self._caches]
        content = None
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                content = content or paths.read_bytes(file)
        if content is None:
            if model in self._missing:
                return None
            try:
                np.save(buffer := io.BytesIO(), embed(texts).astype(np.float16))
            except InputError as error:
                _log.warning("Looking for causes without topics or subjects: %s", error)
                self._missing.add(model)
                return None
            content = buffer.getvalue()
        for file in files:
            if not file.exists():
                storage.write_alone(file, content)
        return np.load(io.BytesIO(content)).astype(np.float32)


def _embed_texts(texts: Sequence[str]) -> np.ndarray:
    from crossvqa.vision import minilm  # It loads JAX.

    return minilm.load(TEXT_MODEL).embed(texts)
