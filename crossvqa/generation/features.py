"""The features of the images being written about, and the filters that check pairs by them."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from crossvqa.data.example import Example
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.feature_store import FeatureStore
from crossvqa.data.prepared import DataDir
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.filters.evidence import Evidence
from crossvqa.generation.images import SourceImage
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style
from crossvqa.preparation.featurizing import detect, featurize_new
from crossvqa.preparation.named_sources import Source
from crossvqa.preparation.settings import Preparation
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.english import categories
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.vision.detections import Detections

_REASONS = {
    "ungrounded": "the featurizer does not see what is asked about",
    "unsupported": "the featurizer does not confirm the answer",
}

# A source's store, the description of its featurizer, and the rows of some images by their ids.
_Found = tuple[FeatureStore, dict[str, Any], dict[str, int]]


@dataclasses.dataclass(frozen=True)
class ImageChunk:
    """Images of one source, where their features are, and what the featurizer sees in them.

    Attributes:
        bank: None if there are no images.
        rows: The images' in the bank.
        detections, evidence: None for features that know no words. Nothing is then checked against
            an image.
    """

    images: Sequence[SourceImage]
    bank: FeatureBank | None = None
    rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    detections: Detections | None = None
    evidence: Evidence | None = None

    @functools.cached_property
    def places(self) -> dict[SourceImage, int]:
        return {image: place for place, image in enumerate(self.images)}

    def get_labels(self, place: int, count: int) -> dict[str, float]:
        return self.detections.rank_labels(place, count) if self.detections else {}

    def get_obscurity(self, place: int) -> float:
        return float(self.detections.obscurity[place]) if self.detections else 0.0


class Features(abc.ABC):
    """A loader of one chunk at a time, which a writer and its filters then share."""

    def __init__(
        self, preparation: Preparation, vocabulary: Vocabulary, settings: Generation
    ) -> None:
        self.vocabulary, self._preparation = vocabulary, preparation
        self._only_best = not settings.filter_model
        self.fingerprint = storage.fingerprint(preparation.featurizer, vocabulary.fingerprint)
        self._asked: dict[SourceImage, None] = {}
        self._chunk = ImageChunk([])

    def chunk(self, images: Sequence[SourceImage]) -> ImageChunk:
        """Loads those of some images of one source that have features."""
        if list(asked := dict.fromkeys(images)) != list(self._asked):
            self._chunk, self._asked = self._load(list(asked)), asked
        return self._chunk

    def find_chunk(self, images: Sequence[SourceImage]) -> ImageChunk:
        """Returns the chunk at hand if it holds these images, and else loads theirs."""
        return self._chunk if all(image in self._asked for image in images) else self.chunk(images)

    def _load(self, images: Sequence[SourceImage]) -> ImageChunk:
        source = images[0].source
        store, featurizer, known = self._find(source, images)
        if not (found := [image for image in images if image.id in known]):
            return ImageChunk([])
        rows, vocabulary = [known[image.id] for image in found], self.vocabulary
        seen = detect(store, rows, featurizer, vocabulary.labels)
        evidence = Evidence(seen, vocabulary.category, self._only_best) if seen else None
        bank = FeatureBank({source: store}, featurizer)
        return ImageChunk(found, bank, np.array(rows), seen, evidence)

    @abc.abstractmethod
    def _find(self, source: str, images: Sequence[SourceImage]) -> _Found: ...


class StoredFeatures(Features):
    """The features in a prepared data folder."""

    def __init__(self, data: DataDir, preparation: Preparation, settings: Generation) -> None:
        super().__init__(preparation, data.vocabulary, settings)
        self._data = data

    def _find(self, source: str, images: Sequence[SourceImage]) -> _Found:
        prepared = self._data.open_source(source)
        rows = {image.id: prepared.row(image.id) for image in images}
        return prepared.store, prepared.manifest["featurizer"], rows


class NewFeatures(Features):
    """Features made in `folder` when each chunk is wanted, so that a shard reads only its own."""

    def __init__(
        self,
        sources: Sequence[Source],
        folder: Path,
        preparation: Preparation,
        vocabulary: Vocabulary,
        settings: Generation,
    ) -> None:
        super().__init__(preparation, vocabulary, settings)
        self._folder, self._files = folder, {s.name: s.feature_files for s in sources}

    def _find(self, source: str, images: Sequence[SourceImage]) -> _Found:
        examples = [Example(image.id, image.id, image.path, part="test") for image in images]
        chunk = Source(source, examples, self._files[source])
        keys = {image.id: image.key for image in images}
        found = featurize_new(chunk, self._folder, self._preparation, keys)
        return found.store, found.featurizer, {image.image_id: image.row for image in found.images}


@dataclasses.dataclass(frozen=True)
class FeatureFilter:
    """The filter `ungrounded` or `unsupported`, which goes by what the featurizer sees."""

    name: str
    features: Features

    def reject(self, candidates: Sequence[Candidate], style: Style) -> list[str | None]:
        chunk = self.features.find_chunk([candidate.image for candidate in candidates])
        faults = (self._find_faults(chunk, candidate) for candidate in candidates)
        return [_REASONS[self.name] if self.name in found else None for found in faults]

    def _find_faults(self, chunk: ImageChunk, candidate: Candidate) -> list[str]:
        answer, controls = candidate.answer, candidate.controls
        if candidate.image not in chunk.places:
            return [self.name]  # It could not be read.
        if categories.classify_answer(answer, self.features.vocabulary.category) == "unanswerable":
            # The controls say so only on evidence from the image.
            return ["unsupported"] if controls and answer != controls.answer else []
        if not chunk.evidence:
            return []
        return chunk.evidence.find_faults(chunk.places[candidate.image], candidate.question, answer)
