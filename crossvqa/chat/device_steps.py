"""The compiled steps of a `flax:` model: reading prompts, scoring tokens and writing replies.

A token's keys and values take one slot of a store, and so does its last layer's output. The steps
find all that they need there, so only token ids and log probabilities come back to the host. Slots
lie in pages that are a TPU's tile high, and attention fetches whole pages.

Each data-parallel group of devices has its own row B of the store and of every argument. S is a
row's slots and P its pages. Tokens attend in N blocks, each to only the pages that it needs.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from crossvqa.architectures.interface import DecoderSize
from crossvqa.chat.interface import TEMPERATURE, TOP_K
from crossvqa.chat.stacked_decoder import StackedDecoder
from crossvqa.models.beam_search import top_k
from crossvqa.models.decoder import KeysValues, OuterLayers, View, make_views
from crossvqa.training.mesh import AnyMesh, count_device_bytes, shard_by_example

PAGE = 16
# Padding writes here, and its page is never given out.
SPARE_SLOT = 0
# The most steps of one call that writes. After the fewest, it returns once half its replies are
# whole, so that the rest can go on as a smaller batch.
MAX_STEPS, _MIN_STEPS = 16, 8
MIN_REPLIES = 8


class Store(NamedTuple):
    """What is kept of each slot. W is 2·G·E, which for the published sizes fills a TPU's lanes."""

    keys_values: Float[Array, "B L P 16 W"]
    outputs: Float[Array, "B S D"]


class Layout(NamedTuple):
    """Whose each slot is. Turns are numbered so that those which share a slot follow each other.

    Attributes:
        reach: The last position that the slot's token attends to.
        first, last: The turns that share it.
    """

    positions: Int[Array, "B S"]
    reach: Int[Array, "B S"]
    first: Int[Array, "B S"]
    last: Int[Array, "B S"]


class Prompts(NamedTuple):
    """Tokens to read. Where a piece is negative, the token is one of an image's vectors."""

    pieces: Int[Array, "B T"]
    vectors: Float[Array, "B T D"]
    slots: Int[Array, "B T"]
    pages: Int[Array, "B N M"]


class Replies(NamedTuple):
    """R replies to go on with.

    Attributes:
        slots: That of the last token read, and then those for the tokens to come.
        written, left: How many tokens it has, and how many more it may have.
        seeds: With `written` they alone decide a draw, so the batch and the devices do not.
        endings: The bit that is set in `ending_bits` for each token that ends it.
    """

    slots: Int[Array, "B R steps"]
    written: Int[Array, "B R"]
    left: Int[Array, "B R"]
    is_drawn: Bool[Array, "B R"]
    seeds: UInt32[Array, "B R 2"]
    endings: UInt32[Array, "B R"]
    pages: Int[Array, "B N M"]


class Written(NamedTuple):
    """The first `counts` of each reply's `tokens` are new, and have these log probabilities."""

    tokens: Int[Array, "B R steps"]
    log_p: Float[Array, "B R steps"]
    counts: Int[Array, "B R"]
    has_ended: Bool[Array, "B R"]


def describe_store(size: DecoderSize, dtype: Any, mesh: AnyMesh, num_pages: int) -> Store:
    """Returns a store of shapes. Devices that divide the weights divide the key heads too."""
    rows, width = mesh.shape["data"], 2 * size.num_key_heads * size.head_width
    heads = None if size.num_key_heads % mesh.shape["model"] else "model"
    by_head = jax.NamedSharding(mesh, jax.P("data", None, None, None, heads))
    shapes: Any = (
        jax.ShapeDtypeStruct(
            (rows, size.num_layers, num_pages, PAGE, width), dtype, sharding=by_head
        ),
        jax.ShapeDtypeStruct(
            (rows, num_pages * PAGE, size.width), np.float32, sharding=shard_by_example(mesh)
        ),
    )
    return Store(*shapes)


def count_step_bytes(decoder: StackedDecoder, store: Store, pages: int) -> int:
    """Returns the least that a step reads on one device, if its blocks see so many pages."""
    unread = () if decoder.ends.size.variant.ties_output else decoder.ends.table
    a_page = count_device_bytes(store.keys_values) // store.keys_values.shape[2]
    return count_device_bytes(decoder) - count_device_bytes(unread) + pages * a_page


@functools.partial(jax.jit, donate_argnames="store", static_argnames="mesh")
def read_prompts(
    decoder: StackedDecoder, store: Store, layout: Layout, prompts: Prompts, mesh: AnyMesh
) -> Store:
    """Returns the store with the tokens' slots filled."""
    words = decoder.ends.embed(jnp.maximum(prompts.pieces, 0))
    x = jnp.where(prompts.pieces[..., None] < 0, prompts.vectors, words)
    return _run_layers(decoder, store, layout, x, prompts.slots, prompts.pages, mesh)


@jax.jit
def score_tokens(
    ends: OuterLayers, store: Store, slots: Int[Array, "B T"], tokens: Int[Array, "B T"]
) -> Float[Array, "B T"]:
    """Returns the log probability that each token follows the one in its slot."""
    log_p = jax.nn.log_softmax(ends.logits(_look_up(store.outputs, slots)))
    return jnp.take_along_axis(log_p, tokens[..., None], -1)[..., 0]


@functools.partial(jax.jit, donate_argnames="store", static_argnames="mesh")
def write_replies(
    decoder: StackedDecoder,
    store: Store,
    layout: Layout,
    replies: Replies,
    ending_bits: UInt32[Array, " V"],
    mesh: AnyMesh,
) -> tuple[Store, Written]:
    """Adds up to `MAX_STEPS` tokens to each reply, and one more if that makes it whole."""
    count = replies.left.shape[1]

    def is_live(new: Written) -> Array:
        return ~new.has_ended & (new.counts < replies.left)

    def choose(step: Array, store: Store, new: Written) -> Written:
        logits = decoder.ends.logits(_look_up(store.outputs, replies.slots[..., step]))
        tokens, log_p = _choose_tokens(logits, replies, step)
        is_end = (ending_bits[tokens] & replies.endings) > 0
        return Written(
            tokens=new.tokens.at[..., step].set(tokens),
            log_p=new.log_p.at[..., step].set(log_p),
            counts=new.counts + is_live(new),
            has_ended=new.has_ended | (is_live(new) & is_end),
        )

    def goes_on(state: tuple[Array, Store, Written]) -> Array:
        step, _, new = state
        enough = jnp.where((step >= _MIN_STEPS) & (count > MIN_REPLIES), count // 2, 0)
        return (step < MAX_STEPS) & (is_live(new).sum(axis=1).max() > enough)

    def advance(state: tuple[Array, Store, Written]) -> tuple[Array, Store, Written]:
        step, store, new = state
        slots = jnp.where(is_live(new), replies.slots[..., step + 1], SPARE_SLOT)
        x = decoder.ends.embed(new.tokens[..., step])
        store = _run_layers(decoder, store, layout, x, slots, replies.pages, mesh)
        return step + 1, store, choose(step + 1, store, new)

    zeros, step = jnp.zeros_like(replies.slots), jnp.int32(0)
    blank = Written(zeros, zeros.astype(jnp.float32), zeros[..., 0], zeros[..., 0].astype(bool))
    _, store, new = jax.lax.while_loop(goes_on, advance, (step, store, choose(step, store, blank)))
    # A live reply's newest token has not been read, so the next call chooses it again.
    return store, new._replace(counts=new.counts - is_live(new))


def _choose_tokens(
    logits: Float[Array, "B R V"], replies: Replies, step: Array
) -> tuple[Int[Array, "B R"], Float[Array, "B R"]]:
    """Returns each reply's likeliest token, or one drawn among the likeliest, and its log p."""

    def draw_noise(seed: Array, written: Array) -> Array:
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        return jax.random.gumbel(jax.random.fold_in(key, written + step), (TOP_K,))

    best, tokens = (x.reshape(*logits.shape[:2], -1) for x in top_k(_join_rows(logits), TOP_K))
    noise = jax.vmap(jax.vmap(draw_noise))(replies.seeds, replies.written)
    ranks = jnp.argmax(best / TEMPERATURE + noise * replies.is_drawn[..., None], -1, keepdims=True)
    token, logit = (jnp.take_along_axis(x, ranks, -1)[..., 0] for x in (tokens, best))
    return token, logit - jax.nn.logsumexp(logits, axis=-1)


def _run_layers(
    decoder: StackedDecoder,
    store: Store,
    layout: Layout,
    x: Float[Array, "B T D"],
    slots: Int[Array, "B T"],
    pages: Int[Array, "B N M"],
    mesh: AnyMesh,
) -> Store:
    """All tokens write before any attends, so a token may follow one of the same call."""
    size, blocks = decoder.ends.size, len(pages) * pages.shape[1]
    views = _make_views(size, layout, slots.reshape(*pages.shape[:2], -1), pages)

    def run_layer(state: tuple[Array, Array], each: Any) -> tuple[tuple[Array, Array], None]:
        (x, stored), (number, is_local) = state, each
        layer = decoder.take_layer(number)
        view = jax.tree.map(functools.partial(jnp.where, is_local), views[-1], views[0])
        queries, own = layer.project(x, view)
        new = jnp.stack(own, axis=3).swapaxes(1, 2).reshape(*slots.shape, -1)
        stored = jax.vmap(lambda row, at, new: row.at[number, at // PAGE, at % PAGE].set(new))(
            stored, slots, new
        )
        seen = jax.vmap(lambda row, at: row[number, at])(stored, pages)
        seen = seen.reshape(blocks, -1, size.num_key_heads, 2, size.head_width)
        return (layer(x, queries, KeysValues(*seen.transpose(3, 0, 2, 1, 4)), view), stored), None

    layers = np.arange(size.num_layers), np.array(size.list_local_layers())
    first = x.reshape(blocks, -1, size.width), store.keys_values
    (last, keys_values), _ = jax.lax.scan(run_layer, first, layers)
    outputs = jax.vmap(lambda row, at, new: row.at[at].set(new))(
        store.outputs, slots, last.reshape(x.shape)
    )
    shardings = jax.tree.map(lambda x: x.sharding, describe_store(size, x.dtype, mesh, 1))
    return jax.lax.with_sharding_constraint(Store(keys_values, outputs), shardings)


def _make_views(
    size: DecoderSize, layout: Layout, slots: Int[Array, "B N T"], pages: Int[Array, "B N M"]
) -> list[View]:
    """A token sees the slots of its own turn, as far as its reach."""
    in_pages = (pages[..., None] * PAGE + jnp.arange(PAGE)).reshape(*pages.shape[:2], -1)
    own, seen = (Layout(*(_join_rows(_look_up(x, at)) for x in layout)) for at in (slots, in_pages))
    turn = own.first[..., None]
    sees = (seen.first[:, None] <= turn) & (turn <= seen.last[:, None])
    sees &= seen.positions[:, None] <= own.reach[..., None]
    return make_views(size, own.positions, seen.positions, sees)


def _look_up(rows: Array, slots: Array) -> Array:
    return jax.vmap(lambda row, at: row[at])(rows, slots)


def _join_rows(x: Array) -> Array:
    return x.reshape(-1, *x.shape[2:])
