"""A featurizer for flat, colourful images such as the demo's. It needs no download."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image
from scipy import ndimage

from crossvqa.data.feature_store import ImageFeatures

_MIN_CHROMA = 0.25
_MIN_AREA = 12
_OUTLINE_SIDE = 6


@dataclasses.dataclass(frozen=True)
class Blobs:
    """A featurizer whose regions are patches of vivid pixels, each a colour and a thumbnail."""

    image_size: int = 96
    num_regions: int = 4
    batch_size: int = dataclasses.field(default=64, compare=False)

    def featurize(self, pixels: np.ndarray) -> list[ImageFeatures]:
        return [self._featurize_image(image.astype(np.float32) / 255) for image in pixels]

    def score_regions(self, regions: np.ndarray, labels: Sequence[str]) -> None:
        """Returns None, since blobs know no words."""

    def score_whole(self, vectors: np.ndarray, labels: Sequence[str]) -> None:
        """Returns None, since blobs know no words."""

    def _featurize_image(self, image: Float[np.ndarray, "S S 3"]) -> ImageFeatures:
        red, green, blue = image.transpose(2, 0, 1)
        vivid = np.maximum.reduce([abs(red - green), abs(green - blue), abs(blue - red)])
        blobs, _ = ndimage.label(vivid > _MIN_CHROMA)
        boxes, areas = ndimage.find_objects(blobs), np.bincount(blobs.ravel())[1:]
        largest = [i for i in np.argsort(-areas)[: self.num_regions] if areas[i] >= _MIN_AREA]
        whole = _describe(image, blobs > 0)
        regions = [_describe(image[boxes[i]], blobs[boxes[i]] == i + 1) for i in largest]
        corners = [(x.start, y.start, x.stop, y.stop) for y, x in (boxes[i] for i in largest)]
        return ImageFeatures(
            whole,
            np.reshape(regions, (-1, len(whole))),
            np.reshape(corners, (-1, 4)) / self.image_size,
        )


def _describe(pixels: Float[np.ndarray, "H W 3"], mask: Bool[np.ndarray, "H W"]) -> np.ndarray:
    color = pixels[mask].sum(axis=0) / max(mask.sum(), 1)
    hue = (color - color.mean()) / (color.std() + 1e-3)
    outline = Image.fromarray(mask.astype(np.float32))
    thumbnail = outline.resize((_OUTLINE_SIDE, _OUTLINE_SIDE), Image.Resampling.BOX)
    # Colour is repeated so that its few numbers weigh as much as the thumbnail's many.
    return np.concatenate([color, np.tile(hue, 7), np.asarray(thumbnail).ravel()])
