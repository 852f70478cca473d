import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

import crossvqa
from crossvqa.data.prepared import DataDir
from crossvqa.models import bert, objectives
from crossvqa.models.bert import Stream
from crossvqa.models.model import DataInfo
from crossvqa.models.vqa_transformer import TransformerConfig
from crossvqa.runtime.paths import Path
from crossvqa.training.mesh import Partitioning, shard_batch
from crossvqa.training.steps import overwrite

SMALL = TransformerConfig("vilbert", 16, 24, 2, 8, 4, 2, 2, 2)
SIZES = dict(vocab_size=14, hidden_size=16, intermediate_size=24, num_attention_heads=2)
ARCHITECTURES = ["visualbert", "lxmert", "vilbert"]
START = 12


def loaded(config, info, arrays):
    model = config.build(info, nnx.Rngs(0))
    nnx.update(model, overwrite({"all": nnx.state(model)}, dict(arrays))["all"])
    return model


def shaken(torch, model):
    """Fresh norms and biases are all alike, and would hide a mix-up."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model.eval(), {name: x.numpy() for name, x in model.state_dict().items()}


def their_inputs(torch, batch):
    def first(name, value):
        return torch.tensor(np.concatenate([value, batch[name]], axis=1))

    ids = first("inputs", np.full((2, 1), START))
    return dict(input_ids=ids, attention_mask=ids != 0), (
        first("regions", batch["global_vector"][:, None]).float(),
        first("boxes", np.tile([0, 0, 1, 1, 1], (2, 1, 1))).float()[..., :4],
        first("region_mask", np.ones((2, 1))).long(),
    )


def assert_same(model, batch, states, pooled):
    ours = model.encode(batch, batch["inputs"], None)
    np.testing.assert_allclose(ours.words, states.detach()[:, :10], atol=1e-5)
    np.testing.assert_allclose(ours.pooled, pooled.detach(), atol=1e-5)


def test_visualbert_is_transformers(oracle, info, batch):
    torch, transformers = oracle
    config = transformers.VisualBertConfig(**SIZES, num_hidden_layers=2, visual_embedding_dim=6)
    theirs, w = shaken(torch, transformers.VisualBertModel(config))
    ours = dataclasses.replace(SMALL, architecture="visualbert")
    arrays = dict(bert.rename_text_weights(w, [[n] for n in range(14)], ours))
    arrays |= bert.rename_dense(w, "embeddings.visual_projection", "encoder/region")
    arrays |= bert.rename_dense(w, "pooler.dense", "encoder/pool")
    # Theirs gives every region one position and one type, which our bias holds, and no box.
    constant = w["embeddings.visual_position_embeddings.weight"][0]
    constant = constant + w["embeddings.visual_token_type_embeddings.weight"][1]
    arrays["encoder/region/bias"] = arrays["encoder/region/bias"] + constant
    arrays["encoder/box/kernel"] = np.zeros((5, 16))
    text, (regions, _, mask) = their_inputs(torch, batch)
    output = theirs(**text, visual_embeds=regions, visual_attention_mask=mask)
    assert_same(loaded(ours, info, arrays), batch, output.last_hidden_state, output.pooler_output)


def test_lxmert_is_transformers(oracle, info, batch):
    torch, transformers = oracle
    depth = dict(l_layers=2, r_layers=2, x_layers=2)
    config = transformers.LxmertConfig(**SIZES, **depth, visual_feat_dim=6, num_qa_labels=7)
    whole, w = shaken(torch, transformers.LxmertForQuestionAnswering(config))
    w = {name.removeprefix("lxmert."): array for name, array in w.items()}
    ours = dataclasses.replace(SMALL, architecture="lxmert")
    arrays = dict(bert.rename_text_weights(w, [[n] for n in range(14)], ours))
    for theirs, part in (("visn", "region"), ("box", "box")):
        arrays |= bert.rename_dense(w, f"encoder.visn_fc.{theirs}_fc", f"encoder/{part}")
        arrays |= bert.rename_norm(
            w, f"encoder.visn_fc.{theirs}_layer_norm", f"encoder/{part}_norm"
        )
    for n in range(2):
        x, cross = f"encoder.x_layers.{n}", f"encoder/cross_layers/{n}"
        arrays |= bert.rename_layer(w, f"encoder.r_layers.{n}", f"encoder/image_layers/{n}")
        arrays |= bert.rename_attention(w, f"{x}.visual_attention", f"{cross}/cross", "att")
        for theirs, part in (("lang", "text"), ("visn", "image")):
            arrays |= bert.rename_attention(
                w, f"{x}.{theirs}_self_att", f"{cross}/{part}/attention"
            )
            halves = f"{x}.{theirs}_inter", f"{x}.{theirs}_output"
            arrays |= bert.rename_mlp(w, *halves, f"{cross}/{part}/mlp")
    arrays |= bert.rename_dense(w, "pooler.dense", "encoder/pool")
    arrays |= bert.rename_dense(w, "answer_head.logit_fc.0", "answer/hidden")
    arrays |= bert.rename_norm(w, "answer_head.logit_fc.2", "answer/norm")
    arrays |= bert.rename_dense(w, "answer_head.logit_fc.3", "answer/output")
    text, (regions, boxes, mask) = their_inputs(torch, batch)
    inputs = text | dict(visual_feats=regions, visual_pos=boxes, visual_attention_mask=mask)
    model, output = loaded(ours, info, arrays), whole.lxmert(**inputs)
    assert_same(model, batch, output.language_output, output.pooled_output)
    logits = model.answer(model.encode(batch, batch["inputs"], None).pooled)
    np.testing.assert_allclose(logits, whole(**inputs).question_answering_score.detach(), atol=1e-5)


def test_text_layers_from_bert_read_a_question_as_bert_does(downloads, oracle, data_dir):
    name = downloads("google-bert/bert-base-uncased")
    assert_reads_as_bert(
        oracle, data_dir, TransformerConfig("visualbert", text_layers=2, bert=name)
    )


def test_text_layers_from_a_random_bert_do_too(oracle, tiny_bert, data_dir):
    config = TransformerConfig("visualbert", 16, 32, 2, text_layers=2, bert=tiny_bert)
    assert_reads_as_bert(oracle, data_dir, config)


def assert_reads_as_bert(oracle, data_dir, config):
    _, transformers = oracle
    name, vocabulary = config.bert, DataDir(Path(data_dir)).vocabulary
    info = DataInfo.of(vocabulary, np.ones((2, 2, 4)))
    model, question = loaded(config, info, config.first_weights(vocabulary)), "what color is the?"
    inputs = transformers.AutoTokenizer.from_pretrained(name)(question, return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(name, num_hidden_layers=2)(**inputs)
    x = model.encoder.text_norm(model.words(vocabulary.encode([question], 6)))
    text = Stream(x, np.ones((1, 7), bool))
    for layer in model.encoder.text_layers:
        text = layer(text, None)
    np.testing.assert_allclose(text.x, theirs.last_hidden_state.detach(), atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_what_is_there_is_seen(architecture, info, batch):
    def changes(config, name, place):
        model, changed = config.build(info, nnx.Rngs(0)), batch[name].copy()
        changed[place] += 1
        before, after = (
            model.encode(b, batch["inputs"], None).words for b in (batch, batch | {name: changed})
        )
        return not np.allclose(before, after)

    config = dataclasses.replace(SMALL, architecture=architecture)
    assert changes(config, "regions", (1, 1)) and changes(config, "boxes", (1, 1))
    assert not changes(config, "regions", (1, 2))
    blind = dataclasses.replace(config, question_only=True)
    assert not any(changes(blind, name, 1) for name in ("regions", "boxes", "global_vector"))


@pytest.mark.parametrize("devices", [1, 8])
def test_hinges_worked_by_hand(devices):
    # Example 0's answer is the first. Of the others, 1 and 2 are within the margin and 3 is not;
    # 4 shares its image, 5 its question and 6 its answer; and 7 only fills the batch.
    logits = np.zeros((8, 2), "f")
    logits[:, 0], logits[1, 1] = [2, 1.5, 3, 0, 9, 9, 9, 9], 0.25
    batch = {
        "logits": logits,
        "row": np.array([0, 1, 2, 3, 0, 5, 6, 7]),
        "inputs": np.array([[n, 1] for n in (0, 1, 2, 3, 4, 0, 6, 7)]),
        "answer_ids": np.array([[1, 0], *[[2, 0]] * 5, [2, 1], [2, 0]]),
        "weight": np.array([1] * 7 + [0], "f"),
    }
    placed = shard_batch(batch, 8, Partitioning(num_devices=devices).build_mesh())
    assert len(placed["logits"].sharding.device_set) == devices
    found = jax.jit(lambda b: objectives.compute_hinges(b["logits"], b, 1.0, 64))(placed)
    assert found[0].tolist() == [0.5, 2, 0, 0, 0, 0, 0]
    assert found[1].tolist() == [0, 0, 0, 0, 0, 0, 0.75]
    totals = {
        name: loss(found, axis=1)[:2].tolist() for name, loss in objectives.HINGE_LOSSES.items()
    }
    assert totals == {"sum": [2.5, 0.75], "max": [2, 0.75]}
    assert objectives.compute_hinges(logits, batch, 1.0, 1)[0].tolist() == [0.5]


@pytest.mark.parametrize(
    ("name", "millions"), [("visualbert", 85), ("lxmert", 182), ("vilbert", 247)]
)
@pytest.mark.slow
def test_the_published_sizes_lower_for_32_cores(name, millions):
    settings = ["BATCH_SIZE = 512", "TransformerConfig.contrastive = 'sum'"]
    plan = crossvqa.plan("v3-32", [f"models/{name}_paper.gin"], settings)
    assert plan["mesh"] == {"data": 32, "model": 1}
    # The layers alone, counted from their sizes. Embeddings and heads add the rest.
    assert millions < plan["parameters"] / 1e6 < millions + 35
