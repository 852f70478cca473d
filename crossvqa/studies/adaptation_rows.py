"""The adaptation study's settings, its rows, and what CrossVQA measured for each."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from crossvqa.errors import InputError
from crossvqa.models.model import answers_questions
from crossvqa.training.steps import Training

# By the name of an auxiliary task's source, its kind.
AUXILIARY_KINDS = {"gqa": "exact", "refcocog": "referring", "vcr": "choice"}

_PAPER_SPLITS = ("i_vqa2_qa_vqa2", "i_vqa2_qa_vizwiz", "i_vizwiz_qa_vqa2", "i_oid_qa_vqa2")


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """The adaptation study's settings.

    Attributes:
        training: Of every stage of every row.
        size: Of the networks: `small` or `paper`.
        margins: The contrastive rows try each, and keep the best on held-back training images.
        auxiliary_data: A data folder with the sources `gqa`, `refcocog` and `vcr`, if the run's
            own lacks them. The demo draws its own.
        second_source: The one to fine-tune on. By default, the first that can be.
        own_rows: By name, further models to train on the home source and compare.
    """

    training: Training
    size: str = "small"
    margins: Sequence[float] = (0.5, 2.0)
    auxiliary_data: str | None = None
    second_source: str | None = None
    own_rows: Mapping[str, Training] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.size not in ("small", "paper"):
            raise InputError("Adaptation.size must be small or paper")
        if not isinstance(self.margins, list | tuple) or not self.margins:
            raise InputError("Adaptation.margins must be a list of numbers")
        taken = {row.name.lower() for row in ROWS}
        for name, training in self.own_rows.items():
            if not re.fullmatch(r"\w[\w+-]*", name) or name.lower() in taken:
                raise InputError(f"{name!r} cannot name a row; take a new name of letters and +-_")
            if not answers_questions(getattr(training, "model", None)):
                raise InputError(f"row {name} needs a Training whose model answers questions")


@dataclasses.dataclass(frozen=True)
class Row:
    """A model of the table, and the accuracies that the paper `printed` for it.

    `auxiliary` names a source, whose batches alternate with the home's unless `is_transfer`.
    """

    name: str
    printed: tuple[float, ...] = ()
    architecture: str = "vilbert"
    contrastive: str | None = None
    auxiliary: str | None = None
    is_transfer: bool = False
    is_fine_tuned: bool = False

    @property
    def paper(self) -> dict[str, float]:
        return dict(zip(_PAPER_SPLITS, self.printed, strict=False))


PLAIN = Row("ViLBERT", (62.5, 57.8, 26.6, 44.8))
ROWS = (
    Row("LXMERT", (60.1, 50.5, 25.0, 38.6), "lxmert"),
    Row("VisualBERT", (58.1, 55.1, 21.4, 43.6), "visualbert"),
    PLAIN,
    Row("VB+Sum-H", (62.8, 57.8, 26.9, 43.9), contrastive="sum"),
    Row("VB+Max-H", (64.1, 58.0, 26.9, 42.8), contrastive="max"),
    Row("VB+GQA", (65.3, 57.8, 25.7, 40.4), auxiliary="gqa"),
    Row("VB+RER", (63.0, 58.1, 27.2, 44.0), auxiliary="refcocog"),
    Row("VB+VCR", (61.0, 54.3, 24.1, 39.6), auxiliary="vcr"),
    Row("VB+TL-GQA", (59.3, 57.9, 26.0, 42.1), auxiliary="gqa", is_transfer=True),
    Row("VB+TL-REF", (58.4, 54.2, 24.1, 40.2), auxiliary="refcocog", is_transfer=True),
    Row("VB+TL-VCR", (59.7, 56.3, 25.0, 41.4), auxiliary="vcr", is_transfer=True),
    Row("VB+second", is_fine_tuned=True),
)
