"""Runs a Llama on this host's devices, against a pool of keys and values whose size is fixed.

A token's keys and values take one slot of the pool, and it attends to the slots of the tokens
before it. So requests that begin alike can share those slots, and nothing is copied for them.
Each data-parallel group of devices has its own row of the pool, and reads its own row of every
call. `Pool` holds the arrays, and `Slots` decides which token of a row goes where.
"""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from crossvqa.chat.interface import TOP_K, Request
from crossvqa.models.beam_search import top_k
from crossvqa.models.llama import KeysValues, Layer, Llama, LlamaSize, OuterLayers
from crossvqa.training.mesh import AnyMesh, shard_by_example

# A call's tokens are padded to one of these counts, so that few shapes are compiled.
COUNTS = (4, 16, 32, 64, 128, 192, 256, 384, 512)
# Tokens attend in blocks, each to only the slots that some token in it sees. A prompt's tokens
# see much the same, and the newest tokens of as many replies do not.
READING_BLOCK, WRITING_BLOCK, _MIN_VISIBLE = 64, 16, 256
# Padding writes here.
_SPARE_SLOT = 0
# Enough for the heads of a chunk's 256 images and a pack, if that fits.
MAX_SLOTS, _MIN_SLOTS, _CPU_BYTES = 24_576, 8192, 2**30
# An accelerator gives one of so many parts of its memory.
MEMORY_PARTS = 4
_MAX_SCORED = 64

# A large pack writes many tokens a step, and leaves less of the pool to the images' heads.
PACK_SLOTS, _PACK_TURNS = 6144, 128


class Token(NamedTuple):
    """One position to read.

    Attributes:
        value: A word piece, or one of an image's vectors.
        path: The slots of all that comes before it, and last its own.
    """

    value: int | Float[np.ndarray, " D"]
    path: Int[np.ndarray, " M"]


class Choices(NamedTuple):
    """Log probabilities after a position: of its likeliest tokens, best first, and a given one."""

    tokens: Int[np.ndarray, " K"]
    log_p: Float[np.ndarray, " K"]
    given: float


class Call(NamedTuple):
    """N blocks of T tokens in each of B rows."""

    pieces: Int[np.ndarray, "B N T"]
    vectors: Float[np.ndarray, "B N T D"]
    positions: Int[np.ndarray, "B N T"]
    slots: Int[np.ndarray, "B N T"]
    visible: Int[np.ndarray, "B N M"]
    sees: Bool[np.ndarray, "B N T M"]


class Pool:
    """A decoder, with each layer's `stored` keys and values."""

    def __init__(self, llama: Llama, mesh: jax.sharding.Mesh) -> None:
        self.ends, self.layers, self._mesh = llama.ends, list(llama.layers), mesh
        memory = (mesh.devices.flat[0].memory_stats() or {}).get("bytes_limit")
        room = memory // MEMORY_PARTS if memory else _CPU_BYTES // mesh.size
        shape = compute_layer_shape(llama.ends.size, llama.ends.kernel.dtype, mesh, room)
        self.num_rows, self.num_slots = shape.shape[:2]
        zeros = functools.partial(jnp.zeros, shape.shape, shape.dtype, device=shape.sharding)
        self.stored = [zeros() for _ in self.layers]

    def read(self, rows: Sequence[Sequence[Token]], block: int) -> list[Float[np.ndarray, "T D"]]:
        """Fills each token's slot, and returns its last layer's output. Earlier ones come first."""
        outputs, size = [], COUNTS[-1]
        for start in range(0, max(map(len, rows)), size):
            call = _pad_call(
                [row[start : start + size] for row in rows], block, self.ends.size.width
            )
            placed = jax.device_put(call, shard_by_example(self._mesh))
            x, turns = embed(self.ends, placed)
            for n, layer in enumerate(self.layers):  # One compilation serves them all.
                x, self.stored[n] = run_layer(layer, self.stored[n], x, turns, placed, self._mesh)
            outputs.append(np.asarray(x).reshape(len(rows), -1, x.shape[-1]))
        joined = np.concatenate(outputs, axis=1)
        return [x[: len(row)] for x, row in zip(joined, rows, strict=True)]

    def predict(self, outputs: Float[np.ndarray, "N D"], given: Sequence[int]) -> list[Choices]:
        """Returns what could follow each of some outputs of `read`."""
        found: list[Choices] = []
        for start in range(0, len(outputs), size := _MAX_SCORED * self.num_rows):
            x, tokens = outputs[start : start + size], np.array(given[start : start + size], "i")
            spare = _round_count(-(-len(x) // self.num_rows)) * self.num_rows - len(x)
            inputs = np.pad(x, [(0, spare), (0, 0)]), np.pad(tokens, (0, spare))
            results = score(self.ends, *jax.device_put(inputs, shard_by_example(self._mesh)))
            found += list(map(Choices, *jax.device_get(results)))[: len(x)]
        return found


def compute_layer_shape(
    size: LlamaSize, dtype: Any, mesh: AnyMesh, room: int
) -> jax.ShapeDtypeStruct:
    """Returns one layer's part of a pool that should take at most `room` bytes of each device."""
    slot = (2, size.num_key_heads, size.head_width)
    slot_bytes = size.num_layers * int(np.prod(slot)) * np.dtype(dtype).itemsize
    slots = min(MAX_SLOTS, max(_MIN_SLOTS, room // slot_bytes))
    return jax.ShapeDtypeStruct(
        (mesh.shape["data"], slots, *slot), dtype, sharding=shard_by_example(mesh)
    )


@jax.jit
def embed(ends: OuterLayers, call: Call) -> tuple[Float[Array, "BN T D"], Float[Array, "2 BN T E"]]:
    """Returns a call's first states, and the turns of their positions."""
    x = jnp.where(call.pieces[..., None] < 0, call.vectors, ends.embed(jnp.maximum(call.pieces, 0)))
    return _join_rows(x), ends.turns(_join_rows(call.positions))


@functools.partial(jax.jit, donate_argnums=1, static_argnums=5)
def run_layer(
    layer: Layer, stored: Array, x: Array, turns: Array, call: Call, mesh: AnyMesh
) -> tuple[Array, Array]:
    """Returns a layer's outputs, and its part of the pool with the call's slots filled.

    All blocks write before any attends, so a token may follow one of the same call.
    """
    queries, own = layer.project(x, turns)
    new = jnp.stack(own, axis=1).transpose(0, 3, 1, 2, 4)
    new = new.reshape(*call.slots.shape, *stored.shape[2:])
    stored = jax.vmap(lambda pool, slots, new: pool.at[slots].set(new))(stored, call.slots, new)
    seen = _join_rows(jax.vmap(lambda pool, slots: pool[slots])(stored, call.visible))
    x = layer(x, queries, KeysValues(*seen.transpose(2, 0, 3, 1, 4)), _join_rows(call.sees))
    return jax.lax.with_sharding_constraint((x, stored), shard_by_example(mesh))


@jax.jit
def score(ends: OuterLayers, x: Float[Array, "N D"], given: Int[Array, " N"]) -> tuple[Array, ...]:
    """Returns the fields of each output's `Choices`."""
    logits = ends.logits(x)
    total = jax.nn.logsumexp(logits, axis=-1, keepdims=True)
    best, tokens = top_k(logits, TOP_K)
    return tokens, best - total, (jnp.take_along_axis(logits, given[:, None], -1) - total)[:, 0]


def make_blank_call(rows: int, count: int, block: int, visible: int, width: int) -> Call:
    """Returns a call that holds only padding."""
    shape = (rows, -(-count // block), min(count, block))
    return Call(
        pieces=np.zeros(shape, np.int32),
        vectors=np.zeros((*shape, width), np.float32),
        positions=np.zeros(shape, np.int32),
        slots=np.full(shape, _SPARE_SLOT, np.int32),
        visible=np.full((*shape[:2], visible), _SPARE_SLOT, np.int32),
        sees=np.zeros((*shape, visible), bool),
    )


def _pad_call(rows: Sequence[Sequence[Token]], block: int, width: int) -> Call:
    blocks = {
        (r, start // block): row[start : start + block]
        for r, row in enumerate(rows)
        for start in range(0, len(row), block)
    }
    slots = {at: np.unique(np.concatenate([t.path for t in own])) for at, own in blocks.items()}
    most = max(_MIN_VISIBLE, *map(len, slots.values()))
    count = _round_count(max(map(len, rows)))
    call = make_blank_call(len(rows), count, block, 2 ** (most - 1).bit_length(), width)
    for at, tokens in blocks.items():
        call.visible[at][: len(slots[at])] = slots[at]
        for n, (value, path) in enumerate(tokens):
            if isinstance(value, int):
                call.pieces[at][n] = value
            else:
                call.pieces[at][n], call.vectors[at][n] = -1, value
            call.positions[at][n], call.slots[at][n] = len(path) - 1, path[-1]
            call.sees[at][n, np.searchsorted(slots[at], path)] = True
    return call


def _round_count(needed: int) -> int:
    return next(count for count in COUNTS if count >= needed)


def _join_rows(x: Any) -> Array:
    return x.reshape(-1, *x.shape[2:])


@dataclasses.dataclass(eq=False)
class Turn:
    """A request as tokens, and its reply so far.

    Attributes:
        head: The tokens and vectors to the end of its image.
        tail: The tokens after that, of which the last `start_length` are the request's `start`.
        path: The slots of its head and tail, and of all that it may write.
    """

    request: Request
    image_key: bytes
    head: Sequence[int | Float[np.ndarray, " D"]]
    tail: Sequence[int]
    start_length: int
    path: Int[np.ndarray, " M"] = dataclasses.field(init=False)
    written: list[int] = dataclasses.field(default_factory=list)
    log_probability: float = 0.0

    @property
    def length(self) -> int:
        return len(self.head) + len(self.tail) + len(self.written)

    @property
    def max_length(self) -> int:
        return len(self.head) + len(self.tail) + (self.request.max_tokens or 0)


class Slots:
    """The slots of one row, which hold each shared beginning once.

    An image's head keeps its slots until others need them. A tail's last for one pack.
    """

    def __init__(self, count: int) -> None:
        self._count, self._heads = count, collections.OrderedDict[bytes, list[int]]()

    def __contains__(self, image_key: bytes) -> bool:
        return image_key in self._heads

    def __len__(self) -> int:
        return len(self._heads)

    def forget(self) -> None:
        self._heads.clear()

    def pack(self, waiting: collections.deque[Turn]) -> tuple[list[Turn], list[Token]]:
        """Takes the turns that fit, and sets their paths. Returns them, and the tokens to read."""
        turns, needed = _take(waiting)
        free = self._free(needed, {turn.image_key for turn in turns})
        tokens: list[Token] = []
        places: dict[tuple[int, int], int] = {}
        for turn in turns:
            is_new = turn.image_key not in self._heads
            if is_new:
                self._heads[turn.image_key] = [free.pop() for _ in turn.head]
            path = list(self._heads[turn.image_key])
            first = 0 if is_new else turn.length
            for piece in turn.tail:
                if (step := (path[-1], piece)) not in places:
                    places[step] = free.pop()
                    first = min(first, len(path))
                path.append(places[step])
            turn.path = np.array(path + [free.pop() for _ in range(turn.max_length - len(path))])
            values = enumerate([*turn.head, *turn.tail][first:], first + 1)
            tokens += [Token(value, turn.path[:end]) for end, value in values]
        return turns, tokens

    def _free(self, needed: int, keys: set[bytes]) -> list[int]:
        """Makes room for a pack's slots, those of its own images' heads among them."""
        others = [key for key in self._heads if key not in keys]
        held = sum(len(self._heads[key]) for key in others)
        while 1 + held + needed > self._count:
            held -= len(self._heads.pop(others.pop(0)))
        for key in keys & self._heads.keys():
            self._heads.move_to_end(key)
        taken = {_SPARE_SLOT}.union(*self._heads.values())
        return [slot for slot in reversed(range(self._count)) if slot not in taken]


def _take(waiting: collections.deque[Turn]) -> tuple[list[Turn], int]:
    """Returns the next pack's turns, and the most slots that they could need."""
    turns: list[Turn] = []
    needed, keys = 0, set()
    while waiting and len(turns) < _PACK_TURNS:
        turn = waiting[0]
        more = turn.max_length
        if turn.image_key in keys:
            more -= len(turn.head)
        if turns and needed + more > PACK_SLOTS:
            break
        turns.append(waiting.popleft())
        needed += more
        keys.add(turn.image_key)
    return turns, needed
