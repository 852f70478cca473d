"""Trains a run's models, each in its folder, and loses none to a change of settings."""

import logging
from typing import Any

from crossvqa.data.prepared import DataDir
from crossvqa.runtime import folders, hosts, paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.training import saved_model
from crossvqa.training.batches import TrainingData
from crossvqa.training.loop import describe_job, train_model
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training
from crossvqa.training.task_data import TaskReader, add_auxiliary

_log = logging.getLogger(__name__)


def read_task(data: DataDir, name: str, training: Training) -> TrainingData:
    """Reads the `train` and `val` examples of a task or mixture, with any auxiliary task's."""
    reader = TaskReader.open(data, name, training.feature_lengths)
    reader.require(training.model.features)
    bank, (train, val) = reader.read("train", "val")
    return add_auxiliary(TrainingData(train, val, bank, data.vocabulary), data, training)


def train_in(
    folder: Path,
    training: Training,
    data: TrainingData,
    partitioning: Partitioning,
    initial: SavedModel | None = None,
    gin_config: str = "",
) -> SavedModel:
    """Trains a model in `folder`. One of another configuration that is there is shelved first."""
    _make_room(folder, describe_job(training, data, initial))
    return train_model(training, data, folder, partitioning, initial, gin_config)


@hosts.on_lead
def _make_room(folder: Path, job: dict[str, Any]) -> None:
    """Shelves another configuration's model, and brings this one's back if it was shelved."""
    shelf, manifest = folder.parent / "_replaced", saved_model.MANIFEST
    present = storage.read_manifest(folder / manifest)
    if present and present != job:
        shelved = shelf / f"{folder.name}-{storage.fingerprint(present)}"
        _log.info(
            "Moving %s to %s: %s", folder, shelved, saved_model.describe_changes(present, job)
        )
        folders.move(folder, shelved, manifest)
    elif not present and paths.is_remote(folder):
        paths.remove(folder)  # What an interrupted move left.
    earlier = shelf / f"{folder.name}-{storage.fingerprint(job)}"
    if (earlier / manifest).exists() and not folder.exists():
        folders.move(earlier, folder, manifest)
