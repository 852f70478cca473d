"""What users' own seqio and T5X code needs: examples with image features, and the Evaluator."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import seqio
import tensorflow as tf

from crossvqa.data.example import DEFAULT_LENGTHS
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import NO_ROW
from crossvqa.tasks.kinds import LIST_LENGTH
from crossvqa.tasks.location import get_current_data

_Example = dict[str, tf.Tensor]


def join_features(dataset: tf.data.Dataset, num_regions: int = 16) -> tf.data.Dataset:
    """Adds `global_vector`, `regions`, `boxes`, `region_mask` and `has_image` to each example.

    Apply it to a task's or mixture's dataset, or use it as a last preprocessor. It pads no text,
    so take batches from `ImageFeatureConverter`.
    """
    bank = FeatureBank.of(list(get_current_data().sources.values()))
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


def measure_only_sequences() -> None:
    """Lets `seqio.Evaluator` take tasks that have single values, such as `id`, as features.

    It changes nothing for a task that the Evaluator could take before.
    """
    # This private function must be replaced. The Evaluator's constructor calls it with no hook or
    # option, and it fails on an output feature that has no length. Those features must stay
    # outputs, or seqio's own `Mixture` would drop the `row` by which an example finds its image.
    measure = seqio.evaluation._cache_and_measure_examples

    @functools.wraps(measure)
    def measure_sequences(
        tasks: Sequence[seqio.Task],
        dataset_fn: Callable[[seqio.Task], Any],
        sequence_dims: Mapping[str, int],
        **options: Any,
    ) -> Any:
        views = [
            SimpleNamespace(task=t, name=t.name, output_features=_select_measured(t, sequence_dims))
            for t in tasks
        ]
        return measure(views, lambda view: dataset_fn(view.task), sequence_dims, **options)

    seqio.evaluation._cache_and_measure_examples = measure_sequences


def _select_measured(task: seqio.Task, converted: Mapping[str, int]) -> Mapping[str, seqio.Feature]:
    """Returns what the converter names, since seqio's refuse a length for anything else."""
    features = task.output_features
    if all(feature.rank for feature in features.values()):
        return features
    return {name: feature for name, feature in features.items() if name in converted}
