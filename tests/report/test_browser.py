"""Every kind of page in real Chromium."""

import pytest

from bisect_ort.report.page import render
from tests.report.examples import CULPRIT, KINDS, MARKUP, huge

EVERY_KIND = pytest.mark.parametrize("kind", KINDS)
BOTH_HANDS = pytest.mark.parametrize("hand", ["mouse", "keyboard"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file, and afterwards fails the test on any console error, dialog or request."""
    contexts, trouble = [], []

    def open_page(diagnosis, scripts=True, width=1280):
        path = tmp_path / "report.html"
        path.write_text(render(diagnosis), encoding="utf-8")
        contexts.append(browser.new_context(viewport={"width": width, "height": 720}, java_script_enabled=scripts))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or trouble.append(sent.url))
        page.goto(path.as_uri())
        if scripts:
            page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


def use(page, selector, hand):
    control = page.locator(selector).first
    if hand == "mouse":
        control.click()
    else:
        assert control.evaluate("control => control.tabIndex") == 0
        control.press("Enter")


def shown_nodes(page):
    return list(map(int, page.locator("#node-table tbody td:first-child").all_text_contents()))


def selected_node(page):
    return int(page.locator("#selected dd").first.text_content())


@EVERY_KIND
@pytest.mark.parametrize("scripts", [True, False], ids=["scripts", "no-scripts"])
def test_the_first_screen_holds_the_verdict_the_culprit_and_the_next_step(visit, kind, scripts):
    diagnosis = KINDS[kind]()
    page = visit(diagnosis, scripts)
    assert page.text_content("#verdict").lower() == diagnosis.verdict
    blamed = diagnosis.findings[0].nodes if diagnosis.findings else diagnosis.amplifiers
    assert all(node.title[:15] in page.text_content("#headline") for node in blamed)
    assert len(page.text_content("#next-step")) > 20
    for selector in ("#verdict", "#headline", "#next-step"):
        box = page.locator(selector).bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] <= 720
        assert 0 <= box["x"] < box["x"] + box["width"] <= 1280
    assert page.locator("button:visible").count() == 0 or scripts


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "private"])
def test_it_fits_a_phone_and_axe_finds_nothing_serious(visit, kind):
    from axe_playwright_python.sync_playwright import Axe

    page = visit(KINDS[kind](), width=400)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    # Only colours change in the dark.
    for scheme, rules in [("light", {}), ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]})]:
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page, options={"resultTypes": ["violations"], **rules}).response["violations"]
        serious = [each for each in violations if each["impact"] in ("serious", "critical")]
        assert [(scheme, each["id"], each["nodes"][0]["html"][:200]) for each in serious] == []


def test_markup_stays_text(visit):
    page = visit(KINDS["hostile"]())
    page.fill("#find", "onerror [2J1299")
    assert shown_nodes(page) == [1299]
    for selector in (".message samp", ".warning", ".details h3", "#node-1299", "#selected", ".next pre", "footer"):
        assert MARKUP in page.locator(selector).first.text_content()
    assert page.locator("[onerror], img[src=x]").count() == 0
    assert page.locator("script").count() == 1


@BOTH_HANDS
def test_sorting_searching_and_filtering(visit, hand):
    page = visit(KINDS["fault"]())
    use(page, "th button:text('Own error')", hand)
    assert shown_nodes(page)[0] == CULPRIT
    use(page, "th button:text('Own error')", hand)
    assert shown_nodes(page)[-1] == CULPRIT
    use(page, "th button:text('#')", hand)
    page.locator("#find").press_sequentially("gridsample_2")
    assert shown_nodes(page) == [2, 22, 27]
    page.fill("#find", "")
    if hand == "mouse":
        page.select_option("#filter", "elsewhere")
    else:
        page.press("#filter", "End")
    assert shown_nodes(page) == [5, 18, 31]


@BOTH_HANDS
def test_the_chart_selects_a_node_and_leads_to_its_row(visit, hand):
    page = visit(KINDS["fault"]())
    assert selected_node(page) == CULPRIT
    page.fill("#find", "no such node")
    if hand == "mouse":
        page.click("#chart", position={"x": page.locator("#picker").bounding_box()["width"] * 18.4 / 40, "y": 100})
    else:
        page.press("#picker", "ArrowRight")
    assert selected_node(page) == CULPRIT + 1
    use(page, "#selected a", hand)
    assert 0 < page.locator(f"#node-{CULPRIT + 1}[aria-current]").bounding_box()["y"] < 720
    use(page, f".drawing a[href='#node-{CULPRIT - 1}']", hand)
    assert selected_node(page) == CULPRIT - 1
    assert 0 < page.locator(f"#node-{CULPRIT - 1}[aria-current]").bounding_box()["y"] < 720


@BOTH_HANDS
def test_tabs_folds_and_links_need_no_script(visit, hand):
    page = visit(KINDS["fault"](), scripts=False)
    for group in ("best", "output-1"):
        if hand == "mouse":
            page.click(f"label[for={group}-1]")
        else:
            page.press(f"#{group}-0", "ArrowRight")
    assert "AddConfigEntry" in page.inner_text(".next pre:visible")
    assert page.locator("#output-1 .map img:visible").first.get_attribute("alt").count(":") == 2
    assert "[0, 0, :, :]" not in page.locator("#output-1 .map img:visible").first.get_attribute("alt")
    use(page, "summary:text('The issue text')", hand)
    assert "# GridSample is wrong" in page.inner_text("#repro-1")
    use(page, "nav a:text('Nodes')", hand)
    assert 48 <= page.locator("#nodes-title").bounding_box()["y"] < 200
    assert shown_nodes(page) == list(range(40))


@BOTH_HANDS
def test_copying_the_workaround(visit, hand):
    diagnosis = KINDS["fault"]()
    page = visit(diagnosis)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('')")
    use(page, ".next .copy", hand)
    page.wait_for_selector(".copy:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()") == diagnosis.findings[0].workarounds[0].python


def test_every_node_of_a_huge_model_can_be_reached_with_few_in_the_document(visit):
    page = visit(huge())
    use(page, "#later", "mouse")
    use(page, "#later", "keyboard")
    use(page, "#earlier", "keyboard")
    assert shown_nodes(page) == list(range(100, 200))
    page.fill("#find", "node_19999")
    assert shown_nodes(page) == [19999]
    page.press("#picker", "End")
    assert selected_node(page) == 19999
