"""A writer that puts people's questions into a style's words, and keeps their answers."""

import dataclasses
import functools
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from crossvqa.answerers.chat import Request
from crossvqa.answerers.replies import BLANK, CachedModel
from crossvqa.data.example import Example
from crossvqa.generation import prompts
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.screening import Screening, proposed
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import UNANSWERABLE, Style
from crossvqa.runtime import storage
from crossvqa.text.answers import POLAR, normalize, ranked
from crossvqa.text.questions import prefix
from crossvqa.text.subjects import subject_words

# By a source's name and the digest of an image, the questions that people answered about it.
Answered = Mapping[tuple[str, str], Sequence[Example]]


def answered_questions(examples: Iterable[Example], images: Mapping[str, SourceImage]) -> Answered:
    """One source's, each image's in a fixed order that favours none."""
    found = defaultdict(list)
    for example in sorted(examples, key=lambda e: storage.stable_fraction(e.question)):
        if example.question and example.answers and (image := images.get(example.image_id)):
            found[image.source, image.key].append(example)
    return found


@dataclasses.dataclass(frozen=True)
class RewordingWriter:
    """The model sees neither the image nor the answer, so it cannot favour what it finds easy.

    A question that it cannot reword stays as it is, if some of the style's begin as it does.
    """

    model: CachedModel
    settings: Generation
    answered: Answered

    @functools.cached_property
    def fingerprint(self) -> str:
        own = self.answered.items()
        asked = sorted((*key, e.id, e.question, e.answers) for key, each in own for e in each)
        return storage.fingerprint(self.model.fingerprint, asked)

    def write(self, images: Sequence[SourceImage], style: Style) -> list[Candidate]:
        return proposed(self.write_with_retries, images, style)

    def write_with_retries(
        self, images: Sequence[SourceImage], style: Style, screening: Screening
    ) -> None:
        left = [one for image in images for one in self._originals(image, style)]
        starts = self._starts(left, style) if self.model.can_continue else {}
        for turn in range(self.settings.max_turns):
            asked = {
                one: request
                for one in left
                if (request := _request(one, style, starts.get(one), turn))
            }
            replies = self.model.ask([(BLANK, request) for request in asked.values()], "Rewording")
            written = zip(asked, replies, strict=True)
            screening.propose([self._read(one, reply.text) for one, reply in written if reply])
            screening.settle()
            done = {(i, kept.original) for i in images for kept in screening.kept(i)}
            left = [one for one in left if (one.image, one.original) not in done]
        # Dropping the rest would leave only the questions that are easy to reword.
        screening.propose([one for one in left if prefix(one.question) in style.prefixes])

    def _read(self, original: Candidate, reply: str) -> Candidate:
        """A local model's reply that has no closing mark was cut off."""
        text = prompts.first_line(reply)
        is_whole = not self.model.can_continue or text.endswith((*prompts.QUESTION_MARKS, "."))
        score = 0.0 if is_whole else math.nan
        return dataclasses.replace(original, question=text, score=score, output=reply)

    def _originals(self, image: SourceImage, style: Style) -> list[Candidate]:
        """If the style's own source has the image too, its questions show what the style asks."""
        source = style.name if (style.name, image.key) in self.answered else image.source
        found = [
            Candidate(image, e.question, _best_first(e), original=(f"{source}/{e.id}", e.question))
            for e in self.answered.get((source, image.key), ())
        ]
        allowed = (one for one in found if style.unanswerable_share or one.answer != UNANSWERABLE)
        return list(allowed)[: self.settings.questions_per_image]

    def _starts(self, originals: Sequence[Candidate], style: Style) -> dict[Candidate, list[str]]:
        """For each question, the style's openings that add nothing to it, by their shares.

        Its own opening is not among them, since the model would then only copy it.
        """
        counts = style.opening_counts
        subjects = {start: subject_words(f"{start} it") for start, _ in counts}
        found = {}
        for one in originals:
            own, draw = subject_words(one.question), random.Random(self._seed(one))
            waits = {
                start: draw.expovariate(count)
                for (start, is_polar), count in counts.items()
                if subjects[start] <= own and is_polar == (one.answer in POLAR)
                if not one.question.casefold().startswith(start.casefold())
            }
            found[one] = sorted(waits, key=waits.__getitem__) or [""]
        return found

    def _seed(self, original: Candidate) -> str:
        """A copy of a source on altered images then gets the same questions."""
        return storage.fingerprint(self.settings.seed, original.question)


def _request(
    original: Candidate, style: Style, starts: Sequence[str] | None, turn: int
) -> Request | None:
    if starts is None:
        return prompts.rewording(style, original.question, turn)
    return prompts.started_rewording(original.question, starts[turn]) if starts[turn:] else None


def _best_first(example: Example) -> list[str]:
    top = ranked(example.answers)[:1]
    return sorted(filter(str.strip, example.answers), key=lambda text: [normalize(text)] != top)
