"""Tells whether a file has changed, without reading it."""

import os

from crossvqa.runtime import paths


class Stamps:
    """Gives text that changes whenever a file does. A bucket's folder is listed only once."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, str]] = {}

    def __call__(self, file: str) -> str | None:
        """None if that cannot be told. Reading the file will then say what is wrong."""
        try:
            if not paths.is_remote(file):
                found = os.stat(file)
                # `cp -p` and `tar` set the time of modification, but nothing sets that of change.
                return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
            if (folder := file.rpartition("/")[0]) not in self._listings:
                self._listings[folder] = paths.generations(folder)
            return self._listings[folder].get(file)
        except OSError:
            return None
