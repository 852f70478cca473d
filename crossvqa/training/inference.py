"""A network with fixed weights, run over examples in batches."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from crossvqa.data.features import FeatureBank
from crossvqa.models.model import Batch, Mean, Model
from crossvqa.training.batches import Columns, in_order
from crossvqa.training.mesh import check_batch_size, shard_batch


@dataclasses.dataclass(frozen=True)
class Runner:
    model: Model
    num_regions: int
    bank: FeatureBank
    mesh: jax.sharding.Mesh
    batch_size: int

    def __post_init__(self) -> None:
        check_batch_size(self.batch_size, self.mesh)

    def metrics(self, columns: Columns) -> dict[str, float]:
        """The model's own metrics, its loss among them, over exactly these examples."""
        return averages(_loss(self.model, batch) for batch in self._batches(columns))

    def predict(self, columns: Columns) -> Iterator[dict[str, np.ndarray]]:
        """Yields one prediction an example, in order."""
        for batch in self._batches(columns):
            outputs = jax.device_get(_predict(self.model, batch))
            for index in np.flatnonzero(batch["weight"]):
                yield {name: values[index] for name, values in outputs.items()}

    def _batches(self, columns: Columns) -> Iterator[Batch]:
        for batch in in_order(columns, self.batch_size, self.bank, self.num_regions):
            yield shard_batch(batch, self.mesh)


def averages(batches: Iterable[dict[str, Mean]]) -> dict[str, float]:
    sums: dict[str, np.ndarray] = {}
    for metrics in batches:
        for name, mean in jax.device_get(metrics).items():
            sums[name] = sums.get(name, 0) + np.array(mean, np.float64)
    return {name: float(total / weight) for name, (total, weight) in sums.items() if weight}


@jax.jit
def _loss(model: Model, batch: Batch) -> Any:
    return model.loss(batch, None)


@jax.jit
def _predict(model: Model, batch: Batch) -> Any:
    return model.predict(batch)
