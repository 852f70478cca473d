import numpy as np
import pytest
import tensorflow as tf

from crossvqa.vision.owlvit import choose_boxes


@pytest.mark.parametrize(("max_overlap", "count"), [(0.6, 12), (0.1, 36), (0.3, 99)])
def test_the_kept_boxes_are_tensorflows_and_the_others_follow_by_score(max_overlap, count):
    rng = np.random.default_rng(0)
    corners = np.sort(rng.random((5, 60, 2, 2), np.float32), axis=2).reshape(5, 60, 4)
    scores = rng.standard_normal((5, 60), np.float32)
    for n, ours in enumerate(choose_boxes(corners, scores, max_overlap, count).tolist()):
        kept = tf.image.non_max_suppression(corners[n], scores[n], 60, max_overlap).numpy().tolist()
        others = [box for box in np.argsort(-scores[n]).tolist() if box not in kept]
        assert others and ours == [*kept, *others][:count]
