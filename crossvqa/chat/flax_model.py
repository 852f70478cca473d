"""The `flax:` back end: a published vision-language model in Flax. It needs no torch."""

import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import cachetools
import jax
import numpy as np
from PIL import Image

from crossvqa.architectures import published
from crossvqa.chat.interface import Backend, ChatSettings, Reply, Request
from crossvqa.chat.pool import PACK_TURNS, VECTOR, Head, Pool, Turn
from crossvqa.chat.stacked_decoder import load_decoder
from crossvqa.errors import InputError
from crossvqa.runtime import libraries
from crossvqa.text.chat_format import ChatFormat
from crossvqa.training.mesh import Partitioning, replicate
from crossvqa.vision.towers import choose_inference_type
from crossvqa.vision.vlm_tower import Tower

# Of an image, a prompt and a reply together. The smallest pool holds so many.
MAX_TOKENS = 8000
# The heads that are remembered: a chunk's images in one tile, and at least so many bytes.
_CACHED_TILES, _CACHE_BYTES = 320, 2**28
# One batch is resized while another is in the tower, and on a CPU they fill each other's waits.
_BATCHES_AT_ONCE = 2
# On a CPU a tile takes seconds, and nothing is shown or saved until its call ends.
_CPU_IMAGES, _CPU_TILED_IMAGES = 8, 1
_NO_IMAGE = b""


def load(name: str, settings: ChatSettings) -> Backend:
    """Loads a published model, or one in a folder, onto this host's devices."""
    return FlaxModel(name, settings)


class FlaxModel(Backend):
    """An image `tower`, and a decoder's `pool`."""

    def __init__(self, name: str, settings: ChatSettings) -> None:
        self._mesh = mesh = Partitioning(settings.num_partitions).build_local_mesh()
        libraries.keep_compiled_programs()
        with published.open_model(name) as model:  # Bad options should cost no download.
            self._format = ChatFormat(model, settings.system)
            self._tiling = model.make_tiling(settings.processor or {})
        with published.open_model(name, with_weights=True) as model, ThreadPoolExecutor(1) as other:
            tower = other.submit(Tower, model)
            self.pool = Pool(load_decoder(model, choose_inference_type(), mesh), mesh)
            self.tower = tower.result()
        self._name, self._settings, self._size = name, settings, model.decoder
        room = max(_CACHE_BYTES, _CACHED_TILES * model.tile_length * model.decoder.width * 4)
        self._heads = cachetools.LRUCache[bytes, Head](room, lambda head: head.vectors.nbytes)
        self._get_ending_bits = functools.cache(self._make_ending_bits)
        self.batch_size = PACK_TURNS * len(self.pool.rows)
        if jax.default_backend() == "cpu":
            self.new_images = _CPU_TILED_IMAGES if self._tiling.splits else _CPU_IMAGES

    def complete(
        self, images: Sequence[Image.Image | None], requests: Sequence[Request]
    ) -> list[Reply]:
        keys = _digest_pixels(images)
        heads = self._build_heads({key: i for key, i in zip(keys, images, strict=True) if i})
        endings = tuple(sorted({request.ends for request in requests}))
        turns = [
            self._build_turn(request, heads.get(key), endings.index(request.ends))
            for key, request in zip(keys, requests, strict=True)
        ]
        self.pool.reply(turns, self._get_ending_bits(endings))
        return list(map(self._read_reply, requests, turns))

    def _read_reply(self, request: Request, turn: Turn) -> Reply:
        text = (request.start + self._format.decode(turn.written)).strip()
        return Reply.of(text, turn.log_probability, bool(turn.written) and not turn.has_ended)

    def _build_heads(self, images: Mapping[bytes, Image.Image]) -> dict[bytes, Head]:
        """Returns each image's tokens and vectors. Only a new image goes through the tower."""
        heads = {key: self._heads[key] for key in images if key in self._heads}
        new, size = [item for item in images.items() if item[0] not in heads], self.tower.batch_size
        batches = (dict(new[n : n + size]) for n in range(0, len(new), size))
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as workers:
            for head in itertools.chain.from_iterable(workers.map(self._encode, batches)):
                heads[head.key] = self._heads[head.key] = head
        return heads

    def _encode(self, images: Mapping[bytes, Image.Image]) -> list[Head]:
        with ThreadPoolExecutor() as workers:
            cut = list(workers.map(self._tiling.cut, images.values()))
        vectors = self.tower(np.concatenate([one.pixels for one in cut]))
        each = np.split(vectors, np.cumsum([len(one.pixels) for one in cut[:-1]], dtype=int))
        heads = []
        for key, tiles, own in zip(images, cut, each, strict=True):
            pieces = np.array(self._format.head(tiles.rows, tiles.columns))
            pieces[pieces == self._format.image_token] = VECTOR
            heads.append(Head(key, pieces, np.concatenate(own)))
        return heads

    def _build_turn(self, request: Request, head: Head | None, ending: int) -> Turn:
        if head:
            tail = self._format.tail(request.prompt)
        else:  # The template's first token stands where an image's would.
            first, *tail = self._format.without_image(request.prompt)
            head = Head(_NO_IMAGE, np.array([first]), np.zeros((0, self._size.width), np.float32))
        start, max_tokens = self._format.reply(request.start), self._settings.limit_tokens(request)
        num_scored = 0 if max_tokens else len(start)
        turn = Turn(head, tail + start, max_tokens, num_scored, request.seed, ending)
        if turn.max_length > MAX_TOKENS:
            raise InputError(
                f"flax:{self._name} takes {MAX_TOKENS:,} tokens, and with its image and reply "
                f"this prompt has {turn.max_length:,}: {request.prompt[:60]!r}"
            )
        return turn

    def _make_ending_bits(self, endings: Sequence[str]) -> jax.Array:
        """Sets a token's bit n if it ends a reply that stops after the characters `endings[n]`."""
        bits = np.zeros(self._size.num_pieces, np.uint32)
        for n, characters in enumerate(endings):
            bits[self._format.list_end_tokens(characters)] |= np.uint32(1 << n)
        return jax.device_put(bits, replicate(self._mesh))


def _digest_pixels(images: Sequence[Image.Image | None]) -> list[bytes]:
    keys = {
        place: hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        for place, image in {id(image): image for image in images if image}.items()
    }
    return [keys.get(id(image), _NO_IMAGE) for image in images]
