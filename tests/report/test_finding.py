"""From the finding to its examples and its files, in a browser."""

import io
import itertools
import re
import shutil
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader
from shops import is_sideways, make_rows, predict, write

import crossvqa
from crossvqa.metrics.intervals import format_interval

BOXES = "all => all.map(e => e.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run with a model that fails on left, right and behind, and one on fewer images."""
    folder = tmp_path_factory.mktemp("shops")
    rows = {"home": make_rows(folder, "home", sideways=0.04)}
    rows["shop"] = make_rows(folder, "shop", sideways=0.25)
    both, run = rows["home"] + rows["shop"], folder / "run"
    said = predict(both, is_sideways)
    result = crossvqa.diagnose(sources=rows, predictions=said, name="blind", out=run)
    crossvqa.diagnose(run, predictions=predict(both, slips=0.3), name="other", max_images=150)
    crossvqa.write_report(run)
    return run, result


def open_report(browser, run, width=1280):
    return browser(f"file://{run}/report.html", width)


def unfold(page):
    page.locator("details").evaluate_all("all => all.forEach(fold => fold.open = true)")
    return page


def test_the_finding_leads_and_one_click_shows_a_causes_errors(browser, shop, width):
    run, result = shop
    page, [cause] = open_report(browser, run, width), result["causes"]
    first = page.locator(".summary:visible")
    drop = format_interval(result["real"]["shop"]["drop"])
    expect(first.locator(".banner")).to_contain_text(f"On shop, blind loses {drop} points")
    expect(first.locator(".causes li")).to_contain_text("behind")
    expect(first.locator(".advice")).to_be_in_viewport(ratio=1)
    first.get_by_role("link", name="See examples").click()
    shown = page.locator(".card li:visible")
    expect(shown.first).to_be_in_viewport()
    texts = shown.all_inner_texts()
    assert len(texts) >= 8 and all(is_sideways({"question": t}) and "✗ blind" in t for t in texts)
    assert all("People's answer:" in text for text in texts)
    expect(page.locator("#count")).to_contain_text(f"{len(texts)} of {len(cause['ids'])} ")
    assert page.problems == []


def test_the_gallery_favours_failures_and_counts_them_all(browser, shop):
    page = unfold(open_report(browser, shop[0]))
    expect(page.locator("#count")).to_contain_text(f"{page.locator('.card li').count()} of 800 ")
    assert page.locator(".card:has(.fails)").count() >= 0.75 * page.locator(".card").count()
    page.get_by_label("Only failures").select_option("blind")
    wrong = sum(row["score"] == 0 for row in shop[1].rows)
    expect(page.locator("#count")).to_contain_text(f" of {wrong} ")


def test_swapping_two_models_only_changes_the_sign(browser, shop):
    page, figures = unfold(open_report(browser, shop[0])), []
    for pair in (("blind", "other"), ("other", "blind")):
        for label, name in zip(("Model A", "Model B"), pair, strict=True):
            page.get_by_label(label).select_option(name)
        text = page.locator(".difference:visible").inner_text()
        figures.append(sorted(map(float, re.findall(r"-?\d+\.\d", text))))
    assert len(figures[0]) == 6 and figures[0] == sorted(-x for x in figures[1])


def test_the_address_keeps_the_view_and_print_keeps_the_filter(browser, shop):
    page = open_report(browser, shop[0])
    page.get_by_label("Model", exact=True).select_option("other")
    page.get_by_text("Examples", exact=True).click()
    page.get_by_label("Images of").select_option("shop")
    page.get_by_label("Only failures").select_option("other")
    count = page.locator(".card:visible").count()
    again = browser(page.url)
    expect(again.locator(".banner:visible")).to_contain_text("other")
    expect(again.locator(".card:visible")).to_have_count(count)
    printed = " ".join(one.extract_text() for one in PdfReader(io.BytesIO(again.pdf())).pages)
    assert re.search(r"Only failures of\s+other", printed)
    assert len(re.findall(r"People's\s+answer", printed)) == count > 3


def test_each_figure_is_explained_and_links_files_with_its_bars(browser, shop):
    run = shop[0]
    page = unfold(open_report(browser, run))
    check_links(page, run)
    for plot in page.locator(".plot:visible").all():
        svg = (run / plot.get_by_role("link", name="SVG").get_attribute("href")).read_text()
        styles = plot.locator(".bar:has(i)").evaluate_all("all => all.map(e => e.style.cssText)")
        colors = [re.search("#[0-9a-f]{6}", style)[0] for style in styles]
        assert colors and all(svg.count(f"fill: {c}") >= colors.count(c) for c in colors)
        labels = filter(None, plot.locator(".label, .axis span span").all_text_contents())
        assert all(f">{label}<" in svg.replace("\N{MINUS SIGN}", "-") for label in labels)


def check_links(page, run):
    for figure in page.locator("figure:has(figcaption):not(.card figure)").all():
        links = figure.locator(".files a").evaluate_all("a => a.map(e => e.getAttribute('href'))")
        assert len(links) == 2 and all((run / unquote(link)).is_file() for link in links)
        if not figure.locator("table").count():
            assert len(figure.locator(".aside").text_content().split("For a paper")[0]) > 40
            [paper] = PdfReader(run / unquote(links[0])).pages
            assert paper.mediabox.width <= 3.3 * 72 + 1


def test_the_splits_charts_have_captions_and_files_too(browser, demo_run):
    page = unfold(open_report(browser, demo_run[0]))
    assert page.locator("#s-splits .figures figure").count() >= 9
    check_links(page, demo_run[0])
    assert not page.get_by_role("cell", name="open", exact=True).count()


def test_the_axes_are_legible_at_320_pixels(browser, demo_run):
    page = unfold(open_report(browser, demo_run[0], 320))
    for axis in page.locator(".axis:visible").all():
        ticks = axis.locator(".track span")
        boxes = ticks.evaluate_all(BOXES)
        assert all(a["right"] + 3 < b["left"] for a, b in itertools.pairwise(boxes))
        assert boxes[0]["left"] >= 0 and boxes[-1]["right"] <= 320
        assert ticks.first.evaluate("e => parseFloat(getComputedStyle(e).fontSize)") >= 11
    # A chart's letters are 8 points high, which is 10.7 pixels at its own size.
    scales = page.locator(".figures img").evaluate_all("a => a.map(e => e.width / e.naturalWidth)")
    assert min(scales) > 0.9


def test_a_review_that_finds_no_answer_right_is_not_green(browser, four_sources, tmp_path):
    run = shutil.copytree(four_sources.parent, tmp_path / "copy") / "run"
    verdict = dict(reviewer="a", relevant="yes", correct="no", answer="hexagon")
    verdicts = [verdict | {"id": record["id"]} for record in crossvqa.records(run)]
    crossvqa.review_splits(run, verdicts=write(tmp_path / "v.jsonl", verdicts))
    crossvqa.write_report(run)
    page = open_report(browser, run)
    check = page.locator(".summary:visible .trust li", has_text="answers right?")
    expect(check).to_have_attribute("data-state", "no")
    expect(check).to_contain_text("0% in")
