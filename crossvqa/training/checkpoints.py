"""Orbax checkpoints, `MODEL_DIR/checkpoint_<step>`. The last two and the best are kept.

Importing this loads Orbax, so only code that is about to read or write a checkpoint does.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from crossvqa.errors import InputError
from crossvqa.runtime import formats, hosts, paths
from crossvqa.runtime.paths import Path

PREFIX = "checkpoint"


class Checkpoints(contextlib.AbstractContextManager["Checkpoints"]):
    """A model folder's checkpoints. Every host must make the same calls."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self.folder = folder
        # The second latest is what is left if the latest is damaged.
        keep = [policies.LatestN(2), policies.BestN(get_metric_fn=_get_merit, n=1)]
        options = ocp.CheckpointManagerOptions(
            step_prefix=PREFIX,
            best_fn=_get_merit,
            preservation_policy=policies.AnyPreservationPolicy(keep),
            create=not read_only,
        )
        with self._blame_reading(None):
            if not read_only:
                _remove_unfinished(folder)
            self._manager = ocp.CheckpointManager(folder, options=options)

    def __exit__(self, *error: object) -> None:
        with self._blame_writing():
            self._manager.close()

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    @property
    def best_step(self) -> int | None:
        """Counts a checkpoint that is still being written."""
        return self._manager.best_step()

    def save(self, step: int, merit: float | None, **items: Any) -> None:
        """Starts to save each item as a flat table of arrays, which needs no class of ours.

        Args:
            merit: More is better. None, for weights that were not validated, is the worst.
        """
        tables = {name: table for name, tree in items.items() if (table := _flatten(tree))}
        sums = {name: int(_compute_checksum(table)) for name, table in tables.items()}
        arguments = ocp.args.Composite(**{n: ocp.args.StandardSave(t) for n, t in tables.items()})
        metrics = {"merit": merit, "format_version": formats.VERSION} | sums
        with self._blame_writing():
            self._manager.save(step, args=arguments, metrics=metrics, force=True)

    def restore(self, step: int, name: str, abstract: Any, shardings: Any) -> Any:
        """Reads one item in the structure of `abstract`, onto any mesh."""
        target = jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            abstract,
            shardings,
        )
        if not (table := _flatten(target)):  # Plain gradient descent has no state.
            return abstract
        with self._blame_reading(step):
            metrics = self._manager.metrics(step) or {}
            if "format_version" not in metrics:
                table = self._rename_for_format_1(table, step, name)
            arguments = ocp.args.Composite(**{name: ocp.args.StandardRestore(table)})
            arrays = self._manager.restore(step, args=arguments)[name]
            if int(_compute_checksum(dict(arrays))) != metrics.get(name):
                raise ValueError(f"the checksum of its {name} is wrong or missing")
        return jax.tree.unflatten(jax.tree.structure(target), [arrays[key] for key in table])

    def _rename_for_format_1(self, table: dict[str, Any], step: int, name: str) -> dict[str, Any]:
        """A user's own network has kept the names of its arrays, so the checkpoint is asked."""
        stored = ocp.StandardCheckpointHandler().metadata(self.folder / f"{PREFIX}_{step}" / name)
        return {k if k in stored else formats.name_format_1_array(k): x for k, x in table.items()}

    @contextlib.contextmanager
    def _blame_reading(self, step: int | None) -> Iterator[None]:
        """Deletes nothing, since a store that is merely out of reach looks the same."""
        try:
            yield
        except Exception as error:  # TensorStore and Orbax raise many types.
            steps = list_steps(self.folder)
            if not steps:
                raise InputError(f"{self.folder}: cannot open it: {_shorten(error)}") from error
            step = steps[-1] if step is None else step
            earlier = [f"{PREFIX}_{other}" for other in steps if other < step]
            raise InputError(
                f"{self.folder}/{PREFIX}_{step}: damaged or unreadable ({_shorten(error)}). If "
                f"that lasts, delete it, and training goes on from {(earlier or ['the start'])[-1]}"
            ) from error

    @contextlib.contextmanager
    def _blame_writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise OSError(
                f"{self.folder}: cannot save a checkpoint ({_shorten(error)}). The earlier ones "
                "are whole, and the same command continues from them"
            ) from error


def list_steps(folder: Path) -> list[int]:
    """Returns the steps of a folder's checkpoints, in order."""
    found = (re.fullmatch(rf"{PREFIX}_(\d+)", path.name) for path in paths.list_matching(folder))
    return sorted(int(match[1]) for match in found if match)


@hosts.on_lead
def _remove_unfinished(folder: Path) -> None:
    """In a bucket, Orbax's own clean-up would take every other folder for an unfinished save."""
    for path in paths.list_matching(folder, f"{PREFIX}_*"):
        if ocp.utils.is_tmp_checkpoint(path):
            paths.remove(path)


def _get_merit(metrics: Mapping[str, Any]) -> float:
    return -math.inf if metrics["merit"] is None else metrics["merit"]


@jax.jit
def _compute_checksum(table: dict[str, jax.Array]) -> jax.Array:
    """TensorStore does not check an array's bytes. A sum of their bits is the same on any mesh."""

    def bits(x: jax.Array) -> jax.Array:
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(x)
        return jax.lax.bitcast_convert_type(x.astype("float32"), "uint32")

    return jnp.stack([bits(x).sum() for x in table.values()]).sum()


def _shorten(error: Exception) -> str:
    """TensorStore follows its message with pages of context."""
    return str(error).split(" [", 1)[0][:400]


def _flatten(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-").removesuffix("-value"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
