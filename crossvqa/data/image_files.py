"""Where an image's bytes are: in a file, or at `ARCHIVE#bytes=START-END` inside one."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from crossvqa.runtime import paths

_T = TypeVar("_T")

# Neighbours in an archive are fetched with one request.
_MOST_NEIGHBOURS, _WIDEST_GAP = 8, 2**16


class UnreadableImageError(Exception):
    """An image that is skipped. The message says why."""


class _Span(NamedTuple):
    file: str
    start: int = 0
    end: int | None = None


def inside(archive: paths.Path, start: int, size: int) -> str:
    """The location of an image that an archive holds uncompressed."""
    return f"{archive}#bytes={start}-{start + size}"


def read_image(location: paths.PathLike) -> bytes:
    return paths.read_bytes(*_span(os.fspath(location)))


def digest(content: bytes) -> str:
    """Identifies an image by its bytes, wherever it is and whatever it is called."""
    return hashlib.sha256(content).hexdigest()[:32]


def map_images(
    function: Callable[[bytes], _T], locations: Sequence[str]
) -> tuple[dict[str, _T], dict[str, str]]:
    """Returns, by location, what a function makes of each image, or why it cannot be read."""
    results: dict[str, _T] = {}
    problems: dict[str, str] = {}

    def work(group: dict[str, _Span]) -> None:
        first, *_ = spans = list(group.values())
        try:
            content = paths.read_bytes(first.file, first.start, spans[-1].end)
        except OSError as error:
            problems.update(dict.fromkeys(group, error.strerror or str(error)))
            return
        for location, (_, start, end) in group.items():
            try:
                piece = content[start - first.start : end and end - first.start]
                results[location] = function(piece)
            except UnreadableImageError as error:
                problems[location] = str(error)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, _neighbours(locations)))
    return results, dict(sorted(problems.items()))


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
