"""Finds out whether a VQA model fails on a dataset's images or on its questions.

The public interface is what this module and `crossvqa.tasks` list in `__all__`, with the gin
names in docs/gin-names.md. Each function loads only the libraries that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from crossvqa.errors import InputError
from crossvqa.runtime import gpu, released

if TYPE_CHECKING:
    from crossvqa.chat.model import Answerer, ChatModel
    from crossvqa.commands.ask import Asker
    from crossvqa.commands.demo import demo
    from crossvqa.commands.diagnose import diagnose
    from crossvqa.commands.evaluate import evaluate
    from crossvqa.commands.export import export_splits
    from crossvqa.commands.generate import generate
    from crossvqa.commands.infer import infer
    from crossvqa.commands.inspect import inspect, records
    from crossvqa.commands.launch import launch
    from crossvqa.commands.plan import plan
    from crossvqa.commands.polarize import polarize
    from crossvqa.commands.predict_fn import load_predict_fn
    from crossvqa.commands.prepare import prepare
    from crossvqa.commands.report import write_report
    from crossvqa.commands.result_types import Diagnosis, Interval, RunSummary
    from crossvqa.commands.review import review_splits
    from crossvqa.commands.run import run
    from crossvqa.commands.score import score
    from crossvqa.commands.score_text import score_text
    from crossvqa.commands.self_check import self_check
    from crossvqa.commands.study import study
    from crossvqa.commands.train import train
    from crossvqa.data.example import Example
    from crossvqa.data.listing import Listing
    from crossvqa.data.sources import Reader
    from crossvqa.data.store import ImageFeatures
    from crossvqa.generation.candidates import Candidate, SourceImage
    from crossvqa.generation.filters.filter import Filter
    from crossvqa.generation.style import Style
    from crossvqa.generation.writers.writer import Writer
    from crossvqa.models.model import Mean, Model, ModelConfig
    from crossvqa.vision.featurizer import Featurizer

__all__ = [
    "Answerer",
    "Asker",
    "Candidate",
    "ChatModel",
    "Diagnosis",
    "Example",
    "Featurizer",
    "Filter",
    "ImageFeatures",
    "InputError",
    "Interval",
    "Listing",
    "Mean",
    "Model",
    "ModelConfig",
    "Reader",
    "RunSummary",
    "SourceImage",
    "Style",
    "Writer",
    "demo",
    "diagnose",
    "evaluate",
    "export_splits",
    "generate",
    "infer",
    "inspect",
    "launch",
    "load_predict_fn",
    "plan",
    "polarize",
    "prepare",
    "records",
    "review_splits",
    "run",
    "score",
    "score_text",
    "self_check",
    "study",
    "train",
    "write_report",
]

_HOMES = {
    "chat.model": ("Answerer", "ChatModel"),
    "commands.ask": ("Asker",),
    "commands.demo": ("demo",),
    "commands.diagnose": ("diagnose",),
    "commands.evaluate": ("evaluate",),
    "commands.export": ("export_splits",),
    "commands.generate": ("generate",),
    "commands.infer": ("infer",),
    "commands.inspect": ("inspect", "records"),
    "commands.launch": ("launch",),
    "commands.plan": ("plan",),
    "commands.polarize": ("polarize",),
    "commands.predict_fn": ("load_predict_fn",),
    "commands.prepare": ("prepare",),
    "commands.report": ("write_report",),
    "commands.result_types": ("Diagnosis", "Interval", "RunSummary"),
    "commands.review": ("review_splits",),
    "commands.run": ("run",),
    "commands.score": ("score",),
    "commands.score_text": ("score_text",),
    "commands.self_check": ("self_check",),
    "commands.study": ("study",),
    "commands.train": ("train",),
    "data.example": ("Example",),
    "data.listing": ("Listing",),
    "data.sources": ("Reader",),
    "data.store": ("ImageFeatures",),
    "generation.candidates": ("Candidate", "SourceImage"),
    "generation.filters.filter": ("Filter",),
    "generation.style": ("Style",),
    "generation.writers.writer": ("Writer",),
    "models.model": ("Mean", "Model", "ModelConfig"),
    "vision.featurizer": ("Featurizer",),
}

released.serve_old_modules()
gpu.leave_memory_for_torch()


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"crossvqa.{module}"), name)
    raise AttributeError(f"module 'crossvqa' has no attribute {name!r}")
