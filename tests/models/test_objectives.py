"""Each loss on a case worked by hand. The network is a stand-in whose logits the batch carries."""

import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from crossvqa.models.objectives import OBJECTIVES
from crossvqa.models.vqa_transformer import JointEncoding, TransformerConfig
from crossvqa.training.mesh import Partitioning, shard_batch

LN2, LN3, LN4 = map(math.log, (2, 3, 4))
# These give the probabilities 3/4, 1/2, 1/4 and 1/2.
LOGITS = [LN3, 0, -LN3, 0]
SECOND_IS_RIGHT = LN4 + LN2 + (LN4 - LN3) + LN2
SCORED = {"answer_ids": [1, 3], "answer_scores": [1, 0.5]}
SCORED_LOSS = (LN4 - LN3) + LN2 + (LN4 + LN4 - LN3) / 2 + LN2
LEFT, RIGHT, NEARLY = [0, 0, 0.5, 1, 0], [0.5, 0, 1, 1, 0], [0.6, 0, 1, 1, 0]
REGIONS = {"boxes": [LEFT, NEARLY, LEFT, RIGHT], "region_mask": [True, True, True, False]}
CHOICES = {f"choice_{n}": [n] for n in range(4)}


def stand_in(**settings):
    def encode(batch, tokens, rngs):
        logits = batch["logits"]
        regions = jax.numpy.pad(logits, [(0, 0), (1, 0)], constant_values=9)[..., None]
        if "right_choice" in batch:
            logits = jax.numpy.take_along_axis(logits, tokens[:, -1:], axis=1)
        return JointEncoding(None, regions, logits)

    heads = dict.fromkeys(("answer", "exact", "region", "choice"), lambda x: x)
    return SimpleNamespace(config=TransformerConfig(**settings), encode=encode, **heads)


def outcome(kind, columns, devices, **settings):
    batch = shard_batch(columns, 8, Partitioning(num_devices=devices).build_mesh())
    return jax.jit(lambda b: OBJECTIVES[kind].score(stand_in(**settings), b, None))(batch)


def repeated(example):
    return {
        name: np.array([x] * 8) for name, x in {"logits": LOGITS, "inputs": [1], **example}.items()
    }


@pytest.mark.parametrize("devices", [1, 8])
@pytest.mark.parametrize(
    ("kind", "example", "expected"),
    [
        ("vqa", SCORED, (SCORED_LOSS, 1, 1.5 / 4)),
        ("exact", {"answer_id": 2}, (SECOND_IS_RIGHT, 0, 1 / 4)),
        ("exact", {"answer_id": 0}, (SECOND_IS_RIGHT, 0, 0)),
        ("referring", {"box": RIGHT[:4], **REGIONS}, (SECOND_IS_RIGHT - LN2, 0, 1 / 3)),
        ("choice", {"right_choice": 0, **CHOICES}, (2 * (LN4 - LN3) + 2 * LN2, 1, 1 / 4)),
    ],
)
def test_binary_cross_entropy(kind, example, expected, devices):
    found = outcome(kind, repeated(example), devices)
    np.testing.assert_allclose(np.array(found[:3]).T, [expected] * 8, rtol=1e-5)


@pytest.mark.parametrize("devices", [1, 8])
def test_hinges_add_to_the_loss(devices):
    # Only example 0 has the first answer. Each of the 7 others scores it as highly as 0 does.
    columns = repeated(SCORED | {"weight": 1}) | {"row": np.arange(8)}
    columns["inputs"], columns["answer_ids"][1:] = np.arange(8)[:, None], [2, 0]
    for name, added in (("sum", 7 * 0.5), ("max", 0.5)):
        found = outcome("vqa", columns, devices, contrastive=name, margin=0.5)
        assert float(found.loss[0]) == pytest.approx(SCORED_LOSS + added)
