"""The lines of a text file, gzipped or not."""

import contextlib
import gzip
import io
import re
from collections.abc import Iterator
from typing import IO, Any

from crossvqa.errors import InputError, blame, spell_argument
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

# As T5X and `infer` end the name of each of their files.
SHARD = r"-\d+-of-\d+"


def read_lines(file: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields a file's lines, without a byte order mark."""
    check_encoding(encoding)
    with blame(file), open_bytes(file) as content:
        try:
            text = io.TextIOWrapper(content, encoding or "utf-8")
            if "\0" in (first := text.readline()):  # UTF-16 with no mark passes for UTF-8.
                raise UnicodeError
            yield first.removeprefix("\N{BYTE ORDER MARK}")
            yield from text
        except UnicodeError as error:
            raise InputError(
                f"not {encoding or 'UTF-8'} text; name its encoding, as in "
                f"{spell_argument('encoding', 'cp1252')} or {spell_argument('encoding', 'utf-16')}"
            ) from error


@contextlib.contextmanager
def open_bytes(file: Path) -> Iterator[IO[bytes]]:
    """Opens a file, and decompresses it if it is gzipped."""
    with paths.open_bytes(file) as stored:
        content: Any = gzip.GzipFile(fileobj=stored) if file.suffix.lower() == ".gz" else stored
        yield content


def get_suffix(file: Path) -> str:
    """Returns the suffix that tells a file's kind.

    >>> [get_suffix(Path(name)) for name in ("Questions.CSV.gz", "predict.jsonl-00000-of-00002")]
    ['.csv', '.jsonl']
    """
    return Path(re.sub(rf"(\.gz|{SHARD})$", "", file.name.lower())).suffix


def check_encoding(encoding: str | None) -> None:
    """Raises an `InputError` unless Python knows the encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except LookupError as error:
        given = spell_argument("encoding", encoding)
        raise InputError(f"{given} is unknown; try cp1252 or utf-16") from error
