import base64
import io
import re
import sys
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisect_ort.graph.labels import Scope
from bisect_ort.report import chart, culprits, drawing, heatmaps, roles, strips
from bisect_ort.report.page import render
from bisect_ort.result import Row
from tests.report.examples import (
    CULPRIT,
    compared,
    failure,
    fault,
    fusion,
    huge,
    node,
    outputs_only,
    private,
    quantized,
    rows,
    several,
    with_finding,
)


def colours(source):
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
    return np.array(picture.convert("RGBA"))


def test_a_huge_model_gives_a_small_page():
    assert len(render(huge()).encode()) < 5_000_000


def test_a_private_page_holds_no_tensor_values():
    for telltale in ("0.98765", "data:image", "shifted by"):
        assert telltale in render(fault())
        assert telltale not in render(private())


def test_only_what_differs_between_the_targets_is_marked():
    marked = re.findall(
        r"<mark>([^<]*)</mark><span", render(replace(fault(), reference=replace(fault().reference, nodes_run=None)))
    )
    assert marked == ["DirectML", "onnxruntime-directml 1.24.4", "all optimizations"]


def test_a_heat_map_is_clear_at_zero_and_has_its_own_colours_for_nan_and_inf():
    values = np.array([[-1, 0, 1, np.nan, np.inf]], np.float32)
    source = heatmaps.source(compared("y", np.ones_like(values), values).excerpt.planes[0].suspect)
    low, zero, high, nan, inf = map(tuple, colours(source)[0].tolist())
    assert low[2] > low[0] and high[0] > high[2] and zero[3] == 0
    assert len({low, high, nan, inf}) == 4


@pytest.mark.parametrize(
    ("sizes", "gaps"),
    [((1, 1, 1), (0.3, 0.2, 0.1)), ((100, 2, 0.1), (3, 2, 0.1)), ((1, 10, 10), (100, 1, 0.5))],
    ids=["one size", "mixed sizes", "beyond the scale"],
)
def test_the_worst_slice_has_the_strongest_colour(sizes, gaps):
    want = np.array([np.full((8, 8), size) for size in sizes], np.float32)
    got = want.copy()
    got[:, 2, 3] += gaps
    excerpt = compared("y", want, got).excerpt
    differences = [heatmaps.maps(excerpt, plane)[-1] for plane in excerpt.planes]
    opacities = [colours(heatmaps.source(each.image, each.scale / each.fullest))[2, 3, 3] for each in differences]
    assert 255 == opacities[0] > opacities[1] > opacities[2]


@pytest.mark.parametrize(
    ("shape", "plane", "down", "across"),
    [
        ((), 0, None, None),
        ((1, 10), 0, None, (1, 0, 9)),
        ((1, 32, 40, 3), 0, (1, 0, 31), (2, 0, 39)),
        ((256, 60), 0, (0, 0, 254), (1, 0, 59)),
        ((256, 60), 1, (0, 232, 255), (1, 36, 59)),
    ],
)
def test_a_heat_map_has_the_axes_of_its_tensor(shape, plane, down, across):
    want, got = np.ones(shape, np.float32), np.ones(shape, np.float32)
    got.flat[-1] = 2
    image = compared("y", want, got).excerpt.planes[plane].difference
    assert heatmaps.axes(image) == tuple(each and heatmaps.Axis(*each) for each in (down, across))


def test_only_a_fault_that_no_node_of_its_group_shows_is_hidden():
    assert set(culprits.hidden(fusion())) == {CULPRIT, CULPRIT + 1}
    assert not culprits.hidden(replace(fusion(), nodes=rows(40, CULPRIT)))
    assert not culprits.hidden(failure())


def test_a_hidden_fault_is_put_down_to_fusion_only_where_something_points_to_it():
    def reason(**changes):
        return culprits.hidden(with_finding(fusion(), nodes=(node(CULPRIT),), **changes))[CULPRIT].reason

    assert "fusing" in reason()
    assert "earlier runs" in reason(optimizers=(), earlier_runs=(0,))
    assert reason(optimizers=(), level="disable") == ""


def test_each_culprit_of_a_conversion_keeps_its_own_error_and_the_worst_is_labelled():
    drawn = chart.of(quantized(), roles.of(quantized()))
    assert drawn.marks[0].row.node.id == 34
    assert len({mark.y for mark in drawn.marks}) > 1
    assert not culprits.hidden(quantized())


def test_an_agree_page_says_what_was_compared_and_has_no_empty_columns():
    page = render(outputs_only())
    section = page.partition('<section id="compared"')[2].partition("</section>")[0]
    for fact in ("bag.npy", "float32[1, 3, 96, 96]", "boxes", "not compared one by one"):
        assert fact in section
    for title in (">Own error<", ">Accumulated<", ">Over the limit<"):
        assert title in render(fault()) and title not in page


def test_the_answer_defines_relative_error_where_there_is_one():
    assert "<dfn>relative error</dfn>" in render(fault()).partition("</section>")[0]
    assert "<dfn>" not in render(failure())


def test_thinning_the_chart_keeps_a_lone_wrong_node():
    drawn = chart.of(replace(fault(), findings=(), first_divergence=None, nodes=rows(5000, 3333)), {})
    assert drawn.own.count("M") < 700
    assert drawn.own_wrong.startswith("M66.67 ") and drawn.own_wrong.count("M") == 1


def test_a_culprit_that_the_trace_hides_stands_at_the_error_it_has_alone():
    shown, hidden = (chart.of(each, roles.of(each)) for each in (fault(), replace(fault(), nodes=rows(40))))
    assert hidden.marks[0].y == shown.marks[0].y
    assert chart.of(failure(), {}) is None


def test_a_culprit_that_fails_stands_in_the_top_lane():
    drawn = chart.of(several(), roles.of(several()))
    heights = {mark.row.node.id: mark.y for mark in drawn.marks}
    assert drawn.ticks[0] == (heights[33], "≠ or fails")
    assert heights[CULPRIT] > heights[33]


def test_a_loop_encloses_its_culprit_and_brings_its_body_into_a_probe():
    inside = (Scope("Relu_1", "Loop", 1, "body"),)
    nodes = tuple(Row(node(at, scope=inside * (at in (2, 3))), (), "") for at in range(5))
    finding = replace(fault().findings[0], nodes=(nodes[3].node,))
    diagnosis = replace(fault(), nodes=nodes, findings=(finding,), first_divergence=None)
    assert roles.of(diagnosis) == {1: "encloses", 3: "culprit"}
    assert list(strips.with_bodies(nodes, [(0, 1), (2, 2)])) == [(0, 3), (2, 2)]


def test_the_drawing_holds_the_neighbours_the_weights_and_the_enclosing_body():
    finding = failure().findings[0]
    boxes = drawing.around(failure(), finding.nodes, finding.details, roles.of(failure())).boxes
    assert {box.node.id for box in boxes if box.node} == {CULPRIT - 3, CULPRIT - 1, CULPRIT, CULPRIT + 1}
    assert {("scope", "choose (then_branch)"), ("value", "grid"), ("type", "float32[1, 4, 96, 96]")} <= {
        (box.kind, box.title) for box in boxes
    }


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.data())
def test_boxes_never_overlap_in_any_graph(data):
    inside = (Scope("loop", "Loop", 0, "body"),)
    nodes = tuple(
        Row(
            node(at, scope=inside * data.draw(st.booleans())),
            tuple(data.draw(st.lists(st.integers(0, at), max_size=3))),
            data.draw(st.sampled_from(["", "float32[1, 3]"])),
        )
        for at in range(12)
    )
    centres = [row.node for row in data.draw(st.lists(st.sampled_from(nodes), min_size=1, max_size=4, unique=True))]
    boxes = [box for box in drawing.around(replace(fault(), nodes=nodes), centres, (), {}).boxes if box.kind != "scope"]
    assert set(centres) <= {box.node for box in boxes}
    for at, one in enumerate(boxes):
        for other in boxes[:at]:
            apart_across = one.x + one.width <= other.x or other.x + other.width <= one.x
            assert apart_across or one.y + one.height <= other.y or other.y + other.height <= one.y


def test_without_graphlay_the_page_has_no_graph(monkeypatch):
    assert "Edges show the type" in render(fault())
    monkeypatch.setitem(sys.modules, "graphlay", None)
    page = render(fault())
    assert "Edges show the type" not in page and "GridSample_17" in page
