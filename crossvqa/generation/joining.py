"""Turns all of a split's records into its folder."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.data import splits
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.generation import tfrecords
from crossvqa.generation.checking.checker import Checker
from crossvqa.generation.filters import balance, mix, variety
from crossvqa.generation.records import Record
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.metrics.diversity import compute_split_statistics
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path

_ABOUT = "Generated questions and answers, which no person has checked."

_log = logging.getLogger(__name__)


def evened(records: list[Record], settings: Generation, style: Style) -> list[Record]:
    """Applies the filters that weigh a whole split, until none upsets another."""
    if settings.chat_writer and settings.balance_answers:
        records = mix.in_proportion(records, style.kind_shares)
    while True:
        even = records
        if settings.balance_answers and settings.is_checked:
            even = balance.balanced_wordings(even, style.unanswerable_share)
        if settings.balance_answers:
            even = balance.balanced(even, style.statistics.zero_share)
        thinned = variety.thinned(even, settings.max_question_share, style.statistics.top_share)
        if thinned == records:
            return records
        records = thinned


def check_of(
    checker: Checker, source: str, style: str, records: Sequence[Record], offered_images: int
) -> dict[str, Any]:
    """A manifest's `check`."""
    kept = [record for record in records if "reason" not in record]
    guesses = [record["guessed"] for record in kept if record["guessed"] is not None]
    return {
        "calibration": checker.describe_calibration(source, style),
        "offered_images": offered_images,
        "thin": len(kept) < offered_images,
        "kept_percent": 100 * len(kept) / max(len(records), 1),
        "guessed_percent": 100 * sum(guesses) / len(guesses) if guesses else None,
        "with_caption": sum(record["used_caption"] for record in kept),
    }


def write_split(
    target: Path, records: Sequence[Record], settings: Generation, fields: dict[str, Any]
) -> None:
    name = target.parent.name
    kept = [record for record in records if "reason" not in record]
    rejected = [record for record in records if "reason" in record]
    counts = {why: sum(r["reason"] == why for r in rejected) for why in settings.filter_names}
    pairs = [GeneratedPair(**record) for record in kept]
    include_images = settings.include_images
    if include_images and not all(pair.image_path for pair in pairs):
        _log.warning("%s holds no image bytes: some images have features and no file", name)
        include_images = False
    with storage.stage(target, splits.MANIFEST, splits.FILES) as draft:
        draft.mkdir()
        if pairs:
            tfrecords.write_dataset(draft, name, splits.VERSION, _ABOUT, pairs, include_images)
        elif not settings.is_checked:  # Else it is reported as thin.
            advice = "see its rejected.jsonl" if settings.writer else "train the generator longer"
            _log.warning("%s is empty, and has no TFRecords; %s", name, advice)
        for file, lines in ((splits.RECORDS, kept), (splits.REJECTED, rejected)):
            storage.write_lines(draft / file, map(Split(target).relocatable, lines))
        storage.write_manifest(
            draft / splits.MANIFEST,
            **fields,
            settings=(described := settings.describe()),
            statistics=compute_split_statistics(pairs),
            rejected=counts,
            filter_model=described["filter_model"],
            removed_percent=_removed_percent(counts, len(records)),
        )


def _removed_percent(counts: Mapping[str, int], outputs: int) -> dict[str, float]:
    """For each filter in turn, the share that it removed of what reached it."""
    shares = {}
    for name, count in counts.items():
        shares[name] = 100 * count / max(outputs, 1)
        outputs -= count
    return shares
