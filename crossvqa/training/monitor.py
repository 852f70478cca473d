"""What a training job reports: TensorBoard events, a profile, and its speed in FLOPs."""

import contextlib
import math
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import jax
from jax.extend import core

from crossvqa.runtime import hosts, paths
from crossvqa.runtime.paths import Path
from crossvqa.training.hardware import get_peak_flops

_UPLOAD_PERIOD = 120.0
# Counted from the job's first step, which compiles.
_PROFILED_STEPS = range(3, 8)


class Monitor(contextlib.ExitStack):
    """The events and the profile in a model folder, as T5X lays it out. Only the lead writes.

    A bucket's files cannot grow, so for a bucket they grow here and are copied now and then.
    """

    def __init__(self, model_dir: Path, profile: bool) -> None:
        super().__init__()
        self._model_dir = self._folder = model_dir
        self._writers: dict[str, Any] = {}
        self._uploaded: dict[Path, int] = {}
        self._uploaded_at = time.monotonic()
        if paths.is_remote(model_dir):
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self.callback(self._upload)
        self._profile = profile and hosts.index() == 0
        self._trace = self.enter_context(contextlib.ExitStack())

    def write(self, folder: str, step: int, metrics: Mapping[str, Any]) -> None:
        """Adds a step's metrics to the events in a subfolder."""
        if hosts.index():
            return
        # It loads torch wherever that is installed, which only a job that trains should pay for.
        from tensorboardX import summary
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        if folder not in self._writers:
            (self._folder / folder).mkdir(parents=True, exist_ok=True)
            self._writers[folder] = EventsWriter(str(self._folder / folder / "events"))
            self.callback(self._writers[folder].close)
        for name, value in metrics.items():
            scalar = summary.scalar(name, float(value))
            self._writers[folder].write_event(
                Event(wall_time=time.time(), step=step, summary=scalar)
            )
        self._writers[folder].flush()
        if (
            self._folder != self._model_dir
            and time.monotonic() > self._uploaded_at + _UPLOAD_PERIOD
        ):
            self._upload()

    def profile(self, steps_done: int) -> None:
        """Starts or ends the profile when it is due. Call it before each step."""
        if self._profile and steps_done == _PROFILED_STEPS.start:
            self._trace.enter_context(jax.profiler.trace(str(self._folder / "train")))
        elif steps_done == _PROFILED_STEPS.stop:
            self._trace.close()

    def _upload(self) -> None:
        for file in paths.list_files(self._folder):
            if self._uploaded.get(file) != (size := file.stat().length):
                paths.copy(file, self._model_dir / file.relative_to(self._folder))
                self._uploaded[file] = size
        self._uploaded_at = time.monotonic()


class Speedometer:
    """The speed of stretches of training steps."""

    def __init__(self, batch_size: int, flops_per_step: int, mesh: jax.sharding.Mesh) -> None:
        self._batch_size, self._flops = batch_size, flops_per_step
        peak = get_peak_flops(mesh.devices.flat[0].device_kind)
        self._peak = peak * mesh.size if peak else None
        self.restart(0, 0.0)

    def restart(self, step: int, waited: float) -> None:
        """Starts a stretch. `waited` is the seconds so far spent waiting for input."""
        self._start = step, waited, time.perf_counter()

    def read(self, step: int, waited: float) -> dict[str, float]:
        """Returns the figures of the stretch that ends at this step."""
        first_step, waited_before, started_at = self._start
        seconds, steps = time.perf_counter() - started_at, step - first_step
        flops = steps * self._flops / seconds
        return {
            "examples_per_second": steps * self._batch_size / seconds,
            "model_tflops_per_second": flops / 1e12,
            **({"model_flop_utilization_percent": 100 * flops / self._peak} if self._peak else {}),
            "input_wait_percent": 100 * (waited - waited_before) / seconds,
        }


def count_flops(jaxpr: core.Jaxpr, loop_trips: int = 1) -> int:
    """Counts the operations in a traced step's matrix products, without rematerialised ones.

    XLA's own count takes a loop's body once, and needs the device's compiler. The first `while`
    loop runs `loop_trips` times. A beam search's others then have no work left.
    """
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == "dot_general" and "rematted" not in str(equation.source_info.name_stack):
            (contracted, _), _ = equation.params["dimension_numbers"]
            left, result = _get_shape(equation.invars[0]), _get_shape(equation.outvars[0])
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in contracted)
        repeats = 1
        if name == "scan":
            repeats = equation.params["length"]
        elif name == "while":
            repeats = loop_trips
        elif name == "shard_map":  # Its body has the shapes of one share.
            whole, share = equation.outvars[0], equation.params["jaxpr"].outvars[0]
            repeats = math.prod(_get_shape(whole)) // math.prod(_get_shape(share))
        inner = core.jaxprs_in_params(equation.params)
        total += repeats * sum(count_flops(body, loop_trips) for body in inner)
        if name == "while":
            loop_trips = 0
    return total


def _get_shape(variable: Any) -> tuple[int, ...]:
    return tuple(variable.aval.shape)
