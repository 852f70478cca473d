import functools

import pytest

from crossvqa.data.prepared import DataDir
from crossvqa.training.batches import TrainingData
from crossvqa.training.task_data import TaskReader


@pytest.fixture(scope="session")
def read(data_dir):
    """Gives the training data of a kind of task."""

    @functools.cache
    def read(kind):
        data = DataDir(data_dir)
        bank, (train, val) = TaskReader.open(data, f"crossvqa_{kind}", None).read("train", "val")
        return TrainingData(train, val, bank, data.vocabulary)

    return read
