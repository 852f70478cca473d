"""A run's verdicts, in SQLite."""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Iterable, Iterator

from crossvqa.errors import InputError
from crossvqa.review.verdicts import Verdict
from crossvqa.runtime import formats, paths
from crossvqa.runtime.paths import Path

DEFAULT_SETTINGS = {"sample": 200, "reviewers": 3, "blind": 0}

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS verdicts (
    id TEXT NOT NULL, reviewer TEXT NOT NULL,
    relevant TEXT NOT NULL, correct TEXT NOT NULL, answer TEXT NOT NULL,
    PRIMARY KEY (id, reviewer)
);
PRAGMA user_version = {formats.VERSION};
COMMIT;
"""
_PATIENCE_SECONDS = 30


class Store:
    """Each call is one transaction, and is on disk when it returns. Reading creates no file."""

    def __init__(self, run: Path) -> None:
        self.file = run / "review" / "verdicts.sqlite"

    def settings(self) -> dict[str, int]:
        with self._open() as database:
            return DEFAULT_SETTINGS | dict(database.execute("SELECT * FROM settings"))

    def configure(self, **settings: int) -> None:
        with self._open(to_write=True) as database:
            database.executemany("REPLACE INTO settings VALUES (?, ?)", settings.items())

    def verdicts(self) -> list[Verdict]:
        """The oldest first."""
        with self._open() as database:
            return [Verdict(*r) for r in database.execute("SELECT * FROM verdicts ORDER BY rowid")]

    def add(self, verdicts: Iterable[Verdict]) -> None:
        """A reviewer's new verdict on a question replaces their earlier one."""
        with self._open(to_write=True) as database:
            rows = map(dataclasses.astuple, verdicts)
            database.executemany("REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?)", rows)

    def remove(self, question_id: str, reviewer: str) -> None:
        with self._open(to_write=True) as database:
            key = (question_id, reviewer)
            database.execute("DELETE FROM verdicts WHERE id = ? AND reviewer = ?", key)

    @contextlib.contextmanager
    def _open(self, to_write: bool = False) -> Iterator[sqlite3.Connection]:
        is_remote, exists = paths.is_remote(self.file), self.file.exists()
        if to_write and is_remote:
            raise InputError(f"{self.file}: SQLite cannot write to a bucket; copy the run here")
        if to_write:
            self.file.parent.mkdir(exist_ok=True)
        name = str(self.file) if to_write or (exists and not is_remote) else ":memory:"
        try:
            with contextlib.closing(sqlite3.connect(name, _PATIENCE_SECONDS)) as database:
                if exists and is_remote:
                    database.deserialize(paths.read_bytes(self.file))
                database.execute("PRAGMA synchronous = EXTRA")
                [(version,)] = database.execute("PRAGMA user_version")
                if version > formats.VERSION:
                    raise InputError(f"{self.file}: format {version} needs a newer crossvqa")
                if not version:
                    database.executescript(_SCHEMA)
                with database:
                    yield database
        except sqlite3.Error as error:
            raise OSError(f"{self.file}: {error}") from error
