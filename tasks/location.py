"""Which data folder the tasks read. It is looked up when data is first asked for."""

import contextlib
import functools
import os
from collections.abc import Iterator

from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike

_chosen: list[DataDir] = []


def current_data() -> DataDir:
    return _chosen[-1] if _chosen else open_data(None)


def open_data(data_dir: PathLike | None) -> DataDir:
    """Opens `data_dir`, or else the folder that `CROSSVQA_DATA_DIR` names."""
    if not (data_dir := data_dir or os.environ.get("CROSSVQA_DATA_DIR")):
        raise InputError("no data folder: pass --data_dir, or set CROSSVQA_DATA_DIR")
    folder = paths.as_path(data_dir)
    if not (manifest := storage.read_manifest(DataDir(folder).manifest_path)):
        raise InputError(f"{folder}: holds no prepared data; run `crossvqa prepare` on it")
    return _open(folder, manifest["prepared_at"])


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
