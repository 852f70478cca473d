"""The generator study's row for a tuned SmolVLM, which reads other features and word pieces."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.config.recipe import Recipe
from crossvqa.data.example import Example
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.generation.images import SourceImage
from crossvqa.models.model import ModelConfig
from crossvqa.preparation.data_folder import prepare_sources
from crossvqa.preparation.named_sources import Source
from crossvqa.runtime.paths import Path
from crossvqa.studies.generator_rows import Row


@dataclasses.dataclass(frozen=True)
class VlmRow(Row):
    """Its network is its recipe's generator, as that is configured."""

    @property
    def writes_all_answers(self) -> bool:
        return True

    def model(self, generator: ModelConfig) -> ModelConfig:
        return generator


VLM = VlmRow("SmolVLM", (), wants_pre_training=True)


def prepare_again(
    data: DataDir,
    home: str,
    images: Mapping[str, Sequence[SourceImage]],
    recipe: Recipe,
    folder: Path,
) -> DataDir:
    """The home's training text and images, and the images that the study asks about."""
    sources = []
    for name in dict.fromkeys([home, *images]):
        prepared, own = data.source(name), images.get(name, ())
        if not all(image.path for image in prepared.images.values()):
            raise InputError(f"the row {VLM.name} needs images, and {name} has only their features")
        asked = {image.id for image in own}
        texts = prepared.read_all_examples() if name == home else []
        examples = [e for e in texts if e.part == "train" or e.image_id in asked]
        examples += [Example(f"image {i.id}", i.id, i.path, part="test") for i in own]
        sources.append(Source(name, examples))
    return prepare_sources(sources, folder, recipe.preparation)
