import numpy as np
import pytest

from crossvqa.models.model import DataInfo


@pytest.fixture(scope="session")
def info():
    moments = np.stack([np.zeros((2, 6)), np.ones((2, 6))], axis=1).astype("f")
    return DataInfo(12, 3, 2, 5, 16, 7, moments)


@pytest.fixture
def batch():
    """Two examples. Token 1 is EOS and 3 is the separator."""
    rng = np.random.default_rng(0)
    return {
        "global_vector": rng.normal(size=(2, 6)).astype("f2"),
        "regions": rng.normal(size=(2, 3, 6)).astype("f2"),
        "boxes": rng.uniform(size=(2, 3, 5)).astype("f2"),
        "region_mask": np.array([[1, 1, 1], [1, 1, 0]], bool),
        "has_image": np.ones(2, bool),
        "weight": np.ones(2, "f"),
        "style": np.array([0, 1]),
        "labels": np.array([[5, 6], [7, 0]]),
        "inputs": np.array([[5, 3, 6, 3, 7, 3, 8, 1, 0], [9, 3, 6, 3, 5, 3, 5, 1, 0]]),
        "targets": np.array([[5, 6, 3, 8, 1, 0], [9, 9, 3, 1, 0, 0]]),
        "answer_ids": np.array([[2, 7], [1, 0]]),
        "answer_scores": np.array([[1, 0.3], [0.6, 0]], "f"),
    }
