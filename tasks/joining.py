"""Joins image features into a task's examples, for users' own seqio and T5X code."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import seqio
import tensorflow as tf

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import NO_ROW
from crossvqa.tasks.kinds import DEFAULT_LENGTHS, LIST_LENGTH
from crossvqa.tasks.location import current_data

_Example = dict[str, tf.Tensor]


def join_features(dataset: tf.data.Dataset, num_regions: int = 16) -> tf.data.Dataset:
    """Adds `global_vector`, `regions`, `boxes`, `region_mask` and `has_image` to each example.

    Apply it to a task's or mixture's dataset before batching, or use it as a last preprocessor.
    """
    bank = FeatureBank.of(list(current_data().sources.values()))
    blank = {name: x[0] for name, x in bank.gather(np.array([NO_ROW]), num_regions).items()}

    def look_up(source: bytes, row: np.int32) -> list[np.ndarray]:
        features = bank.gather(np.array([bank.row(source.decode(), int(row))]), num_regions)
        return [features[name][0] for name in blank]

    def join(example: _Example) -> _Example:
        types = [tf.as_dtype(x.dtype) for x in blank.values()]
        keys = [example["image_source"], example["row"]]
        values = tf.numpy_function(look_up, keys, types, stateful=False)
        return example | {
            name: tf.ensure_shape(value, x.shape)
            for (name, x), value in zip(blank.items(), values, strict=True)
        }

    return dataset.map(join)


class ImageFeatureConverter(seqio.EncDecFeatureConverter):
    """seqio's encoder-decoder features, unpacked, with the image and the task's numbers kept."""

    # `seqio.Evaluator` passes on the lengths of these. Each counts only if the task has it.
    TASK_FEATURES: ClassVar[Mapping[str, Any]] = dict.fromkeys(
        DEFAULT_LENGTHS, seqio.FeatureConverter.FeatureSpec(tf.int32)
    )

    def __init__(self, num_regions: int = 16, pack: bool = False) -> None:
        if pack:
            raise ValueError("examples with images cannot be packed")
        super().__init__(pack=False)
        self._num_regions = num_regions

    def __call__(
        self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]
    ) -> tf.data.Dataset:
        lengths = DEFAULT_LENGTHS | dict(task_feature_lengths)
        lists = [name for name, spec in ds.element_spec.items() if spec.shape.rank == 1]
        numbers = [name for name in lists if ds.element_spec[name].dtype != tf.string]
        ds = seqio.trim_and_pad_dataset(ds, {n: lengths.get(n, LIST_LENGTH) for n in numbers})

        def convert(example: _Example) -> _Example:
            kept = {name: x for name, x in example.items() if x.dtype != tf.string}
            inputs, targets = kept.pop("inputs"), kept.pop("targets")
            return kept | {
                "encoder_input_tokens": inputs,
                "decoder_target_tokens": targets,
                "decoder_input_tokens": seqio.utils.make_autoregressive_inputs(targets),
                "decoder_loss_weights": seqio.non_padding_position(targets),
            }

        return join_features(ds, self._num_regions).map(convert)
