import csv
import json
from xml.etree import ElementTree

import pytest

import crossvqa
from crossvqa.report.table import Table

SCRIPT = '</script><script>document.title="run"</script> <img src=x> $\\bad$?'
SPLIT = "i_night_qa_clean"


def test_the_page_works_offline_and_text_stays_text(browser, run, tmp_path):
    file = run / "splits" / SPLIT / "1.0.0" / "records.jsonl"
    records = [json.loads(line) for line in file.read_text().splitlines()]
    for record in records[:30]:
        record |= {"question": SCRIPT, "answers": ["=1+1 <b>"]}
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    url = f"file://{crossvqa.write_report(run)}"
    for width in (1280, 375):
        page = browser(url, width)
        assert "classifier loses" in page.locator(".finding").first.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.querySelectorAll('img')].every(i => i.naturalWidth)")
        assert page.get_by_text(SCRIPT).count() == 30 and page.title() == "crossvqa: run"
        page.get_by_label("Split").select_option(SPLIT)
        rows = page.locator(".card li:visible")
        assert set(rows.evaluate_all("rows => rows.map(row => row.dataset.split)")) == {SPLIT}
        before = rows.count()
        page.get_by_label("Only failures").select_option("classifier")
        assert 30 <= rows.count() < before
        assert all("✗ classifier" in text for text in rows.all_inner_texts())
        assert page.problems == []
    figures = {file.stem: ElementTree.parse(file) for file in (run / "report").glob("*.svg")}
    drawn = "openings_clean categories lengths cloud_questions spatial diversity divergence"
    assert {f"splits_{name}" for name in drawn.split()} <= figures.keys()
    assert not any(e.tag.endswith("script") for tree in figures.values() for e in tree.iter())


def test_the_csv_has_the_results_figures(demo_run):
    run = demo_run[0]
    shift = json.loads((run / "results" / "classifier.json").read_text())["shift"]
    with open(run / "report" / "model_classifier_shift.csv", encoding="utf-8-sig") as file:
        *_, overall = csv.DictReader(file)
    assert float(overall["language low"]) == pytest.approx(shift["language"]["low"])


def test_a_table_runs_no_formula_and_no_macro():
    table = Table("t", "T", ["text", "drop"], [["=1+1", -2.0], ["@a_b \\input{x} 5%", None]])
    assert table.csv().splitlines()[1:] == ["'=1+1,-2.0", "'@a_b \\input{x} 5%,"]
    assert r"@a\_b \textbackslash{}input\{x\} 5\%" in table.latex()
