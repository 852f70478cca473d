"""The sample under review: which questions it has, who gets them, and which verdicts count."""

import dataclasses
import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from crossvqa.chat.queries import Query
from crossvqa.data.prepared import PreparedSource
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.scores import Truth
from crossvqa.errors import InputError
from crossvqa.review.verdicts import MODEL, Consensus, Verdict, VerdictStore, group_peoples_verdicts
from crossvqa.runtime import storage
from crossvqa.text.answers import strip_punctuation

# A sample with more gaps may have been picked over, as by reviewing only a model's mistakes.
_MIN_COMPLETE = 0.8

# A reviewer holds the question on screen, and the next, whose image is loading.
_HELD = 2
_HOLD_SECONDS = 300

_log = logging.getLogger(__name__)


def take_turns(samples: Iterable[Sequence[Item]]) -> list[Item]:
    """Returns the samples in turns, so that a review which stops early has some of each."""
    return [item for turn in itertools.zip_longest(*samples) for item in turn if item]


def name_unanswered(source: str, image_key: str, question: str) -> str:
    """Returns the id that a source's unanswered question has in a review."""
    return f"{source}-{storage.fingerprint(image_key, question)}"


def find_unanswered(sources: Mapping[str, PreparedSource]) -> dict[str, list[Item]]:
    """Returns, for each source, its own questions that have an image and no answer."""
    found: dict[str, dict[str, Item]] = {}
    for name, source in sources.items():
        for e in itertools.chain(*map(source.read_examples, ("train", "val", "test"))):
            if e.question and e.image_path and not e.answers:
                image = source.images[e.image_id].key
                key = name_unanswered(name, image, e.question)
                query = Query(name, e.image_id, e.image_path, e.question, image_key=image)
                found.setdefault(name, {})[key] = Item(key, query, ())
    return {name: list(items.values()) for name, items in found.items()}


def find_truth(question_set: QuestionSet, verdicts: Iterable[Verdict], size: int) -> Truth:
    """Returns the true answers that people found in each split's random sample."""
    people = group_peoples_verdicts(verdicts)
    found: dict[str, Sequence[str]] = {}
    for (source, style), items in question_set.unfiltered.items():
        drawn = draw_sample(items, size)
        usable = keep_complete_start(drawn, people)
        for item in usable:
            found[item.id] = Consensus.from_verdicts(item.answers, people[item.id]).answers
        if (left := sum(item.id in people for item in drawn) - len(usable)) > len(usable):
            _log.warning(
                "%s images in %s style: %d reviewed questions do not count yet, since most of "
                "the sample before them is unreviewed",
                source,
                style,
                left,
            )
    return found


class ReviewQueue:
    """The questions to hand to reviewers, so that each gets its number of different ones.

    A verdict is never refused for being one too many, since the work was done. A `blind`
    queue hands out no generated answer until the reviewer has given their own.
    """

    def __init__(
        self, store: VerdictStore, items: Sequence[Item], reviewers: int, blind: bool
    ) -> None:
        self.items, self._blind = {item.id: item for item in items}, blind
        self._guesses = store.read_guesses()
        self._store, self._reviewers, self._lock = store, reviewers, threading.Lock()
        self._judged_by: dict[str, set[str]] = defaultdict(set)
        # By reviewer and question, their verdict or None for a skip. The latest is last.
        self._history: dict[str, dict[str, Verdict | None]] = defaultdict(dict)
        self._held: dict[str, tuple[float, list[str]]] = {}
        for verdict in store.read_verdicts():
            if (item := self.items.get(verdict.id)) and not verdict.repeats(item.answers):
                self._note(verdict)

    def hand_out(self, reviewer: str, skip: str = "", back: str = "") -> dict[str, Any]:
        """Returns a reviewer's next questions.

        Args:
            skip: A question not to offer them again until a restart.
            back: One that they judged or skipped, to show first. Its verdict stays.
        """
        with self._lock:
            now, history = time.monotonic(), self._history[reviewer]
            _, mine = self._held.pop(reviewer, (0, []))
            if skip in self.items:
                history.setdefault(skip, None)
            before = list(itertools.takewhile(lambda key: key != back, history))
            if back in history and not history[back]:
                del history[back]
                mine = [back, *mine]
            holders = self._find_holders(now)
            left = [
                key
                for key in self.items
                if key not in history and len(self._judged_by[key]) < self._reviewers
            ]
            free = (k for k in left if len(self._judged_by[k] | holders[k]) < self._reviewers)
            kept = [key for key in mine if key not in history]
            chosen = list(dict.fromkeys([*kept, *itertools.islice(free, _HELD)]))[:_HELD]
            self._held[reviewer] = now, chosen
            shown = [back, *chosen] if back in history else chosen
            done = sum(map(bool, history.values()))
            return {
                "items": [self._describe(self.items[key], reviewer) for key in shown],
                "done": done,
                "left": len({*left, *chosen}),
                "skipped": len(history) - done,
                "previous": before[-1] if before else None,
            }

    def reveal(self, question_id: str, reviewer: str, guess: str) -> dict[str, Any]:
        """Returns a question with its answers, in exchange for a guess. The first guess stands."""
        item = self._get_item(question_id)
        if not strip_punctuation(guess).strip():
            raise InputError("type your own answer, or choose Cannot tell")
        Verdict(question_id, reviewer, answer=guess)  # It may become a verdict's answer.
        with self._lock:
            if (question_id, reviewer) not in self._guesses:
                self._store.add_guess(question_id, reviewer, guess)
                self._guesses[question_id, reviewer] = guess
            return self._describe(item, reviewer)

    def submit(self, verdict: Verdict, replaces: Mapping[str, str] | None) -> None:
        """Stores a verdict. It replaces only one that the reviewer was shown, as `saved`."""
        if verdict.repeats(self._get_item(verdict.id).answers):
            raise InputError(
                f"“{verdict.answer}” is the answer shown; choose Right, or type another"
            )
        with self._lock:
            saved = self._history[verdict.reviewer].get(verdict.id)
            if saved and saved != verdict and dataclasses.asdict(saved) != replaces:
                raise InputError("you judged that question in another tab, and that verdict stays")
            self._store.add([verdict])
            self._note(verdict)

    def _get_item(self, question_id: str) -> Item:
        if question_id not in self.items:
            raise InputError("that question is not in the sample")
        return self.items[question_id]

    def _find_holders(self, now: float) -> defaultdict[str, set[str]]:
        """Returns, by question, the people who were handed it lately."""
        holders = defaultdict(set)
        for reviewer, (since, held) in self._held.items():
            if now - since < _HOLD_SECONDS and not reviewer.startswith(MODEL):
                for key in held:
                    holders[key].add(reviewer)
        return holders

    def _note(self, verdict: Verdict) -> None:
        history = self._history[verdict.reviewer]
        history.pop(verdict.id, None)  # A changed verdict is the latest.
        history[verdict.id] = verdict
        if not verdict.is_models:
            self._judged_by[verdict.id].add(verdict.reviewer)

    def _describe(self, item: Item, reviewer: str) -> dict[str, Any]:
        guess, saved = self._guesses.get((item.id, reviewer)), self._history[reviewer].get(item.id)
        has_seen = guess or (saved and saved.correct in ("yes", "no"))
        return {
            "id": item.id,
            "question": item.query.question,
            "has_answer": bool(item.answers),
            "answers": list(item.answers) if has_seen or not self._blind else [],
            "guess": guess,
            "saved": saved and dataclasses.asdict(saved),
        }


def draw_sample(items: Iterable[Item], size: int) -> list[Item]:
    """Draws in an order that the questions seed, so a larger sample starts with a smaller one."""
    return sorted(items, key=lambda item: storage.hash_to_fraction(f"review {item.id}"))[:size]


def keep_complete_start(drawn: Sequence[Item], reviewed: Container[str]) -> list[Item]:
    """Returns the reviewed questions of the longest beginning that has few gaps."""
    counts = enumerate(itertools.accumulate(item.id in reviewed for item in drawn), 1)
    end = max((length for length, done in counts if done >= _MIN_COMPLETE * length), default=0)
    return [item for item in drawn[:end] if item.id in reviewed]
