"""The calls of a PyTorch model's modules, as the parts that the search and the proof work on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from onnx import ValueInfoProto

from bisect_ort.graph.cut import without_idle_nodes
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import renamed
from bisect_ort.graph.shapes import declare, with_named_sizes
from bisect_ort.method.explain import side_taken_in
from bisect_ort.method.locate_all import locate_all
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.method.parts import Candidate, Change, Healed, Origin, Parts
from bisect_ort.method.prove import Proof
from bisect_ort.method.run_history import focus, worst_runs
from bisect_ort.notes import Note
from bisect_ort.parts.modules.causes import Causes
from bisect_ort.parts.modules.pairing import Pairing, Parting
from bisect_ort.parts.nodes.node_parts import NodeParts
from bisect_ort.probe import (
    CutResult,
    CutSpec,
    Deployment,
    Observation,
    Oracle,
    Outcome,
    Problem,
    RunValues,
    Session,
    Symptom,
    TracedModel,
)
from bisect_ort.targets.pytorch import TorchRunner
from bisect_ort.targets.referee import RefereeRunner
from bisect_ort.targets.target import Settings, Target
from bisect_ort.tensors.store import Feed, Value, describe

_MOST_PARTINGS = 24
_DRIFTS = Note("The difference builds up in the state: given PyTorch's state, the steps that differ are right.")


def search_export(cpu: Target, oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult) -> Proof:
    """If the `cpu` gets PyTorch's outputs from the export, only the suspect is in doubt. Else the modules are."""
    if problem.session.loop:
        problem, seen = _single_steps(oracle, problem, seen, partial)
    assert isinstance(problem.reference.runner, TorchRunner) and partial.confirmed
    oracle = replace(oracle, reference=cpu.runner)
    plain = replace(problem, reference=Deployment(cpu.runner, cpu.settings, problem.graph))
    by_cpu = oracle.compare(seen.reference, oracle.expected(plain), problem.criterion.at("slices"))
    if not by_cpu.symptoms and oracle.compare_at(seen, "slices").symptoms:
        partial.warn("The export is sound: on the CPU it gives PyTorch's outputs. So the CPU became the reference.")
        seen = oracle.observe(plain)
        partial.adopt(Confirmed(partial.loaded, partial.confirmed.inputs, plain, seen))
        return locate_all(NodeParts.of(oracle, plain, seen, partial), partial)
    traced = TracedModel(oracle, plain)
    return locate_all(ModuleParts(problem, traced, problem.reference.runner, seen, partial), partial)


def _single_steps(
    oracle: Oracle, loop: Problem, seen: Observation, partial: PartialResult
) -> tuple[Problem, Observation]:
    """PyTorch can't compute a part of the model in every step, so what only builds up in the state is not searched."""
    first = (oracle.compare_at(seen, "whole").symptoms or seen.symptoms)[0].run or 0
    problem = unrolled(oracle, loop, {0, first, *worst_runs(loop, seen)})
    alone = oracle.observe(problem)
    if oracle.compare_at(seen, "whole").symptoms and not oracle.compare_at(alone, "whole").symptoms:
        partial.reason = _DRIFTS
    return problem, alone


@dataclass
class ModuleParts(Parts):
    """The reference of `problem` is PyTorch, and that of `traced` is the CPU, which shows the export's own values."""

    torch: TorchRunner
    untouched: Observation
    partial: PartialResult
    _pairings: dict[int, Pairing] = field(default_factory=dict)
    _partings: dict[frozenset[str], Parting] = field(default_factory=dict)
    # PyTorch's tensors by their keys, for each run.
    _tensors: dict[int, dict[str, Value]] = field(default_factory=dict)

    def on_few_runs(self) -> Parts:
        return self.on_runs(focus(self.oracle, self.problem, self.untouched))

    def on_runs(self, problem: Problem, only_to_heal: Sequence[Candidate] | None = None) -> Parts:
        traced = TracedModel(self.oracle, replace(self.traced.problem, session=problem.session))
        return replace(self, problem=problem, traced=traced)

    def locate_one(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], cleared: Collection[str]
    ) -> list[Candidate] | None:
        run = min(self.untouched.reference.outputs) if symptom.run is None else symptom.run
        self.oracle.step("Pairing modules with nodes")
        if run not in self._pairings:
            forward, outputs = self.torch.forward(self.problem.runs[run]), self.untouched.reference.outputs[run]
            self._tensors.setdefault(run, {}).update(forward.tensors)
            self._pairings[run] = Pairing(self.traced, run, forward, outputs, self.torch.modules)
            if not healed and (swapped := self._swapped_inputs(run)):
                return [swapped]
        while len(self._partings) < _MOST_PARTINGS and (parting := self._pairings[run].next_parting()):
            cut = self._cut(parting, run)
            if cut and parting.nodes not in self._partings:
                self._partings[parting.nodes] = parting
                return self._candidates(parting, cut, symptom)
        return None if seen.criterion.strictness == "whole" or len(self._partings) == _MOST_PARTINGS else []

    def heal(
        self, candidates: Sequence[Candidate], values: RunValues | None = None, change: Change | None = None
    ) -> Healed:
        """A healed module would hide a fault before it, so what it reads is compared like an output."""
        graph, problem = self.problem.graph, self.problem
        partings = [self._partings[candidate.nodes] for candidate in candidates]
        results = {name: key for parting in partings for name, key in parting.results.items()}
        inputs = {name: key for parting in partings for name, key in parting.inputs.items() if name in graph.producer}
        given, expected = {}, {}
        for run in filter(problem.runs.__contains__, self.untouched.reference.outputs):
            forced = {name: value for name, value in (values or {}).get(run, {}).items() if name in results}
            given[run] = {**self._of_pytorch(results, run), **forced}
            expected[run] = {**self._of_pytorch(inputs, run), **self.untouched.reference.outputs[run]}
        outcome = Outcome(None, {run: {} for run in given})
        computed = [name for name in dict.fromkeys([*graph.outputs, *inputs]) if name not in results]
        if computed:
            model = _fed_from_outside(graph, given, computed) if candidates else graph
            feeds = {run: {**problem.runs[run], **{_outside(k): v for k, v in given[run].items()}} for run in given}
            problem = problem.of(model, {run: model.feed_from(feed) for run, feed in feeds.items()})
            outcome = self.oracle.observe(
                change(problem) if change else problem, expected=Outcome(None, expected)
            ).suspect
        merged = {run: {**given[run], **outputs} for run, outputs in outcome.outputs.items()}
        suspect = replace(outcome, results={**outcome.results, **merged})
        return Healed(self.oracle.compare(Outcome(None, expected), suspect, problem.criterion), outcome.outputs)

    def values_in_place(self, candidates: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        return {}

    def _of_pytorch(self, keys: dict[str, str], run: int) -> Feed:
        known = self._tensors.setdefault(run, {})
        if missing := set(keys.values()) - known.keys():
            known |= {**dict.fromkeys(missing), **self.torch.forward(self.problem.runs[run], missing).tensors}
        return {name: known[key] for name, key in keys.items()}

    def _cut(self, parting: Parting, run: int) -> CutResult | None:
        """The nodes on the suspect, given PyTorch's tensors. None unless they go wrong."""
        if not parting.nodes:
            return None
        spec = CutSpec(parting.nodes, (run,), {run: parting.given}, exposed=frozenset(parting.results))
        problem, expected = self.traced.problem_of(spec), self._of_pytorch(dict(parting.results), run)
        reference = Deployment(self.torch, self.torch.recalling(expected), problem.graph)
        problem = replace(problem, reference=reference)
        seen = self.oracle.observe(problem, expected=Outcome(None, {run: expected}))
        return CutResult(self.traced, spec, problem, seen, seen.symptoms[0]) if seen.symptoms else None

    def _candidates(self, parting: Parting, cut: CutResult, symptom: Symptom) -> list[Candidate]:
        (run,), name = cut.spec.runs, parting.call[0]
        module, side = self.torch.modules[name], side_taken_in(cut)
        signature = cut.symptom.signature and (symptom.signature or cut.symptom.signature)
        found = Candidate(parting.nodes, "export", name, cut.seen.suspect.outputs, cut, True, signature=signature)
        if side == "reference" and (inner := self._search_runtime(cut)).culprits:
            sentence = "These nodes are part of the module {name}. onnx.reference gets PyTorch's values from them."
            culprits = (
                replace(each, notes=(Note(sentence, name=name or module.type), *each.notes)) for each in inner.culprits
            )
            return [replace(found, role="fault", inner=tuple(culprits), only_encloses=True)]
        self.oracle.step("Looking for the cause")
        cause = Causes(self.torch, parting, cut, self.problem.runs[run]).first()
        origin = Origin(name, module.type, module.source, side, cause)
        return [replace(found, origin=origin, notes=_where(parting))]

    def _search_runtime(self, cut: CutResult) -> Proof:
        """The usual search, with onnx.reference for a reference."""
        runner = RefereeRunner(self.oracle.referee)
        problem = replace(cut.problem, reference=Deployment(runner, Settings("disable"), cut.problem.graph))
        oracle = replace(self.oracle, reference=runner)
        return locate_all(NodeParts.of(oracle, problem, oracle.observe(problem), self.partial), self.partial)

    def _swapped_inputs(self, run: int) -> Candidate | None:
        """If two inputs change places, the export may be right."""
        graph, feed, plain = self.problem.graph, self.problem.runs[run], self.traced.problem
        for one, other in combinations(graph.inputs, 2):
            if describe(feed[one]) != describe(feed[other]) or feed[one] == feed[other]:
                continue
            session = Session({run: {**feed, one: feed[other], other: feed[one]}})
            outcome = self.oracle.run(plain.reference, session)
            if self.oracle.compare(self.untouched.reference, outcome, plain.criterion.at("slices")).symptoms:
                continue
            nodes = frozenset(node for name in (one, other) for node in graph.readers.get(name, ()))
            right = TracedModel(self.oracle, replace(plain, session=session)).trace.values[run]
            results = {name: f"swapped {name}" for name in graph.results(nodes) if name in right}
            self._tensors[run] |= {key: right[name] for name, key in results.items()}
            parting = self._partings[nodes] = Parting(("", 0), nodes, {}, results, {}, None, ())
            if cut := self._cut(parting, run):
                sentence = "The inputs are in another order: with {one} and {other} swapped, the export is right."
                root, cause = self.torch.modules[""], Note(sentence, one=one, other=other)
                origin = Origin("", root.type, root.source, side_taken_in(cut), cause)
                return Candidate(nodes, "export", "", cut.seen.suspect.outputs, cut, True, origin=origin)
        return None


def _where(parting: Parting) -> tuple[Note, ...]:
    notes, crossing = [], parting.crossing
    if crossing and crossing.stack[-1] != parting.call:
        sentence = "The first tensor that differs is the {side} of {name}."
        notes.append(Note(sentence, side=crossing.side, name=crossing.stack[-1][0]))
    if parting.before:
        sentence = "No value of the export is the output of {names}, which may be fused, wrong or left out."
        notes.append(Note(sentence, names=", ".join(parting.before[:4])))
    return tuple(notes)


def _outside(value: str) -> str:
    return f"{value}_from_pytorch"


def _fed_from_outside(graph: Graph, given: RunValues, outputs: Sequence[str]) -> Graph:
    """The nodes that compute `outputs`, with inputs in place of the `given` values."""
    names = {name: _outside(name) for values in given.values() for name in values}
    fed = (declare(new, None, [values[old] for values in given.values()], "dynamic") for old, new in names.items())
    inputs = [*graph.declared_inputs, *map(with_named_sizes, fed)]
    declared = [graph.declared[name] if name in graph.outputs else ValueInfoProto(name=name) for name in outputs]
    whole = graph.rebuilt([renamed(node, names, {}) for node in graph.nodes.values()], inputs, declared)
    return without_idle_nodes(whole)
