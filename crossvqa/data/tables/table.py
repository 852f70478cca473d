"""What every kind of table file is read into."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from crossvqa.errors import InputError

Row = tuple[str, dict[str, Any]]  # Where it stands, and its cells.


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's records, or those of one of its sheets or keys.

    Attributes:
        where: For messages.
        records: Streams the rows, by `simplified` header. They have at least the headers given.
        name: The sheet's or the key's.
        is_text: Whether the file spells numbers as it does text.
    """

    where: str
    headers: Sequence[str]
    records: Callable[[Collection[str]], Iterator[Row]]
    name: str = ""
    is_text: bool = False


class NotATableError(InputError):
    """A file, sheet or key does not hold the records that were looked for.

    Attributes:
        has_records: Whether it holds other records, or may.
    """

    def __init__(self, where: object, reason: str, has_records: bool = True) -> None:
        super().__init__(f"{where}: {reason}")
        self.where, self.reason, self.has_records = str(where), reason, has_records


def simplified(header: str) -> str:
    """
    >>> simplified(" Image-File name")
    'image_file_name'
    """
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())
