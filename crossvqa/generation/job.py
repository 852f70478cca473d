"""One split to write: where it goes, and whether it is up to date."""

import dataclasses
from collections.abc import Sequence

from crossvqa.data import splits
from crossvqa.data.splits import Split
from crossvqa.generation.candidates import SourceImage
from crossvqa.generation.style import Style
from crossvqa.runtime import hosts, storage
from crossvqa.runtime.chunks import Chunks
from crossvqa.runtime.paths import Path

CHUNKS = "_chunks"


@dataclasses.dataclass(frozen=True)
class SplitJob:
    """`rules` is the fingerprint of the writer, filters and settings."""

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
    def name(self) -> str:
        return splits.name_split(self.source, self.style.name)

    @property
    def target(self) -> Path:
        return self.folder / self.name / splits.VERSION

    @property
    def chunks(self) -> Chunks:
        return Chunks(self.folder / CHUNKS / self.name)

    def inputs(self, part: Sequence[SourceImage]) -> str:
        shown = [(image.id, image.key, image.caption) for image in part]
        return storage.fingerprint(self.rules, shown, self.style.fingerprint)

    @hosts.on_lead
    def is_written(self) -> bool:
        return Split(self.target).manifest.get("fingerprint") == self.inputs(self.images)

    def is_current(self) -> bool:
        """Calls that failed are worth making again."""
        return self.is_written() and not self._failed_calls()

    @hosts.on_lead
    def has_failed(self, part: Sequence[SourceImage]) -> bool:
        inputs = self.inputs(part)
        return self.chunks.has(inputs) and bool(self.chunks.read(inputs).get("failed_calls"))

    @hosts.on_lead
    def _failed_calls(self) -> int:
        return Split(self.target).manifest.get("check", {}).get("failed_calls", 0)
