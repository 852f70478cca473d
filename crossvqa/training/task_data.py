"""Reads a seqio task or mixture once, into columns that the trainer indexes."""

import dataclasses
import difflib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError, list_some
from crossvqa.tasks import datasets, kinds, location, registry
from crossvqa.training.batches import Columns, TaskData

# isort: split
import seqio  # After `crossvqa.tasks`, which sets TensorFlow's environment.
import tensorflow as tf

_READ_BATCH = 4096


@dataclasses.dataclass(frozen=True)
class TaskReader:
    """A registered task or mixture on one data folder."""

    data: DataDir
    tasks: Sequence[seqio.Task]
    rate: Callable[[seqio.Task], float]
    lengths: Mapping[str, int]

    @classmethod
    def open(cls, data: DataDir, name: str, lengths: Mapping[str, int] | None) -> "TaskReader":
        # TensorFlow only reads here, and would otherwise claim the memory of a GPU.
        tf.config.set_visible_devices([], "GPU")
        for source in data.sources:
            registry.register_source(source)
        if not registry.is_registered(name):
            known = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
            nearest = list_some(difflib.get_close_matches(name, known, 8, 0), 8)
            raise InputError(f"no task or mixture is named {name!r}; the nearest are {nearest}")
        provider = seqio.get_mixture_or_task(name)
        is_mixture = isinstance(provider, seqio.Mixture)
        tasks = provider.tasks if is_mixture else [provider]
        rate = provider.get_rate if is_mixture else lambda _: 1.0
        return cls(data, tasks, rate, feature_lengths(tasks[0].output_features, lengths or {}))

    def require(self, features: Sequence[str]) -> None:
        """Refuses a task that lacks what a model reads."""
        if lacking := [name for name in features if name not in self.tasks[0].output_features]:
            raise InputError(
                f"the model reads {list_some(lacking)}, which the task {self.tasks[0].name} lacks"
            )

    def read(self, *splits: str) -> tuple[FeatureBank, list[list[TaskData]]]:
        """Returns the features of the sources involved, and each split's tasks."""
        with location.using(self.data):
            tables = [[self._columns(task, split) for task in self.tasks] for split in splits]
            rates = list(map(self.rate, self.tasks))
        names = {name for split in tables for columns in split for name in columns["image_source"]}
        if not names:
            raise InputError(f"{list_some(t.name for t in self.tasks)}: no examples in {splits[0]}")
        bank = FeatureBank.of([self.data.source(name.decode()) for name in sorted(names)])
        return bank, [
            [
                TaskData(task.name, _in_bank(columns, bank), rate)
                for task, columns, rate in zip(self.tasks, split, rates, strict=True)
            ]
            for split in tables
        ]

    def columns_of(self, records: Iterator[Mapping[str, Any]], bank: FeatureBank) -> Columns:
        """For records of the first task's kind that no task holds."""
        return _in_bank(_joined(list(self._tokenized(self.tasks[0], records))), bank)

    def _columns(self, task: seqio.Task, split: str) -> dict[str, np.ndarray]:
        if split not in task.splits:
            raise InputError(f"{task.name} has no split {split!r}; it has {list_some(task.splits)}")
        records = datasets.plain_records(task, split)
        return _joined(
            list(self._tokenized(task, records) if records else self._piped(task, split))
        )

    def _piped(self, task: seqio.Task, split: str) -> Iterator[dict[str, np.ndarray]]:
        dataset = task.get_dataset(self.lengths, split, shuffle=False, try_in_mem_cache=False)
        for batch in dataset.ragged_batch(_READ_BATCH):
            yield {name: self._pad(name, values) for name, values in batch.items()}

    def _tokenized(
        self, task: seqio.Task, records: Iterator[Mapping[str, Any]]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Gives what `_piped` would, without tf.data's cost for each example."""
        while rows := list(itertools.islice(records, _READ_BATCH)):
            chunk = {}
            for name, feature in task.output_features.items():
                values, length = [row[name] for row in rows], self.lengths.get(name, 0)
                if kinds.is_text(feature):
                    chunk[name] = self.data.vocabulary.encode(values, length, feature.add_eos)
                    chunk[f"{name}_pretokenized"] = _as_bytes(values)
                elif feature.dtype == tf.string:
                    chunk[name] = _as_bytes(values)
                else:
                    padded = [(v + [0] * length)[:length] for v in values] if length else values
                    chunk[name] = np.array(padded, feature.dtype.as_numpy_dtype)
            yield chunk

    def _pad(self, name: str, values: Any) -> np.ndarray:
        if not isinstance(values, tf.RaggedTensor):
            return np.asarray(values.numpy())
        if name in self.lengths:
            return np.asarray(values.to_tensor(shape=[None, self.lengths[name]]).numpy())
        return np.fromiter(values.to_list(), object, int(values.nrows()))


def _joined(chunks: Sequence[Columns]) -> dict[str, np.ndarray]:
    if not chunks:
        return {name: np.zeros(0, object) for name in ("image_source", "row")}
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _in_bank(columns: Columns, bank: FeatureBank) -> Columns:
    pairs = zip(columns["image_source"], columns["row"].tolist(), strict=True)
    return {**columns, "row": np.array([bank.row(s.decode(), row) for s, row in pairs], np.int32)}


def _as_bytes(texts: Sequence[str | list[str]]) -> np.ndarray:
    encode = functools.cache(str.encode)  # Repeats share one object.
    encoded = (encode(x) if isinstance(x, str) else list(map(encode, x)) for x in texts)
    return np.fromiter(encoded, object, len(texts))


def feature_lengths(
    features: Mapping[str, seqio.Feature], given: Mapping[str, int]
) -> dict[str, int]:
    """The padded length of each feature that is a list of numbers."""
    lists = [name for name, f in features.items() if f.rank == 1 and f.dtype != tf.string]
    if unknown := set(given) - {*lists, *kinds.DEFAULT_LENGTHS}:
        raise InputError(f"the task has no feature {list_some(unknown)}; it has {list_some(lists)}")
    if not all(isinstance(length, int) and length > 0 for length in given.values()):
        raise InputError(f"feature lengths must be whole numbers above 0, not {given}")
    lengths = kinds.DEFAULT_LENGTHS | dict(given)
    return {name: lengths.get(name, kinds.LIST_LENGTH) for name in lists}


def trained_lengths(manifest: Mapping[str, Any]) -> dict[str, int]:
    """The token lengths that a saved model was trained with."""
    return kinds.DEFAULT_LENGTHS | (manifest["training"]["feature_lengths"] or {})
