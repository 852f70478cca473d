"""Published weights in the generator, against transformers."""

import jax
import numpy as np
import pytest
from flax import nnx

from crossvqa import InputError
from crossvqa.models.generator import GeneratorConfig
from crossvqa.models.model import DataInfo
from crossvqa.text.vocabulary import TrainingText, VocabularySizes, train_vocabulary
from crossvqa.training.steps import overwrite, split

T5, FLAN = "google-t5/t5-small", "google/flan-t5-small"
SIZES = {
    T5: dict(mlp_width=2048),
    FLAN: dict(num_heads=6, head_width=64, num_layers=8, gated=True),
}
PROMPTS = [
    "translate English to German: The dog sleeps.",
    "translate English to French: Thank you very much, my friend.",
    "question: What color is the bus? context: A red bus stands by a tree.",
]

TINY = dict(width=16, mlp_width=32, head_width=4, num_heads=2, num_layers=2)


def vocabulary_of(name):
    return train_vocabulary([TrainingText("a", "Why?", ["so"])], VocabularySizes(), {}, name)


@pytest.mark.parametrize("name", SIZES)
def test_published_logits_and_beams_match_transformers(downloads, oracle, name):
    assert_matches_transformers(oracle, downloads(name), SIZES[name])


@pytest.mark.parametrize("gated", [False, True])
def test_random_logits_match_transformers(oracle, tiny_t5, gated):
    assert_matches_transformers(oracle, tiny_t5[gated], TINY | {"gated": gated}, is_trained=False)


def assert_matches_transformers(oracle, name, sizes, is_trained=True):
    torch, transformers = oracle
    vocabulary = vocabulary_of(name)
    config = GeneratorConfig(pretrained=name, beam_alpha=0.0, whole_vocabulary=True, **sizes)
    info = DataInfo.of(vocabulary, np.ones((2, 2, 4), "f"))
    graph, *shapes = jax.eval_shape(lambda: split(config.build(info, nnx.Rngs(0))))
    blank = jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), shapes)
    parts = overwrite(dict(enumerate(blank)), config.first_weights(vocabulary))

    @jax.jit
    def ours(model, tokens, previous):
        mask = tokens != 0
        memories = model.decoder.remember(model.encoder(model.tokens(tokens), mask, 0, None))
        states = model.decoder(model.tokens(previous), memories, mask, None)
        beams = model.search(model.tokens(tokens), mask, 0, tokens[:, :0], 16)
        return (model.output or model.tokens).attend(states), beams

    given = transformers.AutoTokenizer.from_pretrained(name)(PROMPTS, padding=True)
    tokens = vocabulary.encode(PROMPTS, len(given.input_ids[0]))
    assert tokens.tolist() == given.input_ids
    model = transformers.T5ForConditionalGeneration.from_pretrained(name)
    inputs = {key: torch.tensor(value) for key, value in given.items()}
    written = model.generate(**inputs, num_beams=5, length_penalty=0.0, max_new_tokens=16)
    with torch.no_grad():
        expected = model(**inputs, decoder_input_ids=written).logits

    logits, beams = ours(nnx.merge(graph, *parts.values()), tokens, written.numpy())
    np.testing.assert_allclose(logits, expected, atol=2e-3)
    if not is_trained:  # It ends no sentence, and an unfinished beam has no one right answer.
        return
    texts = [vocabulary.decode(row) for row in beams.tokens[:, 0]]
    assert texts == [vocabulary.decode(row[1:]) for row in written] and all(texts)


def test_the_delimiters_are_the_first_two_sentinels(downloads):
    vocabulary = vocabulary_of(T5)
    [tokens] = vocabulary.encode([text := "why?<sep> red<dsep> dark red"], 12)
    assert [token for token in tokens if token >= 32000] == [32099, 32098]
    assert vocabulary.decode(tokens) == text


def test_other_sizes_or_pieces_are_refused(tiny_t5):
    name, narrow = tiny_t5[False], TINY | {"mlp_width": 8}
    with pytest.raises(InputError, match="GeneratorConfig with mlp_width = 32"):
        GeneratorConfig(pretrained=name, **narrow).first_weights(vocabulary_of(name))
    with pytest.raises(InputError, match=f"pieces_from={name}"):
        GeneratorConfig(pretrained=name, **TINY).first_weights(vocabulary_of(None))
