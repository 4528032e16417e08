"""A claim about the whole model was run on the whole model, and its control brings back what was seen."""

import itertools

import numpy as np
import pytest

from bisect_ort import BisectError, diagnose
from bisect_ort.method.verdict import Evidence, decide
from bisect_ort.report import advice, story
from tests.method.test_sensitivity import names, times, uniform
from tests.models import X, chain, parse, save
from tests.planted import Fault, Planted, blamed, connected, diagnose_with, planted
from tests.user_files import cli


def test_agree_needs_everything_to_have_been_looked_at():
    fields = list(Evidence.__dataclass_fields__)
    for flags in itertools.product([False, True], repeat=len(fields)):
        seen = Evidence(**dict(zip(fields, flags, strict=True)))
        verdict, reason = decide(seen)
        unaccounted = (
            seen.failed or seen.unexamined or seen.did_not_repeat or seen.runs_not_compared or not seen.complete
        )
        assert (verdict == "fault") == seen.culprits
        assert (reason is None) == (verdict in ("agree", "fault"))
        if verdict == "agree":
            assert not (unaccounted or seen.beyond_limit or seen.misses_expected or seen.picks_another_token)
        if reason == "near tie":
            assert verdict == "noise" and seen.picks_another_token and not (unaccounted or seen.beyond_limit)
        elif verdict == "noise":
            assert seen.rounding and seen.beyond_limit and seen.repeats_itself and not unaccounted
    assert decide(Evidence(rounding=True)) == ("agree", None)


def test_a_node_that_is_wrong_only_in_a_cut_is_not_blamed(tmp_path):
    def untouched(model, feeds):
        return len(model.graph.node) == 30 and len(model.graph.output) == 1

    def reads_an_input(model, feeds):
        return any(node.name == "n16" and node.input[0] in feeds[-1] for node in model.graph.node)

    faults = times("n25", np.float32(2), when=untouched), times("n16", np.float32(-1), when=reads_an_input)
    diagnosis = diagnose_with(save(tmp_path, chain(30)), X, *faults)
    assert diagnosis.verdict in ("fault", "inconclusive")
    assert ["n16"] not in blamed(diagnosis)


def test_errors_that_do_not_come_back_are_not_forgotten(tmp_path):
    left = [True, True]
    lost = Fault(("n2",), "run-error", "device lost", when=lambda model, feeds: bool(left and left.pop()))
    diagnosis = diagnose_with(save(tmp_path, chain(4)), X, lost)
    assert (diagnosis.verdict, diagnosis.failure.message) == ("inconclusive", "device lost")


@pytest.mark.parametrize(
    ("of_abs", "of_sin", "verdict", "culprits"),
    [(1 + 1e-6, 0.5, "fault", [["late"]]), (0.5, 0.5, "fault", [["a"], ["late"]]), (1 + 1e-6, 1, "noise", [])],
)
def test_a_fault_on_the_ninth_of_ten_inputs(tmp_path, of_abs, of_sin, verdict, culprits):
    text = """g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) { a = Abs(x) b = Max(x, x) more = Greater(a, b)
        minus = Neg(a) y = Where(more, x, minus) late = Sin(x) z = Neg(late) }"""
    feeds = [{"x": uniform(6, (2, 3), low=1) * (1000 if run == 8 else 1 + run / 10)} for run in range(10)]
    large = times("late", np.float32(of_sin), when=lambda model, feeds: any(v.max() > 100 for v in feeds[-1].values()))
    diagnosis = diagnose_with(save(tmp_path, text), feeds, times("a", np.float32(of_abs)), large)
    assert (diagnosis.verdict, blamed(diagnosis), diagnosis.complete) == (verdict, culprits, True)


def test_twenty_findings_are_proven_in_groups(tmp_path):
    operators = """Sinh Exp Abs Neg Tanh Sigmoid Sin Cos Atan Erf Softsign Softplus Elu Selu LeakyRelu HardSigmoid
        HardSwish Asinh Celu Mish""".split()  # noqa: SIM905
    nodes = " ".join(f"w{n} = {operator}(s{n}) s{n + 1} = Mean(w{n}, s0)" for n, operator in enumerate(operators))
    model = save(tmp_path, f"g (float[4, 8] s0) => (float[4, 8] s20) {{ {nodes} }}")
    faults = [times(f"w{n}", np.float32(0.8)) for n in range(20)]
    diagnosis = diagnose_with(model, {"s0": uniform(0.9, (4, 8), low=0.1)}, *faults)
    named = [name for group in blamed(diagnosis) for name in group]
    assert sorted(named + names(diagnosis.harmless)) == sorted(fault.nodes[0] for fault in faults)
    assert diagnosis.complete and diagnosis.cost.probes <= 200


@pytest.mark.parametrize("nodes", ["t = Dropout(a, ratio, off)", "r = RandomNormalLike(a) t = Add(a, r)"])
def test_a_random_node_in_an_if_does_not_excuse_its_neighbours(tmp_path, nodes):
    text = f"""g (float[2, 3] x, bool taken) => (float[2, 3] y) <float ratio = {{0.1}}, bool off = {{0}}> {{
        y = If(taken) <then_branch = yes () => (float[2, 3] t) {{ a = Sin(x) {nodes} }},
                       else_branch = no () => (float[2, 3] e) {{ e = Neg(x) }}> }}"""
    assert blamed(diagnose_with(save(tmp_path, text), X | {"taken": np.array(True)}, Fault(("a",)))) == [["a"]]


def test_the_outputs_of_a_random_model_are_those_with_shared_values(tmp_path):
    text = "g (float[N, 3] x) => (float[N, 3] y) { r = RandomNormalLike(x) a = Add(x, r) y = Tanh(a) }"
    diagnosis = diagnose_with(save(tmp_path, text), X, Fault(("r",)))
    assert diagnosis.verdict == "agree"
    assert {(each.difference.agrees, each.difference.error) for each in diagnosis.outputs} == {(True, 0)}


def test_a_side_that_differs_from_itself_is_nondeterministic(tmp_path):
    """Each session loses other values, as threads that race would."""
    sessions = []

    def in_turn(turn):
        def when(model, feeds):
            if not sessions or sessions[-1] is not model:
                sessions.append(model)
            return len(sessions) % 97 == turn

        return when

    faults = [times("n3", np.float32(0.9 - turn / 200), when=in_turn(turn)) for turn in range(97)]
    (finding,) = diagnose_with(save(tmp_path, chain(9)), X, *faults).findings
    assert (finding.kind, names(finding.nodes), finding.unsteady) == ("nondeterministic", ["n3"], ("suspect",))


def test_an_overflow_is_a_finding_of_its_own_with_no_repro(tmp_path):
    """The CPU goes on in float32 between float16 nodes. A GPU holds the square in float16, where it is Inf."""
    text = """g (float[4, 8] x) => (float[4, 8] y) {
        h = Cast<to = 10>(x) square = Mul(h, h) root = Sqrt(square) y = Cast<to = 1>(root) }"""

    def in_float16(model, feeds):
        return any(node.name == "square" and node.input[0] == "h" for node in model.graph.node)

    overflow = Fault(("square",), operand=np.float16("inf"), when=in_float16)
    diagnosis = diagnose_with(
        save(tmp_path, text), {"x": uniform(900, (4, 8), low=300)}, overflow, out=tmp_path / "out"
    )
    (finding,) = diagnosis.findings
    assert (finding.kind, finding.repro, "square" in names(finding.nodes)) == ("overflow", None, True)
    assert advice.converter_argument(diagnosis).startswith("node_block_list=['square'")


@pytest.mark.parametrize(("sign", "code"), [(1, 4), (-1, 0)])
def test_expected_outputs_that_both_sides_miss(tmp_path, monkeypatch, sign, code):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", **X)
    np.savez("y.npz", y=np.tanh(sign * X["x"]))
    save(tmp_path, "g (float[2, 3] x) => (float[2, 3] y) { a = Neg(x) y = Tanh(a) }")
    with planted():
        exit_code, output = cli("run", "model.onnx", "--input", "x.npz", "--expected", "y.npz")
    assert (exit_code, "off, by up to 1.5. The export is the likely cause" in output) == (code, sign == 1)


@pytest.mark.parametrize("wrong_from", ["n2", None])
def test_expected_tensors_inside_the_model_name_the_first_that_differs(tmp_path, wrong_from):
    first = np.sin(X["x"])
    second = -first + (0.25 if wrong_from else 0)
    np.savez(tmp_path / "saved.npz", n3=np.tanh(second), n2=second, n1=first)
    diagnosis = diagnose_with(save(tmp_path, chain(4)), X, expected=tmp_path / "saved.npz")
    named = [warning for warning in diagnosis.warnings if warning.startswith("The first expected tensor")]
    assert diagnosis.verdict == ("inconclusive" if wrong_from else "agree")
    assert [" is n2, the result of n2" in warning for warning in named] == [True] * bool(wrong_from)


def test_a_timeout_that_a_trivial_model_exceeds_blames_no_node(tmp_path):
    with pytest.raises(BisectError, match=r"even for a tiny model\. Raise --timeout"):
        diagnose_with(save(tmp_path, chain(4)), X, Fault((), "hang", "no answer in 2 s"))


def test_where_only_the_reference_raises_the_suspect_is_not_said_to_fail(tmp_path):
    text = """g (int64[2] ids) => (float[2] y) <float[3] table = {1, 2, 3}> { at = Abs(ids) y = Gather(table, at) }"""
    clamped = Fault(("at",), op="Min", operand=np.array(2))
    with pytest.raises(BisectError, match=r"(?s)The reference fails at y \(Gather\).*The suspect runs"):
        diagnose_with(save(tmp_path, text), {"ids": np.array([1, 3])}, clamped)


def test_without_a_third_opinion_no_side_is_called_wrong(tmp_path):
    headline = story.of_verdict(diagnose_with(save(tmp_path, chain(4)), X, Fault(("n2",)))).headline
    assert headline == "n2 (Neg) differs between Planted and the reference."


def test_a_part_of_a_fusion_that_is_wrong_in_another_way_is_not_the_finding(tmp_path):
    def without_n4(model, feeds):
        return all(node.name != "n4" for node in model.graph.node)

    def unexposed(model, feeds):
        return all(output.name not in ("n4", "n5") for output in model.graph.output)

    whole = Fault(("n4", "n5", "n6"), when=unexposed)
    part = Fault(("n5", "n6"), operand=np.float32(-0.5), when=lambda *given: without_n4(*given) and unexposed(*given))
    assert blamed(diagnose_with(save(tmp_path, chain(16)), X, whole, part)) == [["n4", "n5", "n6"]]


def test_the_repeat_of_a_model_of_one_node_is_run_after_the_restart(tmp_path):
    """Its cut is the whole model, whose earlier sessions must not answer for it."""

    class WrongUntilRestarted(Planted):
        def restart(self):
            self.faults = ()

    model = parse(chain(1))
    model.graph.name, model.producer_name = "cut", ""
    with connected(Planted, lambda folder: WrongUntilRestarted(folder, [Fault(("y",))])):
        assert diagnose(save(tmp_path, model), X, quick=True).verdict == "inconclusive"


def test_a_node_whose_garbage_changes_with_the_graph_is_proven_by_separation(tmp_path):
    """As what it reads from memory does. No control can then bring the model's own wrong outputs back."""
    text = "g (float[2, 3] x) => (float[2, 3] y) { a = Sin(x) b = Neg(a) c = Abs(b) y = Neg(c) }"

    def is_untouched(model, feeds):
        return len(model.graph.node) == 4 and len(model.graph.output) == 1

    in_the_model = Fault(("b",), operand=np.float32(1e8), when=is_untouched)
    elsewhere = Fault(("b",), operand=np.float32(7e9), when=lambda *given: not is_untouched(*given))
    diagnosis = diagnose_with(save(tmp_path, text), X, in_the_model, elsewhere)
    assert (blamed(diagnosis), diagnosis.findings[0].proof, diagnosis.complete) == ([["b"]], "separation", True)


def test_a_chain_of_rounding_steps_is_noise(tmp_path):
    steps = " ".join(
        f"a{n} = Sin(s{n}) b{n} = Mul(a{n}, by) r{n} = Round(b{n}) s{n + 1} = Add(r{n}, s0)" for n in range(4)
    )
    model = save(tmp_path, f"g (float[64, 512] s0) => (float[64, 512] s4) <float by = {{300}}> {{ {steps} }}")
    faults = [times(f"a{n}", np.float32(1 + 1e-6)) for n in range(4)]
    diagnosis = diagnose_with(model, {"s0": uniform(1, (64, 512))}, *faults)
    assert (diagnosis.verdict, "r0" in names(diagnosis.amplifiers)) == ("noise", True)


def test_a_node_that_only_lets_a_flaky_fault_show_is_not_blamed(tmp_path):
    """It may leave in memory what the other one reads. Its own result is right."""
    text = "g (float[2, 3] x) => (float[2, 3] y) { a = Sin(x) b = Neg(x) c = Tanh(b) y = Add(a, c) }"
    sessions = []

    def in_every_other_session(model, feeds):
        if not sessions or sessions[-1] is not model:
            sessions.append(model)
        return len(sessions) % 2 == 1

    diagnosis = diagnose_with(save(tmp_path, text), X, Fault(("a", "c"), when=in_every_other_session))
    assert blamed(diagnosis) == [["c"]]


def test_the_models_own_error_is_shown_where_the_culprit_is_only_wrong(tmp_path):
    text = """g (int64[2] ids) => (float[2] y) <float[3] table = {1, 2, 3}> { at = Abs(ids) y = Gather(table, at) }"""
    diagnosis = diagnose_with(save(tmp_path, text), {"ids": np.array([1, 2])}, Fault(("at",), operand=np.array(9)))
    assert (blamed(diagnosis), diagnosis.findings[0].failure) == ([["at"]], None)
    assert "out of data bounds" in story.of_verdict(diagnosis).failure.message


def test_a_crash_that_spares_a_session_is_not_missed(tmp_path):
    crashing, first_sessions = ["n2", "n9"], {}

    def but_in_the_first_session_of_some_cuts(model, feeds):
        names = tuple(node.name for node in model.graph.node)
        is_first = first_sessions.setdefault(names, feeds) is feeds
        return not (is_first and len(names) in (1, 11))

    faults = [Fault((name,), "crash", name, when=but_in_the_first_session_of_some_cuts) for name in crashing]
    diagnosis = diagnose_with(save(tmp_path, chain(12)), X, *faults)
    assert sorted(blamed(diagnosis)) == [[name] for name in crashing]


def test_a_node_that_only_turns_an_error_into_a_crash_is_not_blamed(tmp_path):
    group = ("n4", "n5", "n6")
    faults = Fault(("n3", *group), "crash", "SIGSEGV"), Fault(group, "run-error", "garbage for a size")
    diagnosis = diagnose_with(save(tmp_path, chain(12)), X, *faults)
    assert blamed(diagnosis) == [list(group)]
    assert diagnosis.findings[0].notes[0].startswith("n3 was not shown to be needed")
