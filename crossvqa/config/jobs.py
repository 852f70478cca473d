"""The settings of `train`, `eval` and `infer`."""

import dataclasses
import importlib
from collections.abc import Mapping, Sequence

from crossvqa.config.parsing import configure
from crossvqa.errors import InputError
from crossvqa.models.model import ModelConfig
from crossvqa.runtime import user_code
from crossvqa.runtime.paths import PathLike
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Training


@dataclasses.dataclass(frozen=True)
class TrainJob:
    """What `runs/pretrain.gin` and `runs/finetune.gin` bind."""

    task: str
    module: str | None
    model_dir: str
    training: Training
    partitioning: Partitioning
    initial_checkpoint: str | None = None


@dataclasses.dataclass(frozen=True)
class PredictJob:
    """What `runs/eval.gin` and `runs/infer.gin` bind. Without `model`, the checkpoint's is used."""

    task: str
    module: str | None
    checkpoint: str
    output_dir: str
    split: str
    batch_size: int
    partitioning: Partitioning
    model: ModelConfig | None = None
    feature_lengths: Mapping[str, int] | None = None
    num_shards: int = 1


def load_predict_job(
    gin_files: Sequence[PathLike], gin_bindings: Sequence[str], gin_search_paths: Sequence[PathLike]
) -> PredictJob:
    """Returns the job that the gin files of `eval` or `infer` describe."""
    [job], _ = configure(
        [PredictJob], gin_files, gin_bindings, gin_search_paths, defaults=["MODEL = None"]
    )
    return job


def import_tasks(module: str | None) -> None:
    """Imports the module that registers a job's tasks: the user's, or else ours."""
    try:
        with user_code.import_from_working_directory():
            importlib.import_module(module or "crossvqa.tasks")
    except ImportError as error:
        raise InputError(
            f"MIXTURE_OR_TASK_MODULE: {error}; is it on PYTHONPATH, or in the working directory?"
        ) from error
