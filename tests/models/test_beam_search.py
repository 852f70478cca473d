import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from crossvqa.models.beam_search import Start, beam_search

VOCABULARY, LENGTH, EOS, STATES = 4, 4, 1, 997


def toy_tables(seed, items):
    """Logits for a hash of the whole history, so that a cache which loses its beam shows."""
    return 2 * np.random.default_rng(seed).normal(size=(items, STATES, VOCABULARY)).astype("f")


def search(tables, width, alpha=0.6, length=LENGTH, grow=None):
    def step(tokens, steps, ancestors, cache):
        tables, states = cache
        states = jnp.take_along_axis(states, ancestors[:, :, steps - 1], axis=1)
        states = (states * 5 + tokens + 1) % STATES
        return jax.vmap(lambda table, s: table[s])(tables, states), (tables, states)

    size = len(tables)
    cache = jnp.asarray(tables), jnp.ones((size, width), jnp.int32)
    start = Start(jnp.zeros((size, length), jnp.int32), jnp.zeros(size), tables[:, 1])
    run = jax.jit(
        lambda cache: beam_search(step, cache, start, width=width, alpha=alpha, grow=grow)
    )
    return jax.device_get(run(cache))


def brute_force(table, alpha):
    log_p = np.asarray(jax.nn.log_softmax(table))
    found = []
    for length in range(1, LENGTH + 1):
        for body in itertools.product([0, 2, 3], repeat=length - 1):
            state, total = 1, 0.0
            for token in (*body, EOS):
                total += log_p[state, token]
                state = (state * 5 + token + 1) % STATES
            padded = [*body, EOS] + [0] * (LENGTH - length)
            found.append((total / ((5 + length) / 6) ** alpha, padded))
    return sorted(found, reverse=True)


@pytest.mark.parametrize("alpha", [0.0, 0.6, 2.0])
def test_a_wide_enough_beam_equals_brute_force(alpha):
    tables = toy_tables(0, items=6)
    beams = search(tables, width=54, alpha=alpha)  # Its 108 candidates are all that exist.
    for table, tokens, scores in zip(tables, *beams, strict=True):
        expected_scores, expected_tokens = zip(*brute_force(table, alpha), strict=True)
        assert tokens[:40].tolist() == list(expected_tokens)
        np.testing.assert_allclose(scores[:40], expected_scores, rtol=1e-5)
        # Only 40 sequences exist. The other slots are marked empty, not filled.
        assert np.all(scores[40:] == -np.inf) and not tokens[40:].any()


def test_a_narrow_beam_scores_its_sequences_as_brute_force_does():
    tables = toy_tables(1, items=6)
    for table, tokens, scores in zip(tables, *search(tables, width=3), strict=True):
        exact = {tuple(sequence): score for score, sequence in brute_force(table, 0.6)}
        np.testing.assert_allclose(scores, [exact[tuple(row)] for row in tokens], rtol=1e-5)


def test_a_batch_equals_its_items_alone():
    tables = toy_tables(2, items=33)  # Enough for the slow ones to go on alone, twice.
    tables[..., EOS] += np.linspace(8, -3, 33)[:, None]
    together = search(tables, width=5, length=12)
    assert len(set((together.tokens[:, -1] != 0).sum(axis=1))) > 2
    for index in (0, 20, 32):
        alone = search(tables[index : index + 1], width=5, length=12)
        np.testing.assert_array_equal(together.tokens[index], alone.tokens[0])
        np.testing.assert_allclose(together.scores[index], alone.scores[0], rtol=1e-6)


@pytest.mark.parametrize("slow", [3, 20, 65])  # They go on in a batch of 8, one of 32, or three.
def test_a_cache_that_grows_changes_no_beam(slow):
    tables, rooms = toy_tables(5, items=65), []
    tables[..., EOS] += np.where(np.random.default_rng(0).permutation(65) < slow, -np.inf, 9)[
        :, None
    ]

    def grow(cache, room):
        rooms.append(room)
        return cache

    grown, plain = (search(tables, width=2, length=12, grow=one) for one in (grow, None))
    assert (rooms[0], rooms[-1]) == (2 * 6, 2 * 12)
    assert plain.tokens[..., 8:].any(axis=(1, 2)).sum() == slow
    np.testing.assert_array_equal(grown.tokens, plain.tokens)
    np.testing.assert_allclose(grown.scores, plain.scores, rtol=1e-6)


def test_blocks_lose_none_of_the_best_tokens():
    logits = np.random.default_rng(4).normal(size=(3, 3000)).astype("f")
    logits[0, 130:136] += 5  # All in one block.
    logits[:, EOS] = -np.inf
    only_eos = jnp.where(jnp.arange(3000) == EOS, 0, jnp.full((3, 4, 3000), -jnp.inf))
    start = Start(jnp.zeros((3, 2), jnp.int32), jnp.zeros(3), logits)
    beams = beam_search(lambda *_: (only_eos, None), None, start, width=4, alpha=0)
    np.testing.assert_array_equal(beams.tokens[..., 0], np.argsort(-logits)[:, :4])


def test_a_sequence_that_never_ends_has_no_score():
    tables = toy_tables(3, items=1)
    tables[..., EOS] = -np.inf
    beams = search(tables, width=2)
    assert np.all(beams.scores == -np.inf) and beams.tokens.any() and EOS not in beams.tokens
