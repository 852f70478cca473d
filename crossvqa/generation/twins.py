"""Has a chat model write the yes/no twins that the rules cannot.

It writes only the yes twin. The no twin is that with a like question's answer in place of the true
one, so that nothing else in the wording tells the two apart.
"""

import dataclasses
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from crossvqa.answerers.replies import BLANK, CachedModel
from crossvqa.generation import prompts
from crossvqa.text.answers import ranked
from crossvqa.text.kinds import is_yes_no, kind_of
from crossvqa.text.openings import units
from crossvqa.text.polar.twins import Open, Twins
from crossvqa.text.questions import stems
from crossvqa.text.subjects import may_be_english, subject_words

_MAX_TRIES = 60
# A twin loses the words that ask, and may gain those that join its answer on.
_FREE = subject_words("what who whose where when why how kind type sort because so by with from as")
_FREE |= {"in", "on", "for", "to", "at"}


@dataclasses.dataclass(frozen=True)
class TwinWriter:
    model: CachedModel

    def __call__(self, wanted: Sequence[Open], others: Sequence[Open]) -> dict[str, Twins]:
        """By id, those that it could write. `others` are all that may lend a false answer."""
        lenders = defaultdict(list)
        for other in others:
            for key in _likenesses(other):
                lenders[key].append(_top(other))
        false = {
            one.id: next(_false_answers(one, [lenders[k] for k in _likenesses(one)]), None)
            for one in wanted
        }
        left, found = [one for one in wanted if false[one.id]], {}
        for turn in range(prompts.TWIN_TURNS if self.model.can_continue else 1):
            asked = [(BLANK, prompts.twin(one.question, _top(one), turn)) for one in left]
            for one, reply in zip(left, self.model.ask(asked, "Writing twins"), strict=True):
                if reply and (both := self._twins(one, reply.text, str(false[one.id]))):
                    found[one.id] = both
            left = [one for one in left if one.id not in found]
        return found

    def _twins(self, source: Open, reply: str, false: str) -> Twins | None:
        text = reply.partition("\n")[0].strip().strip('"')
        # Whole words, but in a script that has no spaces.
        around = rf"(?<![a-z0-9]){re.escape(_top(source))}(?![a-z0-9])"
        parts = re.split(around, text, flags=re.IGNORECASE)
        if len(parts) != 2 or not text.endswith(tuple(prompts.QUESTION_MARKS)):
            return None
        if may_be_english(source.question) and not self._is_sound(source, text, " ".join(parts)):
            return None
        return Twins(_top(source).join(parts), false.join(parts))

    def _is_sound(self, source: Open, text: str, rest: str) -> bool:
        """A local model may neither lose nor add a subject, since it does both at random."""
        before, after = (subject_words(q) - _FREE for q in (source.question, rest))
        return is_yes_no(text) and (before == after or not self.model.can_continue)


def _top(question: Open) -> str:
    return ranked(question.answers)[0]


def _likenesses(question: Open) -> list[tuple[str, ...]]:
    """From the most alike to the least."""
    said = units(question.question)
    return [(kind_of(question.answers), *said[:length]) for length in (4, 3, 2, 1)]


def _false_answers(question: Open, groups: Sequence[Sequence[str]]) -> Iterator[str]:
    known = (question.question, *question.answers, *question.labels)
    true = {word for text in known for word in (*stems(text), *units(text))}
    draw = random.Random(question.id)
    for lent in groups:
        for answer in draw.sample(lent, min(len(lent), _MAX_TRIES)):
            if true.isdisjoint((*stems(answer), *units(answer))):
                yield answer
