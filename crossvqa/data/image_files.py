"""Where an image's bytes are: in a file, at `ARCHIVE#bytes=START-END`, or in a table.

A compressed table cannot give one image without reading its neighbours. So the first time that one
is needed, all are unpacked into the user's cache, which can be emptied at any time.
"""

import contextlib
import errno
import functools
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from crossvqa.data.tables.reading import EmbeddedImage, get_embedded_digest, read_embedded_images
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.runtime.threads import Budget

_T = TypeVar("_T")

# Neighbours in an archive are fetched with one request.
_MOST_NEIGHBOURS, _WIDEST_GAP = 8, 2**16
_FILE_BYTES = Budget(2**28)
_UNPACKING = threading.Lock()


class UnreadableImageError(Exception):
    """An image that is skipped. The message says why."""


class _Span(NamedTuple):
    file: str
    start: int = 0
    end: int | None = None


def read_image(location: paths.PathLike) -> bytes:
    """Returns an image's bytes, from any kind of location."""
    file, start, end = _parse_span(unpack_embedded(os.fspath(location)))
    return paths.read_bytes(file, start, end)


def map_images(
    function: Callable[[bytes], _T], locations: Sequence[str]
) -> tuple[dict[str, _T], dict[str, str]]:
    """Returns, by location, what a function makes of each image, or why it cannot be read."""
    return map_located(lambda _, content: function(content), locations)


def map_located(
    function: Callable[[str, bytes], _T], locations: Sequence[str]
) -> tuple[dict[str, _T], dict[str, str]]:
    """Does what `map_images` does, with a function that takes the image's location too."""
    results: dict[str, _T] = {}
    problems: dict[str, str] = {}

    def map_group(group: dict[str, _Span]) -> None:
        spans = list(group.values())
        first = spans[0]
        whole = _Span(unpack_embedded(first.file), first.start, spans[-1].end)
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(_FILE_BYTES.hold(_estimate_size(whole)))
                content = paths.read_bytes(whole.file, whole.start, whole.end)
            except OSError as error:
                problems.update(dict.fromkeys(group, error.strerror or str(error)))
                return
            for location, (_, start, end) in group.items():
                try:
                    piece = content[start - first.start : end and end - first.start]
                    results[location] = function(location, piece)
                except UnreadableImageError as error:
                    problems[location] = str(error)

    with ThreadPoolExecutor() as pool:
        list(pool.map(map_group, _group_neighbours(locations)))
    return results, dict(sorted(problems.items()))


def locate_in_archive(archive: paths.Path, start: int, size: int) -> str:
    """Returns the location of an image that an archive holds uncompressed."""
    return f"{archive}#bytes={start}-{start + size}"


def get_file(location: str) -> str:
    """Returns the file that holds an image: its own, an archive or a table."""
    embedded = EmbeddedImage.from_location(location)
    return _parse_span(embedded.file if embedded else location).file


def compute_digest(location: str) -> str:
    """Returns the digest of an image's bytes, which it reads unless the location has it."""
    return get_embedded_digest(location) or storage.digest(read_image(location))


def unpack_embedded(location: str) -> str:
    """Returns a file with an image that a table holds. Any other location is returned as it is."""
    if not (image := EmbeddedImage.from_location(location)):
        return location
    cached, file = _get_cache_path(image.name), Path(image.file)
    if not cached.exists():
        with _UNPACKING:
            if not cached.exists():
                stat = file.stat()
                names = _unpack_once(file, image.options, version=(stat.length, stat.mtime))
                if image.name in names and not cached.exists():  # The cache was emptied since.
                    _unpack(file, image.options)
    if not cached.exists():
        raise FileNotFoundError(errno.ENOENT, f"{image.file} no longer holds this image")
    return str(cached)


def _estimate_size(span: _Span) -> int:
    """Asking a bucket would double the requests, so a whole file there counts as a typical one."""
    if span.end is not None:
        return span.end - span.start
    return 2**20 if paths.is_remote(span.file) else os.path.getsize(span.file)


def _parse_span(location: str) -> _Span:
    match = re.fullmatch(r"(.*)#bytes=(\d+)-(\d+)", location, re.S)
    return _Span(match[1], int(match[2]), int(match[3])) if match else _Span(location)


def _group_neighbours(locations: Sequence[str]) -> Iterator[dict[str, _Span]]:
    group: dict[str, _Span] = {}
    last = _Span("")
    for location in locations:
        span = _parse_span(location)
        follows = span.file == last.file and last.end and 0 <= span.start - last.end < _WIDEST_GAP
        if group and not (follows and len(group) < _MOST_NEIGHBOURS):
            yield group
            group = {}
        group[location] = last = span
    if group:
        yield group


@functools.cache
def _unpack_once(file: Path, options: str, version: object) -> set[str]:
    """Saves reading a changed file again for each image that it has lost."""
    return _unpack(file, options)


def _unpack(file: Path, options: str) -> set[str]:
    """Copies a column's images to the cache, and returns their names."""
    names = set()
    for name, content in read_embedded_images(file, options):
        names.add(name)
        if not (target := _get_cache_path(name)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            # Other processes may be unpacking the same image.
            with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, target)
    return names


def _get_cache_path(name: str) -> Path:
    return paths.find_user_cache() / "images" / name[:2] / name
