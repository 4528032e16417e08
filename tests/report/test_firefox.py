"""The page in real Firefox. Playwright drives only its own build of that, so these tests speak WebDriver."""

import json
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

from bisect_ort.report.page import render
from tests.report.examples import CULPRIT, KINDS, conversion, fault, rows
from tests.support import needs

ENTER, RIGHT = "\ue007", "\ue014"
SHOWN_NODES = "[...document.querySelectorAll('#node-table tbody td:first-child')].map(cell => +cell.textContent)"


class Firefox:
    def __init__(self, address, program):
        self._address = f"{address}/session"
        options = {"binary": program, "args": ["-headless"]}
        wanted = {"moz:firefoxOptions": options, "timeouts": {"implicit": 30_000}}
        self._address += "/" + self.send("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def send(self, path, method="POST", **body):
        request = urllib.request.Request(self._address + path, json.dumps(body).encode(), method=method)
        request.add_header("Content-Type", "application/json")
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                return json.load(reply)["value"]
        except urllib.error.HTTPError as error:
            pytest.fail(json.load(error)["value"]["message"])

    def find(self, selector):
        return self.send("/element", using="css selector", value=selector)

    def act(self, selector, action, **body):
        (element,) = self.find(selector).values()
        self.send(f"/element/{element}/{action}", **body)

    def evaluate(self, expression):
        """After two frames, by when the page has dealt with what came before."""
        script = f"requestAnimationFrame(() => requestAnimationFrame(() => arguments[0]({expression})))"
        return self.send("/execute/async", script=script, args=[])


@pytest.fixture(scope="module")
def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    needs(program and shutil.which("geckodriver"), "needs Firefox and geckodriver")
    command = ["geckodriver", "--port", "0", "--websocket-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as driver:
        try:
            address = re.search(r"Listening on (\S+)", driver.stdout.readline())[1]
            browser = Firefox(f"http://{address}", program)
            yield browser
            browser.send("", "DELETE")
        finally:
            driver.terminate()


@pytest.fixture
def visit(firefox, tmp_path):
    def open_page(diagnosis, width=1280):
        path = tmp_path / "report.html"
        path.write_text(render(diagnosis), encoding="utf-8")
        firefox.send("/window/rect", width=width, height=820)
        firefox.send("/url", url=path.as_uri())
        # The scripts set this last, so none of them has failed.
        firefox.find("body[data-ready]")
        return firefox

    return open_page


@pytest.mark.parametrize("build", [*KINDS.values(), conversion])
def test_every_kind_of_page_starts_and_fits_a_narrow_window(visit, build):
    page = visit(build(), width=390)
    assert page.evaluate("innerWidth") <= 500
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("document.querySelector('#next-step').getBoundingClientRect().bottom < innerHeight")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[...document.querySelectorAll('.whole')].every(each => each.getClientRects().length < 2)")


def test_sorting_and_searching_reach_the_packed_rows(visit):
    page = visit(replace(fault(), nodes=rows(1300, CULPRIT)))
    page.act("th.error button", "click")
    assert page.evaluate(SHOWN_NODES)[0] == CULPRIT
    page.act("#find", "value", text="mul_1299")
    assert page.evaluate(SHOWN_NODES) == [1299]


def test_the_chart_and_a_heat_map_follow_the_keyboard(visit):
    page = visit(fault())
    page.act("#picker", "value", text=RIGHT)
    assert page.evaluate("document.querySelector('tr[aria-current]').id") == f"node-{CULPRIT + 1}"
    page.act("#output-1 .map[tabindex]", "value", text=RIGHT)
    assert page.evaluate("document.querySelector('#output-1 output').textContent").startswith("[0, 0, 27, 26]: ")


@pytest.mark.parametrize("link", ['nav a[href="#outputs"]', f'.described a[href="#node-{CULPRIT}"]', "#to-chart"])
def test_back_returns_the_search_and_the_focus(visit, link):
    page = visit(fault())
    page.act("#find", "value", text="gridsample_17")
    page.act(link, "value", text=ENTER)
    page.act("#find", "value", text=" and more")
    page.send("/back")
    assert page.evaluate(SHOWN_NODES) == [CULPRIT]
    assert page.evaluate(f"document.activeElement.matches('{link}')")
