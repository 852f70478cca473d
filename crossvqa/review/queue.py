"""Hands questions to reviewers, so that each gets its number of different ones."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from crossvqa.errors import InputError
from crossvqa.evaluation.question_set import Item
from crossvqa.review.store import Store
from crossvqa.review.verdicts import MODEL, Verdict

# A reviewer holds the question on screen, and the next, whose image is loading.
_HELD = 2
_HOLD_SECONDS = 300


class ReviewQueue:
    """A verdict is never refused for being one too many, since the work was done."""

    def __init__(self, store: Store, items: Sequence[Item], reviewers: int) -> None:
        self.items = {item.id: item for item in items}
        self._store, self._reviewers, self._lock = store, reviewers, threading.Lock()
        self._judged_by: dict[str, set[str]] = defaultdict(set)
        self._history: dict[str, dict[str, None]] = defaultdict(dict)
        self._held: dict[str, tuple[float, list[str]]] = {}
        for verdict in store.verdicts():
            if verdict.id in self.items:
                self._note(verdict)

    def next(self, reviewer: str) -> dict[str, Any]:
        with self._lock:
            now, history = time.monotonic(), self._history[reviewer]
            _, mine = self._held.pop(reviewer, (0, []))
            holders = defaultdict(set)
            for other, (since, held) in self._held.items():
                for key in held if now - since < _HOLD_SECONDS and _is_person(other) else ():
                    holders[key].add(other)
            left = [
                key
                for key in self.items
                if key not in history and len(self._judged_by[key]) < self._reviewers
            ]
            free = (k for k in left if len(self._judged_by[k] | holders[k]) < self._reviewers)
            kept = [key for key in mine if key not in history]
            chosen = list(dict.fromkeys([*kept, *itertools.islice(free, _HELD)]))[:_HELD]
            self._held[reviewer] = now, chosen
            return {
                "items": [self._shown(self.items[key]) for key in chosen],
                "done": len(history),
                "left": len({*left, *chosen}),
                "last": next(reversed(history), None),
            }

    def submit(self, verdict: Verdict) -> None:
        if verdict.id not in self.items:
            raise InputError("that question is not in the sample")
        with self._lock:
            self._store.add([verdict])
            self._note(verdict)

    def undo(self, question_id: str, reviewer: str) -> None:
        """Takes a verdict back, and shows its question next."""
        with self._lock:
            if question_id in self._history[reviewer]:
                self._store.remove(question_id, reviewer)
                del self._history[reviewer][question_id]
                self._judged_by[question_id].discard(reviewer)
                _, mine = self._held.get(reviewer, (0, []))
                self._held[reviewer] = time.monotonic(), [question_id, *mine]

    def _note(self, verdict: Verdict) -> None:
        self._history[verdict.reviewer][verdict.id] = None
        if not verdict.is_models:
            self._judged_by[verdict.id].add(verdict.reviewer)

    @staticmethod
    def _shown(item: Item) -> dict[str, Any]:
        return {"id": item.id, "question": item.query.question, "answers": list(item.answers)}


def _is_person(reviewer: str) -> bool:
    return not reviewer.startswith(MODEL)
