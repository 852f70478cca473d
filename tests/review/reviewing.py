"""What a reviewer does at the page."""

from playwright.sync_api import expect

from crossvqa.review.verdicts import VerdictStore
from crossvqa.runtime.paths import Path

RIGHT, IRRELEVANT, UNSURE = ("yes", "yes", ""), ("no", "", ""), ("yes", "cannot tell", "")


def sign_in(browser, server, name="one", width=1280, beside=None, done=0):
    page = browser(server.url, width, beside)
    expect(page.get_by_label("Your name")).to_be_focused()
    page.get_by_label("Your name").fill(name)
    press(page, "Enter")
    wait(page, done)
    return page


def wait(page, done):
    """Until so many are saved, and the next can be judged."""
    expect(page.locator("#progress")).to_contain_text(f"{done} done", timeout=20_000)
    ready = button(page, "Relevant").and_(page.locator(":enabled:visible"))
    expect(ready.or_(page.locator("#finished:visible"))).to_be_visible(timeout=20_000)


def wait_for_question(page, number):
    expect(page.locator("#question")).to_have_text(f"Question {number}?")
    expect(button(page, "Relevant")).to_be_enabled()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click(page, *names):
    for name in names:
        button(page, name).click()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def stored(run):
    return [(v.relevant, v.correct, v.answer) for v in VerdictStore(Path(run)).read_verdicts()]
