"""Kinds of fault and the traps around them, planted in a real runtime."""

import numpy as np
import onnx
import pytest

from tests.models import X, chain, parse, save, tensor
from tests.planted import Fault, blamed, diagnose_with


def outputs_of(model):
    """The nodes whose results leave the graph."""
    outputs = {value.name for value in model.graph.output}
    return {node.name for node in model.graph.node if outputs.intersection(node.output)}


def test_one_wrong_node_is_proven_by_substitution(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, chain(30)), X, Fault(("n17",)))
    (finding,) = diagnosis.findings
    assert (blamed(diagnosis), finding.proof, diagnosis.first_divergence.name) == ([["n17"]], "substitution", "n17")
    assert [row.node.name for row in diagnosis.nodes if row.own and not row.own.agrees] == ["n17"]
    assert diagnosis.cost.probes <= 8


def test_a_fault_that_exposure_hides(tmp_path):
    fused = Fault(("n11", "n12"), when=lambda model, feeds: "n11" not in outputs_of(model))
    assert blamed(diagnose_with(save(tmp_path, chain(30)), X, fused)) == [["n11", "n12"]]


def test_a_neighbour_that_only_keeps_a_fusion_from_the_edge_is_not_blamed(tmp_path):
    fused = Fault(("n11", "n12"), when=lambda model, feeds: not {"n11", "n12"} & outputs_of(model))
    assert blamed(diagnose_with(save(tmp_path, chain(30)), X, fused)) == [["n11", "n12"]]


def test_neighbours_that_can_only_go_together_are_not_blamed(tmp_path):
    def ends_match(model, feeds):
        names = {node.name for node in model.graph.node}
        return ("n10" in names) == ("n13" in names)

    fault = Fault(("n11", "n12"), "load-error", when=ends_match)
    assert blamed(diagnose_with(save(tmp_path, chain(16)), X, fault)) == [["n11", "n12"]]


def test_a_cut_keeps_the_shape_that_the_model_declares_for_its_result(tmp_path):
    def is_declared(model, feeds):
        declared = (value for value in (*model.graph.value_info, *model.graph.output) if value.name == "n5")
        is_made_there = any(node.name == "n5" and node.output[0] == "n5" for node in model.graph.node)
        return is_made_there and any(value.type.tensor_type.shape.dim[1].dim_value == 3 for value in declared)

    model = parse(chain(9))
    model.graph.value_info.append(tensor("n5"))
    fault = Fault(("n4", "n5"), "load-error", when=is_declared)
    assert blamed(diagnose_with(save(tmp_path, model), X, fault)) == [["n4", "n5"]]


def test_a_fault_behind_another_on_the_same_path(tmp_path):
    hidden = Fault(("n4", "n5"), when=lambda model, feeds: "n4" not in outputs_of(model))
    assert blamed(diagnose_with(save(tmp_path, chain(20)), X, hidden, Fault(("n14",)))) == [["n4", "n5"], ["n14"]]


def test_a_lone_node_that_the_provider_leaves_to_the_cpu_is_padded(tmp_path):
    def lone(model):
        return [node.name for node in model.graph.node] if len(model.graph.node) == 1 else []

    assert blamed(diagnose_with(save(tmp_path, chain(9)), X, Fault(("n5",)), leaves_to_cpu=lone)) == [["n5"]]


def test_a_harmless_divergence_is_listed_and_not_blamed(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) <float zero = {0}> {
        early = Sin(x) dropped = Mul(early, zero) sum = Add(dropped, x) late = Tanh(sum) y = Neg(late) }"""
    diagnosis = diagnose_with(save(tmp_path, text), X, Fault(("early",)), Fault(("late",)))
    assert (blamed(diagnosis), [node.name for node in diagnosis.harmless]) == ([["late"]], ["early"])
    assert diagnosis.first_divergence.name == "early"
    assert "no better" in diagnosis.first_divergence_note


def test_a_node_that_fails_on_a_wrong_shape_is_innocent(tmp_path):
    text = "g (float[N, 3] x) => (float[N, 3] y) { a = Sin(x) b = Neg(a) c = Tanh(b) y = Add(c, x) }"
    longer = Fault(("a",), op="Concat", operand=np.ones((1, 3), np.float32))
    diagnosis = diagnose_with(save(tmp_path, text), X, longer)
    assert (diagnosis.failure.kind, blamed(diagnosis)) == ("run-error", [["a"]])
    assert (diagnosis.findings[0].kind, diagnosis.findings[0].proof) == ("wrong-result", "substitution")


def test_the_node_that_a_message_names_is_only_a_hint(tmp_path):
    fault = Fault(("n5",), "run-error", "while running node 'n20' of size 12")
    assert blamed(diagnose_with(save(tmp_path, chain(30)), X, fault)) == [["n5"]]


def test_the_search_does_not_slide_to_a_failure_that_only_a_cut_has(tmp_path):
    sought = Fault(("n5", "n7"), "load-error", "the kernel is missing")
    of_cuts = Fault(("n7",), "load-error", "its input has no shape", when=lambda m, _: m.graph.node[0].name == "n7")
    finding = diagnose_with(save(tmp_path, chain(30)), X, of_cuts, sought).findings[0]
    assert (finding.failure.message, [node.name for node in finding.nodes]) == (sought.message, ["n5", "n7"])


def test_a_node_that_only_reports_an_earlier_failure_is_not_blamed(tmp_path):
    reported = Fault(("n5", "n6", "n7"), "load-error", "the rank of the input must be known")
    own = Fault(("n5",), "load-error", "an output has a dynamic rank")
    diagnosis = diagnose_with(save(tmp_path, chain(30)), X, reported, own)
    assert (blamed(diagnosis), diagnosis.failure.message) == ([["n5"]], reported.message)
    assert (diagnosis.findings[0].failure.message, diagnosis.findings[0].heals) == (own.message, True)


def test_a_node_that_could_not_be_left_out_is_marked(tmp_path):
    sought = Fault(("n5", "n7"), "load-error", "the kernel is missing")
    of_cuts = Fault(("n7",), "load-error", "no good", when=lambda m, _: all(n.name != "n6" for n in m.graph.node))
    (finding,) = diagnose_with(save(tmp_path, chain(30)), X, of_cuts, sought).findings
    assert any(note.startswith("n6 was not shown to be needed") for note in finding.notes)


def test_every_blocker_in_one_run(tmp_path):
    faults = [Fault(("n25",), "load-error", "no kernel"), Fault(("n2",), "load-error", "no shape")]
    faults += [Fault(("n19",), "crash"), Fault(("n8",), "hang"), Fault(("n13",), "run-error"), Fault(("n28",))]
    diagnosis = diagnose_with(save(tmp_path, chain(30)), X, *faults)
    found = {finding.nodes[0].name: finding.kind for finding in diagnosis.findings}
    assert found == {fault.nodes[0]: fault.kind for fault in faults}
    assert diagnosis.complete


@pytest.mark.parametrize("kind", ["wrong-result", "load-error"])
def test_forty_nodes_with_one_fault_are_one_story(tmp_path, kind):
    faults = [Fault((f"n{index}",), kind, op="Mul", operand=np.float32(1.01)) for index in range(1, 120, 3)]
    diagnosis = diagnose_with(save(tmp_path, chain(121, ("Neg", "Identity", "Identity"))), X, *faults)
    (finding,) = diagnosis.findings
    assert {group[0].name for group in (finding.nodes, *finding.repeats)} == {fault.nodes[0] for fault in faults}
    assert diagnosis.cost.probes < 4 * 40


def test_a_failure_that_only_the_surgery_makes_is_no_finding(tmp_path):
    at_edge = Fault(("n6",), "crash", when=lambda model, feeds: "n5" in feeds[-1])
    diagnosis = diagnose_with(save(tmp_path, chain(12)), X, Fault(("n5",)), at_edge)
    assert blamed(diagnosis) == [["n5"]]
    assert any("n6" in warning for warning in diagnosis.warnings)


def test_a_failure_on_a_size_that_healing_hides_is_no_finding(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) {
        size = Shape(x) kept = Abs(size) a = Sin(x) b = Reshape(a, kept) y = Neg(b) }"""

    def size_is_an_input(model, feeds):
        return any(value.type.tensor_type.elem_type == onnx.TensorProto.INT64 for value in model.graph.input)

    faults = Fault(("size",), "load-error", "no kernel"), Fault(("b",), "load-error", "rank", when=size_is_an_input)
    diagnosis = diagnose_with(save(tmp_path, text), X, *faults)
    assert (blamed(diagnosis), "cut away" in " ".join(diagnosis.warnings)) == ([["size"]], True)


def test_a_failure_upstream_of_a_healed_node_that_the_model_never_had_is_no_finding(tmp_path):
    def ends_at_n3(model, feeds):
        return all(node.name != "n4" for node in model.graph.node)

    faults = Fault(("n4",)), Fault(("n1",), "run-error", when=ends_at_n3)
    diagnosis = diagnose_with(save(tmp_path, chain(6)), X, *faults)
    assert (blamed(diagnosis), "cut away" in " ".join(diagnosis.warnings)) == ([["n4"]], True)


def test_the_fewest_earlier_runs(tmp_path):
    def after_white(model, feeds):
        return any(np.all(abs(value) > 50) for feed in feeds[:-1] for value in feed.values())

    runs = [{"x": X["x"] * scale} for scale in range(1, 10)]
    runs[3] = {"x": np.full((2, 3), 255, np.float32)}
    diagnosis = diagnose_with(save(tmp_path, chain(9, ["Neg"])), runs, Fault(("n4",), when=after_white))
    (finding,) = diagnosis.findings
    assert (blamed(diagnosis), finding.kind, finding.earlier_runs, finding.run) == ([["n4"]], "stateful", (3,), 4)


def test_a_single_input_runs_twice(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, chain(9)), X, Fault(("n4",), when=lambda model, feeds: len(feeds) > 1))
    assert (blamed(diagnosis), diagnosis.findings[0].kind) == ([["n4"]], "stateful")


def test_state_left_by_a_run_that_failed(tmp_path):
    def empty(feed):
        return any(value.size == 0 for value in feed.values())

    fails = Fault(("n4",), "run-error", when=lambda model, feeds: empty(feeds[-1]))
    spoiled = Fault(("n4",), when=lambda model, feeds: any(map(empty, feeds[:-1])))
    diagnosis = diagnose_with(save(tmp_path, chain(9)), [{"x": X["x"][:0]}, X], fails, spoiled)
    assert {(f.kind, f.nodes[0].name, len(f.nodes)) for f in diagnosis.findings} == {
        ("run-error", "n4", 1),
        ("stateful", "n4", 1),
    }


@pytest.mark.parametrize("kind", ["wrong-result", "crash"])
@pytest.mark.parametrize("chance", [0.85, 0.9, 0.95])
def test_a_fault_that_comes_and_goes_is_never_blamed_on_others(tmp_path, kind, chance):
    diagnosis = diagnose_with(save(tmp_path, chain(30)), X, Fault(("n11", "n17"), kind, chance=chance))
    # The result of n11 is right, which counts once the fault has been seen to come and go.
    assert blamed(diagnosis) == [["n17"] if diagnosis.rate and kind == "wrong-result" else ["n11", "n17"]]


def test_the_rate_of_a_fault_that_comes_and_goes_is_reported(tmp_path):
    sessions = []

    def every_third_session(model, feeds):
        if len(feeds) == 1:
            sessions.append(model)
        return len(sessions) % 3 == 1

    diagnosis = diagnose_with(save(tmp_path, chain(30)), X, Fault(("n11",), when=every_third_session))
    assert blamed(diagnosis) == [["n11"]]
    assert (diagnosis.rate.shown, diagnosis.rate.tried) in ((4, 12), (5, 12))
    assert diagnosis.rate.repeats > 10
    assert diagnosis.rate.confidence >= 0.999


def test_unnamed_nodes_and_repeated_names(tmp_path):
    model = parse(chain(8))
    for node, name in zip(model.graph.node, ["", "", "twin", "twin", "", "twin", "Tanh_6", ""], strict=True):
        node.name = name
    # The fourth node is the first whose name is taken.
    diagnosis = diagnose_with(save(tmp_path, model), X, Fault(("Sinh_3",)))
    assert [(node.name, node.op_type, node.index) for node in diagnosis.findings[0].nodes] == [("twin", "Sinh", 3)]


def test_unsorted_nodes_keep_their_own_index(tmp_path):
    model = parse(chain(6))
    model.graph.node.reverse()
    assert diagnose_with(save(tmp_path, model), X, Fault(("n2",))).findings[0].nodes[0].index == 4


def test_empty_tensors_and_folded_shapes(tmp_path):
    text = """g (float[2, 3] x) => (float[?] y) <float many = {9}, int64[1] flat = {-1}> {
        size = Shape(x) again = Reshape(x, size) big = Greater(again, many) row = Reshape(big, flat)
        values = Reshape(x, flat) none = Compress(values, row)
        wrong = Sin(values) y = Concat<axis = 0>(none, wrong) }"""
    assert blamed(diagnose_with(save(tmp_path, text), X, Fault(("wrong",)))) == [["wrong"]]


def test_a_fault_in_a_node_that_folds(tmp_path):
    text = "g (float[N,3] x) => (float[N,3] y) <float w={2}> { a = Sin(w) b = Neg(a) c = Tanh(x) y = Mul(c, b) }"
    assert blamed(diagnose_with(save(tmp_path, text), X, Fault(("a",)))) == [["a"]]


def test_external_weights(tmp_path):
    model = parse("g (float[N, 3] x) => (float[N, 9000] y) { a = Sin(x) b = MatMul(a, w) y = Tanh(b) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 9000), np.float32), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert blamed(diagnose_with(tmp_path / "model.onnx", X, Fault(("b",)))) == [["b"]]


def test_an_initializer_that_the_run_overrides_stays_one_in_a_cut(tmp_path):
    text = """g (float[N, 3] x, float gain) => (float[N, 3] y) <float gain = {2}> {
        a = Sin(x) b = Mul(a, gain) y = Neg(b) }"""

    def is_overridden(model, feeds):
        return "gain" in feeds[-1] and any(tensor.name == "gain" for tensor in model.graph.initializer)

    feed, fault = {**X, "gain": np.array(3, np.float32)}, Fault(("b",), "crash", when=is_overridden)
    assert blamed(diagnose_with(save(tmp_path, text), feed, fault)) == [["b"]]
