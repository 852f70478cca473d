"""Which data folder the tasks read. It is looked up when data is first asked for."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from crossvqa import storage
from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError

_chosen: list[DataDir] = []


def current_data() -> DataDir:
    return _chosen[-1] if _chosen else open_data(None)


def open_data(data_dir: storage.PathLike | None) -> DataDir:
    """Opens `data_dir`, or else the folder that `CROSSVQA_DATA_DIR` names."""
    if not (data_dir := data_dir or os.environ.get("CROSSVQA_DATA_DIR")):
        raise InputError("no data folder: pass --data_dir, or set CROSSVQA_DATA_DIR")
    folder = storage.local_path(data_dir)
    manifest = DataDir(folder).manifest_path
    if not manifest.exists():
        raise InputError(f"{folder}: holds no prepared data; run `crossvqa prepare` on it")
    return _open(folder, manifest.stat().st_mtime_ns)


@contextlib.contextmanager
def using(data: DataDir) -> Iterator[None]:
    """Makes the tasks read `data`, whatever the environment says."""
    _chosen.append(data)
    try:
        yield
    finally:
        _chosen.pop()


@functools.lru_cache(maxsize=1)
def _open(folder: Path, prepared_at: int) -> DataDir:
    return DataDir(folder)
