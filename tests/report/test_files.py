"""The tables and figures beside the page. pdfLaTeX judges whether a table fits."""

import csv
import json
import random
import re
import shutil
import subprocess

import pytest
from pypdf import PdfReader

from crossvqa.report import latex
from crossvqa.report.section import Table

# The class's options, and the widths of the text and of the gap between its columns.
PAPERS = {"ACL": ("11pt", "16cm", "0.6cm"), "CVPR": ("10pt", "6.875in", "0.3125in")}
INTERVAL = {"value": -100.0, "low": -100.0, "high": -10.5}


@pytest.fixture(params=PAPERS)
def typeset(request, tmp_path):
    """Compiles some LaTeX in two columns, checks that it fits, and returns the paper's text."""
    if not shutil.which("pdflatex"):
        pytest.skip("install texlive-latex-recommended (docs/extending.md)")
    size, width, gap = PAPERS[request.param]

    def compiled(parts):
        lines = [
            rf"\documentclass[twocolumn,{size}]{{article}}\usepackage{{booktabs,array,graphicx}}",
            rf"\textwidth={width} \columnsep={gap} \textheight=8.875in \begin{{document}}",
            *(rf"Text. {part} \clearpage" for part in parts),
            r"\end{document}",
        ]
        (tmp_path / "paper.tex").write_text("\n".join(lines))
        command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
        )
        faults = r"^!.*|Overfull .*\n.*|Float too large.*|Missing character.*|.*multiply defined"
        log = (tmp_path / "paper.log").read_text(errors="replace")
        assert re.findall(faults, log, re.MULTILINE) == [] and done.returncode == 0
        return " ".join(page.extract_text() for page in PdfReader(tmp_path / "paper.pdf").pages)

    return compiled


def exported(run):
    tables = [rf"\input{{{file}}}" for file in sorted((run / "report").glob("*.tex"))]
    figure = next((run / "report").glob("model_*_shift.pdf"))
    return [*tables, rf"\par\noindent\includegraphics[width=\linewidth]{{{figure}}}"]


def test_the_demos_tables_fit_a_paper(typeset, demo_run):
    assert "Results of classifier. The real drop" in typeset(exported(demo_run[0])).replace(
        "ﬁ", "fi"
    )


def test_tables_with_long_names_fit_a_paper(typeset, four_sources):
    assert "continued" in typeset(exported(four_sources))


def test_tables_of_any_size_and_text_fit_a_paper(typeset):
    draw = random.Random(0)
    texts = [
        "Φ trained on",
        "été, ¿qué?",
        "[a] *b",
        "猫" * 9,
        "W" * 40,
        "a_b/c:" * 9,
        "",
        "🙂 \x00",
    ]
    texts += ["\\input{x} $5 & 5% #1 ~^<>|", 'a "long" sentence that wraps. ' * 4]
    cells = [*texts, *[INTERVAL] * 5, 1_234_567, -0.5, None]
    tables = [
        Table(
            "t",
            draw.choice(texts).lower(),
            draw.choices(texts, k=n),
            [draw.choices(cells, k=n) for _ in range(rows)],
        )
        for n, rows in [(1, 1), (2, 0), (2, 70), (3, 5), (5, 40), (8, 8), (16, 10)]
    ]
    text = typeset(latex.format_floats(table, "Φ", f"t{n}") for n, table in enumerate(tables))
    assert "Φ" in text and "U+732B" in text


def test_a_table_that_is_divided_keeps_every_cell_and_repeats_the_rows_names():
    rows = [[f"row{r}", *(100_000 + 100 * r + c for c in range(20))] for r in range(60)]
    text = latex.format_floats(table := Table("t", "T", ["", *map(str, range(20))], rows), "S", "t")
    lines = [line.split(" & ") for line in text.replace(r" \\", "").splitlines() if "row" in line]
    found = {(name, cell) for name, *cells in lines for cell in cells}
    assert found == {(name, cell) for name, *cells in table.format_rows() for cell in cells}
    assert text.count(r"\caption") == text.count(r"\label") > 2


def test_every_figure_is_also_a_pdf_without_type_3_fonts(demo_run):
    figures = {file.stem for file in (demo_run[0] / "report").glob("*.svg")}
    drawn = "openings_clean categories lengths cloud_questions spatial diversity divergence"
    assert {*(f"splits_{name}" for name in drawn.split()), "comparison_accuracy"} <= figures
    for name in figures:
        [page] = PdfReader(demo_run[0] / "report" / f"{name}.pdf").pages
        assert {f.get_object()["/Subtype"] for f in page["/Resources"]["/Font"].values()} == {
            "/Type0"
        }


def test_the_csv_has_the_results_figures(demo_run):
    run = demo_run[0]
    shift = json.loads((run / "results" / "classifier.json").read_text())["shift"]
    with open(run / "report" / "model_classifier_shift.csv", encoding="utf-8-sig") as file:
        *_, overall = csv.DictReader(file)
    assert float(overall["language low"]) == pytest.approx(shift["language"]["low"])


def test_a_table_runs_no_formula():
    table = Table("t", "T", ["text", "drop"], [["=1+1", -2.0], ["@a_b 5%", None]])
    assert table.to_csv().splitlines()[1:] == ["'=1+1,-2.0", "'@a_b 5%,"]
