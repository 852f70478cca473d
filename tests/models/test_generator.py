import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

from crossvqa import InputError
from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.t5 import RelativePositions
from crossvqa.runtime.storage import fingerprint
from crossvqa.text.questions import CONTROLS

SIZE = dict(width=16, mlp_width=32, num_heads=2, num_layers=2, num_regions=3, beam_width=3)

measure = jax.jit(lambda model, batch: model.loss(batch, None))
predict = jax.jit(lambda model, batch: model.predict(batch))


def loss(model, batch):
    return float(measure(model, batch)["loss"].total)


@pytest.fixture(scope="module")
def model(info):
    return GeneratorConfig(**SIZE).build(info, nnx.Rngs(0))


def test_cached_decoding_scores_as_the_full_decoder_does(info, batch):
    info = dataclasses.replace(info, used_pieces=tuple(range(12)))
    model = GeneratorConfig(**SIZE | {"beam_width": 6, "beam_alpha": 4}).build(info, nnx.Rngs(0))
    batch["inputs"][0] = [5, 9, 3, 6, 3, 7, 3, 8, 1]  # The prefixes differ in length.
    beams = predict(model, batch | {"targets": np.zeros((2, 12), int)})
    tokens, scores = np.asarray(beams["tokens"]), np.asarray(beams["scores"])
    assert np.isfinite(scores).all() and (tokens[:, :, 4] != 0).any(axis=1).all()
    logits = jax.jit(lambda previous: model.logits(batch, previous, None)[..., :12])
    for item, beam in np.ndindex(scores.shape):
        sequence = tokens[item, beam]
        length = sequence.tolist().index(1) + 1
        log_p = jax.nn.log_softmax(logits(np.pad(tokens[:, beam, :-1], [(0, 0), (1, 0)]))[item])
        total = float(log_p[np.arange(length), sequence[:length]].sum())
        assert scores[item, beam] == pytest.approx(total / ((5 + length) / 6) ** 4, rel=1e-4)


def test_a_packed_batch_with_filler_rows_equals_its_items_alone(info, batch):
    model = GeneratorConfig(**SIZE | {"beam_alpha": 4}).build(info, nnx.Rngs(0))
    rng, many = np.random.default_rng(0), {n: x.repeat(32, axis=0) for n, x in batch.items()}
    many["labels"] = rng.integers(4, 12, (64, 30)) * (
        np.arange(30) < rng.integers(31, size=(64, 1))
    )
    many["weight"][50:] = 0
    together = jax.device_get(predict(model, many))
    assert (together["tokens"][:50, :, -1] != 0).any(axis=1).sum() > 32  # The cache had to grow.
    assert np.isneginf(together["scores"][50:]).all()
    for row in range(50):
        alone = predict(model, {name: x[row : row + 1] for name, x in many.items()})
        np.testing.assert_array_equal(together["tokens"][row], alone["tokens"][0])
        np.testing.assert_allclose(together["scores"][row], alone["scores"][0], rtol=1e-4)


def test_beams_begin_with_the_prefix_and_use_only_the_texts_pieces(info, batch):
    info = dataclasses.replace(info, used_pieces=(1, 3, 7, 10))
    model = GeneratorConfig(**SIZE).build(info, nnx.Rngs(0))
    inputs = np.array([[5, 9, 3, 6, 3, 7, 3, 8, 1], [3, 6, 3, 5, 3, 5, 1, 0, 0]])
    with_prefix, without = np.asarray(predict(model, batch | {"inputs": inputs})["tokens"])
    assert (with_prefix[:, :2] == [5, 9]).all() and (with_prefix == 1).any(axis=1).all()
    assert {*with_prefix[:, 2:].flat, *without.flat} <= {0, 1, 3, 7, 10}


def test_the_beam_width_changes_decoding_and_not_the_model(info, batch):
    narrow, wide = (GeneratorConfig(**SIZE | {"beam_width": width}) for width in (1, 2))
    assert fingerprint(narrow) == fingerprint(wide)
    for config in (narrow, wide):
        beams = predict(config.build(info, nnx.Rngs(0)), batch)
        assert beams["scores"].shape == (2, config.beam_width)


def test_regions_are_unordered(model, batch):
    turned = {name: batch[name][:, ::-1] for name in ("regions", "boxes", "region_mask")}
    assert loss(model, batch | turned) == pytest.approx(loss(model, batch), rel=1e-5)


@pytest.mark.parametrize("name", ["global_vector", "regions", "boxes", "labels"])
def test_the_image_counts_unless_it_is_absent(model, batch, name):
    other, absent = {name: batch[name][::-1]}, batch | {"has_image": np.zeros(2, bool)}
    assert loss(model, batch | other) != loss(model, batch)
    assert loss(model, absent | other) == loss(model, absent)


def test_a_blank_answer_and_a_filler_row_are_not_trained_on(model, batch):
    metrics = measure(model, batch)
    assert (metrics["loss"].weight, metrics["question_loss"].weight) == (5 + 3, 2 + 2)
    assert measure(model, batch | {"weight": np.float32([1, 0])})["loss"].weight == 5


@pytest.mark.parametrize("controls", [(), ("category",), ("prefix", "answers"), CONTROLS])
def test_only_the_chosen_controls_are_seen(info, batch, controls):
    model = GeneratorConfig(controls=controls, **SIZE).build(info, nnx.Rngs(0))
    seen = []
    for place, name in enumerate(CONTROLS):
        longer = np.insert(batch["inputs"], 2 * place, 11, axis=1)[:, :-1]
        if loss(model, batch | {"inputs": longer}) != loss(model, batch):
            seen.append(name)
    assert tuple(seen) == controls


def test_an_unknown_control_is_refused():
    with pytest.raises(InputError, match="unknown controls colour"):
        GeneratorConfig(controls=("colour",))


@pytest.mark.parametrize("causal", [False, True])
def test_position_buckets_are_t5s(causal):
    torch = pytest.importorskip("torch", reason="run `make oracle-install`")
    from transformers import T5Config
    from transformers.models.t5.modeling_t5 import T5Attention

    positions = RelativePositions(1, causal, nnx.Rngs(0))
    positions.table[...] = np.arange(32, dtype="f")[:, None] / 8
    ahead = torch.arange(150) - torch.arange(150)[:, None]
    theirs = T5Attention(T5Config(num_heads=1, is_decoder=causal), True, layer_idx=0)
    theirs.relative_attention_bias.weight.data = torch.arange(32.0)[:, None]
    expected = theirs.compute_bias(150, 150)[0, 0].detach().numpy()
    visible = ahead.numpy() <= (0 if causal else 150)
    np.testing.assert_array_equal(np.asarray(positions(150)[0])[visible], expected[visible])
