"""Gives a split its style's share of unanswerable questions, which small models hardly write.

A question that people could not answer about one image is put to another that lacks its subject.
"""

import random
from collections.abc import Sequence

from crossvqa.chat.cache import CachedModel
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.checking.scores import Scorer
from crossvqa.generation.filters.question import MAX_LOSS, gains
from crossvqa.generation.style import UNANSWERABLE, Style
from crossvqa.runtime import storage
from crossvqa.text.answers import normalize

BORROWING_TURNS = 6


def borrowed_unanswerable(
    model: CachedModel,
    images: Sequence[SourceImage],
    style: Style,
    kept: Sequence[Candidate],
    seed: int,
) -> list[Candidate]:
    """As many as `kept` lacks, on the images that have the fewest first."""
    share, found = style.unanswerable_share, list[Candidate]()
    have = sum(one.answer == UNANSWERABLE for one in kept)
    wanted = round((len(kept) - have) * share / (1 - share)) - have if share < 1 else 0
    if wanted <= 0 or not (pool := style.unanswerable_questions):
        return []
    for turn in range(BORROWING_TURNS):
        places = sorted(images, key=lambda image: sum(one.image == image for one in found))
        drafts = []
        for place in range(wanted - len(found)):
            image = places[place % len(places)]
            draw = random.Random(storage.fingerprint(seed, image.key, turn, place // len(places)))
            key, question = draw.choice(pool)
            drafts.append(Candidate(image, question, [UNANSWERABLE], original_id=key))
        asked = {(one.image, one.question) for one in (*kept, *found)}
        drafts = [one for one in dict.fromkeys(drafts) if (one.image, one.question) not in asked]
        verdicts = _lacks_subject(model, drafts, style)
        found += [one for one, is_lacking in zip(drafts, verdicts, strict=True) if is_lacking]
    return found


def _lacks_subject(model: CachedModel, drafts: Sequence[Candidate], style: Style) -> list[bool]:
    if model.can_continue:
        return [gain < -MAX_LOSS for gain in gains(model, drafts)]
    answers = Scorer(model, follows_prompts=True).answers(drafts, style)
    return [normalize(answer or "") == UNANSWERABLE for answer in answers]
