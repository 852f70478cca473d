"""`infer`: a checkpoint's predictions on a task or mixture."""

from collections.abc import Sequence

from crossvqa.config.jobs import load_predict_job
from crossvqa.runs.jobs import Predictor
from crossvqa.runtime import paths
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks.location import open_data
from crossvqa.training.batches import select


def infer(
    gin_files: Sequence[PathLike],
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Sequence[PathLike] = (),
    data_dir: PathLike | None = None,
    shard_id: int = 0,
) -> list[str]:
    """Writes the predictions of `CHECKPOINT_PATH` under `INFER_OUTPUT_DIR`, and returns the files.

    The arguments are those of `train`, with `runs/infer.gin`. `shard_id` picks one of
    `NUM_SHARDS` equal shares of the examples.
    """
    job = load_predict_job(gin_files, gin_bindings, gin_search_paths)
    shard = Shard(shard_id, job.num_shards)
    predictor = Predictor(job, open_data(data_dir))
    files = []
    for task, examples in predictor.tasks:
        name = f"{task.name}-predict.jsonl-{shard.index:05d}-of-{shard.count:05d}"
        files.append(paths.as_path(job.output_dir) / name)
        predictor.write(select(examples.columns, slice(shard.index, None, shard.count)), files[-1])
    return list(map(str, files))
