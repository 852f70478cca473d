"""Which questions are reviewed, and which of the reviewed ones are a random sample."""

import itertools
import logging
from collections.abc import Container, Iterable, Mapping, Sequence

from crossvqa.chat.queries import Query
from crossvqa.data.prepared import PreparedSource
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.scores import Truth
from crossvqa.review.verdicts import Outcome, Verdict, by_question
from crossvqa.runtime import storage

# A sample with more gaps may have been picked over, as by reviewing only a model's mistakes.
_MIN_COMPLETE = 0.8

_log = logging.getLogger(__name__)


def sample(items: Iterable[Item], size: int) -> list[Item]:
    """In an order seeded by the questions, so that a larger sample starts with a smaller one."""
    return sorted(items, key=lambda item: storage.hash_to_fraction(f"review {item.id}"))[:size]


def queue(groups: Iterable[Sequence[Item]], size: int) -> list[Item]:
    """The groups' samples in turns, so that a review which stops early has some of each."""
    turns = itertools.zip_longest(*(sample(items, size) for items in groups))
    return [item for turn in turns for item in turn if item]


def unanswered(sources: Mapping[str, PreparedSource]) -> dict[str, list[Item]]:
    """For each source, its own questions that have an image and no answer."""
    found: dict[str, dict[str, Item]] = {}
    for name, source in sources.items():
        for e in itertools.chain(*map(source.examples, ("train", "val", "test"))):
            if e.question and e.image_path and not e.answers:
                image = source.images[e.image_id].key
                key = f"{name}-{storage.fingerprint(image, e.question)}"
                query = Query(name, e.image_id, e.image_path, e.question, image_key=image)
                found.setdefault(name, {})[key] = Item(key, query, ())
    return {name: list(items.values()) for name, items in found.items()}


def truth(question_set: QuestionSet, verdicts: Iterable[Verdict], size: int) -> Truth:
    """What people found in each split's random sample."""
    people = by_question(verdict for verdict in verdicts if not verdict.is_models)
    found: dict[str, Sequence[str]] = {}
    for (source, style), items in question_set.unfiltered.items():
        drawn = sample(items, size)
        usable = _complete_start(drawn, people)
        found |= {item.id: Outcome.of(item.answers, people[item.id]).answers for item in usable}
        if (left := sum(item.id in people for item in drawn) - len(usable)) > len(usable):
            _log.warning(
                "%s images in %s style: %d reviewed questions do not count yet, since most of "
                "the sample before them is unreviewed",
                *(source, style, left),
            )
    return found


def _complete_start(drawn: Sequence[Item], reviewed: Container[str]) -> list[Item]:
    counts = enumerate(itertools.accumulate(item.id in reviewed for item in drawn), 1)
    end = max((length for length, done in counts if done >= _MIN_COMPLETE * length), default=0)
    return [item for item in drawn[:end] if item.id in reviewed]
