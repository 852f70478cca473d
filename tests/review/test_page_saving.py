"""A verdict is not lost or replaced unseen, and does not contradict itself."""

from playwright.sync_api import expect
from review.reviewing import (
    IRRELEVANT,
    RIGHT,
    button,
    click,
    press,
    sign_in,
    stored,
    wait,
    wait_for_question,
)

from crossvqa.review.verdicts import Verdict, VerdictStore
from crossvqa.runtime.paths import Path


def save_offline(page):
    page.route("**/api/*", lambda route: route.abort())
    click(page, "Relevant", "Right", "Save")
    expect(page.locator("#problem")).to_contain_text("Your verdict is kept")


def test_undo_shows_a_saved_verdict(browser, site):
    page = sign_in(browser, site())
    page.keyboard.type("<b>yes\n")
    wait(page, 1)
    press(page, "Control+z")
    expect(page.get_by_text("You saved: wrong, “<b>yes”")).to_be_visible()


def test_undo_keeps_a_verdict_until_another_is_saved(browser, site, tmp_path):
    page = sign_in(browser, site())
    for done in (1, 2):
        click(page, "Not relevant", "Save")
        wait(page, done)
    for number in (1, 0):
        press(page, "Control+z")
        wait_for_question(page, number)
    assert stored(tmp_path) == [IRRELEVANT] * 2
    press(page, "Enter")
    wait_for_question(page, 2)
    press(page, "Control+z")
    wait_for_question(page, 1)
    press(page, "ArrowLeft", "ArrowLeft", "Enter")
    wait_for_question(page, 2)
    assert stored(tmp_path) == [IRRELEVANT, RIGHT]


def test_a_kept_verdict_outlasts_its_tab(browser, site, tmp_path):
    save_offline(page := sign_in(browser, server := site()))
    page.close()
    expect(browser(server.url, beside=page).get_by_label("Your name")).to_be_focused()
    assert stored(tmp_path) == [RIGHT]


def test_the_browser_asks_before_closing_on_a_kept_verdict(browser, site):
    save_offline(page := sign_in(browser, site()))
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"


def test_a_second_tab_replaces_a_verdict_only_after_showing_it(browser, site, tmp_path):
    one = sign_in(browser, server := site())
    other = sign_in(browser, server, beside=one)
    click(one, "Relevant", "Right", "Save")
    wait(one, 1)
    click(other, "Not relevant", "Save")
    wait(other, 1)
    assert stored(tmp_path) == [RIGHT]
    expect(other.locator("#problem")).to_contain_text("another tab")
    expect(other.get_by_text("You saved: right")).to_be_visible()
    click(other, "Not relevant", "Save")
    wait_for_question(other, 1)
    assert stored(tmp_path) == [IRRELEVANT]


def test_the_shown_answer_is_not_its_own_correction_however_it_is_spelt(browser, site, tmp_path):
    spellings = {"no": "no.", "2": "Two", "T-shirt": "a t shirt!", "red": "RED", "yes": "yes\u3002"}
    page = sign_in(browser, site(spellings))
    for done, typed in enumerate(spellings.values(), 1):
        page.get_by_role("textbox").fill(typed)
        press(page, "Enter")
        expect(page.locator("#problem")).to_contain_text("is the answer shown")
        expect(button(page, "Save")).to_be_enabled()
        expect(page.get_by_role("textbox")).to_be_focused()
        click(page, "Right", "Save")
        wait(page, done)
    assert stored(tmp_path) == [RIGHT] * len(spellings)


def test_a_stored_correction_that_repeats_the_answer_is_asked_again(browser, site, tmp_path):
    VerdictStore(Path(tmp_path)).add([Verdict("q0", "one", "yes", "no", "no.")])
    click(page := sign_in(browser, site()), "Relevant", "Right", "Save")
    wait(page, 1)
    assert stored(tmp_path) == [RIGHT]
