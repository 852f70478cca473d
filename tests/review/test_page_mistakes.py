"""Slips of the hand, small screens and lost connections must store no wrong verdict."""

import io
import json
import shutil
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect
from review.reviewing import button, click, press, sign_in, stored, wait

from crossvqa.review.verdicts import VerdictStore
from crossvqa.runtime.paths import Path

RIGHT, IRRELEVANT = ("yes", "yes", ""), ("no", "", "")


@pytest.fixture
def run(four_sources, tmp_path):
    return shutil.copytree(four_sources, tmp_path / "run")


def test_an_answer_typed_before_its_box_has_focus_goes_into_the_box(browser, serve, run):
    page = sign_in(browser, serve())
    typed = [([], "navy yacht"), ([], "no"), (["Relevant"], "yellow"), ([], "-5"), ([], "nun")]
    for done, (clicked, text) in enumerate(typed):
        click(page, *clicked)
        page.keyboard.type(text, delay=60)
        assert len(stored(run)) == done
        press(page, "Enter")
        wait(page, done + 1)
    assert stored(run) == [("yes", "no", text) for _, text in typed]


def test_the_shown_answer_is_not_taken_as_its_own_correction(browser, serve, run):
    page = sign_in(browser, serve())
    page.keyboard.type(page.inner_text("#offered").removeprefix("Answer: ").upper() + "\n")
    expect(page.get_by_role("alert")).to_contain_text("That is the answer shown")
    assert stored(run) == []


def test_a_repeated_key_or_tap_judges_one_question(browser, serve, run, width):
    page = sign_in(browser, serve(), width=width)
    button(page, "Not relevant").click(click_count=2, delay=100)
    button(page, "Save").click(click_count=2, delay=100)
    wait(page, 1)
    assert stored(run) == [IRRELEVANT]
    for key in ("ArrowRight", "ArrowRight", "Enter", "Enter", "Enter"):
        page.keyboard.press(key, delay=100)
    wait(page, 2)
    assert stored(run) == [IRRELEVANT] * 2


def test_a_question_cannot_be_judged_until_its_image_has_loaded(browser, serve, run):
    page = browser(serve().url)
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
    assert stored(run) == []
    page.unroute("**/images/*")
    wait(page, 0)


def test_undo_takes_back_the_last_action(browser, serve, run):
    page = sign_in(browser, serve())
    first = page.get_attribute("#image", "src")
    click(page, "Relevant", "Right", "Save")
    wait(page, 1)
    click(page, "Relevant", "Wrong", "Undo")
    expect(button(page, "Wrong")).to_have_attribute("aria-pressed", "false")
    expect(button(page, "Relevant")).to_have_attribute("aria-pressed", "true")
    click(page, "Undo")
    assert stored(run) == [RIGHT]
    click(page, "Undo")
    wait(page, 0)
    assert stored(run) == [] and page.get_attribute("#image", "src") == first


def test_undo_in_one_tab_leaves_the_other_tabs_verdict(browser, serve, run):
    server = serve()
    one, other = sign_in(browser, server), sign_in(browser, server)
    click(one, "Relevant", "Right", "Save")
    wait(one, 1)
    other.reload()
    wait(other, 1)
    click(other, "Not relevant", "Save")
    wait(other, 2)
    click(one, "Undo")
    expect(one.locator("#progress")).to_contain_text("1 done")
    one.wait_for_load_state("networkidle")
    assert stored(run) == [IRRELEVANT]


def test_a_reload_keeps_the_name_until_it_is_changed(browser, serve):
    page = sign_in(browser, serve(), "Team B")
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


def test_a_guess_is_stored_only_if_the_reviewer_stands_by_it(browser, serve, run):
    page = sign_in(browser, serve("--blind"))
    for done, choice in enumerate(("Cannot tell", "Right", "Wrong"), 1):
        click(page, "Relevant")
        page.keyboard.type("star\n")
        click(page, choice, "Save")
        wait(page, done)
    assert stored(run) == [("yes", "cannot tell", ""), RIGHT, ("yes", "no", "star")]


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


def test_zooming_shows_every_pixel_and_judges_nothing(browser, serve, run, width):
    page = browser(serve().url, width)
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
    assert stored(run) == []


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


def test_a_persian_name_is_taken(browser, serve, run):
    name = "\u0639\u0644\u06cc\N{ZERO WIDTH NON-JOINER}\u0631\u0636\u0627"
    click(page := sign_in(browser, serve(), name), "Not relevant", "Save")
    wait(page, 1)
    assert [verdict.reviewer for verdict in VerdictStore(Path(run)).read_verdicts()] == [name]


def test_a_newcomer_reads_what_the_words_mean_before_starting(browser, serve, width):
    page = browser(serve().url, width)
    start = button(page, "Start").bounding_box()
    for text in ("is relevant if", "is right if"):
        expect(page.get_by_text(text)).to_be_in_viewport(ratio=1)
        assert page.get_by_text(text).bounding_box()["y"] < start["y"]
    expect(button(page, "Start")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(browser, serve, serious_faults, width, scheme):
    page = browser(serve().url, width)
    page.emulate_media(color_scheme=scheme)
    page.get_by_label("Your name").fill("one")
    assert serious_faults(page) == []
    click(page, "Start", "Relevant", "Wrong")
    assert serious_faults(page) == []
    click(page, "Zoom in on the image")
    assert serious_faults(page) == []
