"""A key means what the reviewer meant by it, on any keyboard and at any speed."""

import pytest
from playwright.sync_api import expect
from review.reviewing import (
    IRRELEVANT,
    RIGHT,
    UNSURE,
    button,
    click,
    press,
    sign_in,
    stored,
    wait,
    wait_for_question,
)

CONTROL, COMMAND = 2, 4


def press_on_layout(page, key, code, modifier=CONTROL, command="undo"):
    """Playwright's keyboard is American. The `command` is what the browser would do by itself."""
    event = {"key": key, "code": code, "modifiers": modifier, "commands": [command]}
    devtools = page.context.new_cdp_session(page)
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", **event})


def hold(page, pattern):
    """Keeps the next such request waiting, and gives a function that lets it go."""
    held = []
    page.route(pattern, lambda route: held.append(route), times=1)

    def release():
        while not held:
            page.evaluate("0")  # Playwright calls handlers only while it is being called.
        held[0].continue_()

    return release


@pytest.mark.parametrize(
    ("key", "code", "modifier"),
    [("z", "KeyY", CONTROL), ("z", "KeyW", CONTROL), ("z", "KeyY", COMMAND)],
    ids=["german", "french", "german-mac"],
)
def test_undo_is_the_key_that_bears_a_z(browser, site, key, code, modifier):
    page = sign_in(browser, site())
    click(page, "Not relevant")
    press_on_layout(page, key, code, modifier)
    expect(button(page, "Not relevant")).to_have_attribute("aria-pressed", "false")


def test_undo_goes_by_the_keys_place_only_without_latin_letters(browser, site):
    page = sign_in(browser, site())
    for keys, stays in (("y;\u00e0", "true"), ("\u044f\u03b6\u0e1c", "false")):
        for key in keys:
            click(page, "Not relevant")
            press_on_layout(page, key, "KeyZ")
            expect(button(page, "Not relevant")).to_have_attribute("aria-pressed", stays)


def test_undo_after_a_typed_answer_goes_back_to_its_question(browser, site):
    page = sign_in(browser, site())
    page.keyboard.type("yes\n")
    wait(page, 1)
    press_on_layout(page, "z", "KeyY")
    expect(button(page, "Wrong")).to_have_attribute("aria-pressed", "false")
    wait_for_question(page, 0)


def test_the_browsers_own_undo_judges_nothing(browser, site):
    page = sign_in(browser, site())
    page.keyboard.type("yes\n")
    wait(page, 1)
    for command in ("undo", "redo"):
        press_on_layout(page, "F13", "F13", 0, command)
        expect(button(page, "Wrong")).to_have_attribute("aria-pressed", "false")


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ("ArrowRight ArrowLeft ArrowLeft", RIGHT),
        ("ArrowRight ArrowDown", UNSURE),
        ("ArrowLeft ArrowRight ArrowLeft", RIGHT),
        ("ArrowLeft ArrowLeft ArrowRight", ("yes", "no", "")),
        ("ArrowLeft ArrowDown ArrowLeft", RIGHT),
        ("x Backspace ArrowRight", IRRELEVANT),
        ("x ArrowDown", UNSURE),
    ],
)
def test_an_arrow_key_mends_a_slip(browser, site, tmp_path, keys, verdict):
    page = sign_in(browser, site())
    press(page, *keys.split(), "Enter")
    wait(page, 1)
    assert stored(tmp_path) == [verdict]


def test_arrows_edit_a_typed_answer_but_do_not_save_a_stray_letter(browser, site, tmp_path):
    page = sign_in(browser, site())
    press(page, *"ys", "ArrowLeft", "e", "Enter")
    wait(page, 1)
    press(page, "x", "ArrowLeft", "ArrowLeft", "Enter")
    expect(page.locator("#problem")).to_contain_text("“x”")
    press(page, "Escape", "ArrowLeft", "ArrowLeft", "Enter")
    wait(page, 2)
    press(page, "2", "ArrowRight", "Enter", "Enter")
    wait(page, 3)
    assert stored(tmp_path) == [("yes", "no", "yes"), RIGHT, ("yes", "no", "2")]


def test_esc_is_on_the_page_as_a_button(browser, site):
    page = sign_in(browser, site())
    expect(button(page, "Clear").get_by_text("Esc")).to_be_visible()
    click(page, "Not relevant", "Clear")
    expect(button(page, "Not relevant")).to_have_attribute("aria-pressed", "false")


@pytest.mark.parametrize(
    ("slow", "early", "late"),
    [
        ("**/api/verdict", "ArrowLeft", "ArrowRight"),
        ("**/api/verdict", "g r", "e e n"),
        ("**/api/verdict", "Control+z", "ArrowRight"),
        ("**/images/q1", "ArrowLeft", "ArrowRight"),
    ],
)
def test_keys_that_began_before_a_question_do_not_judge_it(
    browser, site, tmp_path, slow, early, late
):
    page = browser(site().url)
    page.route("**/images/q1", lambda route: route.abort(), times=1)  # It is not loaded ahead.
    with page.expect_event("requestfailed"):
        page.get_by_label("Your name").fill("one")
        click(page, "Start")
    wait(page, 0)
    release = hold(page, slow)
    page.keyboard.type("yes\n")
    if "images" in slow:
        expect(page.locator("#question")).to_have_text("Question 1?")
    press(page, *early.split())
    release()
    wait(page, 1)
    press(page, *late.split(), "Enter")
    expect(page.locator("#problem")).to_contain_text("did not count")
    press(page, "ArrowLeft", "ArrowLeft", "Enter")
    wait(page, 2)
    assert stored(tmp_path) == [("yes", "no", "yes"), RIGHT]
