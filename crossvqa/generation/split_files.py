"""Writes a split's folder: its TFDS dataset, its records as JSON Lines, and its manifest."""

import functools
import io
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.data import splits
from crossvqa.data.image_files import locate_in_archive, read_image
from crossvqa.data.images import make_portable
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.generation.candidates import Record
from crossvqa.metrics.diversity import compute_split_statistics
from crossvqa.runtime import libraries, storage
from crossvqa.runtime.paths import Path

_GENERATED = "Generated questions and answers, which no person has checked."
_RECORDS_PER_SHARD = 1024
# Around a TFRecord: its length and a checksum; then another checksum.
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_TEXTS = ("id", "image_id", "question", "image_source", "style", "prefix", "category")

_log = logging.getLogger(__name__)


def write_generated_split(
    target: Split,
    records: Sequence[Record],
    filter_names: Sequence[str],
    manifest: Mapping[str, Any],
    include_images: bool,
) -> None:
    """Writes all that a writer proposed. The manifest gains what each filter removed."""
    kept = [record for record in records if "reason" not in record]
    rejected = [record for record in records if "reason" in record]
    counts = {why: sum(r["reason"] == why for r in rejected) for why in filter_names}
    pairs = [GeneratedPair(**record) for record in kept]
    name = target.folder.parent.name
    if include_images and not all(pair.image_path for pair in pairs):
        _log.warning("%s holds no image bytes: some images have features and no file", name)
        include_images = False
    with storage.stage(target.folder, splits.MANIFEST, splits.FILES) as draft:
        draft.mkdir()
        if pairs:
            _write_dataset(draft, name, splits.VERSION, _GENERATED, pairs, include_images)
        storage.write_lines(draft / splits.RECORDS, map(target.relocatable, kept))
        storage.write_lines(draft / splits.REJECTED, map(target.relocatable, rejected))
        storage.write_manifest(
            draft / splits.MANIFEST,
            **manifest,
            statistics=compute_split_statistics(pairs),
            rejected=counts,
            filter_model=manifest["settings"]["filter_model"],
            removed_percent=_compute_removed_percent(counts, len(records)),
        )


def write_derived_split(
    target: Split,
    pairs: Sequence[GeneratedPair],
    about: str,
    manifest: Mapping[str, Any],
    more: Mapping[str, Mapping[str, Any]] | None = None,
    include_images: bool = True,
) -> None:
    """Writes a split that is made from other questions, and not by a writer.

    Args:
        more: By id, further fields for the JSON Lines.
    """
    ordered = sorted(pairs, key=lambda pair: pair.image_id)
    source, style = ordered[0].image_source, ordered[0].style
    has_images = include_images and all(pair.image_path for pair in ordered)
    records = (target.relocatable({**vars(p), **(more or {}).get(p.id, {})}) for p in ordered)
    unfiltered: dict[str, Any] = {"filter_model": None, "rejected": {}, "removed_percent": {}}
    own = {"image_source": source, "style": style, "statistics": compute_split_statistics(ordered)}
    with storage.stage(target.folder, splits.MANIFEST, splits.FILES) as draft:
        draft.mkdir()
        name, version = splits.name_split(source, style), target.folder.name
        _write_dataset(draft, name, version, about, ordered, has_images)
        storage.write_lines(draft / splits.RECORDS, records)
        storage.write_manifest(draft / splits.MANIFEST, **{**unfiltered, **manifest, **own})


def _compute_removed_percent(counts: Mapping[str, int], outputs: int) -> dict[str, float]:
    """Returns, for each filter in turn, the share that it removed of what reached it."""
    shares = {}
    for name, count in counts.items():
        shares[name] = 100 * count / max(outputs, 1)
        outputs -= count
    return shares


def _write_dataset(
    folder: Path,
    name: str,
    version: str,
    description: str,
    pairs: Sequence[GeneratedPair],
    include_images: bool,
) -> None:
    """Fills `folder` with the shards of the split `test`, metadata, and the images' places."""
    libraries.load_tensorflow()
    import tensorflow as tf
    import tensorflow_datasets as tfds

    kinds = tfds.features
    features = kinds.FeaturesDict(
        {text: kinds.Text() for text in _TEXTS}
        | {texts: kinds.Sequence(kinds.Text()) for texts in ("answers", "control_answers")}
        | {"score": kinds.Scalar(np.float32)}
        | ({"image": kinds.Image(shape=(None, None, 3))} if include_images else {})
    )
    # An image's pairs are consecutive.
    image = functools.lru_cache(maxsize=1)(lambda at: make_portable(read_image(at)))

    def serialize(pair: GeneratedPair) -> bytes:
        record = {name: value for name, value in vars(pair).items() if name in features}
        if include_images:
            record["image"] = io.BytesIO(image(pair.image_path))
        # Otherwise the order of the fields would differ from one process to the next.
        example = tf.train.Example.FromString(features.serialize_example(record))
        return example.SerializeToString(deterministic=True)

    shards = [pairs[i : i + _RECORDS_PER_SHARD] for i in range(0, len(pairs), _RECORDS_PER_SHARD)]
    locations: dict[str, str] = {}
    for index, shard in enumerate(shards):
        offset = 0
        file = folder / f"{name}-test.tfrecord-{index:05d}-of-{len(shards):05d}"
        try:
            with tf.io.TFRecordWriter(str(file)) as writer:
                for pair in shard:
                    record = serialize(pair)
                    writer.write(record)
                    if include_images and pair.image_id not in locations:
                        content = image(pair.image_path)
                        start = offset + _HEADER_BYTES + record.index(content)
                        locations[pair.image_id] = locate_in_archive(
                            Path(file.name), start, len(content)
                        )
                    offset += _HEADER_BYTES + len(record) + _FOOTER_BYTES
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
    size = sum(file.stat().length for file in folder.iterdir())
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=features,
        split_infos=[tfds.core.SplitInfo("test", list(map(len, shards)), size)],
        version=version,
        description=description,
        check_data=False,
    )
    storage.write_manifest(folder / splits.IMAGES, locations=locations)
