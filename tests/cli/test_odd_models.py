"""Every type of value and every odd model, through agreement, the trace, the search and the repro."""

import json
import runpy
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from unittest import mock

import onnx
import pytest

from bisect_ort.graph.protos import walk
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.process import feed_from_wire
from bisect_ort.targets.setup_code import in_python
from bisect_ort.targets.target import Runner, Runtime, Settings, Target
from bisect_ort.targets.worker.ort_python import Backend
from tests.models import save
from tests.planted import Fault, planted
from tests.user_files import cli, write

CPU = "CPUExecutionProvider"
MODEL, OUT = "мои модели/模型 1.onnx", Path("結果 é")
SQUARE = [[1, 2], [3, 4]]


@dataclass
class Odd:
    """The suspect fails at `op`, or computes it as `wrong`: another operator, or other attributes."""

    graph: str
    inputs: dict
    op: str = "Transpose"
    wrong: str | dict = field(default_factory=lambda: {"perm": [0, 1]})
    opset: int = 21
    ir: int = 10


def of_type(name, values=SQUARE, **versions):
    """As an input, a weight, an inner value and an output."""
    graph = f"""g ({name}[2, 2] x) => ({name}[2, 2] y, {name}[2, 2] z) {{
        a = Identity (x)  b = Transpose <perm = [1, 0]> (a)  y = Identity (b)  z = Identity (x) }}"""
    return Odd(graph, {"x": values}, **versions)


def quantized(name):
    """For types that few operators take."""
    graph = f"""g (float[3] x, {name}[3] q) => (float[3] y, {name}[3] a) <float s = {{0.5}}, {name} zero = {{0}}> {{
        a = QuantizeLinear (x, s, zero)  b = DequantizeLinear (a, s)  c = DequantizeLinear (q, s)  y = Add (b, c) }}"""
    return Odd(graph, {"x": [1, 2, 3], "q": [1, 2, 3]}, "QuantizeLinear", "Doubled")


def floats(nodes, inputs="", outputs="", stored="", given=(), **rest):
    graph = f"g (float[2, 2] x {inputs}) => (float[2, 2] y {outputs}) {stored} {{ {nodes} }}"
    return Odd(graph, {"x": SQUARE, **dict(given)}, **rest)


TURN = "b = Transpose <perm = [1, 0]> (a)"
WEIGHT = ", float[2, 2] w = {1, 2, 3, 5}"
ODD = {
    **{name: of_type(name) for name in ("double", "float16", "bfloat16", "int8", "uint64")},
    "bool": of_type("bool", [[True, True], [False, True]]),
    "string": of_type("string", [["a b", "<é>"], ['"\\\n', ""]]),
    **{name: quantized(name) for name in ("float8e4m3fn", "float8e5m2", "int4", "uint4")},
    "empty and scalar": floats(
        f"a = Mul (x, k) {TURN} y = Neg (b) z = Neg (e)",
        ", float k, float[N] e",
        ", float[N] z",
        given={"k": 2, "e": []},
    ),
    "sequence": Odd(
        """g (seq(float[N]) x, float[N] t) => (seq(float[N]) y, float[M] z) <int64 first = {0}> {
            a = SequenceInsert (x, t)  b = SequenceInsert (a, t, first)  y = SequenceErase (b)
            z = ConcatFromSequence <axis = 0> (a) }""",
        {"x": [[1], [2, 3]], "t": [4]},
        "SequenceErase",
        "Shortened",
    ),
    "empty sequence": Odd(
        """g (float[2] x) => (seq(float[N]) y, seq(float[N]) a) {
            a = SequenceEmpty ()  b = SequenceInsert (a, x)  y = SequenceErase (b) }""",
        {"x": [1, 2]},
        "SequenceErase",
        "Shortened",
    ),
    "optional": Odd(
        """g (optional(float[2]) x) => (optional(float[2]) y) {
            a = OptionalGetElement (x)  b = Neg (a)  c = Optional (b)  d = OptionalGetElement (c)
            y = Optional (d) }""",
        {"x": [1, 2]},
        "Neg",
        "Abs",
    ),
    "empty optional": Odd(
        """g (optional(float[2]) x) => (bool y, optional(float[2]) z) {
            a = Identity (x)  b = OptionalHasElement (a)  y = Not (b)  z = Identity (a) }""",
        {"x": None},
        "OptionalHasElement",
        "Negated",
    ),
    "ZipMap": Odd(
        """g (float[N, 2] x) => (seq(map(string, float)) y) {
            a = Softmax (x)  y = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (a) }""",
        {"x": SQUARE},
        "ZipMap",
        {"classlabels_strings": ["yes", "no"]},
    ),
    "map as input": Odd(
        """g (map(string, float) x) => (float[1, 2] y) {
            a = ai.onnx.ml.DictVectorizer <string_vocabulary = ["p", "q"]> (x)  y = Neg (a) }""",
        {"x": {"p": 1, "q": 2}},
        "DictVectorizer",
        {"string_vocabulary": ["q", "p"]},
    ),
    "IR 3 and opset 7": floats(f"v = Neg (w) a = Mul (x, v) {TURN} y = Add (b, w)", WEIGHT, opset=7, ir=3),
    "initializer as input": floats(f"a = Mul (x, w) {TURN} y = Add (b, w)", WEIGHT),
    "initializer overridden": floats(f"a = Neg (w) {TURN} y = Add (b, x)", WEIGHT, given={"w": [[0, 7], [9, 0]]}),
    "only an overridden initializer shows it": floats(
        "b = Transpose <perm = [1, 0]> (w) y = Add (b, x)", ", float[2, 2] w = {0, 0, 0, 0}", given={"w": SQUARE}
    ),
    "unsorted": floats(f"y = Neg (b) {TURN} a = Neg (x)"),
    "contrib": floats(
        "a = com.microsoft.Gelu (x) b = com.microsoft.Inverse (a) y = com.microsoft.Gelu (b)", op="Inverse", wrong="Neg"
    ),
    "fails the checker": Odd(f"g (float[2, 2] x) => (y) {{ a = Neg (x) {TURN} y = Neg (b) }}", {"x": SQUARE}),
    "wrong declared shape": Odd(
        f"g (float[2, 2] x) => (float[7] y) <float[5, 5] b> {{ a = Neg (x) {TURN} y = Neg (b) }}", {"x": SQUARE}
    ),
    "outputs that are inputs or constants": floats(
        f"c = Constant <value_float = 2.0> () a = Mul (x, c) {TURN} y = Add (b, w)",
        outputs=", float[2, 2] x, float[2, 2] w, float c, float[2, 2] a",
        stored="<float[2, 2] w = {1, 2, 3, 5}>",
    ),
    "unused input and dead node": floats(
        f"a = Neg (x) dead = Sin (a) {TURN} y = Neg (b)", ", float[1] u", given={"u": [1]}
    ),
    "no inputs": Odd(
        f"g () => (float[2, 2] y) <float[2, 2] w = {{1, 2, 3, 5}}> {{ a = Neg (w) {TURN} y = Neg (b) }}", {}
    ),
}


def miscomputed(node, wrong):
    """The nodes that stand in for `node`."""
    make, (first, *rest), [output] = onnx.helper.make_node, node.input, node.output
    inner = f"{output}_inner"
    if wrong == "Doubled":
        return [make("Add", [first, first], [inner]), make(node.op_type, [inner, *rest], [output], node.name)]
    if wrong == "Negated":
        return [make(node.op_type, [first], [inner], node.name), make("Not", [inner], [output])]
    if wrong == "Shortened":
        return [make("Identity", [first], [output], node.name)]
    if isinstance(wrong, str):
        return [make(wrong, node.input, [output], node.name)]
    return [make(node.op_type, node.input, [output], node.name, domain=node.domain, **wrong)]


class InProcess(Runner):
    """The worker's own backend, so that every type takes the way that it does for a user."""

    # A backend counts on being alone in its process when it writes a file.
    running = threading.Lock()

    def __init__(self, folder, odd=None, kind=None):
        self.backend, self.odd, self.kind = Backend(str(folder)), odd, kind
        facts = self.backend.describe(plugins=False)
        known = {name: facts[name] for name in Runtime.__dataclass_fields__ if name in facts}
        self.runtime = Runtime(provider=CPU, label="CPU", **known)

    def load(self, path, settings):
        model = onnx.load(path)
        self.struck = self.odd and any(node.op_type == self.odd.op for node in walk(model.graph.node))
        if self.struck and self.kind == "wrong-result":
            nodes = [miscomputed(n, self.odd.wrong) if n.op_type == self.odd.op else [n] for n in model.graph.node]
            del model.graph.node[:]
            model.graph.node.extend(node for group in nodes for node in group)
        attributes = {"intra_op_num_threads": 1, "log_severity_level": 4}
        try:
            self.backend.load(model.SerializeToString(), [(CPU, {})], "disable", {}, attributes, [], [], False, None)
        except Exception as error:
            return Failure("load-error", "load", str(error))

    def run(self, feed):
        if self.struck and self.kind == "run-error":
            return Failure("run-error", "run", "planted")
        try:
            with self.running:
                return feed_from_wire(self.backend.run(json.loads(json.dumps(dict(feed), default=asdict))))
        except Exception as error:
            return Failure("run-error", "run", str(error))

    def unload(self):
        return self.backend.unload()

    def close(self):
        pass

    def setup_code(self, settings, path_of=str):
        return in_python(self.runtime, settings, path_of)


def suspect_with(odd, kind):
    def connect(spec, side, workspace):
        return lambda: Target(
            InProcess(workspace.folder, odd if side == "suspect" else None, kind), Settings("disable")
        )

    return mock.patch("bisect_ort.api.context.connect", connect)


@pytest.fixture(params=ODD)
def odd(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = ODD[request.param]
    imports = f'["": {odd.opset}, "ai.onnx.ml": 1, "com.microsoft": 1]'
    write(
        MODEL,
        onnx.parser.parse_model(f"<ir_version: {odd.ir}, opset_import: {imports}> {odd.graph}").SerializeToString(),
    )
    write("x.json", json.dumps(odd.inputs))
    return odd


def run(command, odd, *words):
    return cli(command, MODEL, *(("--input", "x.json") if odd.inputs else ()), *words)


def test_sound_targets_agree_in_every_tensor(odd):
    with suspect_with(None, None):
        code, output = run("run", odd)
        assert code == 0, output
        code, output = run("trace", odd, "--json", "--quiet")
    assert code == 0, output
    [row] = (row for row in json.loads(output)["nodes"] if row["node"]["op_type"] == odd.op)
    assert not odd.inputs or (row["own"]["agrees"] and row["accumulated"]["agrees"])


@pytest.mark.parametrize("kind", ["wrong-result", "run-error"])
def test_a_fault_is_found_and_its_repro_shows_it(odd, kind, monkeypatch):
    # The third opinion costs a process each time, and has tests of its own.
    for asking in ("evaluate", "newer_opinion"):
        monkeypatch.setattr(f"bisect_ort.targets.referee.Referee.{asking}", lambda *_: None)
    with suspect_with(odd, kind):
        code, output = run("run", odd, "--out", str(OUT), *(["--quick"] if kind == "run-error" else []))
        assert code == 1, output
        report = json.loads((OUT / "report.json").read_bytes())
        [finding] = report["findings"]
        assert ([node["op_type"] for node in finding["nodes"]], finding["kind"]) == ([odd.op], kind)
        assert (finding["heals"], report["complete"]) == (True, True)
        assert finding["repro"], finding["notes"]
        code, output = cli("run", str(OUT / finding["repro"]), "--quick")
        assert code == 1, output
    # The installed runtime has no such fault, so the script finds the result right.
    if not any("not repro.py" in note for note in finding["repro_facts"]["notes"]):
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(OUT / finding["repro"] / "repro.py"))
        assert ended.value.code == 0


@pytest.mark.parametrize(
    ("message", "code", "told"),
    [
        ("Could not find an implementation for Min(13) node with name 'y'", 2, "The reference fails too at"),
        ("Provider type for Min node with name 'y' is not set.", 2, "The reference fails too at"),
        ("The compiler gave up.", 1, "used a wider type"),
    ],
)
def test_a_kernel_that_both_sides_lack_is_no_fault(tmp_path, monkeypatch, message, code, told):
    monkeypatch.chdir(tmp_path)
    model = save(tmp_path, "g (uint16[2] x) => (uint16[2] y) { y = Min (x, x) }")
    with planted(Fault(("y",), "load-error", message)):
        found, output = cli("run", str(model), "--quick")
    assert (found, told in output) == (code, True), output
