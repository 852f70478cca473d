"""A table as LaTeX floats that fit a two-column paper. They need `booktabs` and `array`."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from crossvqa.report.table import Table
from crossvqa.report.wrapping import pieces

# In ems of \footnotesize. ACL's are the narrowest of the usual column and text widths.
_COLUMN, _TEXT, _PADDING = 24.0, 50.0, 0.8
_MAX_LINES = 44
# A column of text is squeezed to no less than this, however short its words are.
_NARROWEST_TEXT = 9.0

_SIGNS = {
    **{sign: f"\\{sign}" for sign in "#$%&_"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # Or a row's \\ would take them as its options.
    **{sign: f"${sign}$" for sign in "<>|"},
    "{": r"$\{$",
    "}": r"$\}$",
    "\\": r"$\backslash$",
    "~": r"$\sim$",
    "^": r"\^{}",
    "\u2018": "`",
    "\u2019": "'",
    "\u201c": "``",
    "\u201d": "''",
    "\u2013": "--",
    "\u2014": "---",
    "\u2212": "$-$",
    "\u00d7": r"$\times$",
    "±": r"$\pm$",
    "°": r"$^\circ$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "ł": r"\l{}",
    "¿": "?`",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327",
        "`'^~=u.\"rvc",
        strict=True,
    )
)
# TeX has no names for the other letters, which look like Latin ones.
_GREEK = "ΓΔΘΛΞΠΣΥΦΨΩαβγδεζηθικλμνξπρστυφχψω"
_INTERVAL = re.compile(r"\(-?[\d.]+ to -?[\d.]+\)$")
# The numbers that the two papers gave their tables would mislead in another paper.
_PAPERS_NUMBER = re.compile(
    r"^(Table|Figure)s? [\dIV]+( and [\dIV]+)?: | \(the paper's Table \d+\)"
)

Column = Sequence[str]  # Its header, then its cells.


def floats(table: Table, subject: str, label: str) -> str:
    """One float, or several if the table is too wide or too long for a page."""
    columns = list(zip(table.headers, *table.spelled(), strict=True))
    first = table.rows[0] if table.rows else ()
    names = next((n for n, cell in enumerate(first) if not isinstance(cell, str)), 1)
    parts = [
        (rows, widths)
        for some in _by_width(columns, min(names, 2))
        for widths in [_widths(some)]
        for rows in _by_length(some, widths)
    ]
    title = _PAPERS_NUMBER.sub("", table.title)
    caption = escaped(f"{subject}. {title[:1].upper()}{title[1:]}")
    return "\n".join(
        _float(*part, caption + " (continued)" * bool(n), label + f"-{n + 1}" * bool(n))
        for n, part in enumerate(parts)
    )


def escaped(text: str) -> str:
    r"""The text as pdfLaTeX can set it with no package, and free to break after each piece.

    >>> print(escaped("Φ é 5% \\input 猫"))
    $\Phi$ \'{e} 5\% $\backslash$input {[}U+732B{]}
    """
    written = ["".join(map(_letter, piece)) for piece in _pieces(text)]
    written = [re.sub(r"(?<![\w-])-(?=\d)", "$-$", piece) for piece in written]
    breaks = [piece + r"\allowbreak{}" * (not piece.endswith(" ")) for piece in written[:-1]]
    return "".join(breaks + written[-1:])


def _pieces(text: str) -> list[str]:
    """With what pdfLaTeX cannot set replaced by its code point."""
    plain = " ".join(unicodedata.normalize("NFC", text).replace("`", "").split())
    plain = re.sub(r'(?<!\S)"', "\u201c", plain)  # TeX sets a straight one as a closing one.
    known = "".join(c if _letter(c) else f"[U+{ord(c):04X}]" for c in plain)
    if ends := _INTERVAL.search(known):
        return [*pieces(known[: ends.start()]), ends[0]]
    return pieces(known)


def _letter(character: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", character))
    if character in _SIGNS or " " <= character <= "~":
        return _SIGNS.get(character, character)
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if character.isupper() else name}$"
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return ""


def _ems(text: str) -> float:
    """A little over the width in Computer Modern, which is wider than Times."""

    def of(c: str) -> float:
        is_wide = c.isupper() or c in "mw%@&#+=<>~-" or not c.isascii()
        return 1.1 if c in "MW" else 0.87 if is_wide else 0.42 if c in " .,()'ijlt" else 0.57

    return sum(map(of, text))


def _widest(column: Column) -> float:
    """The width at which no cell wraps. The header may."""
    return max(_narrowest(column), *(_ems("".join(_pieces(c))) + _PADDING for c in column[1:]), 0)


def _narrowest(column: Column) -> float:
    longest = max((_ems(piece.rstrip()) for cell in column for piece in _pieces(cell)), default=1)
    texts = (_ems(cell) for cell in column[1:] if not _INTERVAL.search(cell))
    return max(longest, min(max(texts, default=0), _NARROWEST_TEXT)) + _PADDING


def _by_width(columns: Sequence[Column], names: int) -> Iterator[list[Column]]:
    """The first `names` columns say what a row is about, so each part repeats them."""
    part = list(columns[:names])
    for column in columns[names:]:
        if len(part) > names and sum(map(_narrowest, [*part, column])) > _TEXT:
            yield part
            part = list(columns[:names])
        part.append(column)
    yield part


def _widths(columns: Sequence[Column]) -> list[float]:
    least, most = (list(map(measure, columns)) for measure in (_narrowest, _widest))
    if sum(most) <= _TEXT:
        return most
    share = (_TEXT - sum(least)) / max(sum(most) - sum(least), 1)
    return [low + share * (high - low) for low, high in zip(least, most, strict=True)]


def _by_length(columns: Sequence[Column], widths: Sequence[float]) -> Iterator[list[Column]]:
    """Lists of rows, each with the headers first."""

    def lines(row: Column) -> int:
        filled = [
            _ems("".join(_pieces(c))) / (w - _PADDING) for c, w in zip(row, widths, strict=True)
        ]
        return 1 if max(filled) <= 1.001 else math.ceil(1.25 * max(filled))

    headers, *rows = zip(*columns, strict=True)
    part: list[Column] = [headers]
    for row in rows:
        if len(part) > 1 and sum(map(lines, [*part, row])) > _MAX_LINES:
            yield part
            part = [headers]
        part.append(row)
    yield part


def _float(rows: Sequence[Column], widths: Sequence[float], caption: str, label: str) -> str:
    kind, room = ("table", _COLUMN) if sum(widths) <= _COLUMN else ("table*", _TEXT)
    shares = (math.floor(1000 * width / room) / 1000 for width in widths)
    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}.}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.-]', '-', label)}}}",
        r"\begin{tabular}{",
        *(rf"  >{{\raggedright\arraybackslash}}p{{\dimexpr {s}\linewidth-6pt}}" for s in shares),
        "}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"
