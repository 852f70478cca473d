"""Zooming, going back, and arriving by an old link."""

import pytest
from playwright.sync_api import expect
from review.reviewing import click, press, sign_in, wait


def find_middle(page):
    """The point of the enlarged image that is in the middle of the view, as shares of its sides."""
    pane, large = (page.locator(name).bounding_box() for name in ("#pane", "#large"))
    sides = ("x", "width"), ("y", "height")
    return [(pane[start] + pane[size] / 2 - large[start]) / large[size] for start, size in sides]


def test_zoom_opens_on_the_point_that_was_clicked(browser, site, width):
    page = sign_in(browser, site(), width=width)
    box = page.locator("#image").bounding_box()
    height = min(box["height"], box["width"] * 3 / 4)
    x, y = box["width"] / 2 + 0.1 * height * 4 / 3, box["height"] / 2 - 0.2 * height
    page.locator("#image").click(position={"x": x, "y": y})
    across, down = find_middle(page)
    assert across == pytest.approx(0.6, abs=0.02)
    assert down == pytest.approx(0.3, abs=0.02) or width < 500  # There its whole height fits.


def test_the_enlarged_image_follows_a_drag(browser, site):
    click(page := sign_in(browser, site()), "Zoom in on the image")
    before = page.locator("#large").bounding_box()
    page.mouse.move(600, 400)
    page.mouse.down()
    page.mouse.move(500, 450, steps=5)
    page.mouse.up()
    page.mouse.move(300, 300)
    after = page.locator("#large").bounding_box()
    assert [after[side] - before[side] for side in "xy"] == pytest.approx([-100, 50], abs=2)


def test_back_closes_the_zoom_and_only_then_leaves(browser, site):
    page = sign_in(browser, site(), width=375)
    click(page, "Zoom in on the image")
    page.go_back()
    expect(page.locator("#zoom")).to_be_hidden()
    wait(page, 0)
    click(page, "Zoom in on the image")
    with page.expect_event("framenavigated"):
        press(page, "Escape")
    page.go_back()
    assert page.url == "about:blank"


def test_an_old_link_says_in_words_what_to_do(browser, site, serious_faults):
    page = browser(site(token="new").url + "?token=old", 375)
    expect(page.get_by_role("heading")).to_have_text("This link does not open the review")
    expect(page.get_by_text("Ask for the latest link")).to_be_in_viewport(ratio=1)
    assert serious_faults(page) == []
