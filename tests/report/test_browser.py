"""Both pages, in a real browser."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image

from tests.nightly.bundles import HOSTILE, write_recipe
from tests.report.browser import start_browser
from tests.report.pages import hostile_bundle
from trt_pipeline.nightly.suite import run_suite
from trt_pipeline.report.bundle_page import render_report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(browser, demo_bundle, tmp_path_factory):
    folder = write_recipe(tmp_path_factory.mktemp("pages")).parent
    for name, bundle in (("demo", demo_bundle), ("hostile", hostile_bundle(demo_bundle, HOSTILE + "x" * 200))):
        (folder / f"{name}.html").write_text(render_report(bundle), encoding="utf-8")  # alone, as if mailed
    for precision in ("fp16", "bf16"):
        entry = {"recipe": "tiny.yaml", "name": HOSTILE, "variants": {HOSTILE: {"precision": precision}}}
        (folder / "suite.yaml").write_text(json.dumps({"name": HOSTILE, "until": "check", "recipes": [entry]}))
        run_suite(folder / "suite.yaml", folder / "suite", promote=True)
    return {"demo": folder / "demo.html", "hostile": folder / "hostile.html", "suite": folder / "suite/report.html"}


@pytest.mark.parametrize("width", [1160, 380])
@pytest.mark.parametrize("page", ["demo", "hostile", "suite"])
def test_a_page_loads_nothing_fits_the_window_and_opens_on_its_verdict(browser, pages, page, width):
    browser.open(pages[page], width)
    assert [url for url in browser.requests() if not url.startswith("data:")] == [pages[page].as_uri()]
    assert browser.complaints() == []
    assert browser.evaluate("document.querySelector('#verdict h2').getBoundingClientRect().bottom") < 900
    browser.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert browser.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("page", ["hostile", "suite"])
def test_names_are_shown_as_text(browser, pages, page):
    browser.open(pages[page])
    assert browser.evaluate("document.querySelectorAll('img, script, [onerror]').length") == 0
    assert browser.evaluate("document.querySelector('h1').textContent").startswith(HOSTILE.replace("\x1b", "\\x1b"))


@pytest.mark.parametrize("width", [1160, 380])
def test_a_short_name_in_a_table_stays_on_one_line(browser, pages, width):
    browser.open(pages["demo"], width)
    names = "[...document.querySelectorAll('td:not(.long) code')]"
    lines = browser.evaluate(f"{names}.map(name => [name.textContent, name.getClientRects().length])")
    assert ["detections", 1] in lines and {count for _, count in lines} == {1}


def test_no_two_labels_of_a_picture_overlap(browser, pages):
    browser.open(pages["demo"])
    pictures = browser.evaluate(
        "[...document.querySelectorAll('.pictures svg')].map(picture => "
        "[...picture.querySelectorAll('text')].map(label => label.getBoundingClientRect().toJSON()))"
    )
    pairs = [pair for labels in pictures for pair in itertools.combinations(labels, 2)]
    assert len(pairs) > 8
    for a, b in pairs:
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) < 1


def test_each_sides_boxes_are_painted_and_can_be_hidden(browser, pages):
    def painted():
        pixels = np.asarray(Image.open(io.BytesIO(browser.screenshot())).convert("RGB"))
        return [(pixels == colour).all(axis=-1).sum() > 300 for colour in ((34, 211, 238), (255, 122, 26))]

    browser.open(pages["demo"])
    assert painted() == [True, True]
    browser.click("#show-candidate")
    assert painted() == [True, False]
    browser.click("#show-oracle")
    assert painted() == [False, False]


def test_the_speed_plots_have_a_line_for_each_mode(browser, pages):
    browser.open(pages["hostile"])
    count = "[...document.querySelectorAll('#speed svg')].map(plot => plot.querySelectorAll('polyline').length)"
    assert browser.evaluate(count) == [2, 3, 4, 4]


def test_the_suite_page_marks_the_regression_in_its_trend_and_links_to_the_bundle(browser, pages):
    browser.open(pages["suite"])
    assert browser.evaluate("document.querySelector('#verdict').className") == "failed"
    before, after = browser.evaluate(
        "[...document.querySelectorAll('#trends circle')].map(dot => [dot.cy.baseVal.value, dot.className.baseVal])"
    )
    assert (before[1], after[1]) == ("dot", "alarm") and after[0] < before[0]
    browser.click("#jobs a")
    browser.wait_until("location.href.includes('/bundles/')")
    assert browser.evaluate("document.title").endswith(": Checked, not built")
