import numpy as np
import pytest

from bisect_ort import diagnose
from bisect_ort.graph.protos import bodies, walk
from tests.models import X, save
from tests.planted import Fault, blamed, diagnose_with

LOOP = """g (float[N, 3] x) => (float[?, 3] y) <int64 trips = {5}, int64 three = {3}, bool yes = {1}> {
    outer = Tanh(x)
    none = SequenceEmpty<dtype = 1>()
    all = Loop(trips, yes, none) <
        body = b (int64 i, bool go, seq(float[N, 3]) so_far) => (bool go, seq(float[N, 3]) more) {
        early = Less(i, three)
        picked = If(early) <
            then_branch = t () => (float[N, 3] first) { first = Neg(outer) },
            else_branch = e () => (float[N, 3] second) { inner = Sin(outer) second = Add(inner, x) }>
        more = SequenceInsert(so_far, picked)
    }>
    y = ConcatFromSequence<axis = 0>(all)
}"""

BRANCHES = """g (float[N, 3] x) => (float[?, ?] y) <bool yes = {1}, int64[1] axes = {0}> {
    a = Sin(x)
    picked = If(yes) <
        then_branch = t () => (float[] taken) { taken = Neg(a) },
        else_branch = e () => (float[] never) { b = Tanh(a) never = Unsqueeze(b, axes) }>
    y = Flatten(picked)
}"""


def path_of(finding):
    return [(scope.op_type, scope.name, scope.body) for scope in finding.nodes[0].scope]


def test_in_an_if_in_a_loop_over_a_sequence(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, LOOP), X, Fault(("inner",)))
    (finding,) = diagnosis.findings
    assert (blamed(diagnosis), finding.iterations) == ([["inner"]], (3,))
    assert path_of(finding) == [("Loop", "all", "body"), ("If", "picked", "else_branch")]


def test_in_a_scan(tmp_path):
    text = """g (float[2, 3] x) => (float[2] last, float[3, 2] y) <float[2] start = {0, 0}> {
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[2] sum, float[2] column) => (float[2] next, float[2] out) {
                next = Add(sum, column) bent = Sin(column) out = Neg(bent) }> }"""
    diagnosis = diagnose_with(save(tmp_path, text), X, Fault(("bent",), op="Max", operand=np.float32(-0.7)))
    assert (blamed(diagnosis), diagnosis.findings[0].iterations) == ([["bent"]], (2,))


def test_a_branch_that_is_never_taken_can_fail_to_load(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, BRANCHES), X, Fault(("b",), "load-error"), Fault(("never",)))
    assert (blamed(diagnosis), path_of(diagnosis.findings[0])) == ([["b"]], [("If", "picked", "else_branch")])


def test_an_if_at_fault_shows_both_branches(tmp_path):
    (finding,) = diagnose_with(save(tmp_path, BRANCHES), X, Fault(("picked",), "load-error")).findings
    assert [node.name for node in finding.nodes] == ["picked"]
    assert finding.details[0].branches == {"then_branch": ("float32[N, 3]",), "else_branch": ("float32[1, N, 3]",)}


def test_across_the_edge_of_nested_local_functions(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) { a = Sin(x) call = local.Outer<slope = 0.3>(a) y = Neg(call) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope> (p) => (r) { q = local.Inner<slope: float = @slope>(p) r = Tanh(q) }
        <domain: "local", opset_import: ["": 18]>
        Inner <slope> (u) => (v) { v = LeakyRelu<alpha: float = @slope>(u) }"""
    # The planted fault sees only top-level nodes, so a second one stands for the function as it is before inlining.
    faults = Fault(("a", "v")), Fault(("a", "call"))
    diagnosis = diagnose_with(save(tmp_path, text), X, *faults)
    assert blamed(diagnosis) == [["a", "v"]]
    assert [(scope.op_type, scope.name) for scope in diagnosis.findings[0].nodes[1].scope] == [
        ("Outer", "call"),
        ("Inner", "q"),
    ]
    assert diagnosis.findings[0].details[1].attributes == {"alpha": "0.3"}


def test_a_lone_node_of_a_body_that_the_provider_would_leave_to_the_cpu(tmp_path):
    def lone(model):
        return [node.name for node in model.graph.node if len(model.graph.node) == 1 and node.op_type != "If"]

    diagnosis = diagnose_with(save(tmp_path, BRANCHES), X, Fault(("taken",)), leaves_to_cpu=lone)
    assert blamed(diagnosis) == [["taken"]]


def test_another_failure_of_a_lifted_body_is_not_taken_for_the_one_sought(tmp_path):
    lifted = Fault(("b",), "load-error", "an input has no static shape", when=lambda m, _: m.graph.node[0].name == "b")
    refused = Fault(("picked",), "load-error", "the branches must be of equal rank")
    (finding,) = diagnose_with(save(tmp_path, BRANCHES), X, refused, lifted).findings
    assert ([node.name for node in finding.nodes], "could not be searched" in finding.notes[0]) == (["picked"], True)


def inner_nodes(model):
    return {
        node.name: node for outer in model.graph.node for body in bodies(outer).values() for node in walk(body.node)
    }


LONG_BRANCH = """g (float[N, 3] x) => (float[N, 3] y) <bool yes = {1}> {
    a = Sin(x)
    picked = If(yes) <
        then_branch = t () => (float[N, 3] d) { b = Tanh(a) c = Neg(b) d = Sinh(c) },
        else_branch = e () => (float[N, 3] f) { e = Cos(a) f = Abs(e) }>
    y = Neg(picked)
}"""
# A body that is lifted out meets this other bug.
LIFTED = Fault(("b",), "load-error", "an input has no static shape", when=lambda m, _: "b" not in inner_nodes(m))


@pytest.mark.parametrize("kind", ["wrong-result", "run-error", "load-error"])
def test_a_node_is_found_in_place_where_its_body_cannot_be_lifted(tmp_path, kind):
    diagnosis = diagnose_with(save(tmp_path, LONG_BRANCH), X, Fault(("c",), kind), LIFTED)
    assert (blamed(diagnosis), path_of(diagnosis.findings[0])) == ([["c"]], [("If", "picked", "then_branch")])


def test_no_node_is_blamed_in_place_for_what_its_if_does_with_any_tensor_of_that_rank(tmp_path):
    def has_rank_3(model, feeds):
        results = (value for node in model.graph.node for body in bodies(node).values() for value in body.output)
        return any(len(value.type.tensor_type.shape.dim) == 3 for value in results)

    refused = Fault(("picked",), "load-error", "a result of this rank", when=has_rank_3)
    model = save(tmp_path, LONG_BRANCH.replace("[N, 3]", "[1, N, 3]"))
    assert blamed(diagnose_with(model, {"x": X["x"][None]}, refused, LIFTED)) == [["picked"]]


def test_every_blocker_inside_is_found_and_the_wrong_values_behind_them(tmp_path):
    faults = Fault(("b",), "load-error", "no Tanh"), Fault(("f",), "load-error", "no Abs"), Fault(("d",))
    diagnosis = diagnose_with(save(tmp_path, LONG_BRANCH), X, *faults)
    assert (sorted(blamed(diagnosis)), diagnosis.complete) == ([["b"], ["d"], ["f"]], True)


def test_wrong_values_are_found_behind_a_failure_of_the_if_itself(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, LONG_BRANCH), X, Fault(("picked",), "load-error"), Fault(("c",)))
    assert sorted(blamed(diagnosis)) == [["c"], ["picked"]]


def test_a_search_is_not_complete_while_a_body_could_not_be_examined(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, LONG_BRANCH), X, Fault(("picked",), "load-error"), LIFTED)
    assert (blamed(diagnosis), diagnosis.complete) == ([["picked"]], False)


def test_load_errors_in_ifs_that_follow_one_another_with_no_side_that_runs(tmp_path):
    def wrapped(result, operator, given):
        return f"""{result} = If(yes) <
            then_branch = t () => (double[2, 3] {result}_then) {{ {result}_then = {operator}({given}) }},
            else_branch = e () => (double[2, 3] {result}_else) {{ {result}_else = Neg({given}) }}>"""

    nodes = " ".join([wrapped("a", "Tan", "x"), wrapped("b", "Acos", "a"), wrapped("y", "Sinh", "b")])
    model = save(tmp_path, f"g (double[2, 3] x, bool yes) => (double[2, 3] y) {{ {nodes} }}")
    feed = {"x": X["x"].astype(float), "yes": np.array(True)}
    diagnosis = diagnose(model, feed, suspect="cpu", reference="none", quick=True)
    assert sorted(blamed(diagnosis)) == [["a_then"], ["b_then"], ["y_then"]]


ITERATED = {
    "Loop": """g (float[2, 3] x) => (float[2, 3] y) <int64 trips = {3}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = l (int64 i, bool go, float[2, 3] state) => (bool on, float[2, 3] d) {
            on = Identity(go) b = Tanh(state) c = Neg(b) d = Sinh(c) }> }""",
    "Scan": """g (float[2, 3] x) => (float[3] y) <float[3] start = {0, 0, 0}> {
        y = Scan(start, x) <num_scan_inputs = 1, body = s (float[3] state, float[3] row) => (float[3] d) {
            b = Add(state, row) c = Neg(b) d = Sinh(c) }> }""",
}


@pytest.mark.parametrize("op_type", ITERATED)
@pytest.mark.parametrize("kind", ["wrong-result", "run-error", "load-error"])
def test_a_node_is_found_in_place_in_a_loop_or_a_scan(tmp_path, op_type, kind):
    def is_iterated(model, feeds):
        return any(node.op_type == op_type for node in model.graph.node) and "c" in inner_nodes(model)

    diagnosis = diagnose_with(save(tmp_path, ITERATED[op_type]), X, Fault(("c",), kind, when=is_iterated), LIFTED)
    assert (blamed(diagnosis), path_of(diagnosis.findings[0])) == ([["c"]], [(op_type, "y", "body")])


def test_a_loop_that_fails_with_any_body_is_the_culprit(tmp_path):
    assert blamed(diagnose_with(save(tmp_path, ITERATED["Loop"]), X, Fault(("y",), "run-error"), LIFTED)) == [["y"]]


def test_the_buffer_planner_inside_a_loop(tmp_path):
    """The body declares one size for two tensors that differ, so the runtime gives the second the first's buffer."""
    text = """g (float[N] x) => (float[?] y) <int64 trips = {2}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = l (int64 i, bool go, float[S] state) => (bool on, float[?] out)
            <float[S] a, float[S] b, float[S] twice, float[S] e> {
            on = Identity(go) a = Sin(state) b = Cos(a) twice = Concat<axis = 0>(b, b) e = Tanh(twice)
            f = Neg(e) out = Abs(f) }> }"""
    options = {"suspect": "cpu", "reference": "none", "quick": True}
    diagnosis = diagnose(save(tmp_path, text), {"x": X["x"][0]}, **options)
    assert "re-use buffer" in diagnosis.failure.message
    assert "twice" in blamed(diagnosis)[0] and "y" not in blamed(diagnosis)[0]


def test_a_repro_behind_a_node_that_no_side_runs_has_inputs(tmp_path):
    model = save(tmp_path, "g (double[2, 3] x) => (double[2, 3] y) { a = Tan(x) y = Acos(a) }")
    diagnosis = diagnose(
        model, {"x": X["x"].astype(float)}, suspect="cpu", reference="none", quick=True, out=tmp_path / "o"
    )
    inputs = [tmp_path / "o" / finding.repro / "test_data_set_0" / "input_0.pb" for finding in diagnosis.findings]
    assert [path.is_file() for path in inputs] == [True, True]


@pytest.mark.parametrize("kind", ["wrong-result", "load-error"])
def test_a_node_that_is_right_once_it_is_lifted_out_is_found_in_place(tmp_path, kind):
    fault = Fault(("c",), kind, when=lambda model, feeds: "c" in inner_nodes(model))
    assert blamed(diagnose_with(save(tmp_path, LONG_BRANCH), X, fault)) == [["c"]]
