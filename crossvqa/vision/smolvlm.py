"""The featurizer of the `smolvlm` recipe."""

import dataclasses

from crossvqa.architectures import idefics3
from crossvqa.vision.vlm_tower import VlmTower


@dataclasses.dataclass(frozen=True)
class SmolVlm(VlmTower):
    """A `VlmTower` that is by default SmolVLM-256M's."""

    model: str = idefics3.SMALLEST
    image_size: int = 512
    num_regions: int = 64
