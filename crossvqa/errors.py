"""The one error that users are meant to see."""

import contextlib
import csv
import json
import zlib
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """A fault in the user's files or settings. Commands print it and exit 2."""


@contextlib.contextmanager
def blame(where: object) -> Iterator[None]:
    """Reports a fault in the enclosed reading as one at `where`."""
    try:
        yield
    except json.JSONDecodeError as error:
        raise InputError(f"{where}: not valid JSON: {error}; mend it there") from error
    except RecursionError as error:
        raise InputError(f"{where}: nested too deeply to read") from error
    except (EOFError, zlib.error) as error:
        raise InputError(f"{where}: cut off or damaged; copy or download it again") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{where}: not {error.encoding.upper()} text") from error
    except KeyError as error:
        raise InputError(f"{where}: has no {error}") from error
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, csv.Error) as error:
        raise InputError(f"{where}: {error}") from error


def first_few(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names for a message, and counts the rest.

    >>> first_few(range(7), limit=2)
    '0, 1 and 5 more'
    """
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
