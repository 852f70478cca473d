"""Writes a grid: every source's held-out images in every style."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from crossvqa.chat import specs
from crossvqa.data import splits
from crossvqa.data.splits import Split
from crossvqa.generation.candidates import Record
from crossvqa.generation.filters.checker import Checker
from crossvqa.generation.images import SourceImage
from crossvqa.generation.screening import Filters
from crossvqa.generation.split_files import write_generated_split
from crossvqa.generation.style import Style
from crossvqa.generation.writers.policy import BaseWriter, Policy
from crossvqa.runtime import formats, hosts, storage
from crossvqa.runtime.chunks import Chunks, Shard
from crossvqa.runtime.paths import Path

# Raise a stage's number when a change to it would give other pairs. Splits are then written again.
STAGE_VERSIONS = {"writing": 1, "filtering": 1, "checking": 1, "joining": 1}

_CHUNKS = "_chunks"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SplitJob:
    """One split to write: where it goes, and whether it is up to date.

    Attributes:
        rules: The fingerprint of the writer, the filters and the settings.
    """

    folder: Path
    rules: str
    images: Sequence[SourceImage]
    style: Style

    @property
    def source(self) -> str:
        return self.images[0].source

    @property
    def is_foreign(self) -> bool:
        return self.style.name != self.source

    @property
    def fingerprint(self) -> str:
        return self.compute_fingerprint(self.images)

    @property
    def name(self) -> str:
        return splits.name_split(self.source, self.style.name)

    @property
    def target(self) -> Split:
        return Split(self.folder / self.name / splits.VERSION)

    @property
    def chunks(self) -> Chunks:
        return Chunks(self.folder / _CHUNKS / self.name)

    def compute_fingerprint(self, part: Sequence[SourceImage]) -> str:
        """Returns the fingerprint of all that decides the pairs for some of its images."""
        shown = [(image.id, image.key, image.caption) for image in part]
        return storage.fingerprint(self.rules, shown, self.style.fingerprint)

    @hosts.on_lead
    def is_written(self) -> bool:
        return self.target.manifest.get("fingerprint") == self.fingerprint

    def is_current(self) -> bool:
        """Tells whether it is written, and lacks no pair because a call failed."""
        return self.is_written() and not self._count_failed_calls()

    @hosts.on_lead
    def has_failed(self, part: Sequence[SourceImage]) -> bool:
        inputs = self.compute_fingerprint(part)
        return self.chunks.has(inputs) and bool(self.chunks.read(inputs).get("failed_calls"))

    @hosts.on_lead
    def _count_failed_calls(self) -> int:
        return self.target.manifest.get("check", {}).get("failed_calls", 0)


@dataclasses.dataclass(frozen=True)
class GridWriter:
    """Writes about a chunk of images at a time, and joins a split once all its chunks are there.

    Attributes:
        writer: It is not called if every split is up to date.
        shard: This job takes only every so many chunks of each split.
    """

    folder: Path
    policy: Policy
    writer: BaseWriter
    filters: Filters
    shard: Shard = dataclasses.field(default_factory=Shard)

    def write(
        self, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[Split]:
        """Writes the splits that are out of date, and returns all that are complete."""
        rows = self.list_jobs(samples, styles)
        for row in rows:
            if jobs := [job for job in row if not job.is_current()]:
                self._write_source(jobs)
        if self.shard.count == 1:  # Else another shard may be reading them.
            storage.remove(self.folder / _CHUNKS)
        return [job.target for row in rows for job in row if job.is_written()]

    def list_jobs(
        self, samples: Mapping[str, Sequence[SourceImage]], styles: Sequence[Style]
    ) -> list[list[SplitJob]]:
        """Returns a row of them for each source."""
        return [
            [SplitJob(self.folder, self._rules, own, s) for s in styles] for own in samples.values()
        ]

    @functools.cached_property
    def _rules(self) -> str:
        """It is taken once, since a writer may change its own attributes as it works."""
        stages = formats.spell_stages(STAGE_VERSIONS)
        filters = storage.fingerprint(stages, *self.filters.identity)
        if checker := self.filters.checker:
            filters = storage.fingerprint(filters, checker.fingerprint)
        settings = formats.spell_generation(self.policy.describe())
        return storage.fingerprint((self.writer.fingerprint, filters, settings))

    @property
    def _failed_calls(self) -> int:
        return self.filters.checker.failed_calls if self.filters.checker else 0

    def _write_source(self, jobs: Sequence[SplitJob]) -> None:
        """Takes each chunk through every style in turn, while its images' encodings are at hand."""
        images, size = jobs[0].images, self.policy.chunk_size
        parts = [images[start : start + size] for start in range(0, len(images), size)]
        if checker := self.filters.checker:
            for job in jobs:  # Here every host is present, which it is not at the joining.
                checker.calibrate(job.source, job.style.name)
        jobs = [job for job in jobs if not job.is_foreign or self._passes_trial(job)]
        for number in range(self.shard.index, len(parts), self.shard.count):
            part = parts[number]
            which = f", chunk {number + 1} of {len(parts)}" if len(parts) > 1 else ""
            for job in jobs:
                _log.info("Generating %s from %d images%s", job.name, len(images), which)
                key = job.compute_fingerprint(part)
                if checker and job.has_failed(part):
                    job.chunks.forget(key)
                job.chunks.ensure(key, functools.partial(self._write_chunk, part, job.style))
        for job in jobs:
            keys = [job.compute_fingerprint(part) for part in parts]
            if all(map(job.chunks.has, keys)):
                self._join(job, map(job.chunks.read, keys))

    def _passes_trial(self, job: SplitJob) -> bool:
        """A split that does not is written at once, with no pairs."""
        failed_before = self._failed_calls
        rejected = self.writer.try_style(job.images, job.style, self.filters)
        if rejected is not None:
            self._join(job, [self._build_chunk(rejected, failed_before)])
        return rejected is None

    def _write_chunk(self, images: Sequence[SourceImage], style: Style) -> dict[str, Any]:
        failed_before, write = self._failed_calls, self.writer.write_records
        if not self.writer.runs_on_every_host:
            write = hosts.on_lead(write)
        return self._build_chunk(write(images, style, self.filters), failed_before)

    def _build_chunk(self, records: list[Record], failed_before: int) -> dict[str, Any]:
        """Returns records as they are saved, with the downloads and the calls that failed."""
        return {
            "records": records,
            "downloads": specs.list_downloads(self.policy.describe().values()),
            "failed_calls": self._failed_calls - failed_before,
        }

    def _join(self, job: SplitJob, chunks: Iterable[Mapping[str, Any]]) -> None:
        with storage.lock(self.folder, wait=True):  # Two shards may finish at once.
            if not job.is_current():
                self._write_split(job, chunks)

    @hosts.on_lead
    def _write_split(self, job: SplitJob, chunks: Iterable[Mapping[str, Any]]) -> None:
        policy, done = self.policy, list(chunks)
        files = {image.id: image.path for image in job.images}
        located = [r | {"image_path": files[r["image_id"]]} for c in done for r in c["records"]]
        records = policy.balance_split(located, job.style, job.is_foreign)
        manifest: dict[str, Any] = {
            "fingerprint": job.fingerprint,
            "image_source": job.source,
            "style": job.style.name,
            "downloads": sorted({model for chunk in done for model in chunk["downloads"]}),
        }
        if checker := self.filters.checker:  # It reports an empty split as thin.
            failed_calls = sum(chunk["failed_calls"] for chunk in done)
            manifest["check"] = _describe_check(checker, job, records, failed_calls)
        elif all("reason" in record for record in records):
            _log.warning("%s is empty, and has no TFRecords; %s", job.name, policy.advice_if_empty)
        manifest["settings"] = policy.describe()
        include_images = policy.settings.include_images
        write_generated_split(job.target, records, policy.filter_names, manifest, include_images)


def _describe_check(
    checker: Checker, job: SplitJob, records: Sequence[Record], failed_calls: int
) -> dict[str, Any]:
    kept = [record for record in records if "reason" not in record]
    guesses = [record["guessed"] for record in kept if record["guessed"] is not None]
    return {
        "calibration": checker.describe_calibration(job.source, job.style.name),
        "offered_images": len(job.images),
        "thin": len(kept) < len(job.images),
        "kept_percent": 100 * len(kept) / max(len(records), 1),
        "guessed_percent": 100 * sum(guesses) / len(guesses) if guesses else None,
        "with_caption": sum(record["used_caption"] for record in kept),
        "failed_calls": failed_calls,
    }
