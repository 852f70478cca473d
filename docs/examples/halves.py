"""A featurizer of your own, which parts.gin binds. It is a frozen dataclass of plain fields."""

import dataclasses

import numpy as np

import crossvqa


@dataclasses.dataclass(frozen=True)
class Halves:
    """The mean color of the image, and of its left and right halves."""

    image_size: int = 32
    num_regions: int = 2
    batch_size: int = 64

    def featurize(self, pixels: np.ndarray) -> list[crossvqa.ImageFeatures]:
        corners = np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 1]])
        means = pixels.reshape(len(pixels), self.image_size, 2, -1, 3).mean(axis=(1, 3)) / 255
        return [crossvqa.ImageFeatures(both.mean(axis=0), both, corners) for both in means]

    def score_regions(self, regions: np.ndarray, labels: list[str]) -> None:
        return None  # It knows no words, so images get no labels.

    def score_whole(self, vectors: np.ndarray, labels: list[str]) -> None:
        return None
