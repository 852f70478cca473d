"""Reviewers at the page, in Firefox."""

import threading

from firefox import CONTROL, DOWN, ENTER, ESCAPE, LEFT, RIGHT
from review import reviewing

from crossvqa.review.verdicts import VerdictStore


def sign_in(firefox, server):
    firefox.call("Navigate", url=server.url)
    firefox.wait_for("#reviewer:focus")
    firefox.press(*"one", ENTER)
    wait_for_question(firefox, 0)


def wait_for_question(firefox, number):
    firefox.wait_for("#question", f"Question {number}?")
    firefox.wait_for("#relevant:enabled")


def test_a_reviewer_judges_zooms_and_goes_back(firefox, site, tmp_path):
    sign_in(firefox, site(["no"] * 4))
    firefox.press(RIGHT, LEFT, LEFT, ENTER)
    wait_for_question(firefox, 1)
    firefox.press(*"No.", ENTER)
    firefox.wait_for("#problem", "is the answer shown")
    firefox.wait_for("#own:enabled:focus")
    firefox.press(ESCAPE, *"yes", ENTER)
    wait_for_question(firefox, 2)
    firefox.press(CONTROL + "z")
    firefox.wait_for("#saved", "wrong, “yes”")
    firefox.wait_for("#save:enabled:focus")
    firefox.press(ENTER)
    wait_for_question(firefox, 2)
    firefox.click("#enlarge")
    firefox.wait_for("#large")
    firefox.call("Back")
    firefox.wait_for("body:not(:has(dialog[open]))")
    firefox.click("#relevant [value=no]")
    firefox.click("#save")
    wait_for_question(firefox, 3)
    firefox.press(DOWN, ENTER)
    firefox.wait_for("#finished", "Nothing is left")
    verdicts = [reviewing.RIGHT, ("yes", "no", "yes"), reviewing.IRRELEVANT, reviewing.UNSURE]
    assert reviewing.stored(tmp_path) == verdicts


def test_a_blind_guess_and_keys_during_a_slow_save(firefox, site, tmp_path, monkeypatch):
    add, may_save = VerdictStore.add, threading.Event()
    monkeypatch.setattr(VerdictStore, "add", lambda *given: may_save.wait(60) and add(*given))
    sign_in(firefox, site(blind=True))
    firefox.press(*"star", ENTER)
    firefox.wait_for("#offered", "Answer: no (you said: star)")
    firefox.press(RIGHT, ENTER, *"gr")
    may_save.set()
    wait_for_question(firefox, 1)
    firefox.press(*"een", ENTER)
    firefox.wait_for("#problem", "did not count")
    assert firefox.texts("#offered") == []
    assert reviewing.stored(tmp_path) == [("yes", "no", "star")]
