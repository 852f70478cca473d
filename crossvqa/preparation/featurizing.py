"""Fills one source's feature store, from pixels or from TSV files."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.data import bottom_up
from crossvqa.data.prepared import NO_ROW, ImageRecord, PreparedSource
from crossvqa.data.store import FeatureStore
from crossvqa.preparation.inputs import Source
from crossvqa.preparation.keys import decoded_key, image_keys
from crossvqa.preparation.settings import Preparation
from crossvqa.runtime import hosts, storage
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import show_progress
from crossvqa.vision.detections import Detections
from crossvqa.vision.featurizer import fill_store

IMPORTED = "bottom-up TSV"

_LABELLED_AT_ONCE = 256

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Featurized:
    """The outcome for one source.

    Attributes:
        featurizer: Describes the kind of features. Sources that agree on it can be mixed.
        skipped: From an image's file or id to the reason that it has no features.
        present: The ids of the images that have a file, or a row in the TSV files.
    """

    featurizer: dict[str, Any]
    store: FeatureStore
    images: list[ImageRecord]
    skipped: dict[str, str]
    present: set[str]


def featurize(
    source: Source,
    target: PreparedSource,
    preparation: Preparation,
    max_spare: int | None,
    keys: Mapping[str, str] | None = None,
) -> Featurized:
    """Adds the images that the store lacks.

    Args:
        max_spare: Of the images that no train or val text needs, takes only as many as a grid
            could use, besides those prepared before. None takes them all.
        keys: By id, the keys of the images to take, if the caller has them already.
    """
    files = source.image_files()
    skipped: dict[str, str] = {}
    if keys is None:
        chosen = _chosen(source, set(target.images if target.manifest else ()), max_spare)
        keys, skipped = image_keys(source, chosen, folder=target.keys_folder)
    fill = _import_features if source.feature_files else _featurize_pixels
    featurizer, store, faults = fill(source, keys, target, preparation)
    skipped |= faults
    rows, trained = store.rows(), source.trained_images()
    images = [
        ImageRecord(image_id, files[image_id], key, rows[key], image_id in trained)
        for image_id, key in keys.items()
        if key in rows
    ]
    present = set(files)
    if source.feature_files:
        present = {image.image_id for image in images} | skipped.keys()
    return Featurized(featurizer, store, images, skipped, present)


def featurize_new(
    source: Source, folder: Path, preparation: Preparation, keys: Mapping[str, str] | None = None
) -> Featurized:
    """As `featurize`, for all of a source that is not prepared. `folder` keeps only features."""
    storage.claim(target := folder / source.name, "*")
    found = featurize(source, PreparedSource(target), preparation, None, keys)
    warn_of_skipped(source, found.skipped)
    return found


def readable_images(
    source: Source, target: PreparedSource, max_spare: int | None
) -> tuple[list[ImageRecord], dict[str, str]]:
    """Returns the images, with no features; and why other files cannot be read.

    `max_spare` never leaves out one that has an answered question, or a question of the style's.
    """
    tested = {example.image_id for example in source.tested_questions()}
    needed = tested | {example.image_id for example in source.style_questions()}
    files, trained = _chosen(source, needed, max_spare), source.trained_images()
    # Nothing will decode the training images, whose keys only tell their copies.
    unseen, shown = ({i: files[i] for i in files if (i in trained) == is_} for is_ in (True, False))
    keys, skipped = image_keys(source, unseen, folder=target.keys_folder)
    more, faults = image_keys(source, shown, decoded_key, target.keys_folder)
    images = [
        ImageRecord(i, files[i], key, NO_ROW, i in trained) for i, key in (keys | more).items()
    ]
    return images, skipped | faults


def _chosen(source: Source, more: set[str], max_spare: int | None) -> dict[str, Any]:
    files = source.image_files()
    needed = {e.image_id for e in source.examples if e.has_text and e.part != "test"}
    spare = sorted(files.keys() - needed, key=storage.hash_to_fraction)
    wanted = needed | set(spare[:max_spare]) | more
    return {image_id: file for image_id, file in files.items() if image_id in wanted}


def detect(
    store: FeatureStore, rows: Sequence[int], featurizer: dict[str, Any], labels: Sequence[str]
) -> Detections | None:
    """Labels come from the stored features, so a new vocabulary needs no new ones."""
    if featurizer["type"] == IMPORTED:
        return None
    detections = Detections(store, rows, storage.rebuild(featurizer), labels)
    return None if detections.presence is None else detections


def label_store(
    store: FeatureStore, featurizer: dict[str, Any], labels: Sequence[str], count: int
) -> list[dict[str, float]]:
    def label(start: int) -> list[dict[str, float]]:
        rows = range(start, min(start + _LABELLED_AT_ONCE, len(store)))
        detections = detect(store, rows, featurizer, labels)
        return [
            detections.top_labels(index, count) if detections else {} for index in range(len(rows))
        ]

    turns = hosts.spread(label, range(0, len(store), _LABELLED_AT_ONCE))
    return list(itertools.chain.from_iterable(turns))


def warn_of_skipped(source: Source, skipped: Mapping[str, str]) -> None:
    for file, reason in skipped.items():
        _log.warning("%s: skipped %s: %s", source.name, file, reason)


_Filled = tuple[dict[str, Any], FeatureStore, dict[str, str]]


def _featurize_pixels(
    source: Source, keys: Mapping[str, str], target: PreparedSource, preparation: Preparation
) -> _Filled:
    files: Mapping[str, Any] = source.image_files()
    featurizer = preparation.featurizer
    store = FeatureStore(target.store_folder(featurizer))
    by_key = {key: files[image_id] for image_id, key in keys.items()}
    problems = fill_store(store, featurizer, by_key, preparation.shard_size)
    skipped = {files[image_id]: problems[key] for image_id, key in keys.items() if key in problems}
    return storage.describe(featurizer), store, skipped


def _import_features(
    source: Source, keys: Mapping[str, str], target: PreparedSource, preparation: Preparation
) -> _Filled:
    num_regions = preparation.featurizer.num_regions
    description = {"type": IMPORTED, "num_regions": num_regions}
    # Rows are known only by their ids, so other files get another store.
    origin = [(file.name, file.stat().length) for file in source.feature_files]
    store = FeatureStore(target.store_folder([description, origin]))
    store.settle()
    stored = store.rows()
    lacking = {bottom_up.tsv_id(name): key for name, key in keys.items() if key not in stored}

    @hosts.on_lead
    def stream() -> dict[str, str]:
        faults: dict[str, str] = {}
        rows = bottom_up.read_bottom_up(source.feature_files, lacking, faults.__setitem__)
        counted = show_progress("import", rows, total=len(lacking), unit="image")
        keyed = ((lacking[name], features) for name, features in counted)
        chunks = iter(lambda: list(itertools.islice(keyed, preparation.shard_size)), [])
        for index, chunk in enumerate(chunks, store.num_shards):
            store.write_shard(index, chunk, num_regions)
        return faults

    faults = stream() if lacking else {}
    store.settle()
    stored = store.rows()
    skipped = {
        image_id: faults[bottom_up.tsv_id(image_id)]
        for image_id, key in keys.items()
        if key not in stored and bottom_up.tsv_id(image_id) in faults
    }
    return description, store, skipped
