"""The one error that users are meant to see, and how a message names what to change."""

import contextlib
import csv
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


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


def _spell_keyword(name: str, value: Any) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


_spellings: list[Callable[[str, Any], str]] = [_spell_keyword]


def spell_argument(name: str, value: Any = None) -> str:
    """Names a command's argument as its caller would write it, with a value if one is given.

    >>> spell_argument("columns", {"question": "HEADER"})
    "`columns={'question': 'HEADER'}`"
    """
    return _spellings[-1](name, value)


@contextlib.contextmanager
def spell_arguments_with(spell: Callable[[str, Any], str]) -> Iterator[None]:
    """Has messages name arguments in another way. The command line names its flags."""
    _spellings.append(spell)
    try:
        yield
    finally:
        _spellings.pop()


def join_words(texts: Sequence[str], word: str = "and") -> str:
    """Lists texts as a sentence does.

    >>> join_words(["a", "b"]), join_words(["a", "b", "c"], "or")
    ('a and b', 'a, b, or c')
    """
    *first, last = texts
    return f"{', '.join(first)}{',' if len(first) > 1 else ''} {word} {last}" if first else last


def list_some(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names for a message, and counts the rest.

    >>> list_some(range(7), limit=2)
    '0, 1 and 5 more'
    """
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
