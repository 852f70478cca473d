"""Does the generator look at the image? Its loss with the right one and with another."""

import numpy as np

from crossvqa.data.prepared import NO_ROW
from crossvqa.training.batches import Columns, select
from crossvqa.training.inference import Runner


def measure_image_use(generator: Runner, columns: Columns, limit: int) -> dict[str, float] | None:
    """Returns the loss on question tokens, over up to `limit` examples that have an image.

    The other image brings its own features and labels; the controls stay the true ones.
    Returns None with under two images.
    """
    rng = np.random.default_rng(0)
    right = select(columns, rng.permutation(np.flatnonzero(columns["row"] != NO_ROW))[:limit])
    images, first, image_of = np.unique(right["row"], return_index=True, return_inverse=True)
    if len(images) < 2:
        return None
    other = first[(image_of + rng.integers(1, len(images), len(image_of))) % len(images)]
    swapped = right | {name: right[name][other] for name in ("row", "labels")}
    return {
        "questions": len(image_of),
        "right_image": generator.metrics(right)["question_loss"],
        "other_image": generator.metrics(swapped)["question_loss"],
    }
