"""Writes a split's records as a TFDS dataset."""

import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from crossvqa import cloud
from crossvqa.data.pictures import portable_bytes
from crossvqa.data.splits import VERSION, GeneratedPair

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
    shards = [pairs[i : i + _RECORDS_PER_SHARD] for i in range(0, len(pairs), _RECORDS_PER_SHARD)]
    for index, shard in enumerate(shards):
        file = folder / f"{name}-test.tfrecord-{index:05d}-of-{len(shards):05d}"
        with tf.io.TFRecordWriter(str(file)) as writer:
            for pair in shard:
                record = dataclasses.asdict(pair)
                path = record.pop("image_path")
                if include_pictures:
                    record["image"] = io.BytesIO(portable_bytes(Path(path)))
                writer.write(features.serialize_example(record))
    size = sum(file.stat().st_size for file in folder.glob("*.tfrecord-*"))
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=features,
        split_infos=[tfds.core.SplitInfo("test", list(map(len, shards)), size)],
        version=VERSION,
        description="Generated questions and answers, which no person has checked.",
        check_data=False,
    )
