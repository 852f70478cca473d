"""Outputs that appear atomically and carry a format version and a fingerprint.

With several hosts, all make the same calls to `write_*`, and the lead does the writing.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crossvqa.errors import InputError, first_few
from crossvqa.runtime import formats, hosts, paths, released, user_code
from crossvqa.runtime.paths import Path

# Marks a folder as an output: it may be written again, and is never read as part of a source.
OUTPUT_TAG = "crossvqa.tag"
# A field's metadata. It is described only if it is set, so that adding it changes no fingerprint.
IF_SET = {"if_set": True}


def describe(value: Any) -> Any:
    """Turns settings into plain JSON data. A dataclass keeps its stored name as `type`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        compared = (field for field in dataclasses.fields(value) if field.compare)
        names = (f.name for f in compared if f.metadata != IF_SET or getattr(value, f.name))
        fields = {formats.field_name(type(value), name): getattr(value, name) for name in names}
        return {"type": describe(type(value)), **describe(fields)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if callable(value):
        return formats.type_name(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def rebuild(description: Mapping[str, Any]) -> Any:
    """Returns the dataclass of plain fields that `describe` was given."""
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in description.items()}
    name = str(fields.pop("type"))
    try:
        kind = user_code.resolve(formats.TYPES.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the stored settings need {name}, which is not installed") from error
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise InputError(f"the stored settings name {name}, which is not a dataclass")
    return kind(**{released.current_name(kind, key): value for key, value in fields.items()})


def fingerprint(*inputs: Any) -> str:
    """A short hash of settings or data, the same in every process."""
    text = json.dumps(formats.as_format_1(describe(inputs)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stable_fraction(text: str) -> float:
    """Maps text to [0, 1), uniformly and the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6], "big") / 2**48


def claim(folder: Path, *patterns: str) -> None:
    """Tags an output folder, unless it holds a user's own files under the names to be written."""
    tag = folder / OUTPUT_TAG
    if not hosts.on_lead(tag.exists)():
        if theirs := [path.name for glob in patterns for path in paths.matching(folder, glob)]:
            raise InputError(
                f"{folder}: holds {first_few(theirs)}, which crossvqa did not write; "
                "choose another folder"
            )
        _write_tag(tag)
    if not all(hosts.each(tag.exists)):
        raise InputError(f"{folder}: not every host sees it; use gs:// or a shared file system")


@hosts.on_lead
def _write_tag(tag: Path) -> None:
    """Not staged, since the shards of a job may all write it at once."""
    if not paths.is_remote(tag):
        tag.parent.mkdir(parents=True, exist_ok=True)
    tag.write_text("crossvqa writes to this folder.\n")


@contextlib.contextmanager
def locked(folder: Path, *patterns: str, wait: bool = False) -> Iterator[None]:
    """Claims a folder, and keeps other jobs from writing it meanwhile.

    A bucket gets no lock, which a pre-empted job could never give back.
    """
    import filelock  # It loads asyncio, which `--help` and `score` have no time for.

    def acquire() -> None:
        lock = filelock.FileLock(folder / ".lock", is_singleton=True)
        try:
            held.enter_context(lock.acquire(blocking=wait))
        except filelock.Timeout as error:
            raise InputError(f"{folder}: another crossvqa job is writing here") from error

    claim(folder, *patterns)
    with contextlib.ExitStack() as held:
        if not paths.is_remote(folder):
            hosts.on_lead(acquire)()
        yield


@contextlib.contextmanager
def staged(target: Path, manifest: str | None = None) -> Iterator[Path]:
    """Yields a local path to fill with a file or folder, which then replaces `target`.

    Args:
        manifest: The file that vouches for a folder. See `move`.
    """
    try:
        with contextlib.ExitStack() as cleanup:
            if paths.is_remote(target):
                draft = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), target.name)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_name(f".{target.name}.incomplete")
                paths.remove(draft)
                cleanup.callback(paths.remove, draft)
            yield draft
            move(draft, target, manifest)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error}") from error


def move(source: Path, target: Path, manifest: str | None = None) -> None:
    """Replaces `target`, such that an interruption leaves nothing that passes for whole.

    A bucket cannot rename a folder. There the `manifest` is the first file to go, and the last
    to come.
    """
    if not paths.is_remote(target):
        old = target.with_name(f".{target.name}.old")
        paths.remove(old)
        if target.is_dir():
            target.rename(old)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, target)
        paths.remove(old)
    elif not source.is_dir():
        paths.copy(source, target)
    else:
        names = [str(file.relative_to(source)) for file in paths.files_under(source)]
        _remove_folder(target, manifest)
        for batch in ([n for n in names if n != manifest], [n for n in names if n == manifest]):
            paths.for_each_file(
                target, lambda name: paths.copy(source / name, target / name), batch
            )
        _remove_folder(source, manifest)


def _remove_folder(folder: Path, manifest: str | None) -> None:
    if manifest:
        paths.remove(folder / manifest)
    paths.remove(folder)


remove = hosts.on_lead(paths.remove)


@hosts.on_lead
def write_bytes(path: Path, content: bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


@hosts.on_lead
def write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> str:
    """Writes JSON Lines, and returns a fingerprint of them. Only the lead reads `records`."""
    digest = hashlib.sha256()
    with staged(path) as draft, open(draft, "wb") as file:
        for record in records:
            line = json.dumps(record).encode() + b"\n"
            digest.update(line)
            file.write(line)
    return digest.hexdigest()[:16]


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Reads what `write_lines` wrote."""
    with paths.open_text(path) as file:
        yield from map(json.loads, file)


def write_manifest(path: Path, **fields: Any) -> None:
    write_text(path, json.dumps({"format_version": formats.VERSION, **fields}, indent=1) + "\n")


def read_manifest(path: Path) -> dict[str, Any]:
    """Returns the manifest's fields, or none if it has not been written."""
    try:
        fields: dict[str, Any] = json.loads(paths.read_bytes(path))
        version = fields.pop("format_version")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged, or not written by crossvqa ({error})") from error
    if version > formats.VERSION:
        raise InputError(f"{path}: format {version} needs a newer crossvqa")
    return formats.from_format_1(fields) if version == 1 else fields
