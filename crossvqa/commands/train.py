"""`train`: one model on one task or mixture, as T5X does it."""

from collections.abc import Sequence

from crossvqa.commands import result_types
from crossvqa.config.jobs import TrainJob, import_tasks
from crossvqa.config.parsing import configure
from crossvqa.runs.model_folders import read_task
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks.location import open_data
from crossvqa.training.loop import train_model
from crossvqa.training.mesh import check_batch_size
from crossvqa.training.saved_model import MANIFEST, VOCABULARY, SavedModel


def train(
    gin_files: Sequence[PathLike],
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Sequence[PathLike] = (),
    data_dir: PathLike | None = None,
) -> result_types.Trained:
    """Trains `MODEL` on `MIXTURE_OR_TASK_NAME`, resuming what `MODEL_DIR` holds.

    Args:
        gin_files: A model file, and `runs/pretrain.gin` or `runs/finetune.gin`.
        gin_bindings: Such as `TRAIN_STEPS = 1000`. They win over the files.
        gin_search_paths: Searched for gin files before the packaged ones.
        data_dir: What `prepare` filled. By default, `CROSSVQA_DATA_DIR`.

    Returns:
        `model_dir` and `best_step`.
    """
    [job], gin_config = configure([TrainJob], gin_files, gin_bindings, gin_search_paths)
    data, training = open_data(data_dir), job.training
    check_batch_size(training.batch_size, job.partitioning.build_mesh(), training.num_microbatches)
    start = job.initial_checkpoint
    initial = SavedModel(paths.as_path(start)) if start else None
    import_tasks(job.module)
    examples = read_task(data, job.task, training)
    model_dir = paths.as_path(job.model_dir)
    with storage.lock(model_dir, "config.gin", MANIFEST, VOCABULARY):
        best = train_model(training, examples, model_dir, job.partitioning, initial, gin_config)
    return {"model_dir": str(model_dir), "best_step": best.step}
