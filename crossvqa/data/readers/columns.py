"""The columns of a table of questions, and what they are called elsewhere."""

import itertools
import logging
import re
from collections.abc import Mapping
from typing import Any

from crossvqa.data.image_names import IMAGE_SUFFIXES
from crossvqa.data.tables import embedded
from crossvqa.data.tables.layout import Layout
from crossvqa.data.tables.table import Table, simplified
from crossvqa.data.tables.text_files import suffix_of
from crossvqa.errors import InputError, list_some
from crossvqa.runtime.paths import Path

COLUMNS = {
    "id": ("question_id", "questionid"),
    "image": (
        *("image_path", "image_file", "image_name", "file_name", "filename", "images", "image_id"),
        *("imageid", "image_filename", "imgname", "img_name", "img", "picture", "photo"),
    ),
    "image_id": (),
    "question": ("questions",),
    "answer": (),
    "answers": (),
    "conversations": ("messages",),
    "split": ("data_split", "set_name"),
    "category": (),
    "caption": (),
    "options": ("choices",),
    "rule": ("scoring_rule",),
}
# The keys by which a benchmark is known, and the rule that it is published with.
_RULES = {("imgname", "query", "label"): "relaxed", ("questionid", "docid"): "anls"}
_ROWS_LOOKED_AT = 20

_log = logging.getLogger(__name__)


def layout_for(file: Path, chosen: Mapping[str, str]) -> Layout:
    """Some headers are too common to mean anything alone."""
    beside = [
        ("question", "query", ["image"]),  # ChartQA's, as is `label`.
        ("question", "text", ["question_id", "image"]),  # LLaVA's.
        ("answer", "label", ["image", "question"]),
    ]
    if suffix_of(file) in (".tsv", ".xlsx"):
        beside.append(("id", "index", ["image", "question"]))  # VLMEvalKit's.
    instead = [["image", column] for column in ("caption", "conversations", "question_1")]
    return Layout(COLUMNS, ["question"], chosen, instead, beside)


def rule_of(table: Table) -> str | None:
    headers = set(map(simplified, table.headers))
    return next((rule for keys, rule in _RULES.items() if headers.issuperset(keys)), None)


def is_generated(table: Table) -> bool:
    """As a copy of a split's `records.jsonl` is."""
    return {"image_source", "style", "control_answers"} <= set(table.headers)


def check_unread(file: Path, table: Table, layout: Layout, columns: Mapping[str, str]) -> None:
    """Images or answers may be under a header that is not known."""
    unread = [h for h in table.headers if h and simplified(h) not in columns.values()]
    lacking = [
        column
        for column in ("image", "answer")
        if not any(name.startswith(column) for name in (*columns, *layout.chosen))
    ]
    if not unread or "question" not in columns:
        return
    if "image" in lacking:
        for _, record in itertools.islice(
            table.records(set(map(simplified, unread))), _ROWS_LOOKED_AT
        ):
            if named := [h for h in unread if _is_image(record.get(simplified(h)), file)]:
                raise InputError(
                    f"{table.where}: no `image` column, but {named[0]!r} holds images; give "
                    f"--column image={named[0]}, or --column image= to read the text alone"
                )
    for column in lacking:
        _log.warning(
            "%s: no `%s` column. If it is one of %s, name it with --column %s=HEADER",
            *(table.where, column, list_some(map(repr, unread), 12), column),
        )


def _is_image(cell: Any, file: Path) -> bool:
    try:
        names = embedded.references(cell, file, "", None)
    except InputError:
        return False
    return any(
        embedded.digest_in(name)
        or ("://" not in name and re.sub(r"(?s).*\.", ".", name).lower() in IMAGE_SUFFIXES)
        for name in names
    )
