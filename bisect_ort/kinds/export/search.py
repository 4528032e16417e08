"""Finding the call of a module where an export first parts from PyTorch, and then the next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Self

from bisect_ort.kinds.export.causes import Causes
from bisect_ort.kinds.export.healer import ModuleHealer
from bisect_ort.kinds.export.inside import first_to_differ
from bisect_ort.kinds.export.pairing import ModulePairing, Parting
from bisect_ort.kinds.nodes.rounds import Located, Searcher
from bisect_ort.kinds.nodes.search import search_nodes
from bisect_ort.kinds.nodes.third_opinion import side_taken_in
from bisect_ort.method.candidates import Blamed, Candidate, Cleared, Culprit, Inside
from bisect_ort.method.proof import NothingToExplain, Unexplained
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, CutSpec, Deployment, Observation, Outcome, Problem, Symptom, TracedModel
from bisect_ort.result import SideTaken
from bisect_ort.targets.referee import RefereeRunner
from bisect_ort.targets.target import Settings
from bisect_ort.tensors.store import describe

_MOST_PARTINGS = 24


@dataclass(frozen=True)
class Origin:
    """The PyTorch module that some nodes were exported from, the side that onnx.reference takes, and the `cause`.

    The `leading` nodes are those that differ, as far as a run tells them from the rest.
    """

    name: str
    type: str
    source: str | None
    side_taken: SideTaken
    cause: Note | None
    leading: tuple[str, ...] = ()


@dataclass
class ModuleSearcher(ModuleHealer, Searcher):
    # By the nodes of each candidate that the export is blamed for.
    origins: dict[frozenset[str], Origin] = field(default_factory=dict)
    # By the nodes of each part that quantization may explain.
    quantized: dict[frozenset[str], tuple[str, CutResult]] = field(default_factory=dict)
    _pairings: dict[int, ModulePairing] = field(default_factory=dict)

    def on_runs(self, problem: Problem, only_to_heal: Sequence[Candidate] | None = None) -> Self:
        traced = TracedModel(self.oracle, replace(self.traced.problem, session=problem.session))
        return replace(self, problem=problem, traced=traced)

    def locate(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], refuted: Collection[str]
    ) -> Located:
        run = min(self.untouched.reference.outputs) if symptom.run is None else symptom.run
        self.oracle.step("Pairing modules with nodes")
        if run not in self._pairings:
            self._pair(run)
            swapped = None if healed else self._swapped_inputs(run)
            if swapped:
                return [swapped]
        found: list[Candidate] = []
        while len(self.partings) - len(self.quantized) < _MOST_PARTINGS:
            parting = self._pairings[run].next_parting()
            if parting is None:
                return found or (Unexplained() if seen.criterion.strictness == "whole" else NothingToExplain())
            cut = self._cut(parting, run)
            if cut and parting.nodes not in self.partings:
                self.partings[parting.nodes] = parting
                found.append(self._candidate(parting, cut, symptom))
                if isinstance(found[-1], Blamed):
                    return found
        return found or Unexplained()

    def _pair(self, run: int) -> None:
        forward, outputs = self.torch.forward(self.problem.runs[run]), self.untouched.reference.outputs[run]
        self.tensors.setdefault(run, {}).update(forward.tensors)
        self._pairings[run] = ModulePairing(self.traced, run, forward, outputs)

    def _cut(self, parting: Parting, run: int) -> CutResult | None:
        """The nodes on the suspect, given PyTorch's tensors. None unless they go wrong."""
        if not parting.nodes:
            return None
        spec = CutSpec(parting.nodes, (run,), {run: parting.given}, exposed=frozenset(parting.results))
        problem, expected = self.traced.problem_of(spec), self.of_pytorch(parting.results, run)
        reference = Deployment(self.torch, self.torch.recalling(expected), problem.graph)
        problem = replace(problem, reference=reference)
        seen = self.oracle.observe(problem, expected=Outcome(None, {run: expected}))
        return CutResult(self.traced, spec, problem, seen, seen.symptoms[0]) if seen.symptoms else None

    def _candidate(self, parting: Parting, cut: CutResult, symptom: Symptom) -> Candidate:
        (run,), name = cut.spec.runs, parting.call[0]
        quantized = self._pairings[run].quantized
        if quantized & parting.nodes and not cut.symptom.failure:
            return self._as_quantized(parting, cut)
        module, side = self.torch.modules[name], side_taken_in(cut)
        signature = cut.symptom.signature and (symptom.signature or cut.symptom.signature)
        found = Blamed(parting.nodes, "export", cut, name, cut.seen.suspect.outputs, signature, is_bisected=True)
        causes = Causes(self.torch, parting, cut, self.problem.runs[run])
        # onnx.reference gives some operators their newest meaning at any opset, and would then side with PyTorch.
        cause = None if cut.symptom.failure else causes.old_opset()
        if cause and side == "reference":
            side = "unavailable"
        of_runtime = self._faults_of_the_runtime(cut, name or module.type) if side == "reference" else ()
        if of_runtime:
            return replace(found, charge="fault", inside=Inside(of_runtime, explains_all=True))
        self.oracle.step("Looking for the cause")
        cause = cause or causes.first()
        # Values that are only near may be paired wrongly, which would make sound nodes differ.
        if quantized and not (cause or cut.symptom.failure):
            return self._as_quantized(parting, cut)
        leading = cause.nodes if cause else ()
        leading = leading or first_to_differ(self.torch, parting, cut, self.problem.runs[run])
        note = cause.note if cause else None
        self.origins[parting.nodes] = Origin(name, module.type, module.source, side, note, leading)
        return replace(found, notes=_where(parting))

    def _as_quantized(self, parting: Parting, cut: CutResult) -> Cleared:
        self.quantized[parting.nodes] = parting.call[0], cut
        return Cleared(parting.nodes, "quantized")

    def _faults_of_the_runtime(self, cut: CutResult, module: str) -> tuple[Culprit, ...]:
        """By the usual search, with onnx.reference for a reference."""
        oracle, runner = self.oracle, RefereeRunner(self.oracle.referee)
        oracle.references.add(runner)
        problem = replace(cut.problem, reference=Deployment(runner, Settings("disable"), cut.problem.graph))
        proof = search_nodes(oracle, problem, oracle.observe(problem), model_runs=not self.untouched.suspect.failure)
        sentence = "These nodes are part of the module {name}. onnx.reference gets PyTorch's values from them."
        return tuple(replace(each, notes=(Note(sentence, name=module), *each.notes)) for each in proof.culprits)

    def _swapped_inputs(self, run: int) -> Blamed | None:
        """If two inputs change places, the export may be right."""
        feed, on_cpu = self.problem.runs[run], self.traced.problem
        for one, other in combinations(self.problem.graph.inputs, 2):
            if describe(feed[one]) != describe(feed[other]) or feed[one] == feed[other]:
                continue
            swapped = on_cpu.fed({run: {**feed, one: feed[other], other: feed[one]}})
            outcome = self.oracle.run(swapped.reference, swapped.session)
            if self.oracle.compare(self.untouched.reference, outcome, on_cpu.criterion.at("slices")).symptoms:
                continue
            cut = self._cut(self._parting_at_inputs([one, other], swapped), run)
            if cut:
                sentence = "The inputs are in another order: with {one} and {other} swapped, the export is right."
                root, cause = self.torch.modules[""], Note(sentence, one=one, other=other)
                self.origins[cut.spec.nodes] = Origin("", root.type, root.source, side_taken_in(cut), cause)
                return Blamed(cut.spec.nodes, "export", cut, "", cut.seen.suspect.outputs, is_bisected=True)
        return None

    def _parting_at_inputs(self, inputs: list[str], swapped: Problem) -> Parting:
        """The nodes that read them, whose right results are those that they have with the inputs `swapped`."""
        graph, (run,) = self.problem.graph, swapped.runs
        nodes = frozenset(node for name in inputs for node in graph.readers.get(name, ()))
        right = TracedModel(self.oracle, swapped).trace.values[run]
        keys = {name: f"swapped {name}" for name in graph.results(nodes) if name in right}
        self.tensors[run] |= {key: right[name] for name, key in keys.items()}
        self.partings[nodes] = Parting(("", 0), nodes, {}, keys, {}, None, ())
        return self.partings[nodes]


def _where(parting: Parting) -> tuple[Note, ...]:
    notes, crossing = [], parting.crossing
    if crossing and crossing.stack[-1] != parting.call:
        sentence = "The first tensor that differs is the {side} of {name}."
        notes.append(Note(sentence, side=crossing.side, name=crossing.stack[-1][0]))
    if parting.before:
        sentence = "No value of the export is the output of {names}, which may be fused, wrong or left out."
        notes.append(Note(sentence, names=", ".join(parting.before[:4])))
    return tuple(notes)
