import base64
import io
import re
import sys
from dataclasses import replace

import numpy as np
import PIL.Image
from hypothesis import given, settings
from hypothesis import strategies as st

from bisect_ort.graph.labels import Scope
from bisect_ort.report import chart, drawing, heatmaps, roles, strips
from bisect_ort.report.page import render
from bisect_ort.result import Row
from tests.report.examples import CULPRIT, compared, failure, fault, huge, node, private, rows, several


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
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
    low, zero, high, nan, inf = map(tuple, np.array(picture.convert("RGBA"))[0].tolist())
    assert low[2] > low[0] and high[0] > high[2] and zero[3] == 0
    assert len({low, high, nan, inf}) == 4


def test_thinning_the_chart_keeps_a_lone_wrong_node():
    drawn = chart.of(replace(fault(), findings=(), first_divergence=None, nodes=rows(5000, 3333)), {})
    assert drawn.own.count("M") < 700
    assert drawn.own_wrong.startswith("M66.67 ") and drawn.own_wrong.count("M") == 1


def test_a_culprit_that_the_trace_hides_stands_at_the_error_it_has_alone():
    shown, hidden = (chart.of(each, roles.of(each)) for each in (fault(), replace(fault(), nodes=rows(40))))
    assert (shown.hides, hidden.hides) == (False, True)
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
