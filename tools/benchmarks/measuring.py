"""What the benchmarks share."""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

OURS = "crossvqa"
# XLA uses every core that the process may, so the peers get as many threads.
THREADS = len(os.sched_getaffinity(0))

# Threads that spin after their work would slow whoever runs next.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
os.environ.setdefault("KMP_BLOCKTIME", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # A peer shares the GPU.


def parser(description: str | None, repeats: int = 5) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--repeats", type=int, default=repeats)
    result.add_argument("--json", action="store_true")
    return result


def race(
    contenders: Mapping[str, Callable[[], Any]], repeats: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Calls each in turn, round after round, and returns the figures and each one's first output.

    The first round is not counted. What it takes beyond the median is `warm_up`: for us, compiling.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    outputs: dict[str, Any] = {}
    for _ in range(1 + repeats):
        for name, work in contenders.items():
            start = time.perf_counter()
            outputs.setdefault(name, work())
            times[name].append(time.perf_counter() - start)
    seconds = {
        name: {
            "median": (median := statistics.median(later)),
            "min": min(later),
            "max": max(later),
            "warm_up": max(0, first - median),
        }
        for name, (first, *later) in times.items()
    }
    ours = seconds[OURS]["median"]
    speedup = {n: s["median"] / ours for n, s in seconds.items() if not n.startswith(OURS)}
    return {"speedup": speedup, "seconds": seconds}, outputs


def report(result: Mapping[str, Any], as_json: bool, disagreement: str = "") -> None:
    """Prints the figures. If the outputs disagree, the benchmark then fails."""
    print(json.dumps(result) if as_json else "\n".join(_lines(result, "")))
    if disagreement:
        sys.exit(f"The outputs disagree: {disagreement}")


def _lines(figures: Mapping[str, Any], path: str) -> list[str]:
    lines = []
    for name, value in figures.items():
        if not isinstance(value, Mapping):
            lines.append(f"{path + name:56}{round(value, 4) if type(value) is float else value}")
        elif "median" in value:
            spread = "{median:.3f} ({min:.3f} to {max:.3f}), warm-up {warm_up:.1f}"
            lines.append(f"{path + name:56}{spread.format(**value)}")
        else:
            lines += _lines(value, f"{path}{name}.")
    return lines


def in_new_process(work: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    """Returns the figures of `work`, and its process's peak memory as `peak_gb`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _with_peak(work: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    figures = work(*arguments)
    return figures | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}
