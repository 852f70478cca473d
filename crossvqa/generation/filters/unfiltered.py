"""What a split would have held with no filter model."""

from collections import Counter

from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.generation.filters import balance, mix, variety
from crossvqa.generation.style import top_share, zero_share
from crossvqa.text.answers import normalize
from crossvqa.text.english.categories import classify_references


def without_filter_model(split: Split) -> list[GeneratedPair]:
    """What reached the filter model, evened out as the split itself was.

    Otherwise the surplus of noes would come back with the model's rejects, and pose as its effect.
    """
    pairs, settings = split.unfiltered(), split.manifest.get("settings", {})
    if not split.manifest["filter_model"] or split.is_validated or split.is_reworded:
        return pairs
    kept = list(split.pairs())
    # Ids are digests, so this order does not favour what the filter model passed.
    records = [vars(pair) for pair in sorted(pairs, key=lambda pair: pair.id)]
    if settings.get("checker") and settings.get("balance_answers"):
        kinds = Counter(classify_references(pair.answers) for pair in kept)
        records = mix.in_proportion(records, {k: n / len(kept) for k, n in kinds.items()})
    limit = settings.get("max_question_share", 1)
    records = variety.thinned(records, limit, top_share(pair.question for pair in kept))
    if settings.get("balance_answers", True):
        answers = Counter(normalize(pair.answers[0]) for pair in kept)
        records = balance.balanced(records, zero_share({"": answers}, ""))
    left = {record["id"] for record in records if "reason" not in record}
    return [pair for pair in pairs if pair.id in left]
