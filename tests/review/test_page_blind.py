"""A blind reviewer gives one answer of their own before they see ours."""

import shutil

import pytest
from playwright.sync_api import expect
from review.reviewing import IRRELEVANT, RIGHT, UNSURE, button, click, press, sign_in, stored, wait


def guess(page, text):
    page.keyboard.type(f"{text}\n")
    expect(page.locator("#offered")).to_contain_text("Answer: no")


def expect_first_guess(page):
    expect(page.locator("#offered")).to_have_text("Answer: no (you said: star)")
    expect(button(page, "Compare")).to_have_count(0)


def test_the_page_says_why_no_answer_is_shown(browser, site, width, serious_faults):
    page = sign_in(browser, site(blind=True), width=width)
    expect(page.get_by_text("Give your own answer first")).to_be_in_viewport(ratio=1)
    expect(button(page, "Compare")).to_be_in_viewport(ratio=1)
    assert serious_faults(page) == []


def test_a_blank_guess_reveals_nothing(browser, site, tmp_path):
    page = sign_in(browser, site(blind=True))
    for blank in ("", " ", "..."):
        click(page, "Relevant")
        page.get_by_role("textbox").fill(blank)
        with page.expect_response("**/api/reveal") as reply:
            press(page, "Enter")
        assert reply.value.status == 400
        expect(page.locator("#problem")).to_contain_text("Cannot tell")
    click(page, "Cannot tell", "Save")
    wait(page, 1)
    assert stored(tmp_path) == [UNSURE]


def test_a_question_that_nobody_answered_takes_no_blank(browser, site, tmp_path):
    page = sign_in(browser, site([""], blind=True))
    press(page, "ArrowLeft", "Enter")
    expect(page.locator("#problem")).to_contain_text("Cannot tell")
    press(page, "ArrowDown", "Enter")
    wait(page, 1)
    assert stored(tmp_path) == [UNSURE]


@pytest.mark.parametrize("way", ["Escape", "Control+z", "reload", "restart"])
def test_a_guess_is_final_once_the_answer_was_seen(browser, site, way):
    guess(page := sign_in(browser, site(blind=True)), "star")
    if way == "reload":
        page.reload()
    elif way == "restart":
        page = sign_in(browser, site(blind=True))
    else:
        press(page, way)
    expect_first_guess(page)


def test_a_guess_is_final_in_another_tab(browser, site):
    one = sign_in(browser, server := site(blind=True))
    other = sign_in(browser, server, beside=one)
    guess(one, "star")
    guess(other, "no")
    expect_first_guess(other)


def test_going_back_to_a_saved_verdict_allows_no_new_guess(browser, site):
    guess(page := sign_in(browser, site(blind=True)), "star")
    click(page, "Right", "Save")
    wait(page, 1)
    click(page, "Undo")
    expect_first_guess(page)


def test_an_arrow_key_mends_a_slip_before_and_after_the_guess(browser, site, tmp_path):
    page = sign_in(browser, site(blind=True))
    press(page, "ArrowLeft", "ArrowRight", "Enter")
    wait(page, 1)
    guess(page, "star")
    press(page, "ArrowRight", "ArrowLeft", "Enter")
    wait(page, 2)
    assert stored(tmp_path) == [IRRELEVANT, RIGHT]


def test_a_releases_verdicts_take_guesses_beside_them(browser, site, old_run, tmp_path):
    shutil.copytree(old_run.run / "review", tmp_path / "review")
    before = stored(tmp_path)
    guess(sign_in(browser, site(blind=True)), "star")
    expect_first_guess(sign_in(browser, site(blind=True)))
    assert stored(tmp_path) == before != []
