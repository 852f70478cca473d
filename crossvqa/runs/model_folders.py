"""Trains a run's models, each in its folder, and loses none to a change of settings."""

import logging
from typing import Any

from crossvqa.data.prepared import DataDir
from crossvqa.runtime import folders, hosts, paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.training import saved_model
from crossvqa.training.auxiliary import with_auxiliary
from crossvqa.training.loop import TrainingData, describe_job, train_model
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training
from crossvqa.training.task_data import TaskReader

_log = logging.getLogger(__name__)


def read_task(data: DataDir, name: str, training: Training) -> TrainingData:
    reader = TaskReader.open(data, name, training.feature_lengths)
    reader.require(training.model.features)
    bank, (train, val) = reader.read("train", "val")
    return with_auxiliary(TrainingData(train, val, bank, data.vocabulary), data, training)


def train_in(
    folder: Path,
    training: Training,
    data: TrainingData,
    partitioning: Partitioning,
    initial: SavedModel | None = None,
    gin_config: str = "",
) -> SavedModel:
    _make_room(folder, describe_job(training, data, initial))
    return train_model(training, data, folder, partitioning, initial, gin_config)


@hosts.on_lead
def _make_room(folder: Path, job: dict[str, Any]) -> None:
    """Shelves another configuration's model, and brings this one's back if it was shelved."""
    shelf, manifest = folder.parent / "_replaced", saved_model.MANIFEST
    present = storage.read_manifest(folder / manifest)
    if present and present != job:
        shelved = shelf / f"{folder.name}-{storage.fingerprint(present)}"
        _log.info("Moving %s to %s: %s", folder, shelved, saved_model.differences(present, job))
        folders.move(folder, shelved, manifest)
    elif not present and paths.is_remote(folder):
        paths.remove(folder)  # What an interrupted move left.
    earlier = shelf / f"{folder.name}-{storage.fingerprint(job)}"
    if (earlier / manifest).exists() and not folder.exists():
        folders.move(earlier, folder, manifest)
