"""Writes a grid: every source's held-out images in every style."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from crossvqa.data import splits
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.errors import InputError
from crossvqa.generation import tfrecords
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.filters import balance, variety
from crossvqa.generation.filters.chosen import Filters
from crossvqa.generation.records import Record, record_of
from crossvqa.generation.screening import Screening
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style, StyleStatistics
from crossvqa.generation.writers.writer import RetryingWriter, Writer
from crossvqa.metrics.statistics import split_statistics
from crossvqa.runtime import hosts, hub, storage, user_code
from crossvqa.runtime.chunks import Chunks, Shard
from crossvqa.runtime.paths import Path

_CHUNKS = "_chunks"
_ABOUT = "Generated questions and answers, which no person has checked."

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class GridWriter:
    """Writes about a chunk of images at a time, and joins a split once all its chunks are there.

    Attributes:
        writer: It is not called if every split is up to date.
        shard: This job takes only every so many chunks of each split.
    """

    folder: Path
    settings: Generation
    writer: Writer
    filters: Filters
    shard: Shard = dataclasses.field(default_factory=Shard)

    def write(
        self, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[Split]:
        """Returns the splits that are complete."""
        # Taken once, since a writer may change its own attributes as it works.
        rules = user_code.rules(self.writer), self.filters.fingerprint, self.settings.describe()
        job = storage.fingerprint(rules)
        found = (self._split(job, images, style) for images in samples.values() for style in styles)
        grid = list(filter(None, found))
        if self.shard.count == 1:  # Else another shard may be reading them.
            storage.remove(self.folder / _CHUNKS)
        return grid

    def _split(self, job: str, images: Sequence[SourceImage], style: Style) -> Split | None:
        name = splits.split_name(source := images[0].source, style.name)
        target, chunks = self.folder / name / splits.VERSION, Chunks(self.folder / _CHUNKS / name)
        size = self.settings.chunk_size
        parts = [images[start : start + size] for start in range(0, len(images), size)]

        def inputs(part: Sequence[SourceImage]) -> str:
            return storage.fingerprint(job, [(i.id, i.key) for i in part], style.fingerprint)

        @hosts.on_lead
        def is_current() -> bool:
            return Split(target).manifest.get("fingerprint") == inputs(images)

        @hosts.on_lead
        def join() -> None:
            files, done = {i.id: i.path for i in images}, [chunks.read(inputs(p)) for p in parts]
            records = (record for chunk in done for record in chunk["records"])
            located = [record | {"image_path": files[record["image_id"]]} for record in records]
            fields = {
                "fingerprint": inputs(images),
                "image_source": source,
                "style": style.name,
                "downloads": sorted({model for chunk in done for model in chunk["downloads"]}),
            }
            evened = _evened(located, self.settings, style.statistics)
            _write_split(target, evened, self.settings, fields)

        if not is_current():
            _log.info("Generating %s from %d images", name, len(images))
            for part in parts[self.shard.index :: self.shard.count]:
                chunks.ensure(inputs(part), functools.partial(self._chunk, part, style))
            if not all(chunks.has(inputs(part)) for part in parts):
                return None
            with storage.locked(self.folder, wait=True):  # Two shards may finish at once.
                if not is_current():
                    join()
        return Split(target)

    def _chunk(self, images: Sequence[SourceImage], style: Style) -> dict[str, Any]:
        # A user's writer may draw at random, and the hosts would then disagree.
        shared = screened if isinstance(self.writer, RetryingWriter) else hosts.on_lead(screened)
        records = shared(self.writer, self.filters, images, style)
        return {"records": records, "downloads": hub.downloads(self.settings.describe())}


def screened(
    writer: Writer, filters: Filters, images: Sequence[SourceImage], style: Style
) -> list[Record]:
    """A record for each pair that a writer proposes, kept or rejected, by image."""
    screening = Screening(images, style, filters)
    if isinstance(writer, RetryingWriter):
        writer.write_with_retries(images, style, screening)
    else:
        written = writer.write(list(images), style)
        candidates = list(written) if isinstance(written, Iterable) else [written]
        if odd := [one for one in candidates if not isinstance(one, Candidate)]:
            raise InputError(f"{user_code.label(writer)} must give Candidates, not {odd[0]!r:.80}")
        screening.propose(candidates)
    return [
        record_of(one.candidate, style.name, one.rejected_by, one.reason)
        for one in screening.outcomes()
    ]


def _evened(records: list[Record], settings: Generation, usual: StyleStatistics) -> list[Record]:
    """Applies the two filters that weigh a whole split, until neither upsets the other."""
    while True:
        even = balance.balanced(records, usual.zero_share) if settings.balance_answers else records
        records = variety.thinned(even, settings.max_question_share, usual.top_share)
        if records == even:
            return records


def _write_split(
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
    with storage.staged(target, splits.MANIFEST) as draft:
        draft.mkdir()
        if pairs:
            tfrecords.write_dataset(draft, name, splits.VERSION, _ABOUT, pairs, include_images)
        else:
            advice = "see its rejected.jsonl" if settings.writer else "train the generator longer"
            _log.warning("%s is empty, and has no TFRecords; %s", name, advice)
        for file, lines in ((splits.RECORDS, kept), (splits.REJECTED, rejected)):
            storage.write_lines(draft / file, map(Split(target).relocatable, lines))
        storage.write_manifest(
            draft / splits.MANIFEST,
            **fields,
            settings=(described := settings.describe()),
            statistics=split_statistics(pairs),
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
