"""Runs a checkpoint over a job's tasks."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from crossvqa.config.jobs import PredictJob, import_tasks
from crossvqa.data.prepared import DataDir
from crossvqa.runtime import paths, storage
from crossvqa.runtime.chunks import Chunks
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import show_progress
from crossvqa.training.batches import Columns, TaskData, digest_examples, select
from crossvqa.training.inference import Runner
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.task_data import TaskReader

_BATCHES_A_CHUNK = 32


class Predictor:
    """A job's checkpoint, loaded, with the examples of each of its tasks."""

    def __init__(self, job: PredictJob, data: DataDir) -> None:
        self.saved = SavedModel(paths.as_path(job.checkpoint))
        self.saved.check_vocabulary(data.vocabulary)
        self._chunk_size = _BATCHES_A_CHUNK * job.batch_size
        self.config = job.model or self.saved.config
        lengths = job.feature_lengths or self.saved.manifest["training"]["feature_lengths"]
        import_tasks(job.module)
        reader = TaskReader.open(data, job.task, lengths)
        reader.require(self.config.features)
        bank, [examples] = reader.read(job.split)
        self.tasks: list[tuple[Any, TaskData]] = [
            pair for pair in zip(reader.tasks, examples, strict=True) if len(pair[1])
        ]
        mesh = job.partitioning.build_mesh()
        self.runner: Runner = self.saved.build_runner(bank, mesh, job.batch_size, self.config)

    def write(self, columns: Columns, file: Path) -> None:
        """Writes the records, and keeps each finished chunk of them until then."""
        chunks, size = Chunks(file.with_name(f"_chunks-{file.name}")), self._chunk_size
        content = digest_examples(columns, self.runner.bank), repr(list(columns.get("id", ())))
        job = storage.fingerprint(self.saved.identity, vars(self.config), content, size)
        starts = range(0, len(columns["row"]), size)
        for start in show_progress(file.name, starts, unit="chunk"):
            records = self.predict_records(select(columns, slice(start, start + size)))
            chunks.ensure([job, start], functools.partial(list, records))
        storage.write_lines(file, (r for start in starts for r in chunks.read([job, start])))
        storage.remove(chunks.folder)

    def predict_records(self, columns: Columns) -> Iterator[dict[str, Any]]:
        """Yields T5X's `inputs` and `prediction`, with the keys that `score` reads."""
        shown = [name for name in columns if name.endswith(("id", "_source", "_pretokenized"))]
        for index, output in enumerate(self.runner.predict(columns)):
            inputs = {name: _to_plain(columns[name][index]) for name in shown}
            prediction = self.config.read(output, self.saved.vocabulary)
            record = {"inputs": inputs, "prediction": prediction}
            if "answers" in columns:
                record |= {"question_id": inputs["id"], "answer": prediction}
            yield record


def compute_task_metrics(task: Any, columns: Columns, predictions: list[Any]) -> dict[str, Any]:
    """Returns a seqio task's own metrics of the predictions."""
    if not task.predict_metric_fns:
        return {}
    targets, outputs = [], []
    for index, prediction in enumerate(predictions):
        example = {name: column[index] for name, column in columns.items()}
        target = _to_plain(example["targets_pretokenized"])
        targets.append(task.postprocess_fn(target, example=example, is_target=True))
        outputs.append(task.postprocess_fn(prediction, example=example, is_target=False))
    return {k: v for fn in task.predict_metric_fns for k, v in fn(targets, outputs).items()}


def _to_plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()
