"""Orbax checkpoints, `MODEL_DIR/checkpoint_<step>`, of which the latest and the best are kept."""

import operator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from crossvqa.errors import InputError

PREFIX = "checkpoint"

_merit = operator.itemgetter("merit")


def open_checkpoints(model_dir: Path, read_only: bool = False) -> ocp.CheckpointManager:
    """Each checkpoint is saved with a `merit`, of which more is better."""
    keep = [policies.LatestN(1), policies.BestN(get_metric_fn=_merit, n=1)]
    options = ocp.CheckpointManagerOptions(
        step_prefix=PREFIX,
        best_fn=_merit,
        preservation_policy=policies.AnyPreservationPolicy(keep),
        cleanup_tmp_directories=not read_only,
        create=not read_only,
    )
    return ocp.CheckpointManager(model_dir, options=options)


def save(manager: ocp.CheckpointManager, step: int, merit: float, **items: Any) -> None:
    """Saves each item as a flat table of arrays, which needs no class of ours to be read."""
    arguments = {name: ocp.args.StandardSave(_flatten(tree)) for name, tree in items.items()}
    manager.save(step, args=ocp.args.Composite(**arguments), metrics={"merit": merit}, force=True)


def restore(
    manager: ocp.CheckpointManager, step: int, name: str, abstract: Any, shardings: Any
) -> Any:
    """Reads one item in the structure of `abstract`, onto any mesh."""
    target = jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        abstract,
        shardings,
    )
    flat = _flatten(target)
    try:
        arguments = ocp.args.Composite(**{name: ocp.args.StandardRestore(flat)})
        arrays = manager.restore(step, args=arguments)[name]
    except Exception as error:  # TensorStore and Orbax raise many types for a damaged file.
        raise InputError(
            f"{manager.directory}/{PREFIX}_{step}: damaged, or of another network: "
            f"{str(error)[:400]}"
        ) from error
    return jax.tree.unflatten(jax.tree.structure(target), [arrays[key] for key in flat])


def _flatten(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-").removesuffix("-value"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
