"""Lets `seqio.Evaluator` take tasks that have single values, such as `id`, among their features.

It measures the length of every output feature, and fails on one that has none. Those features must
stay outputs, or a mixture would drop the `row` by which an example finds its image.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import seqio


def measure_only_sequences() -> None:
    """It changes nothing for a task that the Evaluator could take before."""
    measure = seqio.evaluation._cache_and_measure_examples

    @functools.wraps(measure)
    def of_sequences(
        tasks: Sequence[seqio.Task],
        dataset_fn: Callable[[seqio.Task], Any],
        sequence_dims: Mapping[str, int],
        **options: Any,
    ) -> Any:
        views = [
            SimpleNamespace(task=t, name=t.name, output_features=_measured(t, sequence_dims))
            for t in tasks
        ]
        return measure(views, lambda view: dataset_fn(view.task), sequence_dims, **options)

    seqio.evaluation._cache_and_measure_examples = of_sequences


def _measured(task: seqio.Task, converted: Mapping[str, int]) -> Mapping[str, seqio.Feature]:
    """Only what the converter names, since seqio's converters refuse a length for anything else."""
    features = task.output_features
    if all(feature.rank for feature in features.values()):
        return features
    return {name: feature for name, feature in features.items() if name in converted}
