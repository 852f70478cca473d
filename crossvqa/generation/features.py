"""The features of the images being written about, for the writers and filters that need them."""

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
from crossvqa.generation.candidates import SourceImage
from crossvqa.generation.filters.evidence import Evidence
from crossvqa.generation.settings import Generation
from crossvqa.preparation.featurizing import detect, featurize_new
from crossvqa.preparation.named_sources import Source
from crossvqa.preparation.settings import Preparation
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.vision.detections import Detections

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

    def labels(self, place: int, count: int) -> dict[str, float]:
        return self.detections.rank_labels(place, count) if self.detections else {}

    def obscurity(self, place: int) -> float:
        return float(self.detections.obscurity[place]) if self.detections else 0.0


class Features(abc.ABC):
    """Loads one chunk at a time, which a writer and its filters then share."""

    def __init__(
        self, preparation: Preparation, vocabulary: Vocabulary, settings: Generation
    ) -> None:
        self.vocabulary, self._preparation = vocabulary, preparation
        self._only_best = not settings.filter_model
        self.fingerprint = storage.fingerprint(preparation.featurizer, vocabulary.fingerprint)
        self._asked: dict[SourceImage, None] = {}
        self._chunk = ImageChunk([])

    def chunk(self, images: Sequence[SourceImage]) -> ImageChunk:
        """Those of some images of one source that have features."""
        if list(asked := dict.fromkeys(images)) != list(self._asked):
            self._chunk, self._asked = self._load(list(asked)), asked
        return self._chunk

    def holding(self, images: Sequence[SourceImage]) -> ImageChunk:
        """As `chunk`, but it may hold other images too."""
        return self._chunk if all(image in self._asked for image in images) else self.chunk(images)

    def _load(self, images: Sequence[SourceImage]) -> ImageChunk:
        store, featurizer, known = self._find(source := images[0].source, images)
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
    """Those of a prepared data folder."""

    def __init__(self, data: DataDir, preparation: Preparation, settings: Generation) -> None:
        super().__init__(preparation, data.vocabulary, settings)
        self._data = data

    def _find(self, source: str, images: Sequence[SourceImage]) -> _Found:
        prepared = self._data.source(source)
        rows = {image.id: prepared.row(image.id) for image in images}
        return prepared.store, prepared.manifest["featurizer"], rows


class NewFeatures(Features):
    """Featurizes each chunk into `folder` when it is wanted, so that a shard reads only its own."""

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
