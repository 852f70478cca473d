"""Reads a seqio task or mixture once, into columns that the trainer indexes."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError, some
from crossvqa.tasks import location, registry
from crossvqa.training.batches import TaskData

# isort: split
import seqio  # After `crossvqa.tasks`, which sets TensorFlow's environment.
import tensorflow as tf

_READ_BATCH = 4096


@dataclasses.dataclass(frozen=True)
class TaskReader:
    """A registered task or mixture on one data folder."""

    data: DataDir
    tasks: Sequence[seqio.Task]
    rates: Sequence[float]
    lengths: Mapping[str, int]

    @classmethod
    def open(cls, data: DataDir, name: str, lengths: Mapping[str, int] | None) -> "TaskReader":
        # TensorFlow only reads here, and would otherwise claim the memory of a GPU.
        tf.config.set_visible_devices([], "GPU")
        for source in data.sources:
            registry.register_source(source)
        known = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
        if name not in known:
            raise InputError(f"no task or mixture is named {name!r}; there are {some(known, 30)}")
        provider = seqio.get_mixture_or_task(name)
        is_mixture = isinstance(provider, seqio.Mixture)
        tasks = provider.tasks if is_mixture else [provider]
        with location.using(data):
            rates = [provider.get_rate(task) if is_mixture else 1.0 for task in tasks]
        return cls(data, tasks, rates, _feature_lengths(tasks[0], lengths or {}))

    def require(self, features: Sequence[str]) -> None:
        """Refuses a task that lacks what a model reads."""
        if lacking := [name for name in features if name not in self.tasks[0].output_features]:
            raise InputError(
                f"the model reads {some(lacking)}, which the task {self.tasks[0].name} lacks"
            )

    def read(self, *splits: str) -> tuple[FeatureBank, list[list[TaskData]]]:
        """Returns the features of the sources involved, and each split's tasks."""
        tables = [[self._columns(task, split) for task in self.tasks] for split in splits]
        names = {name for split in tables for columns in split for name in columns["image_source"]}
        if not names:
            raise InputError(f"{some(t.name for t in self.tasks)}: no examples in {splits[0]}")
        bank = FeatureBank([self.data.source(name.decode()) for name in sorted(names)])
        for columns in (columns for split in tables for columns in split):
            pairs = zip(columns["image_source"], columns["row"].tolist(), strict=True)
            columns["row"] = np.array([bank.row(s.decode(), row) for s, row in pairs], np.int32)
        return bank, [
            [
                TaskData(task.name, columns, rate)
                for task, columns, rate in zip(self.tasks, split, self.rates, strict=True)
            ]
            for split in tables
        ]

    def _columns(self, task: seqio.Task, split: str) -> dict[str, np.ndarray]:
        if split not in task.splits:
            raise InputError(f"{task.name} has no split {split!r}; it has {some(task.splits)}")
        with location.using(self.data):
            dataset = task.get_dataset(self.lengths, split, shuffle=False, try_in_mem_cache=False)
        parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for batch in dataset.ragged_batch(_READ_BATCH):
            for name, values in batch.items():
                parts[name].append(self._pad(name, values))
        if not parts:
            return {name: np.zeros(0, object) for name in ("image_source", "row")}
        return {name: np.concatenate(chunks) for name, chunks in parts.items()}

    def _pad(self, name: str, values: Any) -> np.ndarray:
        if not isinstance(values, tf.RaggedTensor):
            return np.asarray(values.numpy())
        if name in self.lengths:
            return np.asarray(values.to_tensor(shape=[None, self.lengths[name]]).numpy())
        return np.fromiter(values.to_list(), object, int(values.nrows()))


def _feature_lengths(task: seqio.Task, given: Mapping[str, int]) -> dict[str, int]:
    features = task.output_features
    lists = [name for name, f in features.items() if f.rank == 1 and f.dtype != tf.string]
    if unknown := set(given) - {*lists, *registry.DEFAULT_LENGTHS}:
        raise InputError(f"{task.name} has no feature {some(unknown)}; it has {some(lists)}")
    if not all(isinstance(length, int) and length > 0 for length in given.values()):
        raise InputError(f"feature lengths must be whole numbers above 0, not {given}")
    lengths = registry.DEFAULT_LENGTHS | dict(given)
    return {name: lengths.get(name, registry.LIST_LENGTH) for name in lists}
