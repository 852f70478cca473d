"""`train`, `eval` and `infer`: one model on one task or mixture, as T5X does them."""

import dataclasses
import functools
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossvqa import paths, storage
from crossvqa.chunks import Chunks, Shard
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.models.model import ModelConfig
from crossvqa.paths import Path, PathLike
from crossvqa.pipeline.settings import configure
from crossvqa.progress import progress_bar
from crossvqa.tasks.location import open_data, using
from crossvqa.training.auxiliary import with_auxiliary
from crossvqa.training.batches import Columns, TaskData, examples_digest, select
from crossvqa.training.inference import Runner
from crossvqa.training.loop import TrainingData, train_model
from crossvqa.training.mesh import Partitioning, check_batch_size
from crossvqa.training.saved_model import MANIFEST, VOCABULARY, SavedModel
from crossvqa.training.steps import Training
from crossvqa.training.task_data import TaskReader

Paths = Sequence[PathLike]

_NO_MODEL = ("MODEL = None",)
_BATCHES_A_CHUNK = 32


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


def train(
    gin_files: Paths,
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Paths = (),
    data_dir: PathLike | None = None,
) -> dict[str, Any]:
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
    check_batch_size(training.batch_size, job.partitioning.mesh(), training.num_microbatches)
    start = job.initial_checkpoint
    initial = SavedModel(paths.as_path(start)) if start else None
    reader = _open_tasks(job, data, training.model, training.feature_lengths)
    bank, (train_tasks, val_tasks) = reader.read("train", "val")
    examples = TrainingData(train_tasks, val_tasks, bank, data.vocabulary)
    examples, model_dir = with_auxiliary(examples, data, training), paths.as_path(job.model_dir)
    with storage.locked(model_dir, "config.gin", MANIFEST, VOCABULARY):
        best = train_model(training, examples, model_dir, job.partitioning, initial, gin_config)
    return {"model_dir": str(model_dir), "best_step": best.step}


def evaluate(
    gin_files: Paths,
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Paths = (),
    data_dir: PathLike | None = None,
) -> dict[str, dict[str, float]]:
    """Measures `CHECKPOINT_PATH`, and writes the results under `EVAL_OUTPUT_DIR`.

    The arguments are those of `train`, with `runs/eval.gin`.

    Returns:
        For each task: `step`, `examples`, the model's own metrics and the task's.
    """
    [job], _ = configure([PredictJob], gin_files, gin_bindings, gin_search_paths, _NO_MODEL)
    predictor = _Predictor(job, data := open_data(data_dir))
    folder, step = paths.as_path(job.output_dir) / "inference_eval", predictor.saved.step
    results = {}
    for task, examples in predictor.tasks:
        records = list(predictor.records(examples.columns))
        metrics: dict[str, float] = {"step": step, "examples": len(records)}
        metrics |= predictor.runner.metrics(examples.columns)
        with using(data):
            metrics |= _task_metrics(task, examples.columns, [r["prediction"] for r in records])
        storage.write_lines(folder / f"{task.name}-{step:06d}.jsonl", records)
        history = folder / f"{task.name}-metrics.jsonl"
        earlier = list(storage.read_lines(history)) if history.exists() else []
        storage.write_lines(history, [*earlier, metrics])
        results[task.name] = metrics
    return results


def infer(
    gin_files: Paths,
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Paths = (),
    data_dir: PathLike | None = None,
    shard_id: int = 0,
) -> list[str]:
    """Writes the predictions of `CHECKPOINT_PATH` under `INFER_OUTPUT_DIR`, and returns the files.

    The arguments are those of `train`, with `runs/infer.gin`. `shard_id` picks one of
    `NUM_SHARDS` equal shares of the examples.
    """
    [job], _ = configure([PredictJob], gin_files, gin_bindings, gin_search_paths, _NO_MODEL)
    shard = Shard(shard_id, job.num_shards)
    predictor = _Predictor(job, open_data(data_dir))
    files = []
    for task, examples in predictor.tasks:
        name = f"{task.name}-predict.jsonl-{shard.index:05d}-of-{shard.count:05d}"
        files.append(paths.as_path(job.output_dir) / name)
        predictor.write(select(examples.columns, slice(shard.index, None, shard.count)), files[-1])
    return list(map(str, files))


def import_tasks(module: str | None) -> None:
    try:
        importlib.import_module(module or "crossvqa.tasks")
    except ImportError as error:
        raise InputError(f"MIXTURE_OR_TASK_MODULE: {error}; is it on PYTHONPATH?") from error


def _open_tasks(
    job: TrainJob | PredictJob, data: DataDir, model: ModelConfig, lengths: Mapping[str, int] | None
) -> TaskReader:
    import_tasks(job.module)
    reader = TaskReader.open(data, job.task, lengths)
    reader.require(model.features)
    return reader


class _Predictor:
    def __init__(self, job: PredictJob, data: DataDir) -> None:
        self.saved = SavedModel(paths.as_path(job.checkpoint))
        self.saved.check_vocabulary(data.vocabulary)
        self._chunk_size = _BATCHES_A_CHUNK * job.batch_size
        self.config = job.model or self.saved.config
        lengths = job.feature_lengths or self.saved.manifest["training"]["feature_lengths"]
        reader = _open_tasks(job, data, self.config, lengths)
        bank, [examples] = reader.read(job.split)
        self.tasks: list[tuple[Any, TaskData]] = [
            pair for pair in zip(reader.tasks, examples, strict=True) if len(pair[1])
        ]
        mesh = job.partitioning.mesh()
        self.runner: Runner = self.saved.runner(bank, mesh, job.batch_size, self.config)

    def write(self, columns: Columns, file: Path) -> None:
        """Writes the records, and keeps each finished chunk of them until then."""
        chunks, size = Chunks(file.with_name(f"_chunks-{file.name}")), self._chunk_size
        content = examples_digest(columns, self.runner.bank), repr(list(columns.get("id", ())))
        job = storage.fingerprint(self.saved.identity, vars(self.config), content, size)
        starts = range(0, len(columns["row"]), size)
        for start in progress_bar(file.name, starts, unit="chunk"):
            records = self.records(select(columns, slice(start, start + size)))
            chunks.ensure([job, start], functools.partial(list, records))
        storage.write_lines(file, (r for start in starts for r in chunks.read([job, start])))
        storage.remove(chunks.folder)

    def records(self, columns: Columns) -> Iterator[dict[str, Any]]:
        """T5X's `inputs` and `prediction`, and the keys that `score` reads."""
        shown = [name for name in columns if name.endswith(("id", "_source", "_pretokenized"))]
        for index, output in enumerate(self.runner.predict(columns)):
            inputs = {name: _plain(columns[name][index]) for name in shown}
            prediction = self.config.read(output, self.saved.vocabulary)
            record = {"inputs": inputs, "prediction": prediction}
            if "answers" in columns:
                record |= {"question_id": inputs["id"], "answer": prediction}
            yield record


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()


def _task_metrics(task: Any, columns: Columns, predictions: list[Any]) -> dict[str, Any]:
    if not task.predict_metric_fns:
        return {}
    targets, outputs = [], []
    for index, prediction in enumerate(predictions):
        example = {name: column[index] for name, column in columns.items()}
        target = _plain(example["targets_pretokenized"])
        targets.append(task.postprocess_fn(target, example=example, is_target=True))
        outputs.append(task.postprocess_fn(prediction, example=example, is_target=False))
    return {k: v for fn in task.predict_metric_fns for k, v in fn(targets, outputs).items()}
