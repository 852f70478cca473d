"""Images that a table holds itself, as bytes or in base64.

Such an image is at `FILE#image=NAME&column=HEADER`, where NAME is the digest of its bytes. A
compressed table cannot give one image without reading its neighbours. So the first time that one
is needed, all are unpacked into the user's cache, which can be emptied at any time.
"""

import base64
import errno
import functools
import os
import re
import tempfile
import threading
import urllib.parse
from typing import Any

from crossvqa.data.tables import cells
from crossvqa.data.tables.files import tables_in
from crossvqa.data.tables.layout import Layout
from crossvqa.errors import InputError
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path

_LOCATION = re.compile(r"(.*)#image=(([0-9a-f]{32})(?:\.\w+)?)&([^/#]*)", re.S)
_SUFFIXES = {b"\x89P": ".png", b"\xff\xd8": ".jpg"}
# How JPEG, PNG, GIF and WebP start. Other kinds are longer than any path.
_BASE64 = re.compile(r"(data:[\w/+.-]*;base64,)|(/9j/|iVBOR|R0lGOD|UklGR)[\w+/]{24}|[\w+/\n]{1000}")

_unpacking = threading.Lock()


def references(cell: Any, file: Path, header: str, encoding: str | None) -> list[str]:
    """Each of a cell's images: the name that it gives, or the location of what it holds."""
    found = []
    for one in _contents(cell):
        if isinstance(one, bytes):
            how = urllib.parse.urlencode({"column": header, "encoding": encoding or ""})
            one = f"{file}#image={_name(one)}&{how.removesuffix('&encoding=')}"
        found.append(one)
    return found


def digest_in(location: str) -> str | None:
    """That of an embedded image's bytes, and None for any other."""
    return found[3] if (found := _LOCATION.fullmatch(location)) else None


def table_of(location: str) -> str:
    """The file that embeds an image. Any other location is returned as it is."""
    return found[1] if (found := _LOCATION.fullmatch(location)) else location


def unpacked(location: str) -> str:
    """A file that holds an embedded image. Any other location is returned as it is."""
    if not (found := _LOCATION.fullmatch(location)):
        return location
    if not (cached := _cached(found[2])).exists():
        file, how = Path(found[1]), dict(urllib.parse.parse_qsl(found[4]))
        with _unpacking:
            if not cached.exists():
                seen = _names_seen(file, found[4], (stat := file.stat()).length, stat.mtime)
                if not seen or found[2] in seen:
                    seen |= _unpack(file, how["column"], how.get("encoding"))
    if not cached.exists():
        raise FileNotFoundError(errno.ENOENT, f"{found[1]} no longer holds this image")
    return str(cached)


@functools.cache
def _names_seen(*version: object) -> set[str]:
    """Saves reading a changed file again for each image that it has lost."""
    return set()


def _unpack(file: Path, header: str, encoding: str | None) -> set[str]:
    names = set()
    for table in tables_in(file, layout := Layout({header: ()}, [header]), encoding):
        for _, record in table.records([header]) if layout.fits(table.headers) else ():
            for content in _contents(record.get(header)):
                if isinstance(content, bytes):
                    names.add(name := _name(content))
                    _keep(_cached(name), content)
    return names


def _keep(target: Path, content: bytes) -> None:
    """Other processes may be unpacking the same image."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, target)


def _cached(name: str) -> Path:
    return paths.find_user_cache() / "images" / name[:2] / name


def _name(content: bytes) -> str:
    return storage.digest(content) + _SUFFIXES.get(content[:2], "")


def _contents(cell: Any) -> list[bytes | str]:
    """`datasets` stores an image as its `bytes`, or else its `path`."""
    if isinstance(cell, dict):
        if not cell.keys() & {"bytes", "path"}:
            raise InputError("`image` must be a file's name, or the file's bytes")
        return _contents(cell.get("bytes") or cell.get("path"))
    if isinstance(cell, bytes):
        return [cell] if cell else []
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        cell = cells.listed(cell, "image")
    if isinstance(cell, list):
        return [content for one in cell for content in _contents(one)]
    if not (start := _BASE64.match(text := cells.text(cell))):
        return [text] if text else []
    try:
        return [base64.b64decode(text[len(start[1] or "") :])]
    except ValueError as error:
        raise InputError("the image's base64 is cut off; a spreadsheet cuts long cells") from error
