"""Paths that are local or `gs://`, and what `etils.epath` lacks for them."""

import fnmatch
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

from etils.epath.abstract_path import Path as Path

from crossvqa.errors import InputError

_T = TypeVar("_T")
_Item = TypeVar("_Item")

PathLike = str | os.PathLike[str]

# An object store is slow to answer, and quick to answer many.
_REQUESTS_AT_ONCE = 32

# gcsfs's `put_file` sends a smaller file as a MIME part, closed by a bare line feed. A last byte of
# 0x0D then reads as half of that line end, and can be lost. Writing to an open file avoids MIME.
_MULTIPART_BYTES = 5 * 2**20

# The folders of an absolute path within a sentence. Their names may hold spaces.
_FOLDERS = re.compile(r"""(?<![\w/.~)\]-])(?!/[/\s])/(?:[^/\n:'"()]*[^/\s:'"()]/)+(?=[^/\s])""")

# Buckets go through gcsfs. Otherwise epath would load TensorFlow to reach one.
os.environ.setdefault("EPATH_USE_TF", "0")


def as_path(path: PathLike) -> Path:
    """Returns an absolute path or a `gs://` URL."""
    if is_remote(path):
        _open_buckets()
        return normalize(Path(path))
    if "://" in os.fspath(path):
        raise InputError(f"{path}: only local paths and gs:// URLs are supported; copy or mount it")
    return Path(os.path.abspath(os.path.expanduser(path)))


def find_user_cache() -> Path:
    """Returns the folder for what can be made again, and belongs to no run."""
    return as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "crossvqa"


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def normalize(path: Path) -> Path:
    """Resolves `..` in a path or a URL.

    >>> str(normalize(Path("gs://bucket/run/../data")))
    'gs://bucket/data'
    """
    return Path(os.path.normpath(os.path.join(*path.parts)))


def make_relocatable(location: str, folder: Path, top: Path) -> str:
    """Returns a path to store in `folder`. One under `top` is relative, so that both can move."""
    return os.path.relpath(location, folder) if location.startswith(f"{top}/") else location


def hide_folders(value: Any) -> Any:
    """Returns text or JSON data for others to read, with only the last name of each local path.

    >>> hide_folders(["hf:/home/Ann Lee/v2: yes/no at https://example.org/v1/chat", 3])
    ['hf:v2: yes/no at https://example.org/v1/chat', 3]
    """
    if isinstance(value, dict):
        return {hide_folders(key): hide_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(hide_folders, value))
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def locate(stored: str, folder: Path) -> str:
    """Undoes `make_relocatable`."""
    is_whole = os.path.isabs(stored) or is_remote(stored)
    return stored if is_whole else str(normalize(folder / stored))


def list_matching(folder: Path, pattern: str = "*") -> list[Path]:
    """Lists a folder's entries by name. Unlike with `glob`, brackets in its own path are text."""
    names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
    return [folder / name for name in sorted(filter(None, fnmatch.filter(names, pattern)))]


def walk(top: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walks a folder or a bucket as `os.walk` does, following links."""
    if not is_remote(top):
        yield from os.walk(top, followlinks=True)
        return
    for folder, subfolders, names in _open_buckets().walk(str(top)):
        yield f"gs://{folder}", subfolders, list(filter(None, names))


def list_files(top: Path) -> list[Path]:
    return [Path(folder, name) for folder, _, names in walk(top) for name in names]


def _list_generations(folder: str) -> dict[str, str]:
    """Maps each file in a bucket's folder to the number that changes whenever it is written."""
    entries = _open_buckets().ls(folder, detail=True)
    return {f"gs://{one['name']}": one["generation"] for one in entries if "generation" in one}


def open_bytes(path: PathLike) -> IO[bytes]:
    file: Any = Path(path).open("rb")
    return file


def open_text(path: PathLike) -> IO[str]:
    """Opens a UTF-8 file, which may start with a byte-order mark."""
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig")


def read_text(path: PathLike) -> str:
    with open_text(path) as file:
        return file.read()


def read_bytes(path: PathLike, start: int = 0, end: int | None = None) -> bytes:
    """Reads a range of a file with one request."""
    if is_remote(path):
        return _open_buckets().cat_file(os.fspath(path), start, end)
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(-1 if end is None else end - start)


def copy(source: Path, target: Path) -> None:
    """Puts a file, local or remote, into a bucket. It appears there whole."""
    files = _open_buckets()
    if is_remote(source):
        files.cp_file(str(source), str(target))
    elif os.path.getsize(source) < _MULTIPART_BYTES:
        target.write_bytes(source.read_bytes())
    else:
        files.put_file(str(source), str(target))


def remove(path: Path) -> None:
    if path.is_dir():
        path.rmtree()
    elif path.exists():
        path.unlink()


def for_each_file(
    folder: Path, function: Callable[[_Item], _T], items: Iterable[_Item]
) -> list[_T]:
    """Maps a function that reads or writes in `folder`: many at once, if that is in a bucket."""
    if not is_remote(folder):
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


def _open_buckets() -> Any:
    import fsspec

    # A cached listing would hide what another host wrote. This sets it for epath's use too.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return fsspec.filesystem("gcs")


class Stamps:
    """Gives text that changes whenever a file does. A bucket's folder is listed only once."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, str]] = {}

    def __call__(self, file: str) -> str | None:
        """Returns a file's stamp, or None. Reading the file will then say what is wrong."""
        try:
            if not is_remote(file):
                found = os.stat(file)
                # `cp -p` and `tar` set the time of modification, but nothing sets that of change.
                return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
            if (folder := file.rpartition("/")[0]) not in self._listings:
                self._listings[folder] = _list_generations(folder)
            return self._listings[folder].get(file)
        except OSError:
            return None
