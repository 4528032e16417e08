"""Every kind of page in real Chromium."""

from dataclasses import replace

import numpy as np
import pytest

from bisect_ort.report.page import render
from bisect_ort.result import Leeway, Loop, Probe, Step, Token
from tests.report.examples import (
    CULPRIT,
    KINDS,
    MARKUP,
    compared,
    conversion,
    failures_in_ifs,
    fusion,
    huge,
    node,
    quantized,
    rows,
)

EVERY_KIND = pytest.mark.parametrize("kind", KINDS)
BOTH_HANDS = pytest.mark.parametrize("hand", ["mouse", "keyboard"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file, and afterwards fails the test on any console error, dialog or request."""
    contexts, trouble = [], []

    def open_page(diagnosis, scripts=True, width=1280, fragment=""):
        path = tmp_path / "report.html"
        path.write_text(render(diagnosis), encoding="utf-8")
        viewport = {"width": width, "height": 720}
        contexts.append(browser.new_context(viewport=viewport, java_script_enabled=scripts, has_touch=width < 500))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or trouble.append(sent.url))
        page.goto(path.as_uri() + fragment)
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


def selected_row(page):
    (number,) = page.locator("#node-table [aria-current] td:first-child").all_text_contents()
    return int(number)


def is_in_view(page, selector):
    """It is on the screen from top to bottom, and nothing covers or clips its middle."""
    return page.locator(selector).evaluate(
        """shown => {
            const {left, top, right, bottom} = shown.getBoundingClientRect();
            const middle = document.elementFromPoint((left + Math.min(right, innerWidth)) / 2, (top + bottom) / 2);
            return top >= 0 && bottom <= innerHeight && shown.contains(middle);
        }"""
    )


def go_back(page):
    """Waits until the page has dealt with it."""
    page.evaluate(
        """new Promise(done => {
            addEventListener("popstate", () => requestAnimationFrame(() => requestAnimationFrame(done)));
            history.back();
        })"""
    )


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

    page = visit(KINDS[kind](), width=390)
    assert is_in_view(page, "#next-step")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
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
    use(page, "#to-table", hand)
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


@pytest.mark.parametrize("hand", ["mouse", "finger", "keyboard"])
def test_a_row_can_be_selected_and_leads_to_the_chart(visit, hand):
    page = visit(KINDS["fault"](), width=390 if hand == "finger" else 1280)

    def reach(selector, keys):
        if hand == "keyboard":
            for key in keys:
                page.keyboard.press(key)
        elif hand == "finger":
            page.tap(selector)
        else:
            page.click(selector)

    page.get_by_role("button", name="Accumulated").focus()
    reach(f"#node-{CULPRIT + 2} td", ["Tab", "ArrowDown", "ArrowDown", "Enter"])
    assert selected_row(page) == selected_node(page) == CULPRIT + 2
    reach(f"#node-{CULPRIT + 2} #to-chart", ["Tab", "Enter"])
    page.wait_for_url("**/*#error")
    assert is_in_view(page, "#picker") and page.input_value("#picker") == str(CULPRIT + 2)
    page.fill("#find", "chart")
    assert shown_nodes(page) == []


@pytest.mark.parametrize("link", ["nav a:text('Outputs')", f".drawing a[href='#node-{CULPRIT - 1}']", "another page"])
def test_back_brings_the_controls_and_the_rows_back_together(visit, link):
    page = visit(KINDS["fault"]())
    page.select_option("#filter", "differs")
    page.fill("#find", "conv")
    for _ in range(2):
        page.click("th button:text('#')")
    page.click("#node-25 td")
    if link == "another page":
        page.goto("data:text/plain,another page")
        page.go_back()
        page.wait_for_selector("body[data-ready]")
    else:
        page.click(link)
        page.fill("#find", "relu")
        go_back(page)
    assert (page.input_value("#filter"), page.input_value("#find")) == ("differs", "conv")
    assert shown_nodes(page) == [35, 30, 25, 20]
    assert selected_row(page) == selected_node(page) == 25


def test_back_from_a_node_returns_to_its_link_and_forward_to_the_node(visit):
    page = visit(KINDS["fault"]())
    page.click("nav a:text('Search')")
    link = page.locator(f".drawing a[href='#node-{CULPRIT - 1}']")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()
    link.click()
    assert page.url.endswith(f"#node-{CULPRIT - 1}") and is_in_view(page, f"#node-{CULPRIT - 1}")
    go_back(page)
    assert link.bounding_box() == place and selected_node(page) == CULPRIT
    page.go_forward()
    page.wait_for_selector(f"#node-{CULPRIT - 1}[aria-current]")
    assert selected_node(page) == CULPRIT - 1


@pytest.mark.parametrize(
    ("link", "target"), [("#to-chart", "#error-title"), ("#to-table", f"#node-{CULPRIT}")], ids=["section", "node"]
)
def test_a_link_works_a_second_time(visit, link, target):
    page = visit(KINDS["fault"]())
    for _ in range(2):
        page.click(link)
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert is_in_view(page, target)


def test_an_address_that_names_a_node_selects_it(visit):
    page = visit(replace(KINDS["fault"](), nodes=rows(1300, CULPRIT)), fragment="#node-1290")
    assert selected_row(page) == selected_node(page) == 1290 and is_in_view(page, "#node-1290")
    page.goto(page.url.replace("#node-1290", "#node-3"))
    page.wait_for_selector("#node-3[aria-current]")
    assert selected_node(page) == 3 and is_in_view(page, "#node-3")
    page.goto(page.url.replace("#node-3", "#node-9999"))
    assert selected_node(page) == 3


def test_search_in_the_menu_is_the_search_for_a_node(visit):
    page = visit(KINDS["fault"]())
    page.click("nav a:text('Search')")
    page.keyboard.type("gridsample_2")
    assert shown_nodes(page) == [2, 22, 27] and is_in_view(page, "#find")


def test_the_table_shows_a_fault_that_the_trace_hides(visit):
    page = visit(fusion())
    page.select_option("#filter", label="Over the limit")
    assert shown_nodes(page) == [CULPRIT, CULPRIT + 1]
    assert page.text_content(f"#node-{CULPRIT + 1} .bad") == "1 0 in the trace"
    assert "fusing" in page.inner_text("#nodes .lead")


@pytest.mark.parametrize("width", [1280, 390])
def test_no_line_of_a_workaround_is_cut_off(visit, width):
    page = visit(fusion(), width=width)
    page.click(".remedies summary")
    if width < 500:
        page.click("#to-paste summary")
    overflows = "all => all.map(pre => [pre.scrollWidth - pre.clientWidth, pre.scrollHeight - pre.clientHeight])"
    assert page.locator(".panel pre:visible").evaluate_all(overflows) == [[0, 0], [0, 0]]


def test_of_many_culprits_the_worst_come_first_and_the_rest_are_folded(visit):
    page = visit(quantized())
    assert selected_node(page) == 34
    page.click("nav a:text('Culprit')")
    assert page.locator(".described h3:visible").all_text_contents() == ["Mul_34", "Add_33"]
    assert is_in_view(page, ".drawing a[href='#node-34']") and is_in_view(page, ".rest summary")
    page.click(".rest summary")
    assert page.locator(".described:visible").count() == 23


@BOTH_HANDS
def test_a_heat_map_tells_the_index_and_values_of_a_cell(visit, hand):
    want = np.full((2, 4, 5), 1.0, np.float32)
    got = want + np.float32(0.1)
    got[1, 2, 3], got[1, 2, 4] = 1.25, 1
    page = visit(replace(KINDS["fault"](), outputs=(compared("y", want, got),)))
    difference = page.locator("#output-1 .map:visible").last
    box, told = difference.bounding_box(), []
    for column, key in [(3, "Shift"), (4, "ArrowRight")]:
        if hand == "mouse":
            difference.hover(position={"x": box["width"] * (column + 0.5) / 5, "y": box["height"] * 2.5 / 4})
        else:
            difference.press(key)
        told.append(page.text_content("#output-1 output:visible"))
    assert told == [
        "[1, 2, 3]: reference 1.0, suspect 1.25, difference 0.25",
        "[1, 2, 4]: reference 1 ± 0.005, suspect 1 ± 0.005, difference 0 ± 0.001",
    ]


def test_several_load_failures_inside_ifs(visit):
    page = visit(failures_in_ifs())
    assert page.locator("#chart, #outputs, th.error, #to-chart").count() == 0
    places = {4: "choose (then_branch)", 5: "choose (else_branch)", 12: "outer (then_branch) > inner (else_branch)"}
    for number, (culprit, place) in enumerate(places.items(), 1):
        page.click(f".findings a[href='#finding-{number}']")
        assert is_in_view(page, f"#finding-{number}-title")
        assert page.text_content(f"#finding-{number} samp") == f"No kernel for node {culprit}."
        assert place in page.text_content(f"#finding-{number} .details")
        page.click(f"#finding-{number} .drawing a[href='#node-{culprit}']")
        assert selected_row(page) == culprit and is_in_view(page, f"#node-{culprit}")
        page.click(f"#node-{culprit} b a")
        assert is_in_view(page, f"#finding-{number}-title")
    page.select_option("#filter", label="Culprits")
    assert shown_nodes(page) == [4, 5, 12]
    page.select_option("#filter", "noted")
    assert shown_nodes(page) == [3, 4, 5, 10, 11, 12]
    # The workaround cures one fault of three.
    assert "was run on the whole model" not in page.inner_text("main")
    assert page.locator(".next a[href='#finding-2']").count() == 1


def cells(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{table} tr").evaluate_all(script)


def test_a_conversion_names_its_worst_samples_and_has_a_table_of_scores(visit):
    page = visit(conversion())
    assert "The worst is s41.npz." in page.inner_text("#answer") and "by up to 1.5." in page.inner_text("#answer")
    assert cells(page, "#samples")[1][:3] == ["s41.npz", "logits", "1.5"]
    assert "changes in s50.npz and s3.npz." in page.inner_text("#samples .lead")
    assert page.inner_text("#output-1 h3").startswith("Output for s41.npz")
    assert cells(page, ".scores") == [
        ["", "Size", "Samples that agree", "accuracy"],
        ["Original", "8.0 MB", "\N{EN DASH}", "0.95"],
        ["Plain conversion", "\N{EN DASH}", "0 of 60", "0.8"],
        ["Converted", "3.0 MB", "58 of 60", "0.94"],
    ]


@pytest.mark.parametrize("build", [fusion, conversion, failures_in_ifs])
def test_a_phone_tells_how_wrong_at_once_and_its_errors_need_no_swipe(visit, build):
    page = visit(build(), width=390)
    assert all(is_in_view(page, part) for part in ("#headline", "#how-wrong", "#next-step"))
    assert page.locator(".next pre:visible").count() == 0
    tables = page.locator(":is(#nodes, #outputs, #samples, #probes) .scroll")
    assert set(tables.evaluate_all("all => all.map(box => box.scrollWidth - box.clientWidth)")) == {0}


def test_the_probes_need_no_swipe_on_a_phone(visit):
    probes = (Probe("Confirming on the whole model", ((0, 39_999),), "other", 754.0),) * 400
    page = visit(replace(KINDS["fault"](), probes=probes), width=390)
    assert page.locator("#probes .scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_culprits_that_fail_or_crash_sort_to_the_top(visit):
    diagnosis = KINDS["several"]()
    failing = {3, 4, 33}
    table = tuple(replace(row, own=None, accumulated=None) if row.node.id in failing else row for row in rows(40, 17))
    page = visit(replace(diagnosis, nodes=table))
    page.click("th button:text('Own error')")
    told = {int(row[0]): row[5] for row in cells(page, "#node-table tbody")[:5]}
    assert [told[at] for at in sorted(failing)] == ["fails", "fails", "crashes"]


def test_search_finds_a_node_by_its_tensor_or_by_the_headline(visit):
    table = tuple(replace(row, writes=("masks" if row.node.id == 39 else f"t{row.node.id}_",)) for row in rows(40))
    page = visit(replace(KINDS["fault"](), nodes=table))
    for words, found in [
        ("t23_", 23),
        (page.text_content("#headline"), CULPRIT),
        ("wrong values", CULPRIT),
        ("masks", 39),
    ]:
        page.fill("#find", words)
        assert shown_nodes(page) == [found]
    assert "writes masks" in page.inner_text("#node-39")


def test_a_double_click_only_selects_a_row(visit):
    page = visit(KINDS["fault"]())
    cell = page.locator(f"#node-{CULPRIT + 2} td").nth(1)
    # There the link to the chart appears.
    cell.dblclick(position={"x": cell.bounding_box()["width"] - 40, "y": 15})
    assert selected_row(page) == CULPRIT + 2 and page.evaluate("location.hash") == ""


@pytest.mark.parametrize("link", ["nav a[href='#outputs']", f".drawing a[href='#node-{CULPRIT - 1}']", "#to-chart"])
def test_back_returns_the_focus(visit, link):
    page = visit(KINDS["fault"]())
    page.press(link, "Enter")
    go_back(page)
    assert page.locator(link).evaluate("link => link === document.activeElement")


def test_no_figure_or_flag_breaks_at_its_hyphen(visit):
    page = visit(replace(KINDS["fault"](), warnings=("a 1e-4 or --max-time, " * 40,)), width=390)
    pieces = page.locator(".warning .whole").evaluate_all("all => all.map(each => each.getClientRects().length)")
    assert pieces == [1] * 80


def test_noise_leads_with_the_setting_and_folds_a_model_in_stages(visit):
    staged = replace(KINDS["fault"]().findings[0].workarounds[0], summary="Run it in 2 stages", stages=("a", "b"))
    leeway = Leeway("attribute", "accuracy_level")
    page = visit(replace(KINDS["noise"](), sources=(node(3),), leeway=leeway, workarounds=(staged,)))
    assert page.inner_text("#next-step").startswith("Set accuracy_level to 0")
    assert "accuracy_level lets a runtime round" in page.inner_text(".grounds")
    assert "2 stages" in page.inner_text(".next summary") and page.locator(".next pre:visible").count() == 0


def test_a_step_can_be_read_off_the_chart(visit):
    errors = [row.accumulated for row in rows(21, fault=5)]
    loop = Loop(("state",), tuple(Step(error, True, Token(7), Token(7)) for error in errors))
    page = visit(replace(KINDS["fault"](), loop=loop), width=390)
    assert page.locator("#steps .tick.step").all_text_contents() == [str(step) for step in range(2, 22, 2)]
    assert page.text_content("#steps .callout") == "step 6"
    boxes = [page.locator(mark).first.bounding_box() for mark in ("#steps .callout", "#steps .step:text-is('6')")]
    callout, tick = (box["x"] + box["width"] / 2 for box in boxes)
    assert callout == pytest.approx(tick, abs=2) and "token id 7" in page.text_content("#steps details")
