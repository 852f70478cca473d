"""Does the generator look at the picture? Its loss with the right one and with another."""

import numpy as np

from crossvqa.data.prepared import NO_ROW
from crossvqa.training.batches import Columns, select
from crossvqa.training.inference import Runner


def picture_use(generator: Runner, columns: Columns, limit: int) -> dict[str, float] | None:
    """The loss on question tokens, over up to `limit` examples that have a picture.

    The other picture brings its own features and labels; the controls stay the true ones.
    Returns None with under two pictures.
    """
    rng = np.random.default_rng(0)
    right = select(columns, rng.permutation(np.flatnonzero(columns["row"] != NO_ROW))[:limit])
    pictures, first, picture_of = np.unique(right["row"], return_index=True, return_inverse=True)
    if len(pictures) < 2:
        return None
    other = first[(picture_of + rng.integers(1, len(pictures), len(picture_of))) % len(pictures)]
    swapped = right | {name: right[name][other] for name in ("row", "labels")}
    return {
        "questions": len(picture_of),
        "right_picture": generator.metrics(right)["question_loss"],
        "other_picture": generator.metrics(swapped)["question_loss"],
    }
