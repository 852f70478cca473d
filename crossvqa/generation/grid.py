"""Writes a grid: every source's held-out pictures in every style."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from crossvqa import hosts, storage
from crossvqa.chunks import Chunks, Shard
from crossvqa.data import splits
from crossvqa.data.prepared import Picture, PreparedSource
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.generation import balance, tfrecords, variety
from crossvqa.generation.settings import Generation
from crossvqa.metrics.statistics import split_statistics
from crossvqa.paths import Path

# From a source's name, some of its pictures and a style, to `PairGenerator.generate`'s records.
Generate = Callable[[str, Sequence[Picture], str], list[dict[str, Any]]]

_CHUNKS = "_chunks"
_ABOUT = "Generated questions and answers, which no person has checked."

_log = logging.getLogger(__name__)


class Habits(NamedTuple):
    """Of a style's training text: its `variety.top_share` and its `balance.zero_share`."""

    top_share: float
    zero_share: float


def trained_keys(sources: Iterable[PreparedSource]) -> set[str]:
    """Pictures are compared by their bytes, so a copy under another name or source counts too."""
    return {p.key for source in sources for p in source.pictures.values() if p.trained}


def held_out_pictures(
    sources: Mapping[str, Iterable[Picture]], trained: Container[str], limit: int
) -> dict[str, list[Picture]]:
    """For each source that has any, a fixed sample of the pictures that no model trained on."""
    samples = {}
    for name, pictures in sources.items():
        distinct = {picture.key: picture for picture in pictures}
        unseen = (picture for key, picture in distinct.items() if key not in trained)
        if ordered := sorted(unseen, key=lambda p: storage.stable_fraction(p.image_id)):
            samples[name] = ordered[:limit]
        elif distinct:
            _log.warning("%s is not in the grid: all its pictures were trained on", name)
    return samples


@dataclasses.dataclass(frozen=True)
class GridWriter:
    """Generates a chunk of pictures at a time, and joins a split once all its chunks are there.

    Attributes:
        models: A fingerprint of all else that decides the pairs.
        generate: It is not called if every split is up to date.
        shard: This job takes only every so many chunks of each split.
    """

    folder: Path
    settings: Generation
    models: str
    generate: Generate
    shard: Shard = dataclasses.field(default_factory=Shard)

    def write(
        self, samples: Mapping[str, Sequence[Picture]], styles: Mapping[str, Habits]
    ) -> list[Split]:
        """Returns the splits that are complete."""
        found = (self._split(n, samples[n], *style) for n in samples for style in styles.items())
        grid = list(filter(None, found))
        if self.shard.count == 1:  # Else another shard may be reading them.
            storage.remove(self.folder / _CHUNKS)
        return grid

    def _split(
        self, source: str, pictures: Sequence[Picture], style: str, habits: Habits
    ) -> Split | None:
        name = splits.split_name(source, style)
        target, chunks = self.folder / name / splits.VERSION, Chunks(self.folder / _CHUNKS / name)
        size = self.settings.chunk_size
        parts = [pictures[start : start + size] for start in range(0, len(pictures), size)]

        def inputs(part: Sequence[Picture]) -> str:
            seen = [(picture.image_id, picture.key) for picture in part]
            return storage.fingerprint(self.models, self.settings, seen, style)

        @hosts.on_lead
        def is_current() -> bool:
            return Split(target).manifest.get("fingerprint") == inputs(pictures)

        @hosts.on_lead
        def join() -> None:
            files = {picture.image_id: picture.path for picture in pictures}
            records = [record for part in parts for record in chunks.read(inputs(part))]
            located = [record | {"image_path": files[record["image_id"]]} for record in records]
            fields = {"fingerprint": inputs(pictures), "image_source": source, "style": style}
            _write_split(target, _evened(located, self.settings, habits), self.settings, fields)

        if not is_current():
            _log.info("Generating %s from %d pictures", name, len(pictures))
            for part in parts[self.shard.index :: self.shard.count]:
                chunks.ensure(inputs(part), functools.partial(self.generate, source, part, style))
            if not all(chunks.has(inputs(part)) for part in parts):
                return None
            with storage.locked(self.folder, wait=True):  # Two shards may finish at once.
                if not is_current():
                    join()
        return Split(target)


def _evened(
    records: list[dict[str, Any]], settings: Generation, habits: Habits
) -> list[dict[str, Any]]:
    """Applies the two filters that weigh a whole split, until neither upsets the other."""
    while True:
        even = balance.balanced(records, habits.zero_share) if settings.balance_answers else records
        records = variety.thinned(even, settings.max_question_share, habits.top_share)
        if records == even:
            return records


def _write_split(
    target: Path, records: Sequence[dict[str, Any]], settings: Generation, fields: dict[str, str]
) -> None:
    name = target.parent.name
    kept = [record for record in records if "reason" not in record]
    rejected = [record for record in records if "reason" in record]
    counts = {why: sum(r["reason"] == why for r in rejected) for why in settings.reasons}
    pairs = [GeneratedPair(**record) for record in kept]
    include_pictures = settings.include_pictures
    if include_pictures and not all(pair.image_path for pair in pairs):
        _log.warning("%s holds no picture bytes: some pictures have features and no file", name)
        include_pictures = False
    with storage.staged(target, splits.MANIFEST) as draft:
        draft.mkdir()
        if pairs:
            tfrecords.write_dataset(draft, name, splits.VERSION, _ABOUT, pairs, include_pictures)
        else:
            _log.warning("%s is empty, and has no TFRecords; train the generator longer", name)
        for file, lines in ((splits.RECORDS, kept), (splits.REJECTED, rejected)):
            storage.write_lines(draft / file, map(Split(target).relocatable, lines))
        storage.write_manifest(
            draft / splits.MANIFEST,
            **fields,
            settings=storage.describe(settings),
            statistics=split_statistics(pairs),
            rejected=counts,
            filter_model=settings.filter_model,
            removed_percent=_removed_percent(counts, len(records)),
        )


def _removed_percent(counts: Mapping[str, int], outputs: int) -> dict[str, float]:
    """For each filter in turn, the share that it removed of what reached it."""
    shares = {}
    for name, count in counts.items():
        shares[name] = 100 * count / max(outputs, 1)
        outputs -= count
    return shares
