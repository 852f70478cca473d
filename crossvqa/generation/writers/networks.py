"""Runs the trained generator and tagger on a chunk of images."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from crossvqa.generation.features import ImageChunk
from crossvqa.models.model import ModelConfig
from crossvqa.runtime import storage
from crossvqa.text.questions import Controls, join_labels
from crossvqa.text.vocabulary import Vocabulary
from crossvqa.training.inference import Runner
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel, get_trained_lengths


@dataclasses.dataclass(frozen=True)
class Networks:
    """The trained generator and its tagger. Each is loaded when it is first needed.

    Attributes:
        decoding: The generator's network, with the settings of its beam search.
        styles_with_images: The styles that the tagger saw enough images of.
        num_labels: As many as the generator was trained with.
    """

    generator: SavedModel
    tagger: SavedModel
    decoding: ModelConfig
    styles_with_images: Sequence[str]
    num_labels: int
    partitioning: Partitioning
    batch_size: int

    @property
    def vocabulary(self) -> Vocabulary:
        return self.generator.vocabulary

    @property
    def fingerprint(self) -> str:
        # `vars` takes in the decoding settings, which are no part of a model's identity.
        decoding = vars(self.decoding) | {"rematerialize": None}
        identities = self.generator.identity, self.tagger.identity
        return storage.fingerprint(*identities, decoding, self.num_labels)

    def predict_tags(self, chunk: ImageChunk, style: str) -> Iterator[dict[str, np.ndarray]]:
        """Yields each image's tags. A style without images gets the mean of those with some."""
        tagger, rows = self._load_runner("tagger", chunk), chunk.rows
        tagged = [
            tagger.predict({"row": rows, "style": self._repeat_style(name, len(rows))})
            for name in ([style] if style in self.styles_with_images else self.styles_with_images)
        ]
        for by_style in zip(*tagged, strict=True):
            yield {tag: np.mean([one[tag] for one in by_style], axis=0) for tag in by_style[0]}

    def decode(
        self, chunk: ImageChunk, style: str, requests: Sequence[tuple[int, Controls]]
    ) -> Iterator[list[tuple[str, float]]]:
        """Yields, for each image's place and controls, the finished beams; or one that is not."""
        places = [place for place, _ in requests]
        labels = [join_labels(chunk.get_labels(place, self.num_labels)) for place in places]
        encode, lengths = self.vocabulary.encode, get_trained_lengths(self.generator.manifest)
        columns = {
            "row": chunk.rows[places],
            "style": self._repeat_style(style, len(places)),
            "inputs": encode([controls.to_text() for _, controls in requests], lengths["inputs"]),
            "labels": encode(labels, lengths["labels"], add_eos=False),
            "targets": np.zeros((len(places), lengths["targets"]), np.int32),
        }
        for beams in self._load_runner("generator", chunk).predict(columns):
            count = max(1, np.isfinite(beams["scores"]).sum())
            texts = map(self.vocabulary.decode, beams["tokens"][:count])
            yield list(zip(texts, map(float, beams["scores"]), strict=False))

    @functools.cached_property
    def _loaded(self) -> dict[str, Runner]:
        return {}

    def _load_runner(self, name: str, chunk: ImageChunk) -> Runner:
        assert chunk.bank is not None
        if name not in self._loaded:
            saved, config = (
                (self.tagger, None) if name == "tagger" else (self.generator, self.decoding)
            )
            mesh = self.partitioning.build_mesh()
            self._loaded[name] = saved.build_runner(chunk.bank, mesh, self.batch_size, config)
        return self._loaded[name].with_features(chunk.bank)

    def _repeat_style(self, style: str, count: int) -> np.ndarray:
        return np.full(count, self.vocabulary.styles.index(style), np.int32)
