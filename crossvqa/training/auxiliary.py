"""Reads an auxiliary task, and sets it beside a main one."""

import dataclasses

import numpy as np

from crossvqa.data.example import CHOICE_FEATURES
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.models.bert import MAX_POSITIONS
from crossvqa.models.objectives import OBJECTIVES
from crossvqa.models.vqa_transformer import TransformerConfig
from crossvqa.tasks import kinds
from crossvqa.text.pieces import PAD_ID
from crossvqa.training.batches import TaskData
from crossvqa.training.loop import TrainingData
from crossvqa.training.steps import Training
from crossvqa.training.task_data import TaskReader


def with_auxiliary(main: TrainingData, data: DataDir, training: Training) -> TrainingData:
    """Adds `training.auxiliary_task`, if there is one, from `data`."""
    if not training.auxiliary_task:
        return main
    if not isinstance(training.model, TransformerConfig):
        raise InputError("only a TransformerConfig has heads for a Training.auxiliary_task")
    return beside(main, read_auxiliary(data, training.auxiliary_task))


def read_auxiliary(data: DataDir, name: str) -> TrainingData:
    """The task with its texts as long as they need, up to half of what a transformer reads."""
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

    def trimmed(task: TaskData) -> TaskData:
        cut = {name: task.columns[name][:, :length] for name, length in need.items()}
        return dataclasses.replace(task, columns={**task.columns, **cut})

    train, val = ([trimmed(task) for task in part if len(task)] for part in parts)
    return TrainingData(train, val, bank, data.vocabulary)


def beside(main: TrainingData, auxiliary: TrainingData) -> TrainingData:
    bank, rows = main.bank.join(auxiliary.bank)

    def moved(task: TaskData) -> TaskData:
        columns = {**task.columns, "row": rows[task.columns["row"]].astype(np.int32)}
        return dataclasses.replace(task, columns=columns, is_auxiliary=True)

    train, val = (
        [*main.train, *map(moved, auxiliary.train)],
        [*main.val, *map(moved, auxiliary.val)],
    )
    return TrainingData(train, val, bank, main.vocabulary)
