"""Writes a report into its run: the page, and beside it each table and figure as files."""

from collections.abc import Sequence

from crossvqa.report import latex
from crossvqa.report.section import Section
from crossvqa.runtime import folders, paths, storage
from crossvqa.runtime.paths import Path

_INDEX = "index.json"
_OURS = b"<title>crossvqa"


def write(run: Path, page: str, sections: Sequence[Section]) -> Path:
    if (target := run / "report.html").exists() and _OURS not in paths.read_bytes(target, 0, 2000):
        raise folders.make_refusal(run, [target.name])
    files: dict[str, bytes] = {}
    for section in sections:
        for chart in section.charts:
            stem = f"{section.name}_{chart.name}"
            files |= {f"{stem}.svg": chart.svg.encode(), f"{stem}.pdf": chart.pdf}
        for table in section.tables:
            stem = f"{section.name}_{table.name}"
            files[f"{stem}.csv"] = table.csv().encode()
            files[f"{stem}.tex"] = latex.floats(table, section.title, stem).encode()
    earlier = storage.read_manifest(run / "report" / _INDEX).get("files", ())
    with storage.stage(run / "report", _INDEX, earlier) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)
        storage.write_manifest(draft / _INDEX, files=sorted(files))
    storage.write_text(target, page)
    return target
