"""Reads a seqio task or mixture once, into columns that the trainer indexes.

Importing this loads seqio and TensorFlow.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.data import example
from crossvqa.data.example import CHOICE_FEATURES
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError, list_some
from crossvqa.models.bert import MAX_POSITIONS
from crossvqa.models.objectives import OBJECTIVES
from crossvqa.models.vqa_transformer import TransformerConfig
from crossvqa.tasks import datasets, kinds, location, registry
from crossvqa.text.pieces import PAD_ID
from crossvqa.training.batches import Columns, TaskData, TrainingData
from crossvqa.training.steps import Training

# isort: split
import seqio  # After `crossvqa.tasks`, which sets TensorFlow's environment.
import tensorflow as tf

_READ_BATCH = 4096


@dataclasses.dataclass(frozen=True)
class TaskReader:
    """A task or mixture on one data folder."""

    data: DataDir
    tasks: Sequence[seqio.Task]
    rate: Callable[[seqio.Task], float]
    lengths: Mapping[str, int]

    @classmethod
    def open(cls, data: DataDir, name: str, lengths: Mapping[str, int] | None) -> "TaskReader":
        """Finds a task or mixture by its name. `lengths` overrides its features' own."""
        # TensorFlow only reads here, and would otherwise claim the memory of a GPU.
        tf.config.set_visible_devices([], "GPU")
        provider = registry.find_task(name, data.sources)
        is_mixture = isinstance(provider, seqio.Mixture)
        tasks = provider.tasks if is_mixture else [provider]
        rate = provider.get_rate if is_mixture else lambda _: 1.0
        return cls(data, tasks, rate, resolve_lengths(tasks[0].output_features, lengths or {}))

    def require(self, features: Sequence[str]) -> None:
        """Refuses a task that lacks what a model reads."""
        if lacking := [name for name in features if name not in self.tasks[0].output_features]:
            raise InputError(
                f"the model reads {list_some(lacking)}, which the task {self.tasks[0].name} lacks"
            )

    def read(self, *splits: str) -> tuple[FeatureBank, list[list[TaskData]]]:
        """Returns the features of the sources involved, and each split's tasks."""
        with location.use_data(self.data):
            tables = [[self._read_columns(task, split) for task in self.tasks] for split in splits]
            rates = list(map(self.rate, self.tasks))
        names = {name for split in tables for columns in split for name in columns["image_source"]}
        if not names:
            raise InputError(f"{list_some(t.name for t in self.tasks)}: no examples in {splits[0]}")
        bank = FeatureBank.of([self.data.open_source(name.decode()) for name in sorted(names)])
        return bank, [
            [
                TaskData(task.name, _renumber_rows(columns, bank), rate)
                for task, columns, rate in zip(self.tasks, split, rates, strict=True)
            ]
            for split in tables
        ]

    def find_columns(self, records: Iterator[Mapping[str, Any]], bank: FeatureBank) -> Columns:
        """Returns the columns of records of the first task's kind that no task holds."""
        return _renumber_rows(_concatenate(list(self._tokenize(self.tasks[0], records))), bank)

    def _read_columns(self, task: seqio.Task, split: str) -> dict[str, np.ndarray]:
        if split not in task.splits:
            raise InputError(f"{task.name} has no split {split!r}; it has {list_some(task.splits)}")
        records = datasets.read_plain_records(task, split)
        return _concatenate(
            list(
                self._tokenize(task, records) if records else self._read_through_seqio(task, split)
            )
        )

    def _read_through_seqio(self, task: seqio.Task, split: str) -> Iterator[dict[str, np.ndarray]]:
        dataset = task.get_dataset(self.lengths, split, shuffle=False, try_in_mem_cache=False)
        for batch in dataset.ragged_batch(_READ_BATCH):
            yield {name: self._pad(name, values) for name, values in batch.items()}

    def _tokenize(
        self, task: seqio.Task, records: Iterator[Mapping[str, Any]]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Gives what `_read_through_seqio` would, without tf.data's cost for each example."""
        while rows := list(itertools.islice(records, _READ_BATCH)):
            chunk = {}
            for name, feature in task.output_features.items():
                values, length = [row[name] for row in rows], self.lengths.get(name, 0)
                if kinds.is_text(feature):
                    chunk[name] = self.data.vocabulary.encode(values, length, feature.add_eos)
                    chunk[f"{name}_pretokenized"] = _to_bytes(values)
                elif feature.dtype == tf.string:
                    chunk[name] = _to_bytes(values)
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


def resolve_lengths(
    features: Mapping[str, seqio.Feature], given: Mapping[str, int]
) -> dict[str, int]:
    """Returns the padded length of each feature that is a list of numbers."""
    lists = [name for name, f in features.items() if f.rank == 1 and f.dtype != tf.string]
    if unknown := set(given) - {*lists, *example.DEFAULT_LENGTHS}:
        raise InputError(f"the task has no feature {list_some(unknown)}; it has {list_some(lists)}")
    if not all(isinstance(length, int) and length > 0 for length in given.values()):
        raise InputError(f"feature lengths must be whole numbers above 0, not {given}")
    lengths = example.DEFAULT_LENGTHS | dict(given)
    return {name: lengths.get(name, kinds.LIST_LENGTH) for name in lists}


def add_auxiliary(main: TrainingData, data: DataDir, training: Training) -> TrainingData:
    """Adds `training.auxiliary_task`, if there is one, from `data`."""
    if not training.auxiliary_task:
        return main
    if not isinstance(training.model, TransformerConfig):
        raise InputError("only a TransformerConfig has heads for a Training.auxiliary_task")
    return join_auxiliary(main, read_auxiliary(data, training.auxiliary_task))


def read_auxiliary(data: DataDir, name: str) -> TrainingData:
    """Reads a task with its texts as long as they need, up to half of what a transformer reads."""
    reader = TaskReader.open(data, name, None)
    features = reader.tasks[0].output_features
    if "style" in features or not any(set(o.features) <= {*features} for o in OBJECTIVES.values()):
        raise InputError(f"{name}: a transformer has no auxiliary head for such a task")
    texts = [name for name, feature in features.items() if kinds.is_text(feature)]
    lengths = {**reader.lengths, **dict.fromkeys(texts, (MAX_POSITIONS - 1) // 2)}
    bank, parts = dataclasses.replace(reader, lengths=lengths).read("train", "val")
    tasks = [task for part in parts for task in part if len(task)]
    need = {n: max(int((t.columns[n] != PAD_ID).sum(axis=1).max()) for t in tasks) for n in texts}
    need |= {n: max(need[c] for c in CHOICE_FEATURES) for n in CHOICE_FEATURES if n in need}

    def trim(task: TaskData) -> TaskData:
        cut = {name: task.columns[name][:, :length] for name, length in need.items()}
        return dataclasses.replace(task, columns={**task.columns, **cut})

    train, val = ([trim(task) for task in part if len(task)] for part in parts)
    return TrainingData(train, val, bank, data.vocabulary)


def join_auxiliary(main: TrainingData, auxiliary: TrainingData) -> TrainingData:
    """Returns the main tasks and the auxiliary ones together, over one bank of features."""
    bank, rows = main.bank.join(auxiliary.bank)

    def move(task: TaskData) -> TaskData:
        columns = {**task.columns, "row": rows[task.columns["row"]].astype(np.int32)}
        return dataclasses.replace(task, columns=columns, is_auxiliary=True)

    train = [*main.train, *map(move, auxiliary.train)]
    val = [*main.val, *map(move, auxiliary.val)]
    return TrainingData(train, val, bank, main.vocabulary)


def _concatenate(chunks: Sequence[Columns]) -> dict[str, np.ndarray]:
    if not chunks:
        return {name: np.zeros(0, object) for name in ("image_source", "row")}
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _renumber_rows(columns: Columns, bank: FeatureBank) -> Columns:
    pairs = zip(columns["image_source"], columns["row"].tolist(), strict=True)
    return {**columns, "row": np.array([bank.row(s.decode(), row) for s, row in pairs], np.int32)}


def _to_bytes(texts: Sequence[str | list[str]]) -> np.ndarray:
    encode = functools.cache(str.encode)  # Repeats share one object.
    encoded = (encode(x) if isinstance(x, str) else list(map(encode, x)) for x in texts)
    return np.fromiter(encoded, object, len(texts))
