"""A network with fixed weights, run over examples in batches."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.models.model import Batch, Mean, Model, hide_image
from crossvqa.training import steps
from crossvqa.training.batches import Columns, select, select_numeric
from crossvqa.training.mesh import (
    AnyMesh,
    check_batch_size,
    find_local_places,
    replicate,
    shard_batch,
)


@dataclasses.dataclass(frozen=True)
class Runner:
    """A loaded network, with the features and the devices that it runs on.

    Every host makes the same calls, reads the features of its part, and gets all results.
    """

    model: Model
    num_regions: int
    bank: FeatureBank
    mesh: jax.sharding.Mesh
    batch_size: int
    question_only: bool = False

    def __post_init__(self) -> None:
        check_batch_size(self.batch_size, self.mesh)

    def with_features(self, bank: FeatureBank) -> "Runner":
        """Returns the same network on other images, which must have the same kind of features."""
        return dataclasses.replace(self, bank=bank)

    def compute_metrics(self, columns: Columns) -> dict[str, float]:
        """Returns the model's own metrics, its loss among them, over exactly these examples."""
        return average_metrics(
            _compute_loss(self.model, batch, self.mesh) for _, batch in self._make_batches(columns)
        )

    def predict(self, columns: Columns) -> Iterator[dict[str, np.ndarray]]:
        """Yields one prediction an example, in order."""
        for count, batch in self._make_batches(columns):
            outputs = jax.device_get(predict(self.model, batch, self.mesh))
            for index in range(count):
                yield {name: values[index] for name, values in outputs.items()}

    def _make_batches(self, columns: Columns) -> Iterator[tuple[int, Batch]]:
        """Yields each batch with its count of examples.

        Rows of weight 0 fill the last one, so that shapes never change and no host runs out.
        """
        count, places = len(columns["row"]), find_local_places(self.batch_size, self.mesh)
        for start in range(0, count, self.batch_size):
            local = select(select_numeric(columns), (start + places).clip(max=count - 1))
            if "regions" not in local:  # seqio's converter has joined them already.
                local |= self.bank.gather(local["row"], self.num_regions)
            local["weight"] = (start + places < count).astype(np.float32)
            shown = hide_image(local) if self.question_only else local
            yield (
                min(self.batch_size, count - start),
                shard_batch(shown, self.batch_size, self.mesh),
            )


def average_metrics(batches: Iterable[dict[str, Mean]]) -> dict[str, float]:
    """Averages each metric over the batches, by weight. One with no weight is left out."""
    sums: dict[str, np.ndarray] = {}
    for metrics in batches:
        for name, mean in jax.device_get(metrics).items():
            sums[name] = sums.get(name, 0) + np.array(mean, np.float64)
    return {name: float(total / weight) for name, (total, weight) in sums.items() if weight}


@functools.partial(jax.jit, static_argnums=2)
def _compute_loss(model: Model, batch: Batch, mesh: AnyMesh) -> Any:
    with steps.use_precision("float32"):
        return jax.lax.with_sharding_constraint(model.loss(batch, None), replicate(mesh))


@functools.partial(jax.jit, static_argnums=2)
def predict(model: Model, batch: Batch, mesh: AnyMesh) -> Any:
    """Returns a batch's predictions, whole on every device.

    Each share of the `data` axis is predicted by itself, so a search moves no rows between devices.
    """
    by_share: Any = jax.shard_map(
        lambda model, share: model.predict(share),
        mesh=mesh,
        in_specs=(jax.P(), jax.P("data")),
        out_specs=jax.P("data"),
        axis_names={"data"},
        check_vma=False,
    )
    with steps.use_precision("float32"):
        return jax.lax.with_sharding_constraint(by_share(model, batch), replicate(mesh))
