"""Replaces an output folder, and keeps whatever a user has put there.

Each such folder lists the files that crossvqa wrote. Only those are ever replaced or removed.
"""

import fnmatch
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from crossvqa.errors import InputError, blame, list_some
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

WRITTEN = ".crossvqa_files"


def replace(draft: Path, target: Path, manifest: str, earlier: Sequence[str] = ()) -> None:
    """Puts a local folder's files in the place of those that were written to `target` before.

    Args:
        manifest: The file that vouches for the folder. It is the first to go and the last to
            come, so an interruption leaves nothing that passes for whole.
        earlier: Patterns for what a release that kept no list wrote there, beside the new names.
    """
    new, present = set(_list_names(draft)), set(_list_names(target))
    ours = present & _read_written(target, present, [*new] if manifest in present else [], earlier)
    needed = new | {str(parent) for name in new for parent in PurePosixPath(name).parents}
    if theirs := sorted(present & needed - ours):
        raise make_refusal(target, theirs)
    if present == ours and not (paths.is_remote(target) or os.path.islink(target)):
        _record_written(draft, new)
        return move(draft, target, manifest)
    _record_written(target, ours | new)
    paths.remove(target / manifest)
    _remove(target, ours - {manifest})
    for batch in (new - {manifest}, new & {manifest}):
        paths.for_each_file(target, lambda name: _put(draft / name, target / name), batch)
    return _record_written(target, new)


def discard(folder: Path, manifest: str, earlier: Sequence[str]) -> None:
    """Removes what `replace` wrote."""
    present = set(_list_names(folder))
    if present <= (ours := _read_written(folder, present, [], earlier)):
        _remove_folder(folder, manifest)
    else:
        paths.remove(folder / manifest)
        _remove(folder, [*(present & ours - {manifest}), WRITTEN])


def make_refusal(folder: Path, names: Iterable[str]) -> InputError:
    """Returns the error for a folder in which a user's own files would be replaced."""
    return InputError(
        f"{folder}: holds {list_some(names)}, which crossvqa did not write; "
        "move that away, or choose another folder"
    )


def move(source: Path, target: Path, manifest: str | None = None) -> None:
    """Moves a file or a whole folder over `target`. A bucket needs a `manifest`, as `replace`."""
    if not paths.is_remote(target):
        old = target.with_name(f".{target.name}.old")
        paths.remove(old)
        if target.is_dir() and source.is_dir():
            target.rename(old)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, target)
        paths.remove(old)
    elif not source.is_dir():
        paths.copy(source, target)
    else:
        names = [str(file.relative_to(source)) for file in paths.list_files(source)]
        _remove_folder(target, manifest)
        for batch in ([n for n in names if n != manifest], [n for n in names if n == manifest]):
            paths.for_each_file(target, lambda name: _put(source / name, target / name), batch)
        _remove_folder(source, manifest)


def _list_names(folder: Path) -> Iterator[str]:
    """Its files and links, by their paths from it."""
    is_remote = paths.is_remote(folder)
    for parent, subfolders, names in paths.walk(folder) if is_remote else os.walk(folder):
        links = [name for name in subfolders if os.path.islink(os.path.join(parent, name))]
        for name in (*names, *links):
            if not name.startswith(WRITTEN):
                yield str(Path(parent, name).relative_to(folder))


def _read_written(
    folder: Path, present: Collection[str], unlisted: Sequence[str], earlier: Sequence[str]
) -> set[str]:
    if present and (file := folder / WRITTEN).exists():
        with blame(file):
            return set(json.loads(paths.read_bytes(file)))
    return {*unlisted, *(name for glob in earlier for name in fnmatch.filter(present, glob))}


def _record_written(folder: Path, names: Iterable[str]) -> None:
    text = json.dumps(sorted(names))
    if paths.is_remote(folder):
        (folder / WRITTEN).write_text(text)
    else:
        (draft := folder / f"{WRITTEN}.incomplete").write_text(text)
        os.replace(draft, folder / WRITTEN)


def _put(source: Path, target: Path) -> None:
    if paths.is_remote(target):
        paths.copy(source, target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def _remove(folder: Path, names: Iterable[str]) -> None:
    paths.for_each_file(folder, lambda name: (folder / name).unlink(missing_ok=True), names)


def _remove_folder(folder: Path, manifest: str | None) -> None:
    if manifest:
        paths.remove(folder / manifest)
    paths.remove(folder)
