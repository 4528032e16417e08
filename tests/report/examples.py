"""A diagnosis of every kind, built by hand around real excerpts."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from bisect_ort.graph.labels import Node, Scope
from bisect_ort.redact import redact
from bisect_ort.result import (
    Comparison,
    Converted,
    Cost,
    Dataset,
    Detail,
    Deviation,
    Diagnosis,
    Finding,
    Float64,
    History,
    Loss,
    Model,
    Nonfinite,
    Port,
    Probe,
    Rate,
    Release,
    ReproFacts,
    Rewrite,
    Row,
    Run,
    Side,
    Tally,
    Top,
    Workaround,
)
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Runtime, Settings
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.pair import Limit
from bisect_ort.tensors.store import Store

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;[bold red]{{7*7}}\x1b[2J"
CULPRIT = 17
OPERATORS = ("Conv", "Relu", "GridSample", "Add", "Mul")
TYPE = "float32[1, 4, 96, 96]"
CPU, DIRECTML = "CPUExecutionProvider", "DmlExecutionProvider"


def node(at, name=None, scope=()):
    operator = OPERATORS[at % len(OPERATORS)]
    return Node(f"{operator}_{at}" if name is None else name, operator, scope, at, at)


def compared(name, want, got, run=0):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        pair = store.put(want), store.put(got)
        difference = compare(store, *pair, Limit(1e-4))
        return Comparison(name, run, difference, excerpt(store, *pair, Limit(difference.limit)))


def masks():
    rows, columns = np.mgrid[:96, :96]
    blobs = [np.hypot(rows - 40 - 5 * at, columns - 30 - 9 * at) < 14 + 3 * at for at in range(4)]
    return np.array([blobs], np.float32) * 0.98765


def rows(total, fault=None, name=lambda at: None):
    def row(at):
        own = 0.9 if at == fault else at % 3 * 1e-7
        accumulated = 0.9 / (1 + at % 4) if fault is not None and at >= fault else at % 50 * 4e-8
        return Row(
            node(at, name(at)),
            sources=tuple(source for source in (at - 1, at - 3)[: 1 + at % 2] if source >= 0),
            output=TYPE,
            provider=CPU if at % 13 == 5 else DIRECTML,
            own=Deviation(own < 1e-4, own, 1e-4),
            accumulated=Deviation(accumulated < 5e-4, accumulated, 5e-4),
        )

    return tuple(map(row, range(total)))


def side(provider, label, package, level, nodes_run):
    runtime = Runtime(provider, label, package, "1.24.4", "onnxruntime.dll", "3.12.1", "Windows", "11", "AMD64")
    return Side(runtime, Settings(level), "float32", nodes_run)


@cache
def agree():
    return Diagnosis(
        verdict="agree",
        model=Model("detector.onnx", 40, 9, {"": 17}, "pytorch 2.4"),
        reference=side(CPU, "CPU", "onnxruntime", "disable", 40),
        suspect=side(DIRECTML, "DirectML", "onnxruntime-directml", "all", 37),
        runs=(Run("bag.npy", {"image": "float32[1, 3, 96, 96]"}),),
        outputs=(compared("boxes", masks()[0, 0], masks()[0, 0] * np.float32(1.000001)),),
        complete=True,
        cost=Cost(2, 0, 1.5),
        probes=(Probe("confirm", ((0, 39),), None, 0.2),),
        nodes=rows(40),
    )


@cache
def fault():
    culprit = node(CULPRIT)
    shifted = compared("masks", masks(), np.roll(masks(), 2, axis=3))
    ports = Port("features", TYPE), Port("grid", "float32[1, 96, 96, 2]", constant=True)
    workaround = Workaround(
        "Disable GridFusion",
        'session = ort.InferenceSession(\n    "detector.onnx", disabled_optimizers=["GridFusion"])',
        'options.AddConfigEntry("optimization.disable_specified_optimizers", "GridFusion");',
        cures=(0,),
        slowdown=1.04,
    )
    finding = Finding(
        "wrong-result",
        (culprit,),
        heals=True,
        proof="substitution",
        tensors=(replace(shifted, name="sampled"),),
        details=(Detail(culprit, {"mode": "linear"}, ports, (Port("sampled", TYPE),), "heads.py:88 in paste"),),
        optimizers=("GridFusion",),
        referee="reference",
        float64=Float64(1e-7, 0.9),
        repro="repro-1-GridSample",
        repro_facts=ReproFacts(1, 412, ("It holds none of your values.",), (), "repro-1.zip", "# GridSample is wrong"),
        workarounds=(workaround, replace(workaround, summary="Keep it on the CPU", model="patched.onnx", slowdown=2)),
    )
    releases = Release("1.14.1", "good"), Release("1.15.0", "bad"), Release("1.16.0", "skipped", "no wheel")
    probes = [("same", 0, 19), ("gone", 0, 9), ("other", 10, 14), ("same", CULPRIT, CULPRIT)]
    return replace(
        agree(),
        verdict="fault",
        outputs=(*agree().outputs, shifted),
        first_divergence=culprit,
        findings=(finding,),
        history=History("onnxruntime-directml", "CPU 1.24.4", releases, "1.14.1", "1.15.0", None),
        cost=Cost(5, 9, 12.3),
        probes=(*agree().probes, *(Probe("bisect", (tuple(span),), answer, 0.03) for answer, *span in probes)),
        nodes=rows(40, CULPRIT),
    )


def with_finding(diagnosis, **changes):
    return replace(diagnosis, findings=(replace(diagnosis.findings[0], **changes),))


def outputs_only():
    """As most verdicts of agree are: no node was traced."""
    return replace(agree(), nodes=tuple(replace(row, own=None, accumulated=None) for row in rows(40)))


def fusion():
    """Two nodes that are right in the trace, and a workaround whose last argument is far to the right."""
    call = "session = onnxruntime.InferenceSession('detector.onnx', options, providers=['DmlExecutionProvider'], "
    python = "# A line.\n" * 14 + call + "disabled_optimizers={'GridFusion'})"
    workaround = replace(fault().findings[0].workarounds[0], python=python)
    diagnosis = with_finding(fault(), nodes=(node(CULPRIT), node(CULPRIT + 1)), workarounds=(workaround,))
    return replace(diagnosis, nodes=rows(40), first_divergence=None)


def quantized():
    """23 culprits, of which the last in the graph are the worst. Only the first in the graph have details."""
    worst_first = tuple(map(node, range(34, 11, -1)))
    details = tuple(replace(fault().findings[0].details[0], node=each) for each in worst_first[::-1][:12])
    ranking = tuple(Loss((each,), (node(0),), each.id / 100) for each in worst_first)
    diagnosis = with_finding(fault(), kind="precision", nodes=worst_first, details=details, optimizers=(), repro=None)
    rewrite = Rewrite(diagnosis.model, 40, ranking, format="integers")
    return replace(diagnosis, rewrite=rewrite, nodes=rows(40), first_divergence=None, history=None)


def conversion():
    """60 samples with the same relative error. The gap is largest in s41.npz, and the class changes in two others."""
    outputs = []
    for run in range(60):
        want = np.full((1, 4), 2.0 ** -abs(run - 41), np.float32)
        outputs.append(replace(compared("logits", want, want * 2.5, run), top=Top(int(run in (3, 50)), 1)))
    diagnosis = quantized()
    return replace(
        diagnosis,
        runs=tuple(Run(f"s{run}.npz", {}) for run in range(60)),
        outputs=tuple(outputs),
        dataset=Dataset(Tally(60, 0, 0.95, 0.8), Tally(60, 58, 0.95, 0.94), metric="accuracy", max_drop=0.01),
        rewrite=replace(diagnosis.rewrite, converted=Converted("int8", 23, 3_000_000, 8_000_000, 0.8, True)),
    )


def failures_in_ifs():
    """Three load errors: in both branches of one If, and in an If within another. A workaround cures the first."""
    first, second = (Scope("choose", "If", 3, body) for body in ("then_branch", "else_branch"))
    outer, inner = Scope("outer", "If", 10, "then_branch"), Scope("inner", "If", 11, "else_branch")
    nodes = {
        3: Node("choose", "If", (), 3, 3),
        4: node(4, scope=(first,)),
        5: node(5, scope=(second,)),
        10: Node("outer", "If", (), 10, 10),
        11: Node("inner", "If", (outer,), 11, 11),
        12: node(12, scope=(outer, inner)),
    }
    errors = {at: Failure("load-error", "load", f"No kernel for node {at}.") for at in (4, 5, 12)}
    findings = [Finding("load-error", (nodes[at],), True, "separation", failure=error) for at, error in errors.items()]
    findings[0] = replace(findings[0], workarounds=fault().findings[0].workarounds[:1])
    table = tuple(Row(nodes.get(row.node.id, row.node), row.sources, row.output) for row in rows(40))
    return replace(failure(), failure=errors[4], findings=tuple(findings), nodes=table)


def noise():
    return replace(
        fault(),
        verdict="noise",
        reason="Its inputs differ only by rounding, and with it computed by the reference every output agrees.",
        findings=(),
        amplifiers=(node(CULPRIT),),
        history=None,
    )


def inconclusive():
    narrowed = tuple(map(node, range(10, 22)))
    return replace(noise(), verdict="inconclusive", reason="Time ran out.", amplifiers=(), narrowed=narrowed)


def failure():
    """A load error: no tensors, and nothing measured."""
    error = Failure("load-error", "load", "Invalid shape for input 0 of GridSample. " * 30, ("Rank must be 4.",))
    scope = (Scope("choose", "If", 3, "then_branch"),)
    inside = {at: node(at, scope=scope) for at in (CULPRIT - 1, CULPRIT)}
    culprit = inside[CULPRIT]
    finding = Finding("load-error", (culprit,), True, "substitution", failure=error, repro="repro-1-GridSample")
    return replace(
        fault(),
        failure=error,
        outputs=(),
        first_divergence=None,
        findings=(replace(finding, details=(replace(fault().findings[0].details[0], node=culprit),)),),
        history=None,
        nodes=tuple(Row(inside.get(row.node.id, row.node), row.sources, row.output) for row in rows(40)),
    )


def several():
    first = fault().findings[0]
    spoilt = masks()
    spoilt[0, 1, -3:] = np.nan
    spoilt[0, 1, 0, 0] = np.inf
    others = [
        replace(failure().findings[0], nodes=(node(3), node(4)), proof="separation", details=()),
        Finding("stateful", (node(22),), False, None, 1, (0,), tensors=(compared("y", masks(), spoilt),)),
        Finding(
            "wrong-result", (node(28),), True, "substitution", tensors=(compared("z", masks(), masks()[0, :, 9:]),)
        ),
        Finding("crash", (node(33),), True, "substitution", failure=Failure("crash", "run", "SIGSEGV")),
    ]
    return replace(
        fault(),
        findings=(first, *others),
        runs=(Run("white.npy", {}), *fault().runs),
        warnings=("The inputs are random values.",),
        amplifiers=(node(36),),
        harmless=(node(8),),
        first_divergence=node(8),
        first_divergence_note="It reaches no output.",
        first_nonfinite=Nonfinite(node(22), "float16"),
        rate=Rate(3, 10, 9, 0.95),
    )


def bare():
    """Stopped before anything was known."""
    return replace(agree(), verdict="inconclusive", outputs=(), probes=(), nodes=(), interrupted=True, complete=False)


def private():
    return redact(fault())


def hostile():
    """Markup in every text that comes from a model or a runtime."""
    scope = (Scope(MARKUP, "Loop", 0, MARKUP),)
    culprit = replace(node(CULPRIT, MARKUP, scope), op_type=MARKUP)
    port = Port(MARKUP, MARKUP, constant=True)
    strings = compared(MARKUP, np.array(["a", "b"]), np.array(["a", MARKUP]))
    diagnosis = with_finding(
        fault(),
        nodes=(culprit,),
        failure=Failure("run-error", "run", MARKUP, (MARKUP,)),
        tensors=(strings,),
        details=(Detail(culprit, {MARKUP: MARKUP}, (port,), (port,), MARKUP, {MARKUP: (MARKUP,)}),),
        workarounds=(Workaround(MARKUP, MARKUP, MARKUP, (0,), MARKUP),),
        repro_facts=ReproFacts(1, 1, (MARKUP,), (MARKUP,), MARKUP, MARKUP),
        optimizers=(),
        float64=None,
    )
    nodes = rows(1300, CULPRIT, lambda at: f"{MARKUP}{at}")
    return replace(
        diagnosis,
        model=Model(MARKUP, len(nodes), 9, {MARKUP: 1}, MARKUP),
        runs=(Run(MARKUP, {MARKUP: MARKUP}),),
        warnings=(MARKUP,),
        outputs=(strings,),
        nodes=tuple(replace(row, node=culprit) if row.node.id == CULPRIT else row for row in nodes),
    )


@cache
def huge():
    """20,000 nodes with an exporter's long names, many probes, and many wrong outputs that don't compress."""
    random = np.random.default_rng(0)
    wrong = compared("y", *random.normal(size=(2, 3, 256, 256)).astype(np.float32))
    hashes = random.integers(1 << 32, size=20_000)
    nodes = rows(20_000, CULPRIT, lambda at: f"/model/decoder/layers.{at // 50}/attention/{hashes[at]:x}/node_{at}")
    scattered = tuple((at, at) for at in range(0, 20_000, 170))
    return replace(
        with_finding(fault(), nodes=(nodes[CULPRIT].node,)),
        model=replace(fault().model, nodes=20_000),
        outputs=tuple(replace(wrong, name=f"present.{at}") for at in range(64)),
        probes=(Probe("bisect", scattered, "same", 1.0),) * 1000,
        nodes=nodes,
    )


KINDS = {each.__name__: each for each in (fault, several, failure, agree, noise, inconclusive, bare, private, hostile)}
