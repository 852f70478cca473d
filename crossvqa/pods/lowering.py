"""A model's real steps, lowered for a TPU that is not there, and what they would take."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from crossvqa.models.model import DataInfo
from crossvqa.training import device_store, inference
from crossvqa.training.mesh import (
    AnyMesh,
    check_batch_size,
    count_device_bytes,
    shard_by_device,
    shard_by_example,
)
from crossvqa.training.monitor import count_flops
from crossvqa.training.steps import Learner, Training

# One example's features, padded, by name.
Shapes = Mapping[str, jax.ShapeDtypeStruct]


@dataclasses.dataclass(frozen=True)
class Memory:
    """Bytes on one device in a training step, without any features held there.

    Attributes:
        state: The weights and the optimiser's state.
        weights: The gradients, and the working copy of the weights.
        batch: The examples with their features.
        activations: What a microbatch keeps for its backward pass.
    """

    state: int
    weights: int
    batch: int
    activations: int

    @property
    def total(self) -> int:
        return self.state + self.weights + self.batch + self.activations


@dataclasses.dataclass(frozen=True)
class Decoding:
    """What decoding a batch takes of one device.

    Attributes:
        start_flops: Of all before the loop, such as the encoder.
        steps: The most times that the loop runs.
        step_flops, step_bytes: The products of one step, and the memory that they read.
    """

    start_flops: float
    steps: int
    step_flops: float
    step_bytes: float


class AbstractJob:
    """What training and decoding run, traced from shapes alone."""

    def __init__(
        self, training: Training, info: DataInfo, shapes: Shapes, mesh: AnyMesh, fully_sharded: bool
    ) -> None:
        self.training, self._shapes, self._mesh = training, shapes, mesh
        self.learner = Learner(training, info, mesh, fully_sharded)
        self._state = _place(self.learner.abstract_state, self.learner.shardings)

    @property
    def parameters(self) -> int:
        """Those that training changes."""
        return sum(x.size for x in jax.tree.leaves(self._state.params))

    @property
    def text_bytes(self) -> int:
        """Of one example, without its image."""
        return count_device_bytes(self._shapes)

    def trace_train_step(self, stored_images: int | None) -> Any:
        """Traces the step with so many images held on the devices, or with them streamed."""
        batch, table = self._describe_batch(self.training.batch_size), None
        if stored_images:
            table = device_store.describe_table(stored_images, self.learner.layout, self._mesh)
            del batch["image"]
        votes = jax.ShapeDtypeStruct((self._mesh.size,), bool, sharding=shard_by_device(self._mesh))
        return self.learner.step.trace(self._state, batch, table, 0, votes)

    def trace_decode_step(self, batch_size: int) -> Any:
        check_batch_size(batch_size, self._mesh)
        batch = self._describe_batch(batch_size)
        features = jax.eval_shape(self.learner.layout.unpack, batch.pop("image"))
        batch |= _place(features, dict.fromkeys(features, shard_by_example(self._mesh)))
        batch["weight"] = batch["row"].update(dtype=jnp.float32)
        params, constants = _place(self._state[:2], self.learner.working_shardings)
        model = self.learner.model(self._state._replace(params=params, constants=constants))
        return inference.predict.trace(model, batch, self._mesh)

    def count_flops(self, traced: Any) -> int:
        """Counts a traced step's operations, as if decoding always ran to the full length."""
        return count_flops(traced.jaxpr.jaxpr, self.longest)

    @property
    def longest(self) -> int:
        """The most steps that decoding takes."""
        return self._shapes["targets"].size if "targets" in self._shapes else 1

    def estimate_memory(self) -> Memory:
        training, state = self.training, self._state
        examples = training.batch_size // self._mesh.shape["data"]
        trained, frozen = map(count_device_bytes, _place(state[:2], self.learner.working_shardings))
        images = self.learner.layout.num_bytes
        return Memory(
            state=count_device_bytes(state),
            weights=2 * trained + frozen,
            # While rows are looked up, each device has room for the whole batch's.
            batch=examples * (self.text_bytes + images) + training.batch_size * images,
            activations=self._count_kept_bytes() * examples // training.num_microbatches,
        )

    def _count_kept_bytes(self) -> int:
        """Counts what JAX would save of an example. XLA fuses operations, and so keeps less."""

        def backward(state: Any, batch: Any) -> Any:
            def loss(params: Any) -> jax.Array:
                changed = state._replace(params=params)
                return self.learner.loss(changed, batch, jax.random.key(0))["loss"].total

            return jax.vjp(loss, state.params)[1]

        unit = self._mesh.shape["data"]
        one, two = (
            sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept))
            for kept in (
                jax.eval_shape(backward, self._state, self._describe_batch(n * unit))
                for n in (1, 2)
            )
        )
        return (two - one) // unit

    def _describe_batch(self, size: int) -> dict[str, Any]:
        image = jax.ShapeDtypeStruct((self.learner.layout.width,), np.float16)
        return {
            name: jax.ShapeDtypeStruct(
                (size, *x.shape), x.dtype, sharding=shard_by_example(self._mesh)
            )
            for name, x in {**self._shapes, "image": image}.items()
        }


def measure_decoding(traced: Any, mesh: AnyMesh, steps: int) -> Decoding:
    """Divides a traced decode step into its start and the steps of its loop."""
    jaxpr = traced.jaxpr.jaxpr
    start, once = (count_flops(jaxpr, trips) / mesh.size for trips in (0, 1))
    loop = next((one for one, _ in _walk(jaxpr) if one.primitive.name == "while"), None)
    read = 0.0
    for one, repeats in _walk(loop.params["body_jaxpr"].jaxpr) if loop else ():
        if one.primitive.name == "dot_general":
            left, right = map(_count_bytes, one.invars)
            # Attention's factors belong to examples. Each row of the mesh reads all weights.
            is_attention = any(one.params["dimension_numbers"][1])
            sharing = mesh.size if is_attention else mesh.shape["model"]
            read += repeats * (left / mesh.size + right / sharing)
    return Decoding(start, steps, once - start, read)


def lower_for_tpu(traced: Any) -> Any:
    """Lowers a traced step, which fails if a TPU could not run it."""
    return traced.lower(lowering_platforms=("tpu",))


def _walk(jaxpr: core.Jaxpr, repeats: int = 1) -> Iterator[tuple[core.JaxprEqn, int]]:
    """Yields every equation, inner ones too, with how often the scans around it run it."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        length = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in core.jaxprs_in_params(equation.params):
            yield from _walk(inner, repeats * length)


def _count_bytes(variable: Any) -> int:
    return variable.aval.size * variable.aval.dtype.itemsize


def _place(arrays: Any, shardings: Any) -> Any:
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        arrays,
        shardings,
    )
