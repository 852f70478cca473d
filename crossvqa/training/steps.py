"""The jitted steps, and the settings that shape them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from crossvqa.errors import InputError
from crossvqa.models.model import Batch, DataInfo, Mean, Model, ModelConfig
from crossvqa.training.mesh import state_shardings

_OPTIMIZERS = {"adam": optax.adamw, "adamax": optax.adamaxw}


@dataclasses.dataclass(frozen=True)
class Training:
    """How one model is trained.

    Attributes:
        steps: The last step. The learning rate falls linearly to 0 there.
        warmup_steps: The learning rate's linear rise, at most a fifth of the steps.
        optimizer: `adam` or `adamax`, with decoupled weight decay on matrices.
        eval_period: Steps between validations, each of which saves a checkpoint.
        eval_examples: The most examples of each task in one validation.
        monitor: The validation metric that picks the best checkpoint: `loss` or `accuracy`.
        patience: Stops after this many validations without a new best. None never does.
        min_picture_share: Questions with a picture make up at least this share of their task.
        feature_lengths: Overrides the token lengths of the task's features.
    """

    model: ModelConfig
    steps: int
    batch_size: int = 64
    learning_rate: float = 1e-3
    warmup_steps: int = 100
    optimizer: str = "adam"
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0
    eval_period: int = 500
    eval_examples: int = 4096
    monitor: str = "loss"
    patience: int | None = 5
    min_picture_share: float = 0.25
    seed: int = 0
    feature_lengths: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "eval_period", "eval_examples"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise InputError(f"Training.{name} must be a whole number above 0")
        if self.optimizer not in _OPTIMIZERS:
            raise InputError(f"Training.optimizer must be one of {', '.join(_OPTIMIZERS)}")
        if self.monitor not in ("loss", "accuracy"):
            raise InputError("Training.monitor must be loss or accuracy")
        if not 0 <= self.min_picture_share <= 1:
            raise InputError("Training.min_picture_share must be from 0 to 1")

    def schedule(self) -> optax.Schedule:
        warmup = min(self.warmup_steps, self.steps // 5)

        def rate(step: Any) -> jax.Array:
            rise, fall = (step + 1) / (warmup + 1), (self.steps - step) / (self.steps - warmup)
            return self.learning_rate * jnp.minimum(rise, fall)

        return rate


class TrainState(NamedTuple):
    params: Any
    constants: Any
    optimizer: Any


def split(model: Model) -> tuple[Any, Any, Any]:
    """A network's structure, its parameters, and its other variables."""
    parts: Any = nnx.split(model, nnx.Param, ...)
    return parts


class Learner:
    """A network and its optimiser on a mesh."""

    def __init__(self, training: Training, data: DataInfo, mesh: jax.sharding.Mesh) -> None:
        self._training, self._data = training, data
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(training.max_gradient_norm),
            _OPTIMIZERS[training.optimizer](
                training.schedule(),
                weight_decay=training.weight_decay,
                mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params),
            ),
        )
        self._graph, self.abstract_state = jax.eval_shape(self._initialize)
        self.shardings = state_shardings(self.abstract_state, mesh)
        self.initial_state = jax.jit(lambda: self._initialize()[1], out_shardings=self.shardings)
        self.step = jax.jit(self._step, out_shardings=(self.shardings, None), donate_argnums=0)

    def model(self, state: TrainState) -> Any:
        return nnx.merge(self._graph, state.params, state.constants)

    def _initialize(self) -> tuple[Any, TrainState]:
        model = self._training.model.build(self._data, nnx.Rngs(self._training.seed))
        graph, params, constants = split(model)
        return graph, TrainState(params, constants, self._optimizer.init(params))

    def _step(
        self, state: TrainState, batch: Batch, step: jax.Array
    ) -> tuple[TrainState, dict[str, Mean]]:
        # The key depends on the step alone, so restarts and meshes drop out the same units.
        key = jax.random.fold_in(jax.random.key(self._training.seed), step)

        def objective(params: Any) -> tuple[jax.Array, dict[str, Mean]]:
            metrics = self.model(state._replace(params=params)).loss(batch, nnx.Rngs(dropout=key))
            return metrics["loss"].total / jnp.maximum(metrics["loss"].weight, 1), metrics

        gradients, metrics = jax.grad(objective, has_aux=True)(state.params)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        return TrainState(params, state.constants, optimizer), metrics
