"""A table as LaTeX floats that fit a two-column paper. They need `booktabs` and `array`."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from crossvqa.report.section import Table, split_at_breaks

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


def format_floats(table: Table, subject: str, label: str) -> str:
    """Returns the table as one float, or several if it is too wide or too long for a page."""
    columns = list(zip(table.headers, *table.format_rows(), strict=True))
    first = table.rows[0] if table.rows else ()
    names = next((n for n, cell in enumerate(first) if not isinstance(cell, str)), 1)
    title = _PAPERS_NUMBER.sub("", table.title)
    caption = escape(f"{subject}. {title[:1].upper()}{title[1:]}")
    floats: list[str] = []
    for some in _divide_by_width(columns, min(names, 2)):
        widths = _choose_widths(some)
        for rows in _divide_by_length(some, widths):
            if floats:
                numbered = f"{label}-{len(floats) + 1}"
                floats.append(_format_float(rows, widths, f"{caption} (continued)", numbered))
            else:
                floats.append(_format_float(rows, widths, caption, label))
    return "\n".join(floats)


def escape(text: str) -> str:
    r"""Returns text that pdfLaTeX can set with no package, and is free to break after each piece.

    >>> print(escape("Φ é 5% \\input 猫"))
    $\Phi$ \'{e} 5\% $\backslash$input {[}U+732B{]}
    """
    written = ["".join(map(_escape_letter, piece)) for piece in _split_text(text)]
    written = [re.sub(r"(?<![\w-])-(?=\d)", "$-$", piece) for piece in written]
    breaks = [piece if piece.endswith(" ") else piece + r"\allowbreak{}" for piece in written[:-1]]
    return "".join(breaks + written[-1:])


def _split_text(text: str) -> list[str]:
    """Splits text at its breaks, with what pdfLaTeX cannot set replaced by its code point."""
    plain = " ".join(unicodedata.normalize("NFC", text).replace("`", "").split())
    plain = re.sub(r'(?<!\S)"', "\u201c", plain)  # TeX sets a straight one as a closing one.
    known = "".join(c if _escape_letter(c) else f"[U+{ord(c):04X}]" for c in plain)
    if ends := _INTERVAL.search(known):
        return [*split_at_breaks(known[: ends.start()]), ends[0]]
    return split_at_breaks(known)


def _escape_letter(character: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", character))
    if character in _SIGNS or " " <= character <= "~":
        return _SIGNS.get(character, character)
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if character.isupper() else name}$"
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return ""


def _measure_text(text: str) -> float:
    """Returns a little over the width in Computer Modern, which is wider than Times."""
    return sum(map(_measure_letter, text))


def _measure_letter(letter: str) -> float:
    if letter in "MW":
        return 1.1
    if letter.isupper() or letter in "mw%@&#+=<>~-" or not letter.isascii():
        return 0.87
    return 0.42 if letter in " .,()'ijlt" else 0.57


def _measure_widest(column: Column) -> float:
    """Returns the width at which no cell wraps. The header may."""
    return max(
        _measure_narrowest(column),
        *(_measure_text("".join(_split_text(c))) + _PADDING for c in column[1:]),
        0,
    )


def _measure_narrowest(column: Column) -> float:
    longest = max(
        (_measure_text(piece.rstrip()) for cell in column for piece in _split_text(cell)), default=1
    )
    texts = (_measure_text(cell) for cell in column[1:] if not _INTERVAL.search(cell))
    return max(longest, min(max(texts, default=0), _NARROWEST_TEXT)) + _PADDING


def _divide_by_width(columns: Sequence[Column], names: int) -> Iterator[list[Column]]:
    """Yields parts that fit a page. Each repeats the first `names` columns, which name the rows."""
    part = list(columns[:names])
    for column in columns[names:]:
        if len(part) > names and sum(map(_measure_narrowest, [*part, column])) > _TEXT:
            yield part
            part = list(columns[:names])
        part.append(column)
    yield part


def _choose_widths(columns: Sequence[Column]) -> list[float]:
    least = [_measure_narrowest(column) for column in columns]
    most = [_measure_widest(column) for column in columns]
    if sum(most) <= _TEXT:
        return most
    share = (_TEXT - sum(least)) / max(sum(most) - sum(least), 1)
    return [low + share * (high - low) for low, high in zip(least, most, strict=True)]


def _divide_by_length(columns: Sequence[Column], widths: Sequence[float]) -> Iterator[list[Column]]:
    """Yields lists of rows that fit a page, each with the headers first."""

    def count_lines(row: Column) -> int:
        filled = [
            _measure_text("".join(_split_text(c))) / (w - _PADDING)
            for c, w in zip(row, widths, strict=True)
        ]
        return 1 if max(filled) <= 1.001 else math.ceil(1.25 * max(filled))

    headers, *rows = zip(*columns, strict=True)
    part: list[Column] = [headers]
    for row in rows:
        if len(part) > 1 and sum(map(count_lines, [*part, row])) > _MAX_LINES:
            yield part
            part = [headers]
        part.append(row)
    yield part


def _format_float(rows: Sequence[Column], widths: Sequence[float], caption: str, label: str) -> str:
    kind, room = ("table", _COLUMN) if sum(widths) <= _COLUMN else ("table*", _TEXT)
    shares = (math.floor(1000 * width / room) / 1000 for width in widths)
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in rows)
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}.}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.-]', '-', label)}}}",
        r"\begin{tabular}{",
        *(rf"  >{{\raggedright\arraybackslash}}p{{\dimexpr {s}\linewidth-6pt}}" for s in shares),
        "}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"
