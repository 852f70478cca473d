"""Runs turns through a decoder on this host's devices, against a store whose size is fixed.

Turns that begin alike share the slots of that beginning, and nothing is copied for them. The host
decides here which token goes where, a pack of turns at a time, and `device_steps` does the rest.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from crossvqa.chat import device_steps
from crossvqa.chat.device_steps import (
    MAX_STEPS,
    MIN_REPLIES,
    PAGE,
    SPARE_SLOT,
    Layout,
    Prompts,
    Replies,
    Store,
)
from crossvqa.chat.stacked_decoder import StackedDecoder
from crossvqa.training.mesh import AnyMesh, count_device_bytes, shard_by_example

PACK_TURNS = 128
# A call's tokens are padded to one of these counts, so that few shapes are compiled.
READING_COUNTS = (32, 64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024)
# A prompt's tokens see much the same pages, and the newest tokens of as many replies do not.
READING_BLOCK, WRITING_BLOCK = 32, 16
# A block sees this many pages, or twice as many, and so on.
_MIN_VISIBLE = 12
# The largest store holds the heads of a chunk's 256 images in one tile, and a pack.
MAX_SLOTS, _MIN_SLOTS, _CPU_BYTES = 32_768, 8192, 1_400_000_000
# The piece that stands for an image's vector.
VECTOR = -1


class Head(NamedTuple):
    """The tokens to the end of an image, and the vectors of those that are `VECTOR`."""

    key: bytes
    pieces: Int[np.ndarray, " H"]
    vectors: Float[np.ndarray, "R D"]


@dataclasses.dataclass(eq=False)
class Turn:
    """A request as tokens, and its reply so far.

    Attributes:
        tail: The tokens after the head. The last `num_scored` count in `log_probability`.
        ending: The bit of the pool's `ending_bits` that marks the tokens which end its reply.
        path: The slots of its head and tail, and of all that it may write.
    """

    head: Head
    tail: list[int]
    max_tokens: int
    num_scored: int = 0
    seed: int | None = None
    ending: int = 0
    path: Int[np.ndarray, " M"] = dataclasses.field(init=False)
    written: list[int] = dataclasses.field(default_factory=list)
    log_probability: float = 0.0
    has_ended: bool = False

    @property
    def length(self) -> int:
        return len(self.head.pieces) + len(self.tail) + len(self.written)

    @property
    def max_length(self) -> int:
        return len(self.head.pieces) + len(self.tail) + self.max_tokens

    @property
    def is_live(self) -> bool:
        return not self.has_ended and len(self.written) < self.max_tokens


class Pool:
    """A decoder with its `store`, and the pages of each of the store's `rows`."""

    def __init__(self, decoder: StackedDecoder, mesh: jax.sharding.Mesh) -> None:
        self.decoder, self._mesh = decoder, mesh
        memory = (mesh.devices.flat[0].memory_stats() or {}).get("bytes_limit")
        self._shapes = size_store(decoder, mesh, memory)
        self._clear()

    def reply(self, turns: Sequence[Turn], ending_bits: UInt32[Array, " V"]) -> None:
        """Scores and writes each turn's reply, in the turn itself."""
        waiting = self._assign_rows(turns)
        try:
            while any(waiting):
                packs = [row.pack(own) for row, own in zip(self.rows, waiting, strict=True)]
                self._reply_to_packs(packs, ending_bits)
        except BaseException:  # Heads may be left whose slots were never filled.
            self._clear()
            raise

    def _clear(self) -> None:
        self.store: Any = None  # A device may have no room for two.
        self.store = Store(*(jnp.zeros(x.shape, x.dtype, device=x.sharding) for x in self._shapes))
        num_rows, num_slots, _ = self._shapes.outputs.shape
        sees_whole_tile = self.decoder.ends.size.variant.sees_whole_tile
        self.rows = [Row(num_slots // PAGE, sees_whole_tile) for _ in range(num_rows)]

    def _assign_rows(self, turns: Sequence[Turn]) -> list[collections.deque[Turn]]:
        """An image's turns go together: to the row that has its head, or else the least busy."""
        by_image = collections.defaultdict(list)
        for turn in turns:
            by_image[turn.head.key].append(turn)
        waiting = [collections.deque[Turn]() for _ in self.rows]
        for key, own in by_image.items():
            holding = [queue for queue, row in zip(waiting, self.rows, strict=True) if key in row]
            min(holding or waiting, key=len).extend(sorted(own, key=lambda turn: turn.tail))
        return waiting

    def _reply_to_packs(self, packs: Sequence["_Pack"], ending_bits: Array) -> None:
        layout = self._place(Layout(*np.stack([pack.layout for pack in packs], axis=1)))
        calls = [list(pack.split_into_calls()) for pack in packs]
        for n in range(max(map(len, calls))):
            parts = [own[n] if n < len(own) else range(0) for own in calls]
            prompts = self._place(_make_prompts(packs, parts, self.decoder.ends.size.width))
            self.store = device_steps.read_prompts(
                self.decoder, self.store, layout, prompts, self._mesh
            )
        self._score([pack.turns for pack in packs])
        while any(rows := [[turn for turn in pack.turns if turn.is_live] for pack in packs]):
            replies = self._place(_make_replies(rows))
            self.store, written = device_steps.write_replies(
                self.decoder, self.store, layout, replies, ending_bits, self._mesh
            )
            for row, *new in zip(rows, *jax.device_get(written), strict=True):
                for turn, tokens, log_p, count, has_ended in zip(row, *new, strict=False):
                    turn.written += tokens[:count].tolist()
                    turn.log_probability += math.fsum(log_p[:count].tolist())
                    turn.has_ended = bool(has_ended)

    def _score(self, rows: Sequence[Sequence[Turn]]) -> None:
        scored = [[(t, back) for t in row for back in range(1, 1 + t.num_scored)] for row in rows]
        if not any(scored):
            return
        size = _round_replies(min(most := max(map(len, scored)), PACK_TURNS))
        slots, tokens = np.zeros((2, len(rows), most + -most % size), np.int32)
        for r, row in enumerate(scored):
            for n, (turn, back) in enumerate(row):
                slots[r, n], tokens[r, n] = turn.path[turn.length - back - 1], turn.tail[-back]
        parts = [
            device_steps.score_tokens(
                self.decoder.ends,
                self.store,
                *self._place((slots[:, n : n + size], tokens[:, n : n + size])),
            )
            for n in range(0, most, size)
        ]
        for row, scores in zip(scored, np.hstack(jax.device_get(parts)).tolist(), strict=True):
            for (turn, _), log_p in zip(row, scores, strict=False):
                turn.log_probability += log_p

    def _place(self, arrays: Any) -> Any:
        return jax.device_put(arrays, shard_by_example(self._mesh))


def size_store(decoder: StackedDecoder, mesh: AnyMesh, device_memory: int | None) -> Store:
    """Returns the shapes of a store that takes at most half of what the weights leave free."""
    describe = functools.partial(
        device_steps.describe_store, decoder.ends.size, decoder.ends.table.dtype, mesh
    )
    room = _CPU_BYTES // mesh.size
    if device_memory:
        room = min(device_memory // 4, (device_memory - count_device_bytes(decoder)) // 2)
    pages = max(_MIN_SLOTS // PAGE, room // count_device_bytes(describe(1)))
    return describe(min(MAX_SLOTS // PAGE, pages))


class _Pack(NamedTuple):
    """One row's turns, the fields of their `Layout`, and the tokens that are still to be read.

    Attributes:
        vectors: Those of the tokens whose piece is `VECTOR`, in order.
    """

    turns: list[Turn]
    layout: Int[np.ndarray, "4 S"]
    pieces: Int[np.ndarray, " T"]
    slots: Int[np.ndarray, " T"]
    vectors: Float[np.ndarray, "R D"]

    def split_into_calls(self) -> Iterator[range]:
        """Yields each call's tokens. A token is never parted from a later one that it sees."""
        positions, reach, *_ = self.layout[:, self.slots]
        ends, start = np.flatnonzero(reach == positions) + 1, 0
        while start < len(self.slots):
            end = int(ends[ends <= start + READING_COUNTS[-1]][-1])
            yield range(start, end)
            start = end

    def list_pages(self, slots: np.ndarray) -> np.ndarray:
        """Returns the pages that the tokens in these slots see."""
        _, reach, owners, _ = self.layout[:, slots].tolist()
        furthest = dict(zip(owners, reach, strict=True))
        return _list_pages([self.turns[n].path[: end + 1] for n, end in furthest.items()])


class Row:
    """The pages of one row, which hold each shared beginning once.

    An image's head keeps its pages until others need them. A tail's last for one pack.
    """

    def __init__(self, num_pages: int, sees_whole_tile: bool) -> None:
        self._num_pages, self._sees_whole_tile = num_pages, sees_whole_tile
        self._heads = collections.OrderedDict[bytes, np.ndarray]()

    def __contains__(self, image_key: bytes) -> bool:
        return image_key in self._heads

    def __len__(self) -> int:
        return len(self._heads)

    def pack(self, waiting: collections.deque[Turn]) -> _Pack:
        """Takes the turns that fit, and sets their paths. Like turns must follow each other."""
        turns, needed = self._take(waiting)
        heads = {turn.head.key: turn.head for turn in turns}
        free = self._free(needed, set(heads))
        new = {key: head for key, head in heads.items() if key not in self._heads}
        for key, head in new.items():
            self._heads[key], free = np.split(free, [_round_to_pages(len(head.pieces))])
        layout = np.full((4, self._num_pages * PAGE), -1, np.int32)
        positions, reach, first, last = layout
        pieces: list[int] = []
        slots: list[int] = []
        for n, turn in enumerate(turns):
            head, before = turn.head, turns[n - 1]
            is_first = not n or before.head.key != head.key
            if is_first:
                known, shared = self._heads[head.key][: len(head.pieces)], 0
            else:
                shared = _count_shared(before.tail, turn.tail)
                known = before.path[: len(head.pieces) + shared]
            count = turn.max_length - len(known)
            turn.path, free = np.concatenate([known, free[:count]]), free[count:]
            start = 0 if is_first else len(known)
            own = turn.path[start:]
            positions[own] = reach[own] = np.arange(start, turn.max_length)
            first[own], last[turn.path] = n, n
            if is_first and head.key in new:
                pieces += head.pieces.tolist()
                slots += known.tolist()
                if self._sees_whole_tile:
                    reach[known] = _find_tile_ends(head.pieces)
            pieces += turn.tail[shared:]
            slots += turn.path[len(known) : turn.length].tolist()
        vectors = np.concatenate([head.vectors for head in new.values()] or [np.zeros((0, 1))])
        return _Pack(turns, layout, np.array(pieces, int), np.array(slots, int), vectors)

    def _take(self, waiting: collections.deque[Turn]) -> tuple[list[Turn], int]:
        """Returns the next pack's turns, and the most slots that they could need."""
        turns: list[Turn] = []
        needed = 0
        while waiting and len(turns) < PACK_TURNS:
            turn = waiting[0]
            more = len(turn.tail) + turn.max_tokens
            if not turns or turns[-1].head.key != turn.head.key:
                more += _round_to_pages(len(turn.head.pieces))
            if turns and needed + more > (self._num_pages - 1) * PAGE:
                break
            turns.append(waiting.popleft())
            needed += more
        return turns, needed

    def _free(self, needed: int, keys: set[bytes]) -> np.ndarray:
        """Makes room for a pack, its own images' heads included. Returns the free pages' slots."""
        others = collections.deque(key for key in self._heads if key not in keys)
        held = sum(len(self._heads[key]) for key in others)
        while held + needed > (self._num_pages - 1) * PAGE:
            held -= len(self._heads.pop(others.popleft()))
        for key in [key for key in self._heads if key in keys]:
            self._heads.move_to_end(key)
        is_free = np.ones(self._num_pages * PAGE, bool)
        is_free[np.concatenate([SPARE_SLOT + np.arange(PAGE), *self._heads.values()])] = False
        return np.flatnonzero(is_free)


def make_blank_prompts(rows: int, count: int, visible: int, width: int) -> Any:
    """Returns `Prompts` that hold only padding."""
    tokens: Any = np.full((2, rows, count), SPARE_SLOT, np.int32)
    vectors: Any = np.zeros((rows, count, width), np.float32)
    pages: Any = np.full((rows, count // READING_BLOCK, visible), SPARE_SLOT // PAGE, np.int32)
    return Prompts(pieces=tokens[0], vectors=vectors, slots=tokens[1], pages=pages)


def make_blank_replies(rows: int, count: int, visible: int) -> Any:
    """Returns `Replies` that hold only padding."""
    zeros: Any = np.zeros
    return Replies(
        slots=zeros((rows, count, 1 + MAX_STEPS), np.int32) + SPARE_SLOT,
        written=zeros((rows, count), np.int32),
        left=zeros((rows, count), np.int32),
        is_drawn=zeros((rows, count), bool),
        seeds=zeros((rows, count, 2), np.uint32),
        endings=zeros((rows, count), np.uint32),
        pages=zeros((rows, -(-count // WRITING_BLOCK), visible), np.int32) + SPARE_SLOT // PAGE,
    )


def _make_prompts(packs: Sequence[_Pack], parts: Sequence[range], width: int) -> Any:
    pages = {
        (r, n): pack.list_pages(pack.slots[part[start : start + READING_BLOCK]])
        for r, (pack, part) in enumerate(zip(packs, parts, strict=True))
        for n, start in enumerate(range(0, len(part), READING_BLOCK))
    }
    count = next(count for count in READING_COUNTS if count >= max(map(len, parts)))
    prompts = make_blank_prompts(len(packs), count, _round_visible(pages), width)
    for r, (pack, part) in enumerate(zip(packs, parts, strict=True)):
        prompts.pieces[r, : len(part)] = pack.pieces[part]
        prompts.slots[r, : len(part)] = pack.slots[part]
        places = np.flatnonzero(prompts.pieces[r] == VECTOR)
        before = np.count_nonzero(pack.pieces[: part.start] == VECTOR)
        prompts.vectors[r, places] = pack.vectors[before : before + len(places)]
    for at, own in pages.items():
        prompts.pages[at][: len(own)] = own
    return prompts


def _make_replies(rows: Sequence[Sequence[Turn]]) -> Any:
    pages = {
        (r, n): _list_pages(
            [turn.path[: turn.length + MAX_STEPS] for turn in row[start : start + WRITING_BLOCK]]
        )
        for r, row in enumerate(rows)
        for n, start in enumerate(range(0, len(row), WRITING_BLOCK))
    }
    count = _round_replies(max(map(len, rows)))
    replies = make_blank_replies(len(rows), count, _round_visible(pages))
    for r, row in enumerate(rows):
        for n, turn in enumerate(row):
            slots = turn.path[turn.length - 1 : turn.length + MAX_STEPS]
            replies.slots[r, n, : len(slots)] = slots
            replies.written[r, n] = len(turn.written)
            replies.left[r, n] = turn.max_tokens - len(turn.written)
            replies.endings[r, n] = 1 << turn.ending
            if turn.seed is not None:
                replies.is_drawn[r, n] = True
                replies.seeds[r, n] = divmod(turn.seed % 2**64, 2**32)
    for at, own in pages.items():
        replies.pages[at][: len(own)] = own
    return replies


def _count_shared(one: Sequence[int], other: Sequence[int]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _list_pages(paths: Sequence[np.ndarray]) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.concatenate(paths) // PAGE))


def _find_tile_ends(pieces: np.ndarray) -> np.ndarray:
    """Returns the position of the last vector of each vector's tile, and any other token's own."""
    is_vector = pieces == VECTOR
    ends = np.flatnonzero(~(is_vector & np.append(is_vector[1:], False)))
    return ends[np.searchsorted(ends, np.arange(len(pieces)))]


def _round_to_pages(slots: int) -> int:
    return slots + -slots % PAGE


def _round_replies(count: int) -> int:
    return max(MIN_REPLIES, 2 ** (count - 1).bit_length())


def _round_visible(pages: dict[Any, np.ndarray]) -> int:
    most = max(map(len, pages.values()))
    return _MIN_VISIBLE * 2 ** ((most - 1) // _MIN_VISIBLE).bit_length()
