"""A `flax:` model's real steps, lowered for a TPU that is not there, and what they would take."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from crossvqa.architectures import published
from crossvqa.chat import device_steps, pool
from crossvqa.chat.stacked_decoder import describe_decoder
from crossvqa.pods.lowering import lower_for_tpu
from crossvqa.text.chat_format import ChatFormat
from crossvqa.training.mesh import AnyMesh, count_device_bytes, shard_by_example
from crossvqa.training.monitor import count_flops
from crossvqa.vision.vlm_tower import build_abstract_tower

# A usual step: its replies, how many of them share an image, and their tokens after it.
_REPLIES, _REPLIES_AN_IMAGE, _PROMPT = 64, 2, 96


@dataclasses.dataclass(frozen=True)
class ChatCosts:
    """What a model takes of one host. Each row of its mesh has a whole copy.

    Attributes:
        weight_bytes, pool_bytes: On one device.
        slots: The tokens whose keys and values a row holds.
        tile_side, tile_flops, head_tokens: Of an image that is seen as one tile.
        reading_tokens, reading_flops: Of one call that reads prompts, in one row.
        writing_replies, writing_flops: Of one step that adds a token to each reply, in one row.
        writing_bytes: What that step reads of one device's memory.
    """

    parameters: int
    weight_bytes: int
    pool_bytes: int
    slots: int
    tile_side: int
    tile_flops: int
    head_tokens: int
    reading_tokens: int
    reading_flops: int
    writing_replies: int
    writing_flops: int
    writing_bytes: int


def measure_chat_model(name: str, mesh: AnyMesh, device_memory: int) -> ChatCosts:
    """Lowers a model's steps for one host's mesh. It reads the settings, and not the weights."""
    with published.open_model(name) as model:
        tower, encode = build_abstract_tower(model, jnp.bfloat16, mesh)
        head = len(ChatFormat(model).head())
    size, rows, tokens = model.decoder, mesh.shape["data"], pool.READING_COUNTS[-1]
    decoder = describe_decoder(size, jnp.bfloat16, mesh)
    store = pool.size_store(decoder, mesh, device_memory)
    slots, pages = store.outputs.shape[1], -(-(head + _PROMPT) // device_steps.PAGE)
    visible = pages * pool.WRITING_BLOCK // _REPLIES_AN_IMAGE
    layout, prompts, replies = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=shard_by_example(mesh)),
        (
            device_steps.Layout(*np.zeros((4, rows, slots), np.int32)),
            pool.make_blank_prompts(rows, tokens, 2 * pages, size.width),
            pool.make_blank_replies(rows, _REPLIES, visible),
        ),
    )
    endings = jax.ShapeDtypeStruct((size.num_pieces,), np.uint32)
    read = device_steps.read_prompts.trace(decoder, store, layout, prompts, mesh)
    write = device_steps.write_replies.trace(decoder, store, layout, replies, endings, mesh)
    for step in (encode, read, write):
        lower_for_tpu(step)
    tiles, side, *_ = encode.in_avals[0][1].shape
    one_step = count_flops(write.jaxpr.jaxpr, 1) - count_flops(write.jaxpr.jaxpr, 0)
    return ChatCosts(
        parameters=sum(x.size for x in jax.tree.leaves((tower, decoder))),
        weight_bytes=count_device_bytes((tower, decoder)),
        pool_bytes=count_device_bytes(store),
        slots=slots,
        tile_side=side,
        tile_flops=count_flops(encode.jaxpr.jaxpr) // tiles,
        head_tokens=head,
        reading_tokens=tokens,
        reading_flops=count_flops(read.jaxpr.jaxpr) // rows,
        writing_replies=_REPLIES,
        writing_flops=one_step // rows,
        writing_bytes=device_steps.count_step_bytes(decoder, store, replies.pages.size // rows),
    )
