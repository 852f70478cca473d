"""Finds out whether a VQA model fails on a dataset's pictures or on its questions.

The public interface is what this module and `crossvqa.tasks` list in `__all__`, with the gin
names in docs/configuration.md. Each function loads only the libraries that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from crossvqa.errors import InputError

if TYPE_CHECKING:
    from crossvqa.data.inspection import inspect, records
    from crossvqa.evaluation.scoring import score
    from crossvqa.evaluation.text_scoring import score_text
    from crossvqa.pipeline.asking import Asker
    from crossvqa.pipeline.diagnosing import diagnose
    from crossvqa.pipeline.exporting import export_splits
    from crossvqa.pipeline.generating import generate
    from crossvqa.pipeline.jobs import evaluate, infer, train
    from crossvqa.pipeline.polarizing import polarize
    from crossvqa.pipeline.preparation import prepare
    from crossvqa.pipeline.reporting import write_report
    from crossvqa.pipeline.reviewing import review_splits
    from crossvqa.pipeline.run import demo, run
    from crossvqa.pods.launching import launch
    from crossvqa.pods.planning import plan
    from crossvqa.studies.running import study

__all__ = [
    "Asker",
    "InputError",
    "demo",
    "diagnose",
    "evaluate",
    "export_splits",
    "generate",
    "infer",
    "inspect",
    "launch",
    "plan",
    "polarize",
    "prepare",
    "records",
    "review_splits",
    "run",
    "score",
    "score_text",
    "study",
    "train",
    "write_report",
]

_HOMES = {
    "data.inspection": ("inspect", "records"),
    "evaluation.scoring": ("score",),
    "evaluation.text_scoring": ("score_text",),
    "pipeline.asking": ("Asker",),
    "pipeline.diagnosing": ("diagnose",),
    "pipeline.exporting": ("export_splits",),
    "pipeline.generating": ("generate",),
    "pipeline.jobs": ("evaluate", "infer", "train"),
    "pipeline.polarizing": ("polarize",),
    "pipeline.preparation": ("prepare",),
    "pipeline.reporting": ("write_report",),
    "pipeline.reviewing": ("review_splits",),
    "pipeline.run": ("demo", "run"),
    "pods.launching": ("launch",),
    "pods.planning": ("plan",),
    "studies.running": ("study",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"crossvqa.{module}"), name)
    raise AttributeError(f"module 'crossvqa' has no attribute {name!r}")
