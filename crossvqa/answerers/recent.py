"""Remembers what a chat model has made of the images that it saw last."""

import collections
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image


class Recent:
    """The values that were used last, up to so many bytes. Each has `nbytes`, as an array does."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._known = max_bytes, collections.OrderedDict[bytes, Any]()

    def __contains__(self, key: bytes) -> bool:
        return key in self._known

    def __getitem__(self, key: bytes) -> Any:
        self._known.move_to_end(key)
        return self._known[key]

    def __setitem__(self, key: bytes, value: Any) -> None:
        while sum(old.nbytes for old in self._known.values()) > self._max_bytes:
            self._known.popitem(last=False)
        self._known[key] = value

    def get(self, key: bytes, compute: Callable[[], Any]) -> Any:
        if key not in self:
            self[key] = compute()
        return self[key]


def image_keys(images: Sequence[Image.Image]) -> list[bytes]:
    """A digest of each image's pixels."""
    keys = {
        place: hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        for place, image in {id(image): image for image in images}.items()
    }
    return [keys[id(image)] for image in images]
