"""Gives the tokens of requests their slots in one row of a pool, each shared beginning once."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from crossvqa.chat.model import Request
from crossvqa.chat.pool import SPARE_SLOT, Token

# A large pack writes many tokens a step, and leaves less of the pool to the images' heads.
_PACK_SLOTS, _PACK_TURNS = 6144, 128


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
    """An image's head keeps its slots until others need them. A tail's last for one pack."""

    def __init__(self, count: int) -> None:
        self._count, self._heads = count, collections.OrderedDict[bytes, list[int]]()

    def __contains__(self, image_key: bytes) -> bool:
        return image_key in self._heads

    def forget(self) -> None:
        self._heads.clear()

    def pack(self, waiting: collections.deque[Turn]) -> tuple[list[Turn], list[Token]]:
        """Takes the turns that fit, and sets their paths. Returns them, and the tokens to read."""
        turns, needed = _take(waiting)
        free, tokens = self._free(needed, {turn.image_key for turn in turns}), list[Token]()
        places: dict[tuple[int, int], int] = {}
        for turn in turns:
            is_new = turn.image_key not in self._heads
            if is_new:
                self._heads[turn.image_key] = [free.pop() for _ in turn.head]
            path = list(self._heads[turn.image_key])
            first = 0 if is_new else turn.length
            for piece in turn.tail:
                if (step := (path[-1], piece)) not in places:
                    places[step], first = free.pop(), min(first, len(path))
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
        taken = {SPARE_SLOT}.union(*self._heads.values())
        return [slot for slot in reversed(range(self._count)) if slot not in taken]


def _take(waiting: collections.deque[Turn]) -> tuple[list[Turn], int]:
    """The next pack's turns, and the most slots that they could need."""
    turns: list[Turn] = []
    needed, keys = 0, set()
    while waiting and len(turns) < _PACK_TURNS:
        turn = waiting[0]
        more = turn.max_length - len(turn.head) * (turn.image_key in keys)
        if turns and needed + more > _PACK_SLOTS:
            break
        turns.append(waiting.popleft())
        needed += more
        keys.add(turn.image_key)
    return turns, needed
