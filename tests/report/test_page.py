"""The report in a browser."""

import io
import json
import shutil
from pathlib import Path

import pytest
from long_names import FAILING, FOREIGN, HOME, MODELS
from playwright.sync_api import expect
from pypdf import PdfReader

import crossvqa
from crossvqa.metrics.intervals import format_interval

SCRIPT = '</script><script>document.title="run"</script> <img src=x> $\\bad$?'
SPLIT = "i_night_qa_clean"
A4_WITHIN_MARGINS, WIDTH_IN_POINTS = 703, 3.3 * 72
# Whatever is hidden past the page's edge, scrolls sideways or lies over its neighbour.
CUT_OFF = """() => [...document.querySelectorAll("body *")].filter((e) => {
  const box = e.getBoundingClientRect();
  if (!box.width || e.closest(".axis, select")) return false;
  const overflows = e.clientWidth && e.scrollWidth > e.clientWidth + 1;
  return box.left < 0 || box.right > innerWidth + 0.5 || (overflows && !e.querySelector(".axis"));
}).map((e) => e.outerHTML.slice(0, 150))"""


def open_report(browser, run, width=1280, unfolded=True):
    page = browser(f"file://{run}/report.html", width)
    if unfolded:
        page.locator("details").evaluate_all("all => all.forEach(fold => fold.open = true)")
    return page


def result_of(run, model):
    return json.loads((run / "results" / f"{model}.json").read_text())


def drawn(bar):
    """Where a bar and its interval end, read off the axis of its plot."""
    ticks = bar.locator("xpath=ancestor::figure").locator(".axis .track span").all()
    (x0, v0), (x1, v1) = (
        ((box := tick.bounding_box())["x"] + box["width"] / 2, float(tick.inner_text()))
        for tick in (ticks[0], ticks[-1])
    )
    solid, line = (bar.locator(tag).bounding_box() for tag in "iu")
    places = solid["x"], solid["x"] + solid["width"], line["x"], line["x"] + line["width"]
    return pytest.approx([v0 + (x - x0) * (v1 - v0) / (x1 - x0) for x in places], abs=1.5)


def ends(interval):
    return [*sorted([0, interval["value"]]), interval["low"], interval["high"]]


def test_the_first_screen_has_the_finding_its_intervals_and_the_verdict(browser, demo_run, width):
    page = open_report(browser, run := demo_run[0], width, unfolded=False)
    real = result_of(run, "classifier")["real"]["blurred"]
    first = page.locator(".summary:visible")
    blurred = first.locator(".group", has_text="blurred")
    expect(blurred).to_contain_text("The questions cost more.")
    parts = {"real": real["drop"], **{key: part for key, part in real["parts"].items() if part}}
    for kind, interval in parts.items():
        expect(blurred.locator(f".{kind}")).to_have_text(format_interval(interval))
        assert drawn(blurred.locator(f".{kind}")) == ends(interval)
    expect(first.locator(".banner")).to_contain_text(f"loses {format_interval(real['drop'])}")
    expect(first.locator(".terms")).to_contain_text("changing only the images")
    shown = [".banner", ".causes"] + [".plot", ".verdict"] * (width > 500)
    for part in shown:
        expect(first.locator(part).first).to_be_in_viewport(ratio=1)
    assert page.locator(".plot:visible").count() == 1 and not page.locator("table:visible").count()
    page.get_by_label("Model", exact=True).select_option("question_only")
    expect(page.locator(".banner:visible")).to_contain_text("question_only")


def test_any_two_models_are_compared_on_the_same_axes(browser, four_sources, width):
    page, names = open_report(browser, four_sources, width), list(MODELS)
    for pair in (names[:2], names[:0:-1]):
        for label, name in zip(("Model A", "Model B"), pair, strict=True):
            page.get_by_label(label).select_option(name)
        results = [result_of(four_sources, name) for name in pair]
        group = page.locator("#compare .plot").last.locator(".group", has_text=FOREIGN[0])
        row = group.locator(".row", has_text="both together")
        assert row.locator(".bar:visible").count() == 2
        for side, result in zip("AB", results, strict=True):
            cost = result["real"][FOREIGN[0]]["parts"]["both"]
            assert drawn(row.locator(f"[data-side={side}]")) == ends(cost)
    # The last model was diagnosed last, so its stored result has the comparison.
    lead = format_interval(results[0]["comparisons"][pair[1]]["mean"])
    expect(page.locator(".difference:visible")).to_contain_text(f"minus B's is {lead}")


def test_nothing_is_cut_off_or_inaccessible(browser, four_sources, width, serious_faults):
    page = open_report(browser, four_sources, width)
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    page.locator(".card:nth-child(n + 4)").evaluate_all("all => all.forEach(one => one.remove())")
    assert serious_faults(page) == [] and page.problems == []


def test_firefox_shows_compares_and_filters(firefox, four_sources):
    firefox.call("Navigate", url=(four_sources / "report.html").as_uri())
    for model in MODELS:
        firefox.click(f"#model option[value={model}]")
        [banner] = firefox.texts(".banner")
        assert model in banner
    firefox.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert firefox.evaluate(f"({CUT_OFF})()") == []
    assert firefox.evaluate("[...document.images].every(image => image.naturalWidth)")
    firefox.click(f"#first option[value={FAILING}]")
    firefox.click(f"#second option[value={(other := next(iter(MODELS)))}]")
    lead = format_interval(result_of(four_sources, FAILING)["comparisons"][other]["mean"])
    [difference] = firefox.texts(".difference")
    assert f"minus B's is {lead}" in difference
    firefox.click(f"#failing option[value={FAILING}]")
    failures = firefox.texts(".card li")
    assert failures and all(f"✗ {FAILING}" in row for row in failures)
    firefox.call("Refresh")
    assert firefox.texts(".card li") == failures


def test_the_demo_prints_whole_on_eight_pages(browser, demo_run):
    page = open_report(browser, demo_run[0], unfolded=False)
    for paper in ("A4", "Letter"):
        pages = PdfReader(io.BytesIO(page.pdf(format=paper))).pages
        assert len(pages) <= 8
    printed = "".join("".join(one.extract_text().split()) for one in pages).replace("ﬁ", "fi")
    cells = page.locator("td, .summary:not([hidden]) .value").all_text_contents()
    assert len(cells) > 300 and [c for c in cells if "".join(c.split()) not in printed] == []
    assert not page.locator("details[open]").count()


def test_long_names_are_not_cut_off_in_print(browser, four_sources):
    page = open_report(browser, four_sources, A4_WITHIN_MARGINS)
    page.emulate_media(media="print")
    assert page.evaluate(CUT_OFF) == []


def test_long_names_stay_within_each_figure(browser, four_sources):
    outside = """() => {
      const whole = document.documentElement.getBoundingClientRect();
      return [...document.querySelectorAll("text")].filter((text) => {
        const box = text.getBoundingClientRect();
        return box.left < whole.left - 1 || box.right > whole.right + 1 || box.top < whole.top - 1;
      }).map((text) => text.textContent);
    }"""
    page = browser("about:blank")
    for file in (four_sources / "report").glob("*.svg"):
        page.goto(file.as_uri())
        assert page.evaluate(outside) == [], file.name
        axes = page.locator("#axes_1 > #patch_2").evaluate_all("a => a.map(e => e.getBBox().width)")
        assert "openings" in file.name or axes[0] > 0.4 * WIDTH_IN_POINTS, file.name


def test_an_image_is_shown_in_all_its_styles_with_every_answer(browser, four_sources, width):
    page = open_report(browser, four_sources, width)
    card = page.locator(f".card[data-source={HOME}]").first
    styles = [f"{name} style" for name in (HOME, *FOREIGN[:2])]
    assert card.locator("h3").all_inner_texts() == [*styles, "people's own"]
    assert card.locator("li small").count() == len(MODELS) * card.locator("li").count()

    failed = sum(a is None for a in result_of(four_sources, FAILING)["predictions"].values())
    assert page.locator(".card .unmarked", has_text="could not be asked").count() == failed > 0
    page.get_by_label("Only failures").select_option(FAILING)
    assert not page.locator(".card li:visible", has_text="could not be asked").count()
    assert all(f"✗ {FAILING}" in row for row in page.locator(".card li:visible").all_inner_texts())
    page.get_by_label("Images of").select_option(HOME)
    page.get_by_label("Questions in").select_option(styles[1])
    assert set(page.locator(".card h3:visible").all_inner_texts()) == {styles[1]}
    assert all(HOME in one for one in page.locator(".card figcaption:visible").all_inner_texts())


def test_the_gallery_marks_by_the_reviewers_corrections(browser, four_sources, tmp_path):
    run = shutil.copytree(four_sources.parent, tmp_path / "copy") / "run"
    model = next(iter(MODELS))
    said = result_of(run, model)["predictions"]
    wrong = [r["id"] for r in crossvqa.records(run) if said[r["id"]] == "hexagon"]
    verdicts = ["one,yes,no,hexagon", "one,no,,", "one,yes,no,", "model:m,yes,no,hexagon"]
    rows = [f"{key},{verdict}" for key, verdict in zip(wrong, verdicts, strict=False)]
    (file := tmp_path / "v.csv").write_text(
        "\n".join(["id,reviewer,relevant,correct,answer", *rows])
    )
    crossvqa.review_splits(run, verdicts=file, serve=False)
    crossvqa.write_report(run)
    page = open_report(browser, run)
    corrected = page.locator(".card li", has_text="as reviewers answered")
    expect(corrected.locator("b")).to_have_text("hexagon")
    expect(corrected.locator("del")).to_have_count(1)
    expect(corrected).to_contain_text(f"✓ {model}")
    for finding in ("not relevant", "the answer wrong"):
        expect(page.locator(".card li", has_text=finding).locator(".right, .fails")).to_have_count(
            0
        )


def test_back_leaves_the_filter_in_step(browser, four_sources):
    page = open_report(browser, four_sources)
    menu = page.get_by_label("Only failures")
    menu.select_option(FAILING)
    page.goto("about:blank")
    page.go_back()
    expect(menu).to_have_value(FAILING)
    failures = page.locator(f".card .fails[data-model={FAILING}]").count()
    expect(page.locator(".card li:not([hidden])")).to_have_count(failures)


def test_in_my_picture_is_not_spatial(browser, four_sources):
    page = browser((four_sources / "report" / "splits_spatial.svg").as_uri())
    labels = page.locator("text").all_text_contents()
    assert {"on", "left"} <= set(labels) and "in" not in labels


def test_the_page_works_offline_and_text_stays_text(browser, run):
    file = run / "splits" / SPLIT / "1.0.0" / "records.jsonl"
    records = [json.loads(line) for line in file.read_text().splitlines()]
    for record in records[:30]:
        record |= {"question": SCRIPT, "answers": ["=1+1 <b>"]}
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    page = open_report(browser, Path(crossvqa.write_report(run)).parent)
    assert page.get_by_text(SCRIPT).count() == page.get_by_text("=1+1 <b>").count() == 30
    assert page.title() == "crossvqa: run" and page.problems == []
    assert not any("<script" in file.read_text() for file in (run / "report").glob("*.svg"))
