"""`eval`: a checkpoint's metrics on a task or mixture."""

import numbers
from collections.abc import Sequence

from crossvqa.config.jobs import load_predict_job
from crossvqa.runs.jobs import Predictor, task_metrics
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks.location import open_data, using
from crossvqa.training.monitor import Monitor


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
    predictor = Predictor(job, data := open_data(data_dir))
    folder, step = paths.as_path(job.output_dir) / "inference_eval", predictor.saved.step
    results = {}
    for task, examples in predictor.tasks:
        records = list(predictor.records(examples.columns))
        metrics: dict[str, float] = {"step": step, "examples": len(records)}
        metrics |= predictor.runner.metrics(examples.columns)
        with using(data):
            metrics |= task_metrics(task, examples.columns, [r["prediction"] for r in records])
        storage.write_lines(folder / f"{task.name}-{step:06d}.jsonl", records)
        history = folder / f"{task.name}-metrics.jsonl"
        earlier = list(storage.read_lines(history)) if history.exists() else []
        storage.write_lines(history, [*earlier, metrics])
        with Monitor(folder, profile=False) as monitor:
            scalars = {f"eval/{name}": x for name, x in metrics.items() if _is_scalar(name, x)}
            monitor.write(task.name, step, scalars)
        results[task.name] = metrics
    return results


def _is_scalar(name: str, value: object) -> bool:
    return name != "step" and isinstance(value, numbers.Real)
