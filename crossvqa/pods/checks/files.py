"""Does to a folder, in a bucket or not, what a job's hosts do to their output."""

import time

from crossvqa.pods.checks.comparing import MismatchError
from crossvqa.pods.checks.random_job import numbers
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path, Stamps

# A bucket takes a small file and a large one in different ways.
_SIZES = {"small": 1000, "large": 6 * 2**20}


def check_files(folder: Path) -> dict[str, float]:
    """Each host writes and replaces files, and then lists and reads those of the next host."""
    own, other = hosts.index(), (hosts.index() + 1) % hosts.count()

    def write() -> float:
        storage.write_bytes(first := folder / f"small-{own}", b"to be replaced")
        before, start = Stamps()(str(first)), time.perf_counter()
        for kind in _SIZES:
            storage.write_bytes(folder / f"{kind}-{own}", _content(kind, own))
        seconds = time.perf_counter() - start
        return seconds if Stamps()(str(first)) not in (before, None) else 0.0

    seconds = hosts.run_on_each(write)
    if not all(seconds):
        raise MismatchError(f"{folder}: a file that was replaced does not show as changed")
    names = sorted(f"{kind}-{host}" for kind in _SIZES for host in range(hosts.count()))
    if (listed := [file.name for file in paths.list_matching(folder)]) != names:
        raise MismatchError(f"{folder}: lists {len(listed)} files, and should list {len(names)}")
    for kind in _SIZES:
        file, content = folder / f"{kind}-{other}", _content(kind, other)
        if (paths.read_bytes(file), paths.read_bytes(file, 10, 500)) != (content, content[10:500]):
            raise MismatchError(f"{file}: reads back other than it was written")
    return {"written_mb_per_second_per_host": sum(_SIZES.values()) / 1e6 / max(seconds)}


def _content(kind: str, host: int) -> bytes:
    """An upload may mistake a last carriage return for part of its own framing."""
    return numbers(f"{kind}{host}").bytes(_SIZES[kind] - 1) + b"\r"
