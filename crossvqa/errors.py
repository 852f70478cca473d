"""The one error that users are meant to see."""

from collections.abc import Iterable


class InputError(ValueError):
    """A fault in the user's files or settings. Commands print it and exit 2."""


def first_few(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names for a message, and counts the rest.

    >>> first_few(range(7), limit=2)
    '0, 1 and 5 more'
    """
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
