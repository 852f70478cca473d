"""`self-check`: whether these devices and this bucket do what a job needs."""

import logging
import os
import platform
import tempfile
import time
import traceback
from collections.abc import Callable
from importlib import metadata
from typing import Any

import jax

from crossvqa.commands import result_types
from crossvqa.pods import checks
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path, PathLike

_FILE, _SCRATCH = "self-check.json", "self-check-files"
_PACKAGES = ("crossvqa", "jax", "libtpu", "flax", "optax", "orbax", "tensorstore", "gcsfs", "numpy")
# No others are recorded, since a variable may hold a secret.
_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "JAX_PLATFORMS", "JAX_DEFAULT_MATMUL_PRECISION")

_log = logging.getLogger(__name__)


def self_check(out: PathLike = "runs/self-check") -> result_types.SelfCheck:
    """Checks collectives, storage, checkpoints, training and decoding, and measures FLOP use.

    A check that fails does not stop the others. On a pod, every host must make the call.

    Args:
        out: Gets `self-check.json`. Name a folder in the bucket that your jobs will write.

    Returns:
        `passed`; `system`; `checks`, each with its `seconds`, `figures` and any `problem`; and
        `file`, which holds all that. It is a temporary file if `out` cannot be written.
    """
    folder, tiny = paths.as_path(out), checks.TinyGenerator()
    result: result_types.SelfCheck = {
        "passed": False,
        "file": "",
        "system": _describe_system(),
        "checks": {},
    }

    def run_in_scratch(check: Callable[[Path], dict[str, float]]) -> dict[str, float]:
        storage.claim(folder, _FILE, _SCRATCH)
        storage.remove(folder / _SCRATCH)
        try:
            return check(folder / _SCRATCH)
        finally:
            storage.remove(folder / _SCRATCH)

    by_name: dict[str, Callable[[], dict[str, float]]] = {
        "storage": lambda: run_in_scratch(checks.check_files),
        "collectives": checks.check_collectives,
        "feature exchange": checks.check_feature_exchange,
        "training": tiny.check_training,
        "sharded training": tiny.check_sharded_training,
        "bfloat16 training": tiny.check_bfloat16_training,
        "decoding": tiny.check_decoding,
        "checkpoint": lambda: run_in_scratch(tiny.check_checkpoint),
        "speed": checks.measure_speed,
    }
    for name, check in by_name.items():
        if result["file"]:  # So that a hang or a crash leaves word of where it was.
            storage.write_manifest(Path(result["file"]), **result, running=name)
        _log.info("Checking %s", name)
        result["checks"][name] = outcome = _run_check(check)
        if not result["file"]:
            home = hosts.on_lead(tempfile.mkdtemp)() if outcome["problem"] else folder
            result["file"] = str(Path(home) / _FILE)
    result["passed"] = not any(outcome["problem"] for outcome in result["checks"].values())
    storage.write_manifest(Path(result["file"]), **result)
    return result


def _run_check(check: Callable[[], dict[str, float]]) -> result_types.CheckOutcome:
    """Returns the outcome on the first host on which the check failed, or else the lead's."""
    start, figures, problem, trace = time.perf_counter(), {}, None, None
    try:
        figures = check()
    except checks.MismatchError as error:
        problem = str(error)
    except Exception as error:  # Whatever goes wrong is what the report is for.
        problem, trace = f"{type(error).__name__}: {error}", traceback.format_exc()
    if problem and hosts.count() > 1:
        problem = f"on host {hosts.index()}, {problem}"
    own = {
        "seconds": round(time.perf_counter() - start, 1),
        "figures": figures,
        "problem": problem,
        "traceback": trace,
    }
    outcomes = hosts.run_on_each(lambda: own)
    return next((one for one in outcomes if one["problem"]), outcomes[0])


def _describe_system() -> dict[str, Any]:
    device = jax.devices()[0]
    installed = (one for one in metadata.distributions() if one.name.startswith(_PACKAGES))
    return {
        "device": device.device_kind,
        "devices": jax.device_count(),
        "hosts": hosts.count(),
        "backend": device.client.platform_version,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": dict(sorted((one.name, one.version) for one in installed)),
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }
