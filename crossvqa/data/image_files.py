"""Where an image's bytes are: in a file, at `ARCHIVE#bytes=START-END`, or in a table."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from crossvqa.data.tables import embedded
from crossvqa.runtime import paths, storage
from crossvqa.runtime.threads import Budget

_T = TypeVar("_T")

# Neighbours in an archive are fetched with one request.
_MOST_NEIGHBOURS, _WIDEST_GAP = 8, 2**16
_FILE_BYTES = Budget(2**28)


class UnreadableImageError(Exception):
    """An image that is skipped. The message says why."""


class _Span(NamedTuple):
    file: str
    start: int = 0
    end: int | None = None


def inside(archive: paths.Path, start: int, size: int) -> str:
    """The location of an image that an archive holds uncompressed."""
    return f"{archive}#bytes={start}-{start + size}"


def file_of(location: str) -> str:
    return _span(embedded.table_of(location)).file


def read_image(location: paths.PathLike) -> bytes:
    return paths.read_bytes(*_span(embedded.unpacked(os.fspath(location))))


def digest_at(location: str) -> str:
    return embedded.digest_in(location) or storage.digest(read_image(location))


def map_images(
    function: Callable[[bytes], _T], locations: Sequence[str]
) -> tuple[dict[str, _T], dict[str, str]]:
    """Returns, by location, what a function makes of each image, or why it cannot be read."""
    return map_located(lambda _, content: function(content), locations)


def map_located(
    function: Callable[[str, bytes], _T], locations: Sequence[str]
) -> tuple[dict[str, _T], dict[str, str]]:
    """As `map_images`, with a function that takes the image's location too."""
    results: dict[str, _T] = {}
    problems: dict[str, str] = {}

    def work(group: dict[str, _Span]) -> None:
        first, *_ = spans = list(group.values())
        whole = _Span(embedded.unpacked(first.file), first.start, spans[-1].end)
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(_FILE_BYTES.holding(_size(whole)))
                content = paths.read_bytes(*whole)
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
        list(pool.map(work, _neighbours(locations)))
    return results, dict(sorted(problems.items()))


def _size(span: _Span) -> int:
    """Asking a bucket would double the requests, so a whole file there counts as a typical one."""
    if span.end is not None:
        return span.end - span.start
    return 2**20 if paths.is_remote(span.file) else os.path.getsize(span.file)


def _span(location: str) -> _Span:
    match = re.fullmatch(r"(.*)#bytes=(\d+)-(\d+)", location, re.S)
    return _Span(match[1], int(match[2]), int(match[3])) if match else _Span(location)


def _neighbours(locations: Sequence[str]) -> Iterator[dict[str, _Span]]:
    group: dict[str, _Span] = {}
    last = _Span("")
    for location in locations:
        span = _span(location)
        follows = span.file == last.file and last.end and 0 <= span.start - last.end < _WIDEST_GAP
        if group and not (follows and len(group) < _MOST_NEIGHBOURS):
            yield group
            group = {}
        group[location] = last = span
    if group:
        yield group
