"""What a command says while it works: progress bars, and announcements."""

import io
import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from crossvqa.runtime import hosts

_LOG_FILE_PERIOD = 60.0

ANNOUNCEMENTS = "crossvqa.announcements"


def announce(text: str) -> None:
    """Tells the user what cannot wait for the result, such as a plan or a server's address.

    It is logged at a level that Python shows by default. The command line puts it on stdout.
    """
    logging.getLogger(ANNOUNCEMENTS).warning("%s", text)


def show_progress(name: str, items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    """Returns a progress bar. In a log file it is a line a minute, so short jobs leave no trace."""
    options["disable"] = hosts.index() > 0
    if not sys.stderr.isatty():
        options |= dict.fromkeys(("delay", "mininterval", "maxinterval"), _LOG_FILE_PERIOD)
        options |= {"file": _WholeLines(), "position": 0}
    return tqdm(items, name, **options)


class _WholeLines(io.TextIOBase):
    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr)
        return len(text)
