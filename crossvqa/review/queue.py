"""Hands questions to reviewers, so that each gets its number of different ones."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from crossvqa.diagnosis.question_set import Item
from crossvqa.errors import InputError
from crossvqa.review.store import Store
from crossvqa.review.verdicts import MODEL, Verdict

# A reviewer holds the question on screen, and the next, whose image is loading.
_HELD = 2
_HOLD_SECONDS = 300


class ReviewQueue:
    """A verdict is never refused for being one too many, since the work was done.

    A `blind` queue hands out no generated answer with its question.
    """

    def __init__(self, store: Store, items: Sequence[Item], reviewers: int, blind: bool) -> None:
        self.items, self._blind = {item.id: item for item in items}, blind
        self._skipped: dict[str, set[str]] = defaultdict(set)
        self._store, self._reviewers, self._lock = store, reviewers, threading.Lock()
        self._judged_by: dict[str, set[str]] = defaultdict(set)
        self._history: dict[str, dict[str, None]] = defaultdict(dict)
        self._held: dict[str, tuple[float, list[str]]] = {}
        for verdict in store.verdicts():
            if verdict.id in self.items:
                self._note(verdict)

    def next(self, reviewer: str, skip: str = "") -> dict[str, Any]:
        """`skip` is a question that this reviewer is not offered again until a restart."""
        with self._lock:
            now, history = time.monotonic(), self._history[reviewer]
            self._skipped[reviewer] |= {skip} & self.items.keys()
            passed = history.keys() | self._skipped[reviewer]
            _, mine = self._held.pop(reviewer, (0, []))
            holders = defaultdict(set)
            for other, (since, held) in self._held.items():
                for key in held if now - since < _HOLD_SECONDS and _is_person(other) else ():
                    holders[key].add(other)
            left = [
                key
                for key in self.items
                if key not in passed and len(self._judged_by[key]) < self._reviewers
            ]
            free = (k for k in left if len(self._judged_by[k] | holders[k]) < self._reviewers)
            kept = [key for key in mine if key not in passed]
            chosen = list(dict.fromkeys([*kept, *itertools.islice(free, _HELD)]))[:_HELD]
            self._held[reviewer] = now, chosen
            return {
                "items": [self._shown(self.items[key]) for key in chosen],
                "done": len(history),
                "left": len({*left, *chosen}),
                "skipped": len(passed) - len(history),
                "last": next(reversed(history), None),
                "blind": self._blind,
            }

    def item(self, question_id: str) -> Item:
        if question_id not in self.items:
            raise InputError("that question is not in the sample")
        return self.items[question_id]

    def submit(self, verdict: Verdict) -> None:
        self.item(verdict.id)
        with self._lock:
            self._store.add([verdict])
            self._note(verdict)

    def undo(self, question_id: str, reviewer: str) -> None:
        """Takes a verdict or a skip back, and shows its question next."""
        with self._lock:
            if question_id in self._history[reviewer].keys() | self._skipped[reviewer]:
                self._store.remove(question_id, reviewer)
                self._history[reviewer].pop(question_id, None)
                self._skipped[reviewer].discard(question_id)
                self._judged_by[question_id].discard(reviewer)
                _, mine = self._held.get(reviewer, (0, []))
                self._held[reviewer] = time.monotonic(), [question_id, *mine]

    def _note(self, verdict: Verdict) -> None:
        history = self._history[verdict.reviewer]
        history[verdict.id] = history.pop(verdict.id, None)  # A changed verdict is the latest.
        if not verdict.is_models:
            self._judged_by[verdict.id].add(verdict.reviewer)

    def _shown(self, item: Item) -> dict[str, Any]:
        return {
            "id": item.id,
            "question": item.query.question,
            "has_answer": bool(item.answers),
            "answers": [] if self._blind else list(item.answers),
        }


def _is_person(reviewer: str) -> bool:
    return not reviewer.startswith(MODEL)
