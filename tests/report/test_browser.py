"""The pages in a real browser, opened as files."""

import json
import os
import shutil

import pytest
from selenium import webdriver

from pipeline.report.page import comparison_page, run_page

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
)
MARKUP = "</title></svg><script>document.title='ran'</script><img src=x.png>\"'${{7*7}}$ 東京 שלום"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not both on PATH"
    ),
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    for flag in FLAGS + ("--no-sandbox",) * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture
def visit(browser, tmp_path):
    def open_page(page, width=1200, scheme="light"):
        file = tmp_path / "report.html"
        file.write_text(page, encoding="utf-8")
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        for log in ("performance", "browser"):
            browser.get_log(log)  # reading empties it
        browser.get(file.as_uri())
        browser.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")
        return file

    return open_page


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return browser.execute_script(script, selector)


def test_markup_in_names_and_values_stays_text(browser, visit, metrics_of):
    metrics = metrics_of(column=MARKUP, value=MARKUP) | {"name": MARKUP, "model": MARKUP}
    visit(run_page(metrics))
    rules = [domain["rule"] for domain in metrics["domains"]["domains"]]
    assert browser.title == f"{MARKUP} · mdctr"
    assert texts(browser, "script, img") == []
    assert texts(browser, ".rule") == rules
    assert texts(browser, ".bubble title") == [f"{i}: {rule}" for i, rule in enumerate(rules)]
    assert MARKUP in texts(browser, "dt") and MARKUP in texts(browser, "th")


def test_markup_in_a_comparison_stays_text(browser, visit, comparison):
    comparison["cells"][1]["partition"] = "<img src=x.png>"
    visit(comparison_page(comparison | {"verdict": MARKUP, "notes": [MARKUP]}))
    assert texts(browser, "script, img") == []
    assert texts(browser, ".verdict strong, .verdict li") == [MARKUP, MARKUP]
    assert "<img src=x.png>" in texts(browser, "svg text")


def test_control_characters_are_spelt_out(browser, visit, metrics_of):
    visit(run_page(metrics_of(value="a\u202eb\0\ud800")))
    for place in (".rule", ".bubble title"):
        assert r"a\u202eb\x00\ud800" in texts(browser, place)[0]


def test_a_page_asks_for_nothing_but_itself(browser, visit, nightly_of, comparison):
    for page in (run_page(nightly_of()), comparison_page(comparison)):
        file = visit(page)
        events = [json.loads(one["message"])["message"] for one in browser.get_log("performance")]
        sent = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
        assert {one["request"]["url"] for one in sent} - {"data:,"} == {file.as_uri()}
        assert browser.get_log("browser") == []


def test_the_policy_blocks_a_script_and_a_picture_put_into_the_page(browser, visit, metrics_of):
    added = "<script>document.title = 'ran'</script><img src='beside.png'></main>"
    visit(run_page(metrics_of()).replace("</main>", added))
    assert browser.title == "ads · mdctr"
    messages = [entry["message"] for entry in browser.get_log("browser")]
    assert any("beside.png" in one and "Content Security Policy" in one for one in messages)


@pytest.mark.parametrize("width", [360, 800, 1200])
def test_nothing_overflows(browser, visit, metrics_of, nightly_of, comparison, width):
    spilling = """return [...document.querySelectorAll('html, .card, .domains td, .bars')]
        .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML.slice(0, 120))"""
    long = metrics_of(150, "column" * 50, "value" * 100) | {"name": "name" * 30}
    crowded = run_page(nightly_of(150) | long)
    for page in (comparison_page(comparison), run_page(metrics_of(1)), crowded):
        visit(page, width)
        assert browser.execute_script(spilling) == []
    assert len(texts(browser, ".rule")) == len(texts(browser, ".bubble circle")) == 150


def test_the_page_follows_the_colour_scheme(browser, visit, metrics_of):
    red = "return getComputedStyle(document.body)[arguments[0]].match(/\\d+/)[0] / 255"
    for scheme, paper in (("light", 1), ("dark", 0)):
        visit(run_page(metrics_of()), scheme=scheme)
        assert browser.execute_script(red, "backgroundColor") == pytest.approx(paper, abs=0.1)
        assert browser.execute_script(red, "color") == pytest.approx(1 - paper, abs=0.1)
