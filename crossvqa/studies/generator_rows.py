"""The rows of CrossVQA's Table 3 and what the paper measured, and a row for a tuned SmolVLM."""

import dataclasses

from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import ModelConfig
from crossvqa.models.recurrent import RecurrentConfig
from crossvqa.report.studies import GENERATOR_COLUMNS


@dataclasses.dataclass(frozen=True)
class Row:
    """A model. A name that ends in `2Q` is a recurrent baseline's."""

    name: str
    controls: tuple[str, ...]
    printed: str = ""
    wants_pre_training: bool = False

    @property
    def plain_name(self) -> str:
        return self.name.replace("Ã", "As")

    @property
    def writes_all_answers(self) -> bool:
        return self.name.endswith("Ã")

    @property
    def paper(self) -> dict[str, float]:
        cells = zip(GENERATOR_COLUMNS.items(), self.printed.split(), strict=False)
        return {name: round(float(cell) / by, 4) for (name, (_, by)), cell in cells if cell != "-"}

    def configure_network(self, generator: ModelConfig) -> ModelConfig:
        """Returns the row's network, as wide as the run's generator."""
        assert isinstance(generator, GeneratorConfig)
        if not self.name.endswith("2Q"):
            pretrained = generator.pretrained if self.wants_pre_training else None
            return dataclasses.replace(generator, controls=self.controls, pretrained=pretrained)
        shared = ("width", "num_regions", "dropout_rate", "feature_dropout_rate")
        return RecurrentConfig(
            control=self.controls[0],
            variational=self.name.startswith("V-"),
            maximize_information=self.name.startswith("MI-"),
            **{name: getattr(generator, name) for name in shared},
        )


_C, _A = ("category",), ("answer",)
ROWS = (
    Row("I2QA", ()),
    Row("IC2Q", _C, "30.42 4.44 9.42 - - 0.27 11.37 34.76"),
    Row("V-IC2Q", _C, "35.40 10.78 13.35 - - 0.42 12.97 38.32"),
    Row("MI-IC2Q", _C, "47.40 14.49 18.35 40.27 - 0.86 26.06 52.11"),
    Row("IC2QA", _C, "55.77 27.54 22.18 49.60 21.80 0.98 27.00 53.90 2.80 11.15 2.78"),
    Row("IC2QA-pre", _C, "61.34 32.01 29.09 52.18 26.03 1.15 27.94 57.00 3.79 15.00 3.12", True),
    Row("IA2Q", _A, "32.43 6.23 11.21 - - 0.36"),
    Row("V-IA2Q", _A, "36.91 6.25 12.39 - - 0.36"),
    Row("MI-IA2Q", _A, "48.09 15.17 18.78 49.10 - 0.92"),
    Row("IA2QA", _A, "57.12 29.00 24.16 51.13 23.69 1.02 27.20 54.09 2.90 11.20 3.02"),
    Row("IA2QA-pre", _A, "63.00 34.82 30.05 55.00 27.18 1.18 28.90 58.11 3.89 16.01 3.18", True),
    Row(
        "IÃ2QÃ",
        ("answers",),
        "66.02 37.15 32.00 58.16 30.62 1.20 29.10 61.09 4.96 18.89 4.56",
        True,
    ),
    Row(
        "IÃC2QÃ",
        ("answers", "category"),
        "75.34 42.09 41.52 69.41 38.60 1.40 33.00 80.50 22.09 39.80 4.98",
        True,
    ),
    Row(
        "IÃP2QÃ",
        ("answers", "prefix"),
        "79.52 44.74 41.01 68.20 39.87 1.54 33.12 82.50 23.50 39.86 5.74",
        True,
    ),
)


@dataclasses.dataclass(frozen=True)
class VlmRow(Row):
    """A row whose network is its recipe's generator, as that is configured."""

    @property
    def writes_all_answers(self) -> bool:
        return True

    def configure_network(self, generator: ModelConfig) -> ModelConfig:
        return generator


VLM = VlmRow("SmolVLM", (), wants_pre_training=True)
