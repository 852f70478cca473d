"""Reviewers at the page, in Chromium."""

import json
import signal

from playwright.sync_api import expect
from review.reviewing import click, press, sign_in, stored, wait

import crossvqa

# For each of the six questions, what the three reviewers do.
SCRIPTS = [
    ["right", "right", "right"],
    ["irrelevant", "irrelevant", "right"],
    ["wrong:A Hexagon", "wrong:hexagon", "right"],
    ["right", "wrong:star", "right"],
    ["unsure", "unsure", "irrelevant"],
    ["wrong:", "unsure", "wrong:"],
]


def by_keyboard(page, action, answer):
    keys = {"right": "Left Left", "irrelevant": "Right", "unsure": "Left Down"}
    press(page, *(f"Arrow{key}" for key in keys.get(action, "Left Right").split()))
    page.keyboard.type(f"{answer}\n")


def by_mouse(page, action, answer):
    names = {"right": "Right", "unsure": "Cannot tell", "wrong": "Wrong"}
    click(page, *(["Relevant", names[action]] if action in names else ["Not relevant"]))
    if action == "wrong":
        page.get_by_role("textbox", name="If it is wrong, what is right?").fill(answer)
    click(page, "Save")


def test_three_reviewers_end_with_the_expected_splits_and_tables(browser, serve, run):
    server = serve("--sample=1", "--json")
    pages = [sign_in(browser, server, name) for name in ("one", "two", "three")]
    press(pages[0], "ArrowRight", "Enter")
    wait(pages[0], 1)
    press(pages[0], "Control+z")
    expect(pages[0].get_by_text("You saved: not relevant")).to_be_visible()
    wait(pages[0], 1)
    for done, script in enumerate(SCRIPTS, 1):
        for page, act, line in zip(
            pages, (by_keyboard, by_mouse, by_keyboard), script, strict=True
        ):
            act(page, *line.partition(":")[::2])
            expect(page.locator("#saved")).to_be_hidden()
            wait(page, done)
    for page in pages:
        expect(page.get_by_text("Nothing is left")).to_be_visible()
        assert page.problems == []
    server.send_signal(signal.SIGINT)
    result = json.loads(server.stdout.read().splitlines()[-1])
    rates = [
        [rate and rate["value"] for rate in (s["question_relevance"], s["answer_correctness"])]
        for s in result["splits"].values()
    ]
    assert rates == [[100, 100], [0, None], [100, 0], [100, 100], [100, None], [100, 0]]
    raw = {record["id"]: record["answers"] for record in crossvqa.records(run)}
    folders = [run / "splits" / name / "1.1.0" for name in result["splits"]]
    assert [folder.exists() for folder in folders] == [True, False, True, True, False, False]
    kept, corrected, outvoted = (next(crossvqa.records(f)) for f in folders if f.exists())
    assert corrected["answers"] == ["hexagon"]
    assert all(record["answers"] == raw[record["id"]] for record in (kept, outvoted))


def test_a_blind_reviewer_answers_first_and_also_what_nobody_answered(browser, serve, run):
    file = run / "data" / "clean" / "val.jsonl"
    first, *rest = file.read_text().splitlines()
    unanswered = json.loads(first) | {"question": "=Is <b>this</b> art?", "answers": []}
    file.write_text("\n".join([json.dumps(unanswered), *rest]))
    server = serve("--sample=1", "--blind", "--reviewers=1", CROSSVQA_REVIEW_TOKEN="a b")
    page = sign_in(browser, server, "one")
    for done in range(1, 7):
        page.keyboard.type("a star")
        assert "Answer:" not in page.content()
        page.keyboard.press("Enter")
        expect(page.locator("#offered")).to_contain_text("Answer:")
        press(page, "ArrowRight", "Enter")
        wait(page, done)
    expect(page.locator("#question")).to_have_text(unanswered["question"])
    page.keyboard.type("hardly\n")
    wait(page, 7)
    assert page.problems == [] and "token" not in page.url
    assert stored(run) == [("yes", "no", "a star")] * 6 + [("yes", "", "hardly")]
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    assert [r["answers"] for r in crossvqa.records(run / "review" / "answers_clean.csv")] == [
        ["hardly"]
    ]
