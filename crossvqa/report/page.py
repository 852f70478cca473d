"""Lays a report out as one HTML page with a glossary, and writes it and its files into a run."""

import base64
import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from crossvqa.metrics.intervals import format_interval
from crossvqa.report import latex
from crossvqa.report.section import Section, Table, split_at_breaks
from crossvqa.runtime import folders, paths, storage
from crossvqa.runtime.paths import Path

# In characters. A column of text that is narrower than this is hard to read.
_NARROWEST_TEXT = 14
_INTERVAL = re.compile(r"(.*) (\(\S+ to \S+\))")

_INDEX = "index.json"
_OURS = b"<title>crossvqa"

# What the report's terms mean, for the reader who meets them in a chart or a table.
_TERMS = {
    # The drops.
    "real drop": "accuracy at home minus accuracy on this source, each on people's own questions",
    "generated drop": "accuracy at home minus accuracy on this source, on generated questions",
    "the images": "what changing only the images costs",
    "the images' flaws": "what the blur, exposure and such of the source's images cost",
    "the questions": "what changing only what is asked, its wording and its answers costs",
    "both together": "what images and questions cost, where the two cannot be told apart",
    "unanswerable": "what the source's share of unanswerable questions costs",
    "unexplained": "the part of the real drop that the generated questions miss",
    "held fixed": "the side that stayed the same while the other changed",
    "overlap": "how alike the images are, from 0 for told apart with ease to 1 for not at all",
    "flaw's cost": "the points lost when the home's images get this flaw, after those above it",
    "total": "the whole drop on generated questions",
    "interaction": "what both shifts together cost beyond each alone",
    # A model's tables.
    "failed": "questions that could not be put to the model, for which the intervals allow",
    "overlong": "answers that are too long to match a short one",
    "judged_right": "answers that only the judge model found right",
    "retained %": "the share of the pairs that the filter model kept",
    "unfiltered": "accuracy with the pairs that the filter model rejected",
    "question_only": "accuracy of a model that never sees the image",
    "kind": "that of the question's commonest answer",
    "there": "in the foreign source",
    "rule for both": "the scoring rule under which the two are compared",
    "cause": "a group of questions that does worse than the rest, by more than it does at home",
    "there they are": "whether most of the cost is because they are new, commoner or harder",
    "% there": "their share of the source's questions",
    "cost": "what the drop would lose if they did as well as other questions do at home",
    "% of errors": "their share of the points that were lost",
    "reviewed": "the questions that people have judged",
    "image drop": "what changing only the images costs",
    "language drop": "what changing only the questions costs",
    # The splits.
    "split": "i_X_qa_Y has the images of source X, with questions in the style of source Y",
    "style": "the source whose way of asking and answering is meant",
    "question vocabulary": "how many different words the questions have",
    "top question %": "the share of the one commonest question",
    "unigrams": "how far the single words are from the style's, where 0 is not at all",
    "bigrams": "the same for pairs of words",
    "floor": "what as many of the style's own questions score",
    "unfinished": "it was cut off",
    "malformed": "it lacked a question or an answer",
    "repeated": "it had been asked of this image",
    "misfit": "its answer was of the wrong kind",
    "leaked": "its question held its answer",
    "ungrounded": "it asked about a thing that was not seen",
    "unsupported": "the image did not confirm its answer",
    "disagreed": "the filter model answered otherwise",
    "off style": "it read more like another style",
    "unsuited": "it made no sense for the image",
    "thin": "the style had too little to ask about these images",
    "doubted": "the checker was not sure enough of its answer",
    "unbalanced": "yes, no or 0 would have been too common",
    "overused": "its wording would have been too common",
    "calibrated on": "the source whose answered questions showed how far to trust the checker",
    "fitted %": "the share of right answers among the questions that set the threshold",
    # Reviews and studies.
    "validated": "relevant questions whose true answer is known",
    "Fleiss' kappa": "agreement beyond chance, from 0 for none to 1 for full",
    "Spearman": "how alike the two rank the models and sources, where 1 is wholly",
    "from sampling alone": "the error to expect from so few questions, were the two the same",
    "Φ trained on": "the questions that trained the network which joins image and question",
    "f trained on": "the questions that trained the classifier on top of it",
    "B1": "BLEU-1",
    "B4": "BLEU-4",
    "M": "METEOR",
    "R": "ROUGE-L",
    "S": "SPICE",
    "C": "CIDEr",
    "QS": "distinct generated questions, in percent of people's",
    "QI": "the percentage of them that training did not have",
    "AS": "as QS, for answers",
    "AI": "as QI, for answers",
    "OC": "CIDEr against the best reference alone",
}
# The tables head their columns with the keys of a result.
_TERM_OF_KEY = {
    "image": "the images",
    "language": "the questions",
    "both": "both together",
    "answerability": "unanswerable",
}


def render_page(run: str, sections: Sequence[Section], **parts: Any) -> str:
    """Returns the HTML. `parts` are the `models`, `comparison` and `gallery` of report.html."""
    loader = jinja2.PackageLoader("crossvqa.report")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "base64": lambda text: base64.b64encode(text.encode()).decode(),
        "breakable": _mark_breaks,
        "prose": _mark_code,
        "cell": _mark_cell,
        "interval": format_interval,
        "ems_needed": _measure_table,
        "explain": _explain_terms,
    }
    script, *_ = loader.get_source(templates, "report.js")
    return templates.get_template("report.html").render(
        run=run,
        sections=sections,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        widths=sorted({_measure_table(table) for one in sections for table in one.tables}),
        **parts,
    )


def write_files(run: Path, page: str, sections: Sequence[Section]) -> Path:
    """Writes the page, and beside it each table and figure as files. Returns the page's path."""
    if (target := run / "report.html").exists() and _OURS not in paths.read_bytes(target, 0, 2000):
        raise folders.make_refusal(run, [target.name])
    files: dict[str, bytes] = {}
    for section in sections:
        for chart in section.charts:
            stem = f"{section.name}_{chart.name}"
            files |= {f"{stem}.svg": chart.svg.encode(), f"{stem}.pdf": chart.pdf}
        for table in section.tables:
            stem = f"{section.name}_{table.name}"
            files[f"{stem}.csv"] = table.to_csv().encode()
            files[f"{stem}.tex"] = latex.format_floats(table, section.title, stem).encode()
    earlier = storage.read_manifest(run / "report" / _INDEX).get("files", ())
    with storage.stage(run / "report", _INDEX, earlier) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)
        storage.write_manifest(draft / _INDEX, files=sorted(files))
    storage.write_text(target, page)
    return target


def _mark_breaks(text: str) -> Markup:
    return Markup("<wbr>").join(re.split(r"(?<=[_/])(?=\w)", text))


def _mark_code(text: str) -> Markup:
    """Marks what stands between backticks as code."""
    marked = Markup()
    for place, part in enumerate(map(_mark_breaks, text.split("`"))):
        marked += Markup("<code>{}</code>").format(part) if place % 2 else part
    return marked


def _mark_cell(text: str) -> Markup:
    if found := _INTERVAL.fullmatch(text):
        return Markup("{} <small>{}</small>").format(*found.groups())
    return Markup("<wbr>").join(split_at_breaks(text)).replace(Markup(" <wbr>"), " ")


def _measure_table(table: Table) -> int:
    """Returns the width in ems below which rows become blocks, so that no column is cut off."""
    widths = []
    for header, *cells in zip(table.headers, *table.format_rows(), strict=True):
        longest = max(
            len(piece) for text in (header, *cells, " ") for piece in split_at_breaks(text)
        )
        characters = max(longest, min(max(map(len, cells), default=0), _NARROWEST_TEXT))
        widths.append(0.56 * characters + 0.7)
    return math.ceil(sum(widths))


def _explain_terms(labels: Iterable[str], own: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the meaning of each label that needs one. `own` adds to the glossary."""
    glossary = _TERMS | dict(own or {})
    terms = {label: _TERM_OF_KEY.get(label, label) for label in labels}
    return {label: glossary[term] for label, term in terms.items() if term in glossary}
