"""Outputs that appear atomically and carry a format version and a fingerprint.

With several hosts, all make the same calls to `write_*`, and the lead does the writing.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from crossvqa.errors import InputError
from crossvqa.runtime import folders, formats, hosts, paths, user_code
from crossvqa.runtime.paths import Path

# Marks a folder as an output: it may be written again, and is never read as part of a source.
OUTPUT_TAG = "crossvqa.tag"
_TAG_TITLE, _LOCK = "crossvqa writes to this folder, under names such as these:", ".lock"
# A field's metadata. It is described only if it is set, so that adding it changes no fingerprint.
IF_SET = {"if_set": True}
_DAMAGED = "cut off or damaged; copy it again, or delete its folder and repeat the command"


def describe(value: Any) -> Any:
    """Turns settings into plain JSON data. A dataclass keeps its stored name as `type`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        compared = (field for field in dataclasses.fields(value) if field.compare)
        names = (f.name for f in compared if f.metadata != IF_SET or getattr(value, f.name))
        fields = {formats.name_field(type(value), name): getattr(value, name) for name in names}
        return {"type": describe(type(value)), **describe(fields)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if callable(value):
        return formats.name_type(value)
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
    return kind(**{formats.upgrade_field(kind, key): value for key, value in fields.items()})


def fingerprint(*inputs: Any) -> str:
    """Returns a short hash of settings or data, the same in every process."""
    text = json.dumps(formats.spell_for_fingerprint(describe(inputs)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def digest(content: bytes) -> str:
    """Identifies a file by its bytes, wherever it is and whatever it is called."""
    return hashlib.sha256(content).hexdigest()[:32]


def hash_to_fraction(text: str) -> float:
    """Maps text to [0, 1), uniformly and the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6], "big") / 2**48


def claim(folder: Path, *patterns: str) -> None:
    """Tags an output folder, unless it holds a user's own files under the names to be written."""
    _tag(folder, patterns)
    if not all(hosts.run_on_each((folder / OUTPUT_TAG).exists)):
        raise InputError(f"{folder}: not every host sees it; use gs:// or a shared file system")


@hosts.on_lead
def _tag(folder: Path, patterns: Sequence[str]) -> None:
    """The tag lists the names claimed so far. One of format 1 has no list, and claims them all."""
    is_tagged = (tag := folder / OUTPUT_TAG).exists()
    lines = tag.read_text().splitlines() if is_tagged else [_TAG_TITLE]
    new = [glob for glob in patterns if glob not in lines and lines[:1] == [_TAG_TITLE]]
    found = (path.name for glob in new for path in paths.list_matching(folder, glob))
    if theirs := [name for name in found if name not in (OUTPUT_TAG, _LOCK)]:
        raise folders.make_refusal(folder, theirs)
    if new or not is_tagged:
        if not paths.is_remote(tag):
            folder.mkdir(parents=True, exist_ok=True)
        # Not staged, since the shards of a job may all write it at once.
        tag.write_text("".join(f"{line}\n" for line in (*lines, *new)))


def find_outermost_output(folder: Path) -> Path:
    """Returns the run that holds a folder, or else that folder. All within it moves together."""
    while folder.parent != folder and (folder.parent / OUTPUT_TAG).exists():
        folder = folder.parent
    return folder


@contextlib.contextmanager
def lock(folder: Path, *patterns: str, wait: bool = False) -> Iterator[None]:
    """Claims a folder, and keeps other jobs from writing it meanwhile.

    A bucket gets no lock, which a pre-empted job could never give back.
    """
    import filelock  # It loads asyncio, which `--help` and `score` have no time for.

    def acquire() -> None:
        lock = filelock.FileLock(folder / _LOCK, is_singleton=True)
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
def stage(
    target: Path, manifest: str | None = None, earlier: Sequence[str] = (), is_locked: bool = True
) -> Iterator[Path]:
    """Yields a local path to fill with a file or folder, which then replaces `target`.

    Args:
        manifest, earlier: For a folder, as `folders.replace` takes them.
        is_locked: Whether no other job can be writing it. The draft then has a fixed name, so
            that the next attempt clears away what a kill left.
    """
    try:
        with contextlib.ExitStack() as cleanup:
            if paths.is_remote(target):
                draft = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), target.name)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                own = "" if is_locked else f".{uuid.uuid4().hex[:12]}"
                draft = target.with_name(f".{target.name}{own}.incomplete")
                paths.remove(draft)
                cleanup.callback(paths.remove, draft)
            yield draft
            if manifest:
                folders.replace(draft, target, manifest, earlier)
            else:
                folders.move(draft, target)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error}") from error


remove = hosts.on_lead(paths.remove)


def write_alone(path: Path, content: bytes) -> None:
    """Writes from this host without meeting the others, as a thread must."""
    with stage(path, is_locked=False) as draft:
        draft.write_bytes(content)


write_bytes = hosts.on_lead(write_alone)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


@hosts.on_lead
def write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> str:
    """Writes JSON Lines, and returns a fingerprint of them. Only the lead reads `records`."""
    written = hashlib.sha256()
    with stage(path, is_locked=False) as draft, open(draft, "wb") as file:
        for record in records:
            line = json.dumps(record).encode() + b"\n"
            written.update(line)
            file.write(line)
    return written.hexdigest()[:16]


def read_lines(path: Path, count: int = 0) -> Iterator[dict[str, Any]]:
    """Reads what `write_lines` wrote. A file with fewer than `count` lines has been cut."""
    number = 0
    with paths.open_bytes(path) as file:
        for number, line in enumerate(file, 1):
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: {_DAMAGED}") from error
            yield record
    if number < count:
        raise InputError(f"{path}: has {number:,} of its {count:,} records, so it is {_DAMAGED}")


def write_manifest(path: Path, **fields: Any) -> None:
    write_text(path, json.dumps({"format_version": formats.VERSION, **fields}, indent=1) + "\n")


def read_manifest(path: Path) -> dict[str, Any]:
    """Returns the manifest's fields, or none if it has not been written."""
    try:
        fields: dict[str, Any] = json.loads(paths.read_bytes(path))
        version = int(fields.pop("format_version"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: damaged, or not written by crossvqa ({error})") from error
    if version > formats.VERSION:
        raise InputError(f"{path}: format {version} needs a newer crossvqa")
    return formats.upgrade_manifest(fields) if version == 1 else fields
