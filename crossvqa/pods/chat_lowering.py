"""A `flax:` model's real steps, lowered for a TPU that is not there, and what they would take."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from crossvqa.chat import pool
from crossvqa.chat.flax_model import build_abstract_decoder
from crossvqa.models.llama import read_size
from crossvqa.pods.lowering import count_device_bytes, lower_for_tpu
from crossvqa.runtime import smolvlm
from crossvqa.training.mesh import AnyMesh, shard_by_example
from crossvqa.training.monitor import count_flops
from crossvqa.vision.smolvlm import build_abstract_tower

# The template's tokens around an image's vectors.
_AROUND_IMAGE = 7
_VISIBLE = 1024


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
    with smolvlm.open_files(name) as files:
        size, (tower, encode) = read_size(files), build_abstract_tower(files, jnp.bfloat16, mesh)
    decoder = build_abstract_decoder(size, jnp.bfloat16, mesh)
    stored = pool.compute_layer_shape(size, jnp.bfloat16, mesh, device_memory // pool.MEMORY_PARTS)
    lower_for_tpu(encode)
    rows, (tiles, side, *_) = mesh.shape["data"], encode.in_avals[0][1].shape
    reading, writing = (
        _count_chat_flops(decoder, stored, count, block, mesh) // rows
        for count, block in ((pool.COUNTS[-1], pool.READING_BLOCK), (64, pool.WRITING_BLOCK))
    )
    return ChatCosts(
        parameters=sum(x.size for x in jax.tree.leaves((tower, decoder))),
        weight_bytes=count_device_bytes((tower, decoder)),
        pool_bytes=size.num_layers * count_device_bytes(stored),
        slots=stored.shape[1],
        tile_side=side,
        tile_flops=count_flops(encode.jaxpr.jaxpr) // tiles,
        head_tokens=encode.out_info.shape[1] + _AROUND_IMAGE,
        reading_tokens=pool.COUNTS[-1],
        reading_flops=reading,
        writing_replies=64,
        writing_flops=writing,
        writing_bytes=count_device_bytes(decoder),
    )


def _count_chat_flops(decoder: Any, stored: Any, count: int, block: int, mesh: AnyMesh) -> int:
    """Lowers one call of `Pool.read`, and the scoring of a token in each of its blocks."""

    def shard(arrays: Any) -> Any:
        def place(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=shard_by_example(mesh))

        return jax.tree.map(place, arrays)

    ends, rows = decoder.ends, mesh.shape["data"]
    call = shard(pool.make_blank_call(rows, count, block, _VISIBLE, ends.size.width))
    embed = pool.embed.trace(ends, call)
    x, turns = embed.out_info
    through = pool.run_layer.trace(decoder.layers[0], stored, shard(x), turns, call, mesh)
    vectors, tokens = jnp.zeros((len(x), ends.size.width)), jnp.zeros(len(x), jnp.int32)
    score = pool.score.trace(ends, shard(vectors), shard(tokens))
    for step in (embed, through, score):
        lower_for_tpu(step)
    return len(decoder.layers) * count_flops(through.jaxpr.jaxpr) + count_flops(score.jaxpr.jaxpr)
