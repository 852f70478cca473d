"""The sample out to a crowd platform, and its verdicts back in."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.chat.queries import read_image_bytes
from crossvqa.data.images import guess_suffix, make_portable
from crossvqa.data.tables import cells
from crossvqa.data.tables.delimited import format_csv
from crossvqa.data.tables.reading import read_rows
from crossvqa.data.tables.table import Layout
from crossvqa.diagnosis.question_set import Item
from crossvqa.errors import InputError, blame
from crossvqa.review.verdicts import MODEL, Verdict, normalize_reviewer
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path

_COLUMNS = [field.name for field in dataclasses.fields(Verdict)]
_LAYOUT = Layout(dict.fromkeys(_COLUMNS, ()), required=_COLUMNS)


def export_sample(items: Sequence[Item], file: Path) -> None:
    """Writes a row a question, with blanks for a verdict, and the images in a folder beside."""
    folder = file.with_name(f"{file.stem}_images")
    queries = {item.query[:2]: item.query for item in items}
    suffixes = {key: guess_suffix(make_portable(read_image_bytes(q))) for key, q in queries.items()}
    names = {key: f"{storage.fingerprint(key)}{suffix}" for key, suffix in suffixes.items()}
    blanks, rows = ["" for _ in _COLUMNS[1:]], []
    for item in items:
        image = f"{folder.name}/{names[item.query[:2]]}"
        rows.append([item.id, image, item.query.question, " | ".join(item.answers), *blanks])
    text = format_csv(["id", "image", "question", "generated_answer", *_COLUMNS[1:]], rows)
    if file.exists() and paths.read_bytes(file) != text.encode():
        raise InputError(f"{file}: exists, and may hold verdicts; choose another name")
    storage.claim(folder, "*")
    for key, query in queries.items():
        storage.write_bytes(folder / names[key], make_portable(read_image_bytes(query)))
    storage.write_text(file, text)


def read_verdicts(
    file: Path, known: Mapping[str, Sequence[str]], by_model: bool, encoding: str | None = None
) -> list[Verdict]:
    """Reads the rows that somebody filled in. Any fault refuses the whole file.

    Args:
        known: By each question's id, its generated answers.
    """
    verdicts: dict[tuple[str, str], Verdict] = {}
    for where, row in read_rows(file, _LAYOUT, encoding):
        with blame(where):
            given = {name: " ".join(cells.to_text(row[name], name).split()) for name in _COLUMNS}
            if not any(given[name] for name in ("relevant", "correct", "answer")):
                continue
            if (key := given["id"].lower()) not in known:
                raise InputError(f"the run has no question with the id {given['id']!r}")
            name = normalize_reviewer(given["reviewer"])
            name = MODEL + name.removeprefix(MODEL) if by_model else name
            relevant, correct = given["relevant"].lower(), given["correct"].lower()
            verdict = Verdict(key, name, relevant, correct, given["answer"])
            if verdict.repeats(known[key]):
                raise InputError("`correct` is no, but `answer` repeats the generated one")
            if verdicts.setdefault((key, name), verdict) != verdict:
                raise InputError(f"{name} has given {key} another verdict above")
    if not verdicts:
        raise InputError(f"{file}: holds no verdicts")
    return list(verdicts.values())
