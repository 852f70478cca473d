"""Outputs that appear atomically and carry a format version and a fingerprint."""

import contextlib
import dataclasses
import hashlib
import json
import os
import pkgutil
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from crossvqa.errors import InputError, some

FORMAT_VERSION = 1
# Marks a folder as an output: it may be written again, and is never read as part of a source.
OUTPUT_TAG = "crossvqa.tag"

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """Returns an absolute path, and refuses a URL, which `Path` would mangle."""
    if "://" in os.fspath(path):
        raise InputError(f"{path}: only local paths are supported; copy or mount it")
    return Path(os.path.abspath(os.path.expanduser(path)))


def describe(value: Any) -> Any:
    """Turns settings into plain JSON data. A dataclass keeps its import path as `type`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
        return {"type": describe(type(value)), **describe(fields)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if callable(value):
        return f"{value.__module__}:{value.__qualname__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def rebuild(description: Mapping[str, Any]) -> Any:
    """Returns the dataclass of plain fields that `describe` was given."""
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in description.items()}
    name = str(fields.pop("type"))
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"the stored settings need {name}, which is not installed") from error
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise InputError(f"the stored settings name {name}, which is not a dataclass")
    return kind(**fields)


def fingerprint(*inputs: Any) -> str:
    """A short hash of settings or data, the same in every process."""
    text = json.dumps(describe(inputs), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stable_fraction(text: str) -> float:
    """Maps text to [0, 1), uniformly and the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6], "big") / 2**48


def claim(folder: Path, *patterns: str) -> None:
    """Tags an output folder, unless it holds a user's own files under the names to be written."""
    if (folder / OUTPUT_TAG).exists():
        return
    if theirs := sorted(path.name for pattern in patterns for path in folder.glob(pattern)):
        raise InputError(
            f"{folder}: holds {some(theirs)}, which crossvqa did not write; choose another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_TAG).write_text("crossvqa writes to this folder.\n")


@contextlib.contextmanager
def locked(folder: Path, *patterns: str) -> Iterator[None]:
    """Claims a folder, and keeps other jobs from writing it meanwhile."""
    import filelock  # It loads asyncio, which `--help` and `score` have no time for.

    claim(folder, *patterns)
    try:
        lock = filelock.FileLock(folder / ".lock", is_singleton=True).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"{folder}: another crossvqa job is writing here") from error
    with lock:
        yield


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path to fill with a file or folder, which then replaces `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.incomplete")
    _remove(draft)
    try:
        yield draft
        if draft.is_dir():
            _remove(target)
        draft.replace(target)
    finally:
        _remove(draft)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> str:
    """Writes JSON Lines, and returns a fingerprint of them."""
    digest = hashlib.sha256()
    with staged(path) as draft, draft.open("wb") as file:
        for record in records:
            line = json.dumps(record).encode() + b"\n"
            digest.update(line)
            file.write(line)
    return digest.hexdigest()[:16]


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Reads what `write_lines` wrote."""
    with path.open("rb") as file:
        yield from map(json.loads, file)


def write_manifest(path: Path, **fields: Any) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1) + "\n")


def read_manifest(path: Path) -> dict[str, Any]:
    """Returns the manifest's fields, or none if it has not been written."""
    if not path.exists():
        return {}
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        version = fields.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged, or not written by crossvqa ({error})") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: format {version} needs a newer crossvqa")
    return fields


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
