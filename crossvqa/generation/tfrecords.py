"""Writes a split's records as a TFDS dataset."""

import functools
import io
from collections.abc import Sequence

import numpy as np

from crossvqa.data.image_files import locate_in_archive, read_image
from crossvqa.data.images import make_portable
from crossvqa.data.splits import IMAGES, GeneratedPair
from crossvqa.runtime import libraries, storage
from crossvqa.runtime.paths import Path

_RECORDS_PER_SHARD = 1024
# Around a TFRecord: its length and a checksum; then another checksum.
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_TEXTS = ("id", "image_id", "question", "image_source", "style", "prefix", "category")


def write_dataset(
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
                    writer.write(record := serialize(pair))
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
    storage.write_manifest(folder / IMAGES, locations=locations)
