"""Writes a split's records as a TFDS dataset."""

import dataclasses
import functools
import io
from collections.abc import Sequence

import numpy as np

from crossvqa import cloud
from crossvqa.data.picture_files import read_picture
from crossvqa.data.pictures import portable_bytes
from crossvqa.data.splits import VERSION, GeneratedPair
from crossvqa.paths import Path

_RECORDS_PER_SHARD = 1024
_TEXTS = ("id", "image_id", "question", "image_source", "style", "prefix", "category")


def write_dataset(
    folder: Path, name: str, pairs: Sequence[GeneratedPair], include_pictures: bool
) -> None:
    """Fills `folder` with shards and metadata for the split `test`."""
    cloud.load_tensorflow()
    import tensorflow as tf
    import tensorflow_datasets as tfds

    kinds = tfds.features
    features = kinds.FeaturesDict(
        {text: kinds.Text() for text in _TEXTS}
        | {texts: kinds.Sequence(kinds.Text()) for texts in ("answers", "control_answers")}
        | {"score": kinds.Scalar(np.float32)}
        | ({"image": kinds.Image(shape=(None, None, 3))} if include_pictures else {})
    )
    # A picture's pairs are consecutive.
    picture = functools.lru_cache(maxsize=1)(lambda at: portable_bytes(read_picture(at)))

    def serialize(pair: GeneratedPair) -> bytes:
        record = dataclasses.asdict(pair)
        location = record.pop("image_path")
        if include_pictures:
            record["image"] = io.BytesIO(picture(location))
        # Otherwise the order of the fields would differ from one process to the next.
        example = tf.train.Example.FromString(features.serialize_example(record))
        return example.SerializeToString(deterministic=True)

    shards = [pairs[i : i + _RECORDS_PER_SHARD] for i in range(0, len(pairs), _RECORDS_PER_SHARD)]
    for index, shard in enumerate(shards):
        file = folder / f"{name}-test.tfrecord-{index:05d}-of-{len(shards):05d}"
        try:
            with tf.io.TFRecordWriter(str(file)) as writer:
                for pair in shard:
                    writer.write(serialize(pair))
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
    size = sum(file.stat().length for file in folder.iterdir())
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=features,
        split_infos=[tfds.core.SplitInfo("test", list(map(len, shards)), size)],
        version=VERSION,
        description="Generated questions and answers, which no person has checked.",
        check_data=False,
    )
