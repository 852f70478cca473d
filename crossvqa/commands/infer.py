"""`eval`, `infer` and `load_predict_fn`: a checkpoint's predictions on a task or mixture."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa.config.jobs import load_predict_job
from crossvqa.data.feature_bank import FeatureBank
from crossvqa.errors import InputError
from crossvqa.runs.jobs import Predictor, compute_task_metrics
from crossvqa.runtime import paths, storage
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks.kinds import LIST_LENGTH
from crossvqa.tasks.location import get_current_data, open_data, use_data
from crossvqa.training.batches import select
from crossvqa.training.mesh import Partitioning
from crossvqa.training.monitor import Monitor
from crossvqa.training.saved_model import SavedModel, get_trained_lengths

_TASKS_NAMES = {"encoder_input_tokens": "inputs", "decoder_target_tokens": "targets"}


def evaluate(
    gin_files: Sequence[PathLike],
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Sequence[PathLike] = (),
    data_dir: PathLike | None = None,
) -> dict[str, dict[str, float]]:
    """Measures `CHECKPOINT_PATH`, and writes the results under `EVAL_OUTPUT_DIR`.

    The arguments are those of `train`, with `runs/eval.gin`.

    Returns:
        For each task: `step`, `examples`, the model's own metrics and the task's.
    """
    job = load_predict_job(gin_files, gin_bindings, gin_search_paths)
    data = open_data(data_dir)
    predictor = Predictor(job, data)
    folder, step = paths.as_path(job.output_dir) / "inference_eval", predictor.saved.step
    results = {}
    for task, examples in predictor.tasks:
        records = list(predictor.predict_records(examples.columns))
        metrics: dict[str, float] = {"step": step, "examples": len(records)}
        metrics |= predictor.runner.compute_metrics(examples.columns)
        with use_data(data):
            metrics |= compute_task_metrics(
                task, examples.columns, [r["prediction"] for r in records]
            )
        storage.write_lines(folder / f"{task.name}-{step:06d}.jsonl", records)
        history = folder / f"{task.name}-metrics.jsonl"
        earlier = list(storage.read_lines(history)) if history.exists() else []
        storage.write_lines(history, [*earlier, metrics])
        with Monitor(folder, profile=False) as monitor:
            scalars = {f"eval/{name}": x for name, x in metrics.items() if _is_scalar(name, x)}
            monitor.write(task.name, step, scalars)
        results[task.name] = metrics
    return results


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


def load_predict_fn(
    checkpoint: PathLike, batch_size: int = 64
) -> Callable[..., list[tuple[int, np.ndarray]]]:
    """Returns the `predict_fn` for a `seqio.Evaluator` that has an `ImageFeatureConverter`.

    Args:
        checkpoint: A `MODEL_DIR`, or a checkpoint in one, whose model writes text. It must have
            been trained with the vocabulary and the features of `CROSSVQA_DATA_DIR`.
        batch_size: A multiple of the number of devices.
    """
    saved, data = SavedModel(paths.as_path(checkpoint)), get_current_data()
    saved.check_vocabulary(data.vocabulary)
    bank = FeatureBank.of(list(data.sources.values()))
    runner = saved.build_runner(bank, Partitioning().build_mesh(), batch_size)

    def predict_texts(examples: Mapping[str, np.ndarray]) -> Iterator[str]:
        for output in runner.predict(_to_columns(examples, saved)):
            if not isinstance(text := saved.config.read(output, saved.vocabulary), str):
                raise InputError(f"{saved.folder}: its model writes no text")
            yield text

    def predict_fn(dataset: Any, model_feature_shapes: Any = None) -> list[tuple[int, np.ndarray]]:
        written: dict[int, str] = {}
        for indices, examples in dataset.batch(batch_size).as_numpy_iterator():
            written.update(zip(indices.tolist(), predict_texts(examples), strict=True))
        longest = max(
            map(len, saved.vocabulary.tokenizer.encode(list(written.values()))), default=0
        )
        return list(
            zip(written, saved.vocabulary.encode(written.values(), longest + 1), strict=True)
        )

    return predict_fn


def _is_scalar(name: str, value: object) -> bool:
    return name != "step" and isinstance(value, numbers.Real)


def _to_columns(examples: Mapping[str, np.ndarray], saved: SavedModel) -> dict[str, np.ndarray]:
    """Returns the examples under the task's own names, at the lengths that the model knows."""
    wanted, lengths = saved.config.num_regions, get_trained_lengths(saved.manifest)
    if "regions" not in examples or examples["regions"].shape[1] != wanted:
        raise InputError(f"{saved.folder}: needs ImageFeatureConverter(num_regions={wanted})")
    columns = {_TASKS_NAMES.get(name, name): column for name, column in examples.items()}
    for name in {"inputs", *saved.config.features} & columns.keys():
        if (column := columns[name]).ndim == 2:
            length = lengths.get(name, LIST_LENGTH)
            columns[name] = np.pad(column, [(0, 0), (0, length)])[:, :length]
    return columns
