"""Slips of the hand, small screens and lost connections must store no wrong verdict."""

import io
import json
import shutil
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect
from review.reviewing import IRRELEVANT, RIGHT, button, click, press, sign_in, stored, wait

from crossvqa.review.verdicts import VerdictStore
from crossvqa.runtime.paths import Path


@pytest.fixture
def run(four_sources, tmp_path):
    return shutil.copytree(four_sources, tmp_path / "run")


def test_an_answer_typed_before_its_box_has_focus_goes_into_the_box(browser, site, tmp_path):
    page = sign_in(browser, site(["red"] * 5))
    typed = [([], "navy yacht"), ([], "no"), (["Relevant"], "yellow"), ([], "-5"), ([], "nun")]
    for done, (clicked, text) in enumerate(typed):
        click(page, *clicked)
        page.keyboard.type(text, delay=60)
        assert len(stored(tmp_path)) == done
        press(page, "Enter")
        wait(page, done + 1)
    assert stored(tmp_path) == [("yes", "no", text) for _, text in typed]


def test_a_repeated_key_or_tap_judges_one_question(browser, site, tmp_path, width):
    page = sign_in(browser, site(), width=width)
    button(page, "Not relevant").click(click_count=2, delay=100)
    button(page, "Save").click(click_count=2, delay=100)
    wait(page, 1)
    assert stored(tmp_path) == [IRRELEVANT]
    for key in ("ArrowRight", "ArrowRight", "Enter", "Enter", "Enter"):
        page.keyboard.press(key, delay=100)
    wait(page, 2)
    assert stored(tmp_path) == [IRRELEVANT] * 2


def test_a_question_cannot_be_judged_until_its_image_has_loaded(browser, site, tmp_path):
    page = browser(site().url)
    page.route("**/images/*", lambda route: route.abort())
    page.get_by_label("Your name").fill("one")
    click(page, "Start")
    expect(page.locator("#question")).not_to_be_empty()
    expect(button(page, "Not relevant")).to_be_disabled()
    expect(page.get_by_text("The image did not load")).to_be_visible()
    press(page, "ArrowRight", "x", "Enter")
    first = page.get_attribute("#image", "src")
    click(page, "Skip this question")
    expect(page.locator("#progress")).to_contain_text("1 skipped")
    assert page.get_attribute("#image", "src") != first
    click(page, "Undo")
    expect(page.locator("#image")).to_have_attribute("src", first)
    assert stored(tmp_path) == []
    page.unroute("**/images/*")
    wait(page, 0)


def test_undo_takes_back_the_last_action(browser, site, tmp_path):
    page = sign_in(browser, site())
    first = page.get_attribute("#image", "src")
    click(page, "Relevant", "Right", "Save")
    wait(page, 1)
    click(page, "Relevant", "Wrong", "Undo")
    expect(button(page, "Wrong")).to_have_attribute("aria-pressed", "false")
    expect(button(page, "Relevant")).to_have_attribute("aria-pressed", "true")
    click(page, "Undo")
    assert page.get_attribute("#image", "src") != first
    click(page, "Undo")
    expect(page.locator("#image")).to_have_attribute("src", first)
    assert stored(tmp_path) == [RIGHT]


def test_a_reload_keeps_the_name_until_it_is_changed(browser, site):
    page = sign_in(browser, site(), "Team B")
    page.reload()
    wait(page, 0)
    expect(page.get_by_text("You are Team B")).to_be_visible()
    click(page, "Change name")
    expect(page.get_by_label("Your name")).to_be_focused()


def test_blind_outlasts_a_restart_and_sends_no_answer_before_the_guess(browser, serve):
    (first := serve("--blind")).kill()
    first.wait()
    page = browser((second := serve()).url)
    page.get_by_label("Your name").fill("one")
    with page.expect_response("**/api/next") as reply:
        click(page, "Start")
    wait(page, 0)
    assert not any(color in json.dumps(reply.value.json()) for color in ("red", "green", "blue"))
    assert [item["answers"] for item in reply.value.json()["items"]] == [[], []]
    page.keyboard.type("star\n")
    expect(page.locator("#offered")).to_contain_text("(you said: star)")
    second.kill()
    second.wait()
    assert "Answer:" in sign_in(browser, serve("--no-blind")).inner_text("#offered")


def test_a_guess_is_stored_only_if_the_reviewer_stands_by_it(browser, site, tmp_path):
    page = sign_in(browser, site(blind=True))
    for done, choice in enumerate(("Cannot tell", "Right", "Wrong"), 1):
        click(page, "Relevant")
        page.keyboard.type("star\n")
        expect(page.locator("#offered")).to_contain_text("Answer:")
        click(page, choice, "Save")
        wait(page, done)
    assert stored(tmp_path) == [("yes", "cannot tell", ""), RIGHT, ("yes", "no", "star")]


def test_the_image_stays_in_view_beside_every_control(browser, serve, width):
    page = sign_in(browser, serve(), width=width)
    for done in (1, 2):
        for name in ("Relevant", "Wrong", "Save"):
            expect(button(page, name)).to_be_in_viewport(ratio=1)
            expect(page.locator("#image")).to_be_in_viewport(ratio=1)
            expect(page.locator("#question")).to_be_in_viewport(ratio=1)
            click(page, name)
        wait(page, done)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_zooming_shows_every_pixel_and_judges_nothing(browser, site, tmp_path, width):
    page = browser(site().url, width)
    Image.new("RGB", (3000, 2000)).save(large := io.BytesIO(), "JPEG")
    page.route("**/images/*?full=true", lambda route: route.fulfill(body=large.getvalue()))
    page.get_by_label("Your name").fill("one")
    click(page, "Start", "Zoom in on the image")
    expect(page.locator("#large")).to_have_js_property("naturalWidth", 3000)
    before = page.locator("#large").bounding_box()["width"]
    click(page, "Larger")
    assert page.locator("#large").bounding_box()["width"] > before > width
    press(page, "ArrowRight", "Escape", "Enter")
    expect(button(page, "Not relevant")).to_have_attribute("aria-pressed", "false")
    assert stored(tmp_path) == []


@pytest.mark.parametrize("reloads", [False, True])
def test_a_verdict_waits_for_a_server_that_is_down(browser, serve, run, reloads):
    page = sign_in(browser, server := serve())
    server.kill()
    server.wait()
    click(page, "Relevant", "Right", "Save")
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    expect(page.locator("#problem")).to_contain_text("Your verdict is kept")
    if reloads:
        page.route("**/api/*", lambda route: route.abort())
    serve(port=urlsplit(server.url).port)
    if reloads:
        page.reload()
        page.unroute("**/api/*")
    wait(page, 1)
    expect(page.locator("#problem")).to_be_hidden()
    assert stored(run) == [RIGHT]


def test_a_persian_name_is_taken(browser, site, tmp_path):
    name = "\u0639\u0644\u06cc\N{ZERO WIDTH NON-JOINER}\u0631\u0636\u0627"
    click(page := sign_in(browser, site(), name), "Not relevant", "Save")
    wait(page, 1)
    assert [verdict.reviewer for verdict in VerdictStore(Path(tmp_path)).read_verdicts()] == [name]


def test_a_newcomer_reads_what_the_words_mean_before_starting(browser, site, width):
    page = browser(site().url, width)
    start = button(page, "Start").bounding_box()
    for text in ("is relevant if", "is right if"):
        expect(page.get_by_text(text)).to_be_in_viewport(ratio=1)
        assert page.get_by_text(text).bounding_box()["y"] < start["y"]
    expect(button(page, "Start")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(browser, site, serious_faults, width, scheme):
    page = browser(site().url, width)
    page.emulate_media(color_scheme=scheme)
    page.get_by_label("Your name").fill("one")
    assert serious_faults(page) == []
    click(page, "Start", "Relevant", "Wrong")
    assert serious_faults(page) == []
    click(page, "Zoom in on the image")
    assert serious_faults(page) == []
