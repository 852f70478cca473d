"""The filters that weigh a whole split: `unbalanced` for its answers, `overused` for its wordings.

What is absent is the easiest to confirm, so "no" and "0" abound. Open answers are the hardest, and
so too few. And one easy wording would take over a split.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.generation.candidates import OVERUSED, UNBALANCED, Record, mark_rejected
from crossvqa.generation.style import UNANSWERABLE, compute_top_share, compute_zero_share
from crossvqa.runtime import storage
from crossvqa.text.answers import POLAR, normalize
from crossvqa.text.english.categories import classify_references
from crossvqa.text.questions import split_words

# A split's commonest question may be this much commoner than its style's, by chance.
_LEEWAY = 1.5
# So many uses are allowed however small the split.
_MIN_USES = 3


def balance_answers(records: Sequence[Record], zeros: float) -> list[Record]:
    """Rejects pairs until yes and no are equal, and 0 is at most `zeros` of the numbers."""
    trimmed = _trim(records, "no", lambda answer: answer == "yes", 0.5)
    trimmed = _trim(trimmed, "yes", lambda answer: answer == "no", 0.5)
    return _trim(trimmed, "0", lambda answer: answer.isdigit() and answer != "0", zeros)


def balance_wordings(records: Sequence[Record], unanswerable: float) -> list[Record]:
    """Rejects pairs until no wording has two more yeses than noes, or the reverse.

    "Unanswerable" is held to its share too, since it is right for any senseless question.
    """
    counts = Counter((_get_wording(r), _get_answer(r)) for r in records if "reason" not in r)
    uses: Counter[tuple[tuple[str, ...], str]] = Counter()

    def check(record: Record) -> Record:
        if "reason" in record or (answer := _get_answer(record)) not in POLAR:
            return record
        wording = _get_wording(record)
        uses[wording, answer] += 1
        allowed = min(counts[wording, either] for either in POLAR) + 1
        return record if uses[wording, answer] <= allowed else mark_rejected(record, UNBALANCED)

    checked = [check(record) for record in records]
    return _trim(checked, UNANSWERABLE, lambda answer: answer != UNANSWERABLE, unanswerable)


def match_answer_mix(records: Sequence[Record], shares: Mapping[str, float]) -> list[Record]:
    """Rejects, at random, what each kind of answer has beyond its share.

    The split's size is that at which its open answers have their own share, and at least half of
    what it was. A style with no known answers changes nothing. Without this cut, a small writer's
    splits hardly ranked models as people's questions do.
    """
    kinds = {
        n: classify_references(r["answers"]) for n, r in enumerate(records) if "reason" not in r
    }
    if not (shares and kinds):
        return list(records)
    open_count = sum(kind == "open" for kind in kinds.values())
    size = max(open_count / shares["open"] if "open" in shares else len(kinds), len(kinds) / 2)
    polar = dict.fromkeys(POLAR, sum(shares.get(kind, 0) for kind in POLAR) / 2)
    allowed = Counter(
        {kind: math.ceil(size * share) for kind, share in {**shares, **polar}.items()}
    )
    spare = set()
    for place in sorted(kinds, key=lambda place: _hash_text(records[place])):
        allowed[kinds[place]] -= 1
        if allowed[kinds[place]] < 0 and kinds[place] != "open":
            spare.add(place)
    return [
        mark_rejected(r, UNBALANCED) if place in spare else r for place, r in enumerate(records)
    ]


def limit_wordings(records: Sequence[Record], share: float, own: float) -> list[Record]:
    """Rejects a wording's later uses, until none is over `share` of the pairs that are left.

    Args:
        own: The `top_share` of the style's training text. A repetitive style stays so.
    """
    share = max(share, _LEEWAY * own)
    counts = Counter(_get_wording(r) for r in records if "reason" not in r)
    limit = max(counts.values(), default=0)
    while limit > (allowed := max(_MIN_USES, share * sum(min(n, limit) for n in counts.values()))):
        limit = int(allowed)
    uses: Counter[tuple[str, ...]] = Counter()

    def check(record: Record) -> Record:
        if "reason" in record:
            return record
        wording = _get_wording(record)
        uses[wording] += 1
        return record if uses[wording] <= limit else mark_rejected(record, OVERUSED)

    return list(map(check, records))


def undo_filter_model(split: Split) -> list[GeneratedPair]:
    """Returns what reached the filter model, evened out as the split itself was.

    Otherwise the surplus of noes would come back with the model's rejects, and pose as its effect.
    """
    pairs, settings = split.read_unfiltered(), split.manifest.get("settings", {})
    if not split.manifest["filter_model"] or split.is_validated or split.is_reworded:
        return pairs
    kept = list(split.read_pairs())
    # Ids are digests, so this order does not favour what the filter model passed.
    records = [vars(pair) for pair in sorted(pairs, key=lambda pair: pair.id)]
    if settings.get("checker") and settings.get("balance_answers"):
        kinds = Counter(classify_references(pair.answers) for pair in kept)
        records = match_answer_mix(records, {k: n / len(kept) for k, n in kinds.items()})
    limit = settings.get("max_question_share", 1)
    records = limit_wordings(records, limit, compute_top_share(pair.question for pair in kept))
    if settings.get("balance_answers", True):
        answers = Counter(normalize(pair.answers[0]) for pair in kept)
        records = balance_answers(records, compute_zero_share({"": answers}, ""))
    left = {record["id"] for record in records if "reason" not in record}
    return [pair for pair in pairs if pair.id in left]


def _trim(
    records: Sequence[Record], answer: str, is_rival: Callable[[str], bool], share: float
) -> list[Record]:
    """Holds an answer to its share of itself and its rivals.

    The wordings that most give the answer away lose it first, and then the images with the most
    pairs.
    """
    kept = {place: record for place, record in enumerate(records) if "reason" not in record}
    own = [place for place, record in kept.items() if _get_answer(record) == answer]
    rivals = Counter(_get_wording(r) for r in kept.values() if is_rival(_get_answer(r)))
    allowed = round(rivals.total() * share / (1 - share)) if share < 1 else len(own)
    sizes = Counter(record["image_id"] for record in kept.values())
    own.sort(key=lambda place: sizes[kept[place]["image_id"]])
    surplus = {}
    for place in own:
        wording = _get_wording(kept[place])
        rivals[wording] -= 1
        surplus[place] = -rivals[wording]
    spare = set(sorted(own, key=surplus.__getitem__)[allowed:])
    return [
        mark_rejected(r, UNBALANCED) if place in spare else r for place, r in enumerate(records)
    ]


def _get_answer(record: Record) -> str:
    return normalize(record["answers"][0])


def _get_wording(record: Record) -> tuple[str, ...]:
    return tuple(split_words(record["question"]))


def _hash_text(record: Record) -> float:
    """Orders by text alone, so that a copy of a source on altered images keeps the same pairs."""
    return storage.hash_to_fraction(f"{record['image_id']} {record['question']}")
