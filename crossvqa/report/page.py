"""Lays a report out as one HTML file."""

import base64
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from crossvqa.metrics.intervals import format_interval
from crossvqa.report import terms
from crossvqa.report.section import Section
from crossvqa.report.table import Table
from crossvqa.report.wrapping import pieces

# In characters. A column of text that is narrower than this is hard to read.
_NARROWEST_TEXT = 14
_INTERVAL = re.compile(r"(.*) (\(\S+ to \S+\))")


def html(run: str, sections: Sequence[Section], **parts: Any) -> str:
    """`parts` are the `models`, `comparison` and `gallery` of report.html."""
    loader = jinja2.PackageLoader("crossvqa.report")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "base64": lambda text: base64.b64encode(text.encode()).decode(),
        "breakable": _breakable,
        "prose": _prose,
        "cell": _cell,
        "spelled": format_interval,
        "ems_needed": _ems_needed,
        "explained": terms.explained,
    }
    script, *_ = loader.get_source(templates, "report.js")
    values: Mapping[str, Any] = {
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "widths": sorted({_ems_needed(table) for one in sections for table in one.tables}),
    }
    return templates.get_template("report.html").render(
        run=run, sections=sections, **values, **parts
    )


def _breakable(text: str) -> Markup:
    return Markup("<wbr>").join(re.split(r"(?<=[_/])(?=\w)", text))


def _prose(text: str) -> Markup:
    """What stands between backticks is code."""
    parts = enumerate(map(_breakable, text.split("`")))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in parts)


def _cell(text: str) -> Markup:
    if found := _INTERVAL.fullmatch(text):
        return Markup("{} <small>{}</small>").format(*found.groups())
    return Markup("<wbr>").join(pieces(text)).replace(Markup(" <wbr>"), " ")


def _ems_needed(table: Table) -> int:
    """The width below which a table's rows become blocks, so that no column is cut off."""

    def characters(header: str, *cells: str) -> int:
        longest = max(len(piece) for text in (header, *cells, " ") for piece in pieces(text))
        return max(longest, min(max(map(len, cells), default=0), _NARROWEST_TEXT))

    columns = zip(table.headers, *table.spelled(), strict=True)
    return math.ceil(sum(0.56 * characters(*column) + 0.7 for column in columns))
