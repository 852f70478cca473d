"""The `flax:` back end: a SmolVLM or Idefics3 model in Flax. It needs no torch."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cachetools
import jax
import numpy as np
from flax import nnx
from jaxtyping import Float
from PIL import Image

from crossvqa.chat.interface import TEMPERATURE, Backend, ChatSettings, Reply, Request
from crossvqa.chat.pool import READING_BLOCK, WRITING_BLOCK, Choices, Pool, Slots, Token, Turn
from crossvqa.errors import InputError
from crossvqa.models import llama
from crossvqa.models.llama import Llama, LlamaSize
from crossvqa.runtime import libraries, smolvlm
from crossvqa.text.chat_format import ChatFormat
from crossvqa.training.mesh import AnyMesh, Partitioning, choose_shardings
from crossvqa.vision.smolvlm import Tiling, Tower, check_options
from crossvqa.vision.towers import choose_inference_type

# Of an image, a prompt and a reply together. The smallest pool holds so many.
MAX_TOKENS = 8000
_BATCH_A_ROW, _CACHE_BYTES = 128, 2**28
# One batch is resized while another is in the tower, and on a CPU they fill each other's waits.
_BATCHES_AT_ONCE = 2
# On a CPU a tile takes seconds, and nothing is shown or saved until its call ends.
_CPU_IMAGES, _CPU_TILED_IMAGES = 8, 1
_NO_IMAGE = b""

# The last layer's, by row and slot.
_Outputs = dict[tuple[int, int], np.ndarray]


class _ImageEncoding(NamedTuple):
    """What the tower made of an image."""

    vectors: Float[np.ndarray, "N R D"]
    rows: int
    columns: int


def load(name: str, settings: ChatSettings) -> Backend:
    """Loads a published model, or one in a folder, onto this host's devices."""
    return FlaxModel(name, settings)


class FlaxModel(Backend):
    """An image `tower`, and a decoder's `pool` with the slots of each of its `rows`."""

    def __init__(self, name: str, settings: ChatSettings) -> None:
        check_options(processor_options := settings.processor or {})
        mesh = Partitioning(settings.num_partitions).build_local_mesh()
        libraries.keep_compiled_programs()
        with smolvlm.open_files(name, with_weights=True) as files, ThreadPoolExecutor(1) as worker:
            self._format = ChatFormat(files, settings.system)
            self._tiling = Tiling.of(files, processor_options)
            tower = worker.submit(Tower, files)
            self.pool, self.tower = Pool(_load_decoder(files, mesh), mesh), tower.result()
        self._name, self._settings = name, settings
        self._encodings = cachetools.LRUCache[bytes, _ImageEncoding](
            _CACHE_BYTES, getsizeof=lambda encoding: encoding.vectors.nbytes
        )
        self.rows = [Slots(self.pool.num_slots) for _ in range(self.pool.num_rows)]
        self.batch_size = _BATCH_A_ROW * len(self.rows)
        if jax.default_backend() == "cpu":
            self.new_images = _CPU_TILED_IMAGES if self._tiling.splits else _CPU_IMAGES

    def complete(
        self, images: Sequence[Image.Image | None], requests: Sequence[Request]
    ) -> list[Reply]:
        keys = _digest_pixels(images)
        heads = dict(self._build_heads({key: i for key, i in zip(keys, images, strict=True) if i}))
        turns = [
            self._build_turn(r, key, heads.get(key)) for key, r in zip(keys, requests, strict=True)
        ]
        waiting = self._assign_rows(turns)
        try:
            while any(waiting):
                packs = [row.pack(own) for row, own in zip(self.rows, waiting, strict=True)]
                self._reply([taken for taken, _ in packs], [tokens for _, tokens in packs])
        except BaseException:  # An interrupted pack leaves heads whose slots were never filled.
            for row in self.rows:
                row.forget()
            raise
        return list(map(self._read_reply, turns))

    def _read_reply(self, turn: Turn) -> Reply:
        text = (turn.request.start + self._format.decode(turn.written)).strip()
        is_cut_off = bool(turn.written) and not self._has_ended(turn)
        return Reply.of(text, turn.log_probability, is_cut_off)

    def _build_heads(
        self, images: Mapping[bytes, Image.Image]
    ) -> Iterator[tuple[bytes, list[Any]]]:
        """Yields each image's tokens and vectors. Only a new image goes through the tower."""
        seen = {key: self._encodings[key] for key in images if key in self._encodings}
        new, size = [key for key in images if key not in seen], self.tower.batch_size
        batches = ([images[key] for key in new[n : n + size]] for n in range(0, len(new), size))
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as workers:
            made = itertools.chain.from_iterable(workers.map(self._encode, batches))
            for key, encoding in zip(new, made, strict=True):
                seen[key] = encoding
                if encoding.vectors.nbytes <= _CACHE_BYTES:
                    self._encodings[key] = encoding
        for key, (vectors, rows, columns) in seen.items():
            rest, marker = itertools.chain(*vectors), self._format.image_token
            tokens = self._format.head(rows, columns, self.tower.tile_length)
            yield key, [next(rest) if token == marker else token for token in tokens]

    def _encode(self, images: Sequence[Image.Image]) -> list[_ImageEncoding]:
        with ThreadPoolExecutor() as workers:
            cut = list(workers.map(self._tiling.cut, images))
        vectors = self.tower(np.concatenate([one.pixels for one in cut]))
        each = np.split(vectors, np.cumsum([len(one.pixels) for one in cut[:-1]], dtype=int))
        return [
            _ImageEncoding(x.copy(), one.rows, one.columns)
            for one, x in zip(cut, each, strict=True)
        ]

    def _build_turn(self, request: Request, key: bytes, head: Sequence[Any] | None) -> Turn:
        request = dataclasses.replace(request, max_tokens=self._settings.limit_tokens(request))
        if head:
            tail = self._format.tail(request.prompt)
        else:  # The template's first token stands where an image's would.
            first, *tail = self._format.without_image(request.prompt)
            head = [first]
        start = self._format.reply(request.start)
        turn = Turn(request, key, head, tail + start, len(start))
        if turn.max_length > MAX_TOKENS:
            raise InputError(
                f"flax:{self._name} takes {MAX_TOKENS:,} tokens, and with its image and reply "
                f"this prompt has {turn.max_length:,}: {request.prompt[:60]!r}"
            )
        return turn

    def _assign_rows(self, turns: Sequence[Turn]) -> list[collections.deque[Turn]]:
        """An image's turns go together: to the row that has its head, or else the least busy."""
        by_image = collections.defaultdict(list)
        for turn in turns:
            by_image[turn.image_key].append(turn)
        waiting = [collections.deque[Turn]() for _ in self.rows]
        for key, own in by_image.items():
            holding = [queue for queue, row in zip(waiting, self.rows, strict=True) if key in row]
            min(holding or waiting, key=len).extend(own)
        return waiting

    def _reply(self, rows: Sequence[Sequence[Turn]], tokens: Sequence[Sequence[Token]]) -> None:
        """Reads one pack a row, scores what is to be scored, and writes the rest."""
        outputs = self._read(tokens, READING_BLOCK)
        turns = [(r, turn) for r, row in enumerate(rows) for turn in row]
        self._score_starts([(r, turn) for r, turn in turns if not turn.request.max_tokens], outputs)
        live = [(r, turn) for r, turn in turns if turn.request.max_tokens]
        while live:
            last = np.array([outputs[r, turn.path[turn.length - 1]] for r, turn in live])
            found = self.pool.predict(last, [0] * len(live))
            for (_, turn), choices in zip(live, found, strict=True):
                _write(turn, choices)
            if live := [(r, turn) for r, turn in live if not self._is_whole(turn)]:
                newest: list[list[Token]] = [[] for _ in rows]
                for r, turn in live:
                    newest[r].append(Token(turn.written[-1], turn.path[: turn.length]))
                outputs = self._read(newest, WRITING_BLOCK)

    def _score_starts(self, turns: Sequence[tuple[int, Turn]], outputs: _Outputs) -> None:
        """Adds up the log probability of each turn's `start`. A turn comes with its row."""
        owners, before, given = [], [], []
        for r, turn in turns:
            for back in range(1, 1 + turn.start_length):
                owners.append(turn)
                before.append(outputs[r, turn.path[turn.length - back - 1]])
                given.append(turn.tail[-back])
        for turn, choices in zip(owners, self.pool.predict(np.array(before), given), strict=True):
            turn.log_probability += float(choices.given)

    def _read(self, rows: Sequence[Sequence[Token]], block: int) -> _Outputs:
        return {
            (r, token.path[-1]): output
            for r, outputs in enumerate(self.pool.read(rows, block))
            for token, output in zip(rows[r], outputs, strict=True)
        }

    def _is_whole(self, turn: Turn) -> bool:
        return self._has_ended(turn) or turn.length >= turn.max_length

    def _has_ended(self, turn: Turn) -> bool:
        if turn.written[-1] in self._format.end_tokens:
            return True
        return any(end in self._format.decode(turn.written[-1:]) for end in turn.request.ends)


def build_abstract_decoder(size: LlamaSize, dtype: Any, mesh: AnyMesh) -> Llama:
    """Returns a decoder of shapes, each with its type and its place on the mesh."""
    graph, state = jax.eval_shape(lambda: nnx.split(Llama(size)))

    def place(x: Any, sharding: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, dtype if x.ndim > 1 else x.dtype, sharding=sharding)

    return nnx.merge(graph, jax.tree.map(place, state, choose_shardings(state, mesh)))


def _load_decoder(files: smolvlm.Files, mesh: jax.sharding.Mesh) -> Llama:
    graph, state = nnx.split(
        build_abstract_decoder(llama.read_size(files), choose_inference_type(), mesh)
    )
    weights = llama.read_weights(files)

    def place(path: Any, shape: jax.ShapeDtypeStruct) -> jax.Array:
        name = jax.tree_util.keystr(path[:-1], simple=True, separator="/")
        if (weight := weights.pop(name)).shape != shape.shape:
            raise ValueError(f"its {name} has the shape {weight.shape}, against its config.json")
        return jax.device_put(weight.astype(shape.dtype, "C"), shape.sharding)

    return nnx.merge(graph, jax.tree.map_with_path(place, state))


def _digest_pixels(images: Sequence[Image.Image | None]) -> list[bytes]:
    keys = {
        place: hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        for place, image in {id(image): image for image in images if image}.items()
    }
    return [keys.get(id(image), _NO_IMAGE) for image in images]


def _write(turn: Turn, choices: Choices) -> None:
    """A draw depends on its seed and step alone, so not on the other requests or the devices."""
    rank = 0
    if turn.request.seed is not None:
        noise = np.random.default_rng([turn.request.seed, len(turn.written)])
        weights = np.exp((choices.log_p - choices.log_p[0]).astype(float) / TEMPERATURE)
        rank = noise.choice(len(weights), p=weights / weights.sum())
    turn.written.append(int(choices.tokens[rank]))
    turn.log_probability += float(choices.log_p[rank])
