"""The jitted steps, and the settings that shape them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from crossvqa.data.feature_store import RowLayout
from crossvqa.errors import InputError
from crossvqa.models.layers import cast_kernels
from crossvqa.models.model import Batch, DataInfo, Mean, Model, ModelConfig, hide_image
from crossvqa.runtime import storage
from crossvqa.training import device_store, optimizers
from crossvqa.training.mesh import AnyMesh, check_batch_size, choose_shardings, replicate


@dataclasses.dataclass(frozen=True)
class Training:
    """How one model is trained.

    Attributes:
        learning_rate: A schedule, or the peak of one that falls linearly to 0 at the last step.
        warmup_steps: The linear rise to that peak, at most a fifth of the steps.
        optimizer: An optimiser's name in optax, a reference to a function that makes one, or a
            list of such references to chain. `adam` and `adamax` decouple their weight decay.
        weight_decay: On matrices alone.
        max_gradient_norm: Gradients are clipped to it before the optimiser, unless it is None.
        eval_period: Steps between validations, each of which saves a checkpoint.
        eval_examples: The most examples of each task in one validation.
        monitor: The validation metric that picks the best checkpoint: `loss` or `accuracy`.
        patience: Stops after this many validations without a new best. None never does.
        min_image_share: Questions with an image make up at least this share of their task.
        feature_lengths: Overrides the token lengths of the task's features.
        auxiliary_task: A task or mixture whose batches alternate with the main one's.
        mixing_ratio: Its share of the steps.
        dtype: Of the matrix products in training: `float32` or `bfloat16`. Weights, norms,
            softmaxes, losses and decoding stay in 32 bits.
        shuffle_memory_gb: Features up to this size are shuffled whole. Larger ones are shuffled
            by windows, so that they can stream.
        question_only: Hides every image from the model, in training and ever after.
        num_microbatches: Accumulates the gradient over this many pieces of a batch, to save memory.
        profile: Captures a few steps for TensorBoard's profiler.
    """

    model: ModelConfig
    steps: int
    batch_size: int = 64
    learning_rate: float | optimizers.Call = 1e-3
    warmup_steps: int = 100
    optimizer: optimizers.Optimizer = "adam"
    weight_decay: float = 0.0
    max_gradient_norm: float | None = 1.0
    eval_period: int = 500
    eval_examples: int = 4096
    monitor: str = "loss"
    patience: int | None = 5
    min_image_share: float = 0.25
    seed: int = 0
    feature_lengths: Mapping[str, int] | None = None
    auxiliary_task: str | None = None
    mixing_ratio: float = 0.25
    dtype: str = "float32"
    shuffle_memory_gb: float = 8.0
    # Not compared, so that a job can continue with others.
    num_microbatches: int = dataclasses.field(default=1, compare=False)
    profile: bool = dataclasses.field(default=False, compare=False)
    question_only: bool = dataclasses.field(default=False, metadata=storage.IF_SET)

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "eval_period", "eval_examples", "num_microbatches"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise InputError(f"Training.{name} must be a whole number above 0")
        optimizers.check(self.optimizer, self.weight_decay)
        if self.monitor not in ("loss", "accuracy"):
            raise InputError("Training.monitor must be loss or accuracy")
        if self.dtype not in ("float32", "bfloat16"):
            raise InputError("Training.dtype must be float32 or bfloat16")
        if not 0 <= self.min_image_share <= 1:
            raise InputError("Training.min_image_share must be from 0 to 1")
        if not 0 < self.mixing_ratio < 1:
            raise InputError("Training.mixing_ratio must be above 0 and below 1")

    def schedule(self) -> optax.Schedule:
        """Returns the learning rate as a function of the step."""
        if (own := optimizers.find_own_rate(self.optimizer)) is not None:
            return optimizers.to_schedule(own)
        if isinstance(peak := self.learning_rate, optimizers.Call):
            return optimizers.to_schedule(peak)
        warmup = min(self.warmup_steps, self.steps // 5)

        def rate(step: Any) -> jax.Array:
            rise, fall = (step + 1) / (warmup + 1), (self.steps - step) / (self.steps - warmup)
            return peak * jnp.minimum(rise, fall)

        return rate


class TrainState(NamedTuple):
    params: Any
    constants: Any
    optimizer: Any


def split(model: Model) -> tuple[Any, Any, Any]:
    """Returns a network's structure, its parameters, and its other variables."""
    parts: Any = nnx.split(model, nnx.Param, ...)
    return parts


def overwrite(parts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Puts arrays in the place of a network's variables, by paths such as `encoder/norm/scale`."""

    def choose(path: Any, old: jax.Array) -> jax.Array:
        new = arrays.get(jax.tree_util.keystr(path[1:-1], simple=True, separator="/"))
        if new is None:
            return old
        # `device_put` would gather every host's copy onto the devices, to compare them.
        return jax.make_array_from_callback(
            new.shape, old.sharding, lambda share: new[share or ()].astype(old.dtype)
        )

    return jax.tree.map_with_path(choose, dict(parts))


def use_precision(dtype: str) -> contextlib.AbstractContextManager[object]:
    """Makes 32-bit products exact while tracing, unless the user has given JAX a precision.

    Unless told otherwise, a TPU rounds 32-bit factors to bfloat16, and a GPU to TF32.
    """
    if dtype != "float32" or jax.config.values["jax_default_matmul_precision"]:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


@contextlib.contextmanager
def _blame_optimizer() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        message = str(error) if isinstance(error, InputError) else repr(error)
        raise InputError(f"Training.optimizer or its learning rate fails: {message}") from error


class Learner:
    """A network and its optimiser on a mesh.

    Attributes:
        step: From the state, a batch, `Feed.table`, the step's number and the devices' votes to
            stop, gives the next state, the batch's metrics, and whether any voted so.
    """

    def __init__(
        self, training: Training, data: DataInfo, mesh: AnyMesh, fully_sharded: bool = False
    ) -> None:
        check_batch_size(training.batch_size, mesh, training.num_microbatches)
        self.training, self._data, self.mesh = training, data, mesh
        self.layout = RowLayout(data.feature_moments.shape[-1], training.model.num_regions)
        with _blame_optimizer():
            self._optimizer = optimizers.build(
                training.optimizer,
                training.schedule(),
                training.weight_decay,
                training.max_gradient_norm,
            )
        self._graph, self.abstract_state = jax.eval_shape(self._initialize)
        self.shardings = choose_shardings(self.abstract_state, mesh, fully_sharded)
        self.working_shardings = choose_shardings(self.abstract_state[:2], mesh)
        self.initial_state = jax.jit(lambda: self._initialize()[1], out_shardings=self.shardings)
        outputs = (self.shardings, replicate(mesh), replicate(mesh))
        self.step = jax.jit(self._step, out_shardings=outputs, donate_argnums=0)

    def model(self, state: TrainState) -> Any:
        """Returns the network with this state's weights."""
        return nnx.merge(self._graph, state.params, state.constants)

    def loss(self, state: TrainState, batch: Batch, key: jax.Array) -> dict[str, Mean]:
        """Returns the metrics of a batch that carries its `image`, as training computes them."""
        # Said outright, or XLA might gather the examples in place of fully sharded weights.
        params, constants = jax.lax.with_sharding_constraint(
            cast_kernels(self.training.dtype, state[:2]), self.working_shardings
        )
        ones = jnp.ones(len(batch["image"]))
        features: Batch = {**batch, **self.layout.unpack(batch["image"]), "weight": ones}
        features = hide_image(features) if self.training.question_only else features
        model = self.model(state._replace(params=params, constants=constants))
        with use_precision(self.training.dtype):
            return model.loss(features, nnx.Rngs(dropout=key))

    def _initialize(self) -> tuple[Any, TrainState]:
        model = self.training.model.build(self._data, nnx.Rngs(self.training.seed))
        graph, params, constants = split(model)
        with _blame_optimizer():
            return graph, TrainState(params, constants, self._optimizer.init(params))

    def _step(
        self,
        state: TrainState,
        batch: Batch,
        table: jax.Array | None,
        step: jax.Array,
        votes: jax.Array,
    ) -> tuple[TrainState, dict[str, Mean], jax.Array]:
        if table is not None:
            rows = device_store.look_up(table, batch["row"], self.layout.width, self.mesh)
            batch = {**batch, "image": rows}
        # The key depends on the step alone, so restarts and meshes drop out the same units.
        key = jax.random.fold_in(jax.random.key(self.training.seed), step)
        gradients, metrics = self._compute_gradients(state, batch, key)
        loss = metrics["loss"].total / jnp.maximum(metrics["loss"].weight, 1)
        with _blame_optimizer():
            updates, optimizer = self._optimizer.update(
                gradients, state.optimizer, state.params, value=loss
            )
            params = optax.apply_updates(state.params, updates)
        return TrainState(params, state.constants, optimizer), metrics, votes.any()

    def _compute_gradients(self, state: TrainState, batch: Batch, key: jax.Array) -> Any:
        """Returns the gradient of the batch's mean loss, and its metrics."""
        count = self.training.num_microbatches

        def objective(params: Any, batch: Batch, key: jax.Array) -> Any:
            metrics = self.loss(state._replace(params=params), batch, key)
            # Microbatches differ in weight, so they are averaged only once all are in.
            weight = jnp.maximum(metrics["loss"].weight, 1) if count == 1 else 1
            return metrics["loss"].total / weight, metrics

        differentiate = functools.partial(jax.grad(objective, has_aux=True), state.params)
        if count == 1:
            return differentiate(batch, key)

        def add(total: Any, piece: Any) -> tuple[Any, Any]:
            microbatch, microbatch_key = piece
            gradients, metrics = differentiate(microbatch, microbatch_key)
            return jax.tree.map(jnp.add, total, gradients), metrics

        # Taking every count-th example leaves each on its device.
        strided = {n: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1) for n, x in batch.items()}
        zeros = jax.tree.map(jnp.zeros_like, state.params)
        total, metrics = jax.lax.scan(add, zeros, (strided, jax.random.split(key, count)))
        metrics = jax.tree.map(jnp.sum, metrics)
        return jax.tree.map(lambda x: x / jnp.maximum(metrics["loss"].weight, 1), total), metrics
