import jax
import numpy as np
import pytest
from flax import nnx

from crossvqa.models.recurrent import Gaussian, RecurrentConfig

measure = jax.jit(lambda model, batch: model.loss(batch, None)["loss"])


@pytest.mark.parametrize("maximize_information", [False, True])
@pytest.mark.parametrize(("control", "place"), [("category", 2), ("answer", 4)])
def test_it_reads_one_control_and_writes_only_the_question(
    info, batch, control, place, maximize_information
):
    config = RecurrentConfig(control, False, maximize_information, width=8, num_regions=3)
    model = config.build(info, nnx.Rngs(0))
    loss, read = measure(model, batch), []
    assert loss.weight == 3 + 3
    for column in (0, 2, 4, 6):
        inputs = batch["inputs"].copy()
        inputs[:, column] = 11
        if measure(model, batch | {"inputs": inputs}).total != loss.total:
            read.append(column)
    assert read == [place]


def test_the_divergence_is_torchs(oracle):
    torch, _ = oracle
    moments = np.random.default_rng(0).normal(size=(2, 2, 3, 5))
    normals = (torch.distributions.Normal(m, (v / 2).exp()) for m, v in torch.tensor(moments))
    expected = torch.distributions.kl_divergence(*normals).sum(axis=-1)
    ours = Gaussian(*moments[0]).kl_divergence(Gaussian(*moments[1]))
    np.testing.assert_allclose(ours, expected, rtol=1e-4)
