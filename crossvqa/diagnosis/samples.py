"""A sample of a source's images, with their questions, embeddings and measured flaws."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from crossvqa.chat.queries import ImageName
from crossvqa.data.image_files import map_images
from crossvqa.data.images import compute_image_key
from crossvqa.diagnosis.meanings import Captioned, Meanings
from crossvqa.diagnosis.question_set import MIN_IMAGES, Item
from crossvqa.diagnosis.scores import is_answerable
from crossvqa.errors import InputError, list_some
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import show_progress
from crossvqa.vision import flaws
from crossvqa.vision.featurizer import Featurizer, squeeze

MAX_IMAGES = 1000

_log = logging.getLogger(__name__)


class NoSampleError(Exception):
    """A source's images cannot be compared. The message is a clause that says why."""


class NoNetworkError(NoSampleError):
    def __init__(self) -> None:
        super().__init__("the network that compares the images could not be downloaded")


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some of a source's images, a row each, in a fixed random order, with their questions."""

    items: Sequence[Sequence[Item]]
    flaws: Float[np.ndarray, "N 6"]
    embeddings: Float[np.ndarray, "N F"]

    @classmethod
    def from_rows(
        cls, items: Sequence[Sequence[Item]], rows: Sequence[np.ndarray | None]
    ) -> "Sample":
        """Takes rows as `Sampler.describe` gives them, and leaves out the images without one."""
        known = [place for place, row in enumerate(rows) if row is not None]
        if len(known) < MIN_IMAGES:
            source = items[0][0].query.image_source
            raise NoSampleError(f"only {len(known)} image files of {source} can be read")
        table, count = np.array([rows[place] for place in known], float), len(flaws.FLAWS)
        return cls([items[place] for place in known], table[:, :count], table[:, count:])

    def __len__(self) -> int:
        return len(self.items)


class _OpenedImage(NamedTuple):
    key: str
    flaws: np.ndarray
    pixels: np.ndarray


class Sampler:
    """Measures and embeds each image once, and knows it by its bytes.

    Args:
        featurizer: Its global vector is the embedding. None takes the usual network.
        caches: Folders that are read in turn. Each gets what a later one has, or what is new.
        keys: Those that a run has recorded, so that its results outlive the images' files.
    """

    def __init__(
        self,
        featurizer: Featurizer | None,
        caches: Sequence[Path],
        keys: Mapping[ImageName, str] | None = None,
    ) -> None:
        self._featurizer, self._caches, self._keys = featurizer, caches, keys or {}
        self._rows: dict[ImageName, np.ndarray | None] = {}
        self._has_failed = False

    def draw_both(self, home: Sequence[Item], foreign: Sequence[Item]) -> tuple[Sample, Sample]:
        """Returns up to `MAX_IMAGES` of each source's images that have an answerable question."""
        ours, theirs = (
            Sample.from_rows(chosen, self.describe([own[0].query.image for own in chosen]))
            for chosen in [_choose_images(home), _choose_images(foreign)]
        )
        return ours, theirs

    def describe_sample(self, items: Sequence[Item]) -> list[np.ndarray | None]:
        """Returns the row of each question's image, for up to `MAX_IMAGES` of each source's."""
        by_source: dict[str, dict[str, ImageName]] = {}
        for query in (item.query for item in items):
            by_source.setdefault(query.image_source, {})[query.image_id] = query.image
        images = [
            own[key]
            for own in by_source.values()
            for key in sorted(own, key=storage.hash_to_fraction)[:MAX_IMAGES]
        ]
        try:
            rows = dict(zip(images, self.describe(images), strict=True))
        except NoNetworkError:
            rows = {}
        return [rows.get(item.query.image) for item in items]

    @functools.cached_property
    def meanings(self) -> Meanings | None:
        """None beside a network that knows no words, so that the demo downloads nothing."""
        network = self._network
        return Meanings(network, self._caches) if isinstance(network, Captioned) else None

    def describe(self, images: Sequence[ImageName]) -> list[np.ndarray | None]:
        """Returns each image's flaws and then its embedding, or None if it cannot be read."""
        if new := [image for image in dict.fromkeys(images) if image not in self._rows]:
            files = [image[2] for image in new if image[2] and image not in self._keys]
            read, _ = map_images(compute_image_key, files)
            keys = [self._keys.get(image) or read.get(image[2] or "") for image in new]
            rows = dict(zip(new, self.load(keys), strict=True))
            self._rows |= rows | self._compute([i for i, row in rows.items() if row is None])
        return [self._rows[image] for image in images]

    def load(self, keys: Sequence[str | None]) -> list[np.ndarray | None]:
        """Returns what `describe` has cached of the images with these keys."""

        def read(key: str | None) -> np.ndarray | None:
            # A key may come from someone else's run, and must not lead out of the folder.
            for place, folder in enumerate(self._folders if key and key.isalnum() else ()):
                with contextlib.suppress(FileNotFoundError):
                    content = paths.read_bytes(folder / str(key))
                    _store(self._folders[:place], str(key), content)
                    return np.frombuffer(content, "<f4")
            return None

        return paths.for_each_file(self._caches[0], read, keys)

    @functools.cached_property
    def _network(self) -> Featurizer:
        return self._featurizer or choose_network()

    @functools.cached_property
    def _folders(self) -> list[Path]:
        name = storage.fingerprint(self._network, flaws.VERSION)
        return [cache / name for cache in self._caches]

    def _compute(self, images: Sequence[ImageName]) -> dict[ImageName, np.ndarray | None]:
        if not (files := list(dict.fromkeys(file for *_, file in images if file))):
            return dict.fromkeys(images)
        rows, problems = dict[str, np.ndarray](), dict[str, str]()
        size = self._network.batch_size
        with show_progress("Embedding", total=len(files), unit=" images") as bar:
            for start in range(0, len(files), size):
                opened, faults = map_images(self._open, files[start : start + size])
                rows |= self._embed(opened) if opened else {}
                problems |= faults
                bar.update(len(opened) + len(faults))
        if problems:
            named = list_some((f"{file} ({why})" for file, why in problems.items()), 3)
            _log.warning("Could not compare %d unreadable images: %s", len(problems), named)
        return {image: rows.get(image[2] or "") for image in images}

    def _open(self, content: bytes) -> _OpenedImage:
        side = self._network.image_size
        image, square = flaws.open_image(content), np.empty((side, side, 3), np.uint8)
        squeeze(image, square)
        return _OpenedImage(compute_image_key(content), flaws.measure_flaws(image), square)

    def _embed(self, opened: Mapping[str, _OpenedImage]) -> dict[str, np.ndarray]:
        if self._has_failed:
            raise NoNetworkError
        try:
            features = self._network.featurize(np.stack([one.pixels for one in opened.values()]))
        except InputError as error:
            _log.warning("Cannot compare the images: %s", error)
            self._has_failed = True
            raise NoNetworkError from error
        rows = {
            file: np.concatenate([one.flaws, found.global_vector]).astype("<f4")
            for (file, one), found in zip(opened.items(), features, strict=True)
        }
        by_key = {opened[file].key: row.tobytes() for file, row in rows.items()}
        paths.for_each_file(self._caches[0], lambda k: _store(self._folders, k, by_key[k]), by_key)
        return rows


def choose_network() -> Featurizer:
    """Returns the cheapest that tells different subjects apart: SigLIP at 160 pixels.

    Where two sources share no subject, tools/benchmarks/attribution.py finds an overlap of 0.21
    with it. At 128 pixels that is 0.46, and with OWL-ViT 0.57, which names the wrong shift.
    """
    from crossvqa.vision.siglip import SiglipVectors  # It loads JAX.

    return SiglipVectors()


def _choose_images(items: Sequence[Item]) -> list[list[Item]]:
    by_image: dict[str, list[Item]] = {}
    for item in filter(is_answerable, items):
        by_image.setdefault(item.query.image_id, []).append(item)
    if len(by_image) < MIN_IMAGES:
        raise NoSampleError(
            f"{items[0].query.image_source} has answerable questions on under {MIN_IMAGES} images"
        )
    return [by_image[key] for key in sorted(by_image, key=storage.hash_to_fraction)[:MAX_IMAGES]]


def _store(folders: Sequence[Path], key: str, content: bytes) -> None:
    for folder in folders:
        storage.write_alone(folder / key, content)
