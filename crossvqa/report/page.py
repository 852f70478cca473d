"""Lays a report out as one HTML file, with its tables and figures as files beside it."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from crossvqa.report.section import Section
from crossvqa.runtime import folders, paths, storage
from crossvqa.runtime.paths import Path

_INDEX = "index.json"
_OURS = b"<title>crossvqa"


def write(run: Path, sections: Sequence[Section], gallery: Mapping[str, Any]) -> Path:
    if (target := run / "report.html").exists() and _OURS not in paths.read_bytes(target, 0, 2000):
        raise folders.not_ours(run, [target.name])
    files: dict[str, str] = {}
    for section in sections:
        files |= {f"{section.name}_{chart.name}.svg": chart.svg for chart in section.charts}
        for table in section.tables:
            stem = f"{section.name}_{table.name}"
            files |= {f"{stem}.csv": table.csv(), f"{stem}.tex": table.latex()}
    earlier = storage.read_manifest(run / "report" / _INDEX).get("files", ())
    with storage.staged(run / "report", _INDEX, earlier) as draft:
        draft.mkdir()
        for name, text in files.items():
            (draft / name).write_bytes(text.encode())
        storage.write_manifest(draft / _INDEX, files=sorted(files))
    loader = jinja2.PackageLoader("crossvqa.report")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    script, *_ = loader.get_source(templates, "gallery.js")
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = templates.get_template("report.html").render(
        run=run.name, sections=sections, gallery=gallery, script=script, script_hash=allowed
    )
    storage.write_text(target, page)
    return target
