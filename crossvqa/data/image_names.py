"""Finds the image that a record names, however it is written."""

import functools
import os
import re
import unicodedata
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

from crossvqa.errors import InputError, list_some
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .gif .bmp .tif .tiff .avif .heic .heif".split()
)

# COCO's ids are under a million. Twelve other digits may be a barcode.
_COCO_NAME = re.compile(r"(?:(?:COCO|abstract_v002)_[a-z]+\d{4}_|(?=0{6}))(\d{12})", re.I)
_ELSEWHERE = re.compile(r"[/~]|[A-Za-z]:/|[\w+.-]+://")


def id_of_image(name: str) -> str:
    """The id of an image at a relative path. Official file names keep their dataset's id.

    >>> id_of_image("val2014/COCO_val2014_000000000042.jpg"), id_of_image("cats/1.jpg")
    ('42', 'cats/1.jpg')
    """
    path = PurePosixPath(name)
    if match := _COCO_NAME.fullmatch(path.stem):
        return str(int(match[1]))
    return path.name if path.name.startswith("VizWiz_") else name


class ImageNames:
    """The images under a folder. `files` walks it, which is put off until it is needed."""

    def __init__(self, root: Path, files: Callable[[], Sequence[Path]]) -> None:
        self._root, self._files = root, files
        self._named_as: dict[tuple[str, str], PurePosixPath] = {}

    def inside(self, file: Path) -> str:
        return str(file).removeprefix(f"{self._root}/")

    def find(self, name: str, near: Path) -> Path | None:
        """By its path from the file `near` or from the root, or else by how its path ends."""
        name = name.replace("\\", "/").removeprefix(f"{self._root}/" if "://" in name else "")
        exact = (os.path.join(folder, name) for folder in dict.fromkeys((near.parent, self._root)))
        found = next((paths.normalize(Path(f)) for f in exact if self._is_file(f)), None)
        for spelling in () if found else _spellings(name):
            if found := self._by_ending(spelling, near):
                break
        if found and (given := PurePosixPath(_fold(name))).parent.name:
            first = self._named_as.setdefault((str(near), str(found)), given)
            if first.parent.name != given.parent.name:
                raise InputError(
                    f"{name!r} and {str(first)!r} both fit only {found}; "
                    f"give their paths from {self._root}"
                )
        return found

    def _by_ending(self, name: str, near: Path) -> Path | None:
        parts = PurePosixPath(_fold(name)).parts
        for start in range(len(parts)):
            found = self._by_name.get(tail := "/".join(parts[start:]), [])
            if start and start == len(parts) - 1:  # cats/1.jpg is not dogs/1.jpg.
                if parts[start - 1] in self._folders:
                    return None
                if not _ELSEWHERE.match(name):
                    found = [file for file in found if "/" not in self.inside(file)]
            if len(found) > 1:
                found = [f for f in found if _fold(self.inside(f)) == tail] or found
                found = [f for f in found if f.is_relative_to(near.parent)] or found
            if len({id_of_image(self.inside(file)) for file in found}) > 1:
                raise InputError(f"{name!r} could be any of {list_some(found)}; give its full path")
            if found:  # Copies of an official image are one image.
                return found[0]
        return None

    def _is_file(self, file: str) -> bool:
        # A request for each record would take hours on a bucket.
        if paths.is_remote(file):
            return paths.normalize(Path(file)) in self._all
        return os.path.isfile(file)

    @functools.cached_property
    def _all(self) -> set[Path]:
        return set(self._files())

    @functools.cached_property
    def _images(self) -> list[Path]:
        return [file for file in self._files() if file.suffix.lower() in IMAGE_SUFFIXES]

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {_fold(PurePosixPath(self.inside(file)).parent.name) for file in self._images}

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in self._images:
            parts = _fold(inside := self.inside(file)).split("/")
            tails = ["/".join(parts[start:]) for start in range(len(parts))]
            names = {
                *tails,
                *(tail.rpartition(".")[0] for tail in tails),
                _fold(id_of_image(inside)),
            }
            for name in names | ({_number(file.stem)} if file.stem.isdecimal() else set()):
                index[name].append(file)
        return index


def _spellings(name: str) -> Iterator[str]:
    yield name
    if re.fullmatch(r"\d+(\.0)?", name):  # A data frame adds `.0`, and drops leading zeros.
        yield (whole := name.removesuffix(".0"))
        yield _number(whole)
    if _ELSEWHERE.match(name):
        # Label Studio serves a local file at `?d=PATH`, and puts eight digits before an upload.
        yield (path := urllib.parse.unquote(name.replace("?d=", "").partition("?")[0]))
        yield re.sub(r"(/upload/\d+/)[0-9a-f]{8}-", r"\1", path)


def _number(digits: str) -> str:
    return f"\0{digits.lstrip('0')}"


def _fold(name: str) -> str:
    """Windows and macOS ignore letter case, and macOS stores accents apart."""
    return unicodedata.normalize("NFC", name).lower()
