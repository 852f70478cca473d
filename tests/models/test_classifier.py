import jax
import numpy as np
import pytest
from flax import nnx

from crossvqa.models.classifier import ClassifierConfig

SIZE = dict(word_width=4, question_width=8, joint_width=8, head_width=8, num_regions=3)


def test_only_the_twin_ignores_the_image(info, batch):
    other = batch | {"regions": batch["regions"][::-1]}
    for question_only in (False, True):
        model = ClassifierConfig(question_only=question_only, **SIZE).build(info, nnx.Rngs(0))
        assert np.array_equal(model.phi(batch, None), model.phi(other, None)) == question_only


def test_padding_changes_nothing(info, batch):
    model = ClassifierConfig(**SIZE).build(info, nnx.Rngs(0))
    padded = batch | {
        "inputs": np.pad(batch["inputs"], [(0, 0), (0, 5)]),
        "regions": np.where(batch["region_mask"][..., None], batch["regions"], 9),
    }
    np.testing.assert_allclose(model.phi(padded, None), model.phi(batch, None), atol=1e-6)


def test_the_loss_weighs_answers_by_their_scores(info, batch):
    model = ClassifierConfig(**SIZE).build(info, nnx.Rngs(0))
    log_p = jax.nn.log_softmax(model.f(model.phi(batch, None), None))
    expected = -(log_p[0, 1] + 0.3 * log_p[0, 6] + 0.6 * log_p[1, 0])
    assert model.loss(batch, None)["loss"].total == pytest.approx(float(expected), rel=1e-5)


def test_the_question_encoder_is_torchs_gru(info, batch):
    torch = pytest.importorskip("torch", reason="run `make oracle-install`")
    encoder = ClassifierConfig(**SIZE).build(info, nnx.Rngs(0)).phi.question
    gru = torch.nn.GRU(4, 8, batch_first=True, bias=False)
    gru.weight_ih_l0.data = torch.tensor(np.asarray(encoder.from_word.kernel[...]).T)
    gru.weight_hh_l0.data = torch.tensor(np.asarray(encoder.from_state.kernel[...]).T)
    _, state = gru(torch.tensor(np.asarray(encoder.words(batch["inputs"][:, :-1]))))
    np.testing.assert_allclose(encoder(batch["inputs"]), state[0].detach(), atol=1e-5)
