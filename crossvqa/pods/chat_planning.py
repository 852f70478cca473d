"""What a `flax:` writer, checker or filter model would take of a TPU type."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from crossvqa.chat import pool, specs
from crossvqa.chat.flax_model import build_abstract_decoder
from crossvqa.config.recipe import Recipe
from crossvqa.errors import InputError
from crossvqa.generation.settings import ROLES
from crossvqa.models.llama import read_size
from crossvqa.pods.lowering import UTILIZATION, device_bytes, lower_for_tpu
from crossvqa.runtime import smolvlm
from crossvqa.training.flops import model_flops
from crossvqa.training.hardware import Slice
from crossvqa.training.mesh import AnyMesh, Partitioning, by_example
from crossvqa.vision.smolvlm import build_abstract_tower

# The template's tokens around an image's vectors, and those of a usual prompt with its reply.
_AROUND_IMAGE, _PROMPT = 7, 32
_VISIBLE = 1024


@dataclasses.dataclass(frozen=True)
class ChatStage:
    """A published model, named after the first role that it has in a run."""

    name: str
    model: str
    partitioning: Partitioning


def chat_stages(recipe: Recipe) -> Iterator[ChatStage]:
    names = {role: specs.find_flax_name(getattr(recipe.generation, role)) for role in ROLES}
    for role, name in names.items():
        if name and (role, name) != ("checker", names["writer"]):
            yield ChatStage(role, name, recipe.partitioning)


def estimate_chat(stage: ChatStage, pod: Slice) -> dict[str, Any]:
    """Reads the model's settings, and not its weights. Each host has a mesh of its own."""
    mesh = stage.partitioning.abstract_mesh(pod.num_devices // pod.num_hosts)
    with smolvlm.open_files(stage.model) as files:
        size, (tower, encode) = read_size(files), build_abstract_tower(files, jnp.bfloat16, mesh)
    decoder = build_abstract_decoder(size, jnp.bfloat16, mesh)
    memory = pod.chip.memory // pod.chip.devices
    stored = pool.compute_layer_shape(size, jnp.bfloat16, mesh, memory // pool.MEMORY_PARTS)
    weights, room = device_bytes((tower, decoder)), size.num_layers * device_bytes(stored)
    if weights + room > memory:
        raise InputError(
            f"needs about {(weights + room) * pod.chip.devices / 1e9:,.1f} GB a chip, which has "
            f"{pod.chip.memory / 1e9:.1f}. Raise Partitioning.num_partitions"
        )
    lower_for_tpu(encode)
    rows = mesh.shape["data"] * pod.num_hosts
    reading, writing = (
        pod.num_hosts * _flops(decoder, stored, count, block, mesh)
        for count, block in ((pool.COUNTS[-1], pool.READING_BLOCK), (64, pool.WRITING_BLOCK))
    )
    (tiles, side, *_), head = encode.in_avals[0][1].shape, encode.out_info.shape[1] + _AROUND_IMAGE
    an_image = model_flops(encode.jaxpr.jaxpr) / tiles
    an_image += (head + _PROMPT) * reading / (rows * pool.COUNTS[-1])
    rate = UTILIZATION * pod.num_chips * pod.chip.peak_flops / an_image
    return {
        "parameters": sum(x.size for x in jax.tree.leaves((tower, decoder))),
        "bytes_per_chip": weights * pod.chip.devices,
        "flops_per_step": reading,
        "flops_per_decode": writing,
        "batch_size": rows * pool.COUNTS[-1],
        "mesh": {"data": rows, "model": mesh.shape["model"]},
        "images_on_devices": rows * (stored.shape[1] // head),
        "store_bytes_per_chip": room * pod.chip.devices,
        "examples_per_second": round(rate),
        "input_bytes_per_second_per_host": round(rate * 3 * side**2 / pod.num_hosts),
    }


def _flops(decoder: Any, stored: Any, count: int, block: int, mesh: AnyMesh) -> int:
    """Lowers one call of `Pool.read`, and the scoring of a token in each of its blocks."""

    def placed(arrays: Any) -> Any:
        def place(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=by_example(mesh))

        return jax.tree.map(place, arrays)

    ends, rows = decoder.ends, mesh.shape["data"]
    call = placed(pool.make_blank_call(rows, count, block, _VISIBLE, ends.size.width))
    embed = pool.embed.trace(ends, call)
    x, turns = embed.out_info
    through = pool.run_layer.trace(decoder.layers[0], stored, placed(x), turns, call, mesh)
    last = jnp.zeros((len(x), ends.size.width)), jnp.zeros(len(x), jnp.int32)
    score = pool.score.trace(ends, *placed(last))
    for step in (embed, through, score):
        lower_for_tpu(step)
    return len(decoder.layers) * model_flops(through.jaxpr.jaxpr) + model_flops(score.jaxpr.jaxpr)
