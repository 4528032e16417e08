"""The export on the suspect, with PyTorch's tensors in place of the results of some modules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bisect_ort.graph.feeding import as_given, computing
from bisect_ort.kinds.export.pairing import Parting
from bisect_ort.method.candidates import Candidate, values_given_by
from bisect_ort.method.proof import Change, Healed, Healer, unchanged
from bisect_ort.probe import Observation, Outcome, Problem, RunValues
from bisect_ort.targets.pytorch import TorchRunner
from bisect_ort.tensors.store import Feed, Value


@dataclass
class ModuleHealer(Healer):
    """The reference of `problem` is PyTorch, and that of `traced` is the CPU, which shows the export's own values."""

    torch: TorchRunner
    untouched: Observation
    # By the nodes of each candidate.
    partings: dict[frozenset[str], Parting] = field(default_factory=dict)
    # PyTorch's tensors by their keys, for each run.
    tensors: dict[int, dict[str, Value]] = field(default_factory=dict)

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        return self._run(candidates, {}, change)

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> Observation | None:
        """A module's results in place would take a trace of the suspect, which has none here."""
        return None if in_place else self._run(kept, values_given_by(tested), unchanged).seen

    def of_pytorch(self, keys: Mapping[str, str], run: int) -> Feed:
        """Its tensor for each value, which `keys` has the key of."""
        known = self.tensors.setdefault(run, {})
        missing = set(keys.values()) - known.keys()
        if missing:
            known |= dict.fromkeys(missing)
            known |= self.torch.forward(self.problem.runs[run], missing).tensors
        return {name: known[key] for name, key in keys.items()}

    def _run(self, candidates: Sequence[Candidate], forced: RunValues, change: Change) -> Healed:
        """A healed module would hide a fault before it, so what it reads is compared like an output."""
        graph, results, inputs = self.problem.graph, dict[str, str](), dict[str, str]()
        for candidate in candidates:
            parting = self.partings[candidate.nodes]
            results |= parting.results
            inputs |= {name: key for name, key in parting.inputs.items() if name in graph.producer}
        given, expected = {}, {}
        for run, outputs in self.untouched.reference.only(self.problem.runs).outputs.items():
            wrong = {name: value for name, value in forced.get(run, {}).items() if name in results}
            given[run] = {**self.of_pytorch(results, run), **wrong}
            expected[run] = {**self.of_pytorch(inputs, run), **outputs}
        computed = [name for name in dict.fromkeys([*graph.outputs, *inputs]) if name not in results]
        outcome = Outcome(None, {run: {} for run in given})
        if computed:
            problem = self._computing(computed, given) if candidates else self.problem.only(given)
            outcome = self.oracle.observe(change(problem), expected=Outcome(None, expected)).suspect
        merged = {run: {**given[run], **outputs} for run, outputs in outcome.outputs.items()}
        suspect = replace(outcome, results={**outcome.results, **merged})
        return Healed(self.oracle.compare(Outcome(None, expected), suspect, self.problem.criterion), outcome.outputs)

    def _computing(self, names: Sequence[str], given: RunValues) -> Problem:
        """The nodes that compute these values from the `given` ones."""
        model = computing(self.problem.graph, names, given.values())
        feeds = {run: model.feed_from({**self.problem.runs[run], **as_given(values)}) for run, values in given.items()}
        return self.problem.of(model, feeds)
