"""Measures a checkpoint on each generated split, with seqio's own Evaluator.

For a model that you train in a loop of your own, write `predict_fn` as seqio describes it.
"""

import my_tasks  # noqa: F401 - before seqio, which keeps TensorFlow's cloud probes off
import seqio

import crossvqa.tasks

evaluator = seqio.Evaluator(
    "crossvqa_vqa_grid",
    crossvqa.tasks.ImageFeatureConverter(num_regions=4),
    eval_split="test",
    sequence_length={"inputs": 24, "targets": 8},
)
predict_fn = crossvqa.load_predict_fn("runs/mine")
metrics, _ = evaluator.evaluate(compute_metrics=True, predict_fn=predict_fn)
for task, figures in metrics.result().items():
    print(task, round(figures["vqa_accuracy"], 1))
