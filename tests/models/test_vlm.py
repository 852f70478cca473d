import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pytest
from flax import nnx
from PIL import Image
from tiny_models import GEMMA_SIZES, VLM_SIZES

from crossvqa import InputError
from crossvqa.data.feature_store import RowLayout
from crossvqa.models.decoder import OuterLayers
from crossvqa.models.model import DataInfo
from crossvqa.models.vlm import VlmAnswererConfig, VlmGeneratorConfig
from crossvqa.runtime import storage
from crossvqa.text.pieces import EOS_ID, PAD_ID
from crossvqa.text.questions import Controls
from crossvqa.text.vocabulary import TrainingText, VocabularySizes, train_vocabulary
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Learner, Training, overwrite, split
from crossvqa.vision.vlm_tower import VlmTower

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
PAIRS = [
    "what color?<sep> red<dsep> blue",
    "is the circle red?<sep> no",
    "how many?<sep>",
    "é<sep> 2",
]


class Family(NamedTuple):
    folder: str
    sizes: dict
    turn: str
    end: str


@pytest.fixture(scope="module", params=["smolvlm", "gemma3"])
def family(request):
    folder = request.getfixturevalue(f"tiny_{request.param}")
    if request.param == "gemma3":
        turn = "<bos><start_of_turn>user\n<start_of_image>{}<end_of_turn>\n<start_of_turn>model\n"
        return Family(folder, GEMMA_SIZES, turn, "<end_of_turn>")
    turn = "<|im_start|>user:<image>{}<end_of_utterance>\nreply:"
    return Family(folder, VLM_SIZES, turn, "<end_of_utterance>")


@pytest.fixture(scope="module")
def vocabulary(family):
    texts = [TrainingText(style, "What color?", ["red"]) for style in "ab"]
    return train_vocabulary(texts, VocabularySizes(), {}, family.folder)


@pytest.fixture(scope="module")
def batch(family, vocabulary):
    layout = RowLayout(32, 4)
    rows = np.stack([layout.pack(one) for one in VlmTower(family.folder, 32, 4).featurize(PIXELS)])
    controls = [
        Controls(p, "color", ("red",)).to_text() for p in ("what color", "is the", "how", "")
    ]
    return layout.unpack(rows) | {
        "image": rows,
        "inputs": vocabulary.encode(controls, 16),
        "targets": vocabulary.encode(PAIRS, 12),
        "style": np.array([0, 1, 0, -1]),
        "weight": np.ones(4),
    }


def info(vocabulary):
    return DataInfo.of(vocabulary, np.ones((2, 2, 32), "f"))


def started(config, vocabulary):
    graph, *parts = split(config.build(info(vocabulary), nnx.Rngs(0)))
    return nnx.merge(
        graph, *overwrite(dict(enumerate(parts)), config.first_weights(vocabulary)).values()
    )


def test_pairs_pass_through_the_models_own_tokens(oracle, family, vocabulary):
    assert [vocabulary.decode(row) for row in vocabulary.encode(PAIRS, 24)] == PAIRS
    tokenizer, pieces = oracle[1].AutoTokenizer.from_pretrained(family.folder), vocabulary.tokenizer
    ours = pieces.order[vocabulary.encode(PAIRS[1:2], 24)[0]]
    theirs = tokenizer.encode(f" is the circle red?\n no{family.end}")
    assert ours.tolist() == theirs + [tokenizer.pad_token_id] * (24 - len(theirs))
    assert min(pieces.encode(f'!"# {family.end} <pad>')) > 2


def test_the_untuned_answerer_has_transformers_logits(oracle, family, vocabulary, batch):
    torch, transformers = oracle
    model = started(VlmAnswererConfig(family.folder, **family.sizes), vocabulary)
    texts = {"inputs": ["what color?"] * 4, "targets": ["red circle"] * 4}
    ours = model.logits(batch | {k: vocabulary.encode(v, 9) for k, v in texts.items()}, None)
    options = {"do_image_splitting": False, "do_resize": False}
    processor = transformers.AutoProcessor.from_pretrained(family.folder, **options)
    text = family.turn.format(" what color?") + " red circle"
    count, order = len(vocabulary.tokenizer.encode("red circle")) + 1, vocabulary.tokenizer.order
    inputs = processor([Image.fromarray(PIXELS[2])], text, return_tensors="pt")
    peer = transformers.AutoModelForImageTextToText.from_pretrained(family.folder, dtype="float32")
    with torch.inference_mode():
        theirs = peer(**inputs).logits[0, -count:].numpy()
    # The features are stored in 16 bits.
    np.testing.assert_allclose(ours[2, :count, : len(order)], theirs[:, order], atol=5e-3)


def test_a_beams_score_is_that_of_its_tokens_read_whole(family, vocabulary, batch, monkeypatch):
    config = VlmGeneratorConfig(family.folder, **family.sizes, beam_width=3, beam_alpha=0)
    model = started(config, vocabulary)
    # Among a dozen tokens, beams soon meet EOS.
    logits, is_likely = OuterLayers.logits, np.isin(np.arange(512), [EOS_ID, *range(300, 311)])
    monkeypatch.setattr(OuterLayers, "logits", lambda *x: np.where(is_likely, 0, -30) + logits(*x))
    beams = jax.jit(type(model).predict)(model, batch)
    assert (beams["tokens"][0, 0, :2] == vocabulary.encode(["what color"], 2)).all()
    is_whole = np.isfinite(beams["scores"])
    assert ((beams["tokens"] != PAD_ID).sum(axis=-1)[is_whole] > 4).sum() >= 3
    for k in range(3):
        tokens = beams["tokens"][:, k]
        log_p = jax.nn.log_softmax(model.logits(batch | {"targets": tokens}, None))
        own = np.take_along_axis(log_p, tokens[..., None], -1)[..., 0].sum(
            1, where=tokens != PAD_ID
        )
        np.testing.assert_allclose(
            beams["scores"][is_whole[:, k], k], own[is_whole[:, k]], atol=1e-3
        )


def test_it_reads_the_style_the_image_and_only_its_own_controls(family, vocabulary, batch):
    def changes(controls, **other):
        model = started(
            VlmGeneratorConfig(family.folder, **family.sizes, controls=controls), vocabulary
        )
        before, after = (model.logits(one, None)[0] for one in (batch, batch | other))
        return not np.allclose(before, after, atol=1e-4)

    green = vocabulary.encode([Controls("what color", "color", ("green",)).to_text()] * 4, 16)
    assert not changes(("prefix", "category"), inputs=green)
    assert changes(("answers",), inputs=green)
    assert changes((), style=np.ones(4, int)) and changes((), has_image=np.zeros(4, bool))


@pytest.mark.parametrize("rank", [2, None])
def test_lora_changes_no_published_weight_and_any_mesh_learns_alike(
    family, vocabulary, batch, rank
):
    config = VlmGeneratorConfig(family.folder, rank, **family.sizes)
    published, features = config.first_weights(vocabulary), ("image", *config.features)

    def trained(config, partitioning):
        training, mesh = Training(config, 20, 4, learning_rate=1e-2), partitioning.build_mesh()
        learner = Learner(training, info(vocabulary), mesh, partitioning.fully_sharded)
        state, losses = learner.initial_state(), []
        state = state._replace(
            **overwrite(dict(zip(state._fields, state[:2], strict=False)), published)
        )
        for step in range(12):
            inputs = {name: batch[name] for name in features}
            state, metrics, _ = learner.step(state, inputs, None, step, np.zeros(8, bool))
            losses.append(float(metrics["loss"].total / metrics["loss"].weight))
        return losses, np.asarray(learner.model(state).decoder.layers[1].gate.kernel[...])

    losses, kernel = trained(config, Partitioning(num_devices=1))
    assert losses[-1] < 0.9 * losses[0]
    assert np.array_equal(kernel, published["decoder/layers/1/gate/kernel"]) == bool(rank)
    sharded, _ = trained(dataclasses.replace(config, rematerialize=True), Partitioning(2, True))
    assert sharded == pytest.approx(losses, rel=1e-3)


def test_other_sizes_pieces_or_features_are_refused(family, vocabulary):
    config = VlmGeneratorConfig(family.folder, **family.sizes | {"width": 64, "architecture": None})
    needed = "width = 32" + (", architecture = 'gemma3'" if "window" in family.sizes else "")
    with pytest.raises(InputError, match=f"needs VlmGeneratorConfig to have {needed}$"):
        config.first_weights(vocabulary)
    own = train_vocabulary([TrainingText("a", "What?", ["red"])], VocabularySizes(), {})
    with pytest.raises(InputError, match=r"word pieces are not those of .* same model file"):
        config.build(info(own), nnx.Rngs(0))
    with pytest.raises(InputError, match="features are not those of"):
        config.check_featurizer({"type": "owl_vit"})


def test_a_smolvlms_stored_settings_have_no_field_of_another_architecture():
    """Or its checkpoints would be taken for another network's."""
    assert list(storage.describe(VlmAnswererConfig()))[-2:] == ["norm_epsilon", "question_only"]
