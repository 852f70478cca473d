"""What a reviewer says of a question, what several verdicts add up to, and their store."""

import contextlib
import dataclasses
import re
import sqlite3
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from crossvqa.data.example import MAX_TEXT_LENGTH
from crossvqa.errors import InputError
from crossvqa.metrics.published_rules import MIN_REFERENCES
from crossvqa.runtime import formats, paths
from crossvqa.runtime.paths import Path
from crossvqa.text.answers import strip_punctuation
from crossvqa.text.matching import comparable

CHOICES = ("yes", "no", "cannot tell", "")
MODEL = "model:"  # Starts the name of a reviewer that is no person.

_MAX_NAME_LENGTH = 100
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Persian, the Indic scripts and emoji are spelt with these.
_JOINERS = "\u200c\u200d"
# What reviewers type in place of an answer. "Unanswerable" is an answer.
_DOUBT = re.compile(
    r"(i |i'?m |i am )?((can ?(no|'?)t|could ?n[o']?t|unable to|hard to) (tell|say|judge)"
    r"|do ?n[o']?t know|not sure|unsure|no idea|idk|n/a|\?)[ .?!]*"
)

_DEFAULT_SETTINGS = {"sample": 200, "reviewers": 3, "blind": 0}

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
# The first guess makes this table, so a file without it needs no migration.
_GUESSES = """
CREATE TABLE IF NOT EXISTS guesses (
    id TEXT NOT NULL, reviewer TEXT NOT NULL, guess TEXT NOT NULL, PRIMARY KEY (id, reviewer)
)
"""
_PATIENCE_SECONDS = 30

# By a question's id, the verdicts on it.
Judged = Mapping[str, Sequence["Verdict"]]


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What one reviewer says of one question.

    Attributes:
        id: The question's. It is a hash of the image, the question and the generated answers.
        answer: The reviewer's own.
    """

    id: str
    reviewer: str
    relevant: str = ""
    correct: str = ""
    answer: str = ""

    def __post_init__(self) -> None:
        for name in ("relevant", "correct"):
            if (value := getattr(self, name)) not in CHOICES:
                raise InputError(f"`{name}` is {value!r}; use yes, no, cannot tell or a blank")
        if not (self.relevant or self.correct or self.answer):
            raise InputError("the verdict is blank")
        if len(self.answer) > MAX_TEXT_LENGTH:
            raise InputError(f"the answer is over the limit of {MAX_TEXT_LENGTH} characters")
        if odd := _NOT_TEXT.search(self.answer):
            raise InputError(f"the answer holds the control character {odd[0]!r}")

    @property
    def is_models(self) -> bool:
        return self.reviewer.startswith(MODEL)

    @property
    def given_answer(self) -> str:
        """The reviewer's answer, unless their choices disown it or it only voices a doubt."""
        is_meant = self.relevant != "no" and self.correct in ("no", "")
        is_doubt = _DOUBT.fullmatch(self.answer.lower().replace("\u2019", "'"))
        return self.answer if is_meant and not is_doubt else ""

    def repeats(self, generated: Iterable[str]) -> bool:
        """Whether it calls the generated answers wrong, and gives one of them as the right one.

        >>> [Verdict("q", "ann", "yes", "no", text).repeats(["2"]) for text in ("Two.", "-2")]
        [True, False]
        """
        is_correction = self.correct == "no" and bool(self.given_answer)
        return is_correction and comparable(self.answer) in map(comparable, generated)


@dataclasses.dataclass(frozen=True)
class Consensus:
    """What the verdicts on one question add up to.

    Attributes:
        is_right: None if the question is irrelevant, or nobody could tell.
        answers: The true ones, as far as they are known.
    """

    is_relevant: bool
    is_right: bool | None = None
    answers: Sequence[str] = ()

    @classmethod
    def from_verdicts(cls, generated: Sequence[str], verdicts: Sequence[Verdict]) -> "Consensus":
        """Takes the majority's word on a question whose `generated` answers were shown."""
        if 2 * sum(verdict.relevant == "no" for verdict in verdicts) > len(verdicts):
            return cls(is_relevant=False)
        votes = [v.correct == "yes" for v in verdicts if v.correct in ("yes", "no")]
        is_right = 2 * sum(votes) > len(votes) if votes else None
        if is_right:
            return cls(is_relevant=True, is_right=True, answers=generated)
        texts = (verdict.given_answer for verdict in verdicts)
        given = Counter(comparable(text) for text in texts if strip_punctuation(text).strip())
        rejected = set(map(comparable, generated if votes else ()))
        # With more references, matching one of them would no longer score in full.
        answers = [answer for answer, _ in given.most_common() if answer not in rejected]
        return cls(is_relevant=True, is_right=is_right, answers=answers[: MIN_REFERENCES - 1])


class VerdictStore:
    """A run's verdicts and review settings, in SQLite.

    Each call is one transaction, and is on disk when it returns. Reading creates no file.
    """

    def __init__(self, run: Path) -> None:
        self.file = run / "review" / "verdicts.sqlite"

    def read_settings(self) -> dict[str, int]:
        """Returns the settings as they were last given, or their defaults."""
        with self._open() as database:
            return _DEFAULT_SETTINGS | dict(database.execute("SELECT * FROM settings"))

    def configure(self, **settings: int) -> None:
        """Stores settings for the next review."""
        with self._open(to_write=True) as database:
            database.executemany("REPLACE INTO settings VALUES (?, ?)", settings.items())

    def read_verdicts(self) -> list[Verdict]:
        """Returns every verdict, the oldest first."""
        with self._open() as database:
            rows = database.execute("SELECT * FROM verdicts ORDER BY rowid")
            return [Verdict(*row) for row in rows]

    def add(self, verdicts: Iterable[Verdict]) -> None:
        """Stores verdicts. A reviewer's new one on a question replaces their earlier one."""
        with self._open(to_write=True) as database:
            rows = map(dataclasses.astuple, verdicts)
            database.executemany("REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?)", rows)

    def read_guesses(self) -> dict[tuple[str, str], str]:
        """Returns, by question and reviewer, what they answered before they saw our answer."""
        with self._open() as database:
            if not database.execute("PRAGMA table_info(guesses)").fetchall():
                return {}
            rows = database.execute("SELECT * FROM guesses")
            return {(key, reviewer): guess for key, reviewer, guess in rows}

    def add_guess(self, question_id: str, reviewer: str, guess: str) -> None:
        """Stores a reviewer's one guess on a question."""
        with self._open(to_write=True) as database:
            database.execute(_GUESSES)
            database.execute("INSERT INTO guesses VALUES (?, ?, ?)", (question_id, reviewer, guess))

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


def normalize_reviewer(text: str) -> str:
    """Returns one spelling of a reviewer's name, so that nobody counts twice.

    >>> normalize_reviewer(" Team  B ")
    'team b'
    """
    # Other invisible characters, such as the marks of direction, come along with pasted text.
    kept = "".join(c for c in text if c in _JOINERS or unicodedata.category(c) != "Cf")
    name = " ".join(kept.split()).casefold()
    if odd := _NOT_TEXT.search(name):
        raise InputError(f"the reviewer's name holds the control character {odd[0]!r}")
    if not name.strip(f" {_JOINERS}") or len(name) > _MAX_NAME_LENGTH:
        raise InputError(f"a reviewer needs a name, of at most {_MAX_NAME_LENGTH} characters")
    return name


def group_by_question(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """Returns the verdicts by their question's id."""
    found = defaultdict(list)
    for verdict in verdicts:
        found[verdict.id].append(verdict)
    return dict(found)


def group_peoples_verdicts(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """Returns the verdicts that no model gave, by their question's id."""
    return group_by_question(verdict for verdict in verdicts if not verdict.is_models)
