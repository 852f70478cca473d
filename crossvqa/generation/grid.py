"""Writes a grid: every source's held-out images in every style."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from crossvqa.data.splits import Split
from crossvqa.errors import InputError
from crossvqa.generation import joining
from crossvqa.generation.candidates import Candidate, SourceImage
from crossvqa.generation.filters.chosen import Filters
from crossvqa.generation.job import CHUNKS, SplitJob
from crossvqa.generation.records import Record, record_of
from crossvqa.generation.screening import Screening
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.generation.trial import emptied_if_senseless, failed_trial
from crossvqa.generation.writers.chat import ChatWriter
from crossvqa.generation.writers.unanswerable import borrowed_unanswerable
from crossvqa.generation.writers.writer import RetryingWriter, Writer
from crossvqa.runtime import formats, hosts, hub, storage, user_code
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import Path

# A local model can hold the encodings of so many images.
_CHAT_CHUNK = 64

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

    def list_jobs(
        self, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[list[SplitJob]]:
        """Returns a row of them for each source."""
        return [
            [SplitJob(self.folder, self._rules, own, s) for s in styles] for own in samples.values()
        ]

    def write(
        self, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[Split]:
        """Returns the splits that are complete."""
        rows = self.list_jobs(samples, styles)
        for row in rows:
            if jobs := [job for job in row if not job.is_current()]:
                self._write_source(jobs)
        if self.shard.count == 1:  # Else another shard may be reading them.
            storage.remove(self.folder / CHUNKS)
        return [Split(job.target) for row in rows for job in row if job.is_written()]

    @functools.cached_property
    def _rules(self) -> str:
        """It is taken once, since a writer may change its own attributes as it works."""
        settings = formats.spell_generation(self.settings.describe())
        return storage.fingerprint(
            (user_code.describe_behaviour(self.writer), self.filters.fingerprint, settings)
        )

    def _write_source(self, jobs: Sequence[SplitJob]) -> None:
        """A chunk goes through every style in turn, while its images' encodings are at hand."""
        images, size = jobs[0].images, self.settings.chunk_size
        if isinstance(self.writer, ChatWriter):
            size = min(size, _CHAT_CHUNK)
        parts = [images[start : start + size] for start in range(0, len(images), size)]
        if checker := self.filters.checker:
            for job in jobs:  # Here every host is present, which it is not at the joining.
                checker.calibrate(job.source, job.style.name)
        jobs = [job for job in jobs if self._passes_trial(job)]
        for number, part in list(enumerate(parts))[self.shard.index :: self.shard.count]:
            for job in jobs:
                which = f", chunk {number + 1} of {len(parts)}" * (len(parts) > 1)
                _log.info("Generating %s from %d images%s", job.name, len(images), which)
                if checker and job.has_failed(part):
                    job.chunks.forget(job.inputs(part))
                job.chunks.ensure(job.inputs(part), functools.partial(self._chunk, part, job.style))
        for job in jobs:
            if all(job.chunks.has(job.inputs(part)) for part in parts):
                self._join(job, (job.chunks.read(job.inputs(part)) for part in parts))

    def _passes_trial(self, job: SplitJob) -> bool:
        """A split that does not is written at once, with no pairs."""
        if not (isinstance(self.writer, ChatWriter) and job.is_foreign):
            return True
        _log.info("Trying the style %s on %s", job.style.name, job.source)
        trial = self._noted(failed_trial, self.writer, self.filters, job.images, job.style)
        if trial["records"] is not None:
            self._join(job, [trial])
        return trial["records"] is None

    def _chunk(self, images: Sequence[SourceImage], style: Style) -> dict[str, Any]:
        # A user's writer may draw at random, and the hosts would then disagree.
        shared = screened if isinstance(self.writer, RetryingWriter) else hosts.on_lead(screened)
        return self._noted(shared, self.writer, self.filters, images, style)

    def _noted(self, write: Callable[..., list[Record] | None], *given: Any) -> dict[str, Any]:
        """The records that `write` returns, with what it downloaded and how many calls failed."""
        before, records = self._failed_calls(), write(*given)
        return {
            "records": records,
            "downloads": hub.list_downloads(self.settings.describe()),
            "failed_calls": self._failed_calls() - before,
        }

    def _failed_calls(self) -> int:
        return self.filters.checker.failed_calls if self.filters.checker else 0

    def _join(self, job: SplitJob, chunks: Iterable[Mapping[str, Any]]) -> None:
        with storage.lock(self.folder, wait=True):  # Two shards may finish at once.
            if not job.is_current():
                self._write_split(job, chunks)

    @hosts.on_lead
    def _write_split(self, job: SplitJob, chunks: Iterable[Mapping[str, Any]]) -> None:
        files, done = {image.id: image.path for image in job.images}, list(chunks)
        located = [r | {"image_path": files[r["image_id"]]} for c in done for r in c["records"]]
        if isinstance(self.writer, ChatWriter) and job.is_foreign:
            located = emptied_if_senseless(located)
        records = joining.evened(located, self.settings, job.style)
        fields: dict[str, Any] = {
            "fingerprint": job.inputs(job.images),
            "image_source": job.source,
            "style": job.style.name,
            "downloads": sorted({model for chunk in done for model in chunk["downloads"]}),
        }
        if checker := self.filters.checker:
            fields["check"] = joining.check_of(
                checker, job.source, job.style.name, records, len(job.images)
            ) | {"failed_calls": sum(chunk["failed_calls"] for chunk in done)}
        joining.write_split(job.target, records, self.settings, fields)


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
    outcomes = screening.outcomes()
    kept = [one.candidate for one in outcomes if not one.rejected_by]
    notes = filters.checker.notes(kept, style) if filters.checker else {}
    records = [
        record_of(one.candidate, style.name, one.rejected_by, one.reason)
        | ({} if one.rejected_by else notes.get(one.candidate, {}))
        for one in outcomes
    ]
    if isinstance(writer, ChatWriter) and writer.settings.balance_answers:
        borrowed = borrowed_unanswerable(writer.model, images, style, kept, writer.settings.seed)
        # No model here would pass them, but a user's filter may have to hold for every pair.
        late = Screening(images, style, Filters(batched=filters.own))
        late.propose(borrowed)
        records += [
            record_of(one.candidate, style.name, one.rejected_by, one.reason)
            for one in late.outcomes()
        ]
    places = {image.id: place for place, image in enumerate(images)}
    return sorted(records, key=lambda record: places[record["image_id"]])
