"""`--reference unbatched`, and the frozen sizes that `--reference none` finds too."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.kinds.findings import culprits_of, finding_of
from bisect_ort.kinds.nodes.kind import NodesKind
from bisect_ort.kinds.unbatched.apart import Apart
from bisect_ort.kinds.unbatched.frozen import FrozenHealer, failing_runs, find_frozen
from bisect_ort.kinds.unbatched.mixing import MixingHealer, MixingSearch
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes, in_words
from bisect_ort.kinds.unbatched.patched import patched_model
from bisect_ort.kinds.unbatched.traced_batch import TracedBatch
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.events import Confirmed, Found
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.kind import Wanted, optional_step
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import NothingToExplain, SearchResult, Unexplained
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, Oracle, Problem
from bisect_ort.result import Diagnosis
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.inputs.sizes import Size
from bisect_ort.tensors.store import Store

_FAILS = (
    "At {sizes} the batch or one of its samples fails, and no constant was found that freezes a size. "
    "`--reference none` finds the node that fails on an input."
)
_NO_PLACE = "The samples have no place of their own in the output {name}, so it can't be compared."
_KEEPS_PADDING = (
    "The padding that {mask} marks was not examined. To take it off, it must be the first mask, hold 0 and 1, and "
    "have the shape [batch, length] with an open length that another input shares."
)
_ONE_SAMPLE = "The input holds one sample and no padding that can be taken off. Give a batch."
_RANDOM = "The model draws random values, so a sample differs from one run to the next."
_NOT_FOUND = "No node was shown to mix the samples. The optimizer may do it: try `--suspect-level disable`."


class FrozenKind(NodesKind):
    """With no reference. The search among nodes takes over unless a frozen size explains a failure."""

    def __init__(self, original: LoadedModel) -> None:
        super().__init__(original)
        self._open = OpenSizes.of(original.graph)
        self._frozen: FrozenHealer | None = None

    def prepare(self, oracle: Oracle, confirmed: Confirmed) -> Confirmed:
        """The sizes that show a frozen one join the runs, so that the proof and the report cover them."""
        problem, inputs, self._frozen = confirmed.problem, confirmed.inputs, None
        if self._may_be_frozen(oracle, confirmed):
            self._frozen = find_frozen(oracle, problem, confirmed.seen, self._open)
        if self._frozen is None:
            return confirmed
        feeds = list(problem.runs.values())
        sources = [inputs.sources[min(run, len(inputs.sources) - 1)] for run in problem.runs]
        for feed in (*self._frozen.traced.problem.runs.values(), self._frozen.other):
            if self._open.sizes(feed) not in map(self._open.sizes, feeds):
                feeds.append(feed)
                sources.append(f"resized to {in_words(self._open.sizes(feed))}")
        problem = self._frozen.problem = self._frozen.problem.fed(dict(enumerate(feeds)))
        return Confirmed(confirmed.loaded, Inputs(tuple(feeds), tuple(sources), ()), problem, oracle.observe(problem))

    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        if self._frozen is None:
            return super().search(oracle, confirmed)
        return self._frozen.proof()

    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        proof, labels = partial.examination.proof, partial.loaded.labels
        if self._frozen is None or proof is None or partial.confirmed is None:
            return super().follow_up(oracle, partial, wanted)
        findings = []
        for culprit in culprits_of(proof, labels):
            cause = self._of_frozen(self._frozen, culprit, partial.confirmed)
            findings.append(replace(finding_of(culprit, labels), failure=None, tensors=(), cause=cause))
        oracle.progress(Found(tuple(findings)))
        if findings and wanted.out and not wanted.quick:
            with optional_step("Trying workarounds", oracle):
                patched = patched_model(proof, self._open, partial.loaded, wanted.out)
                if patched:
                    findings = [replace(finding, workarounds=(patched,)) for finding in findings]
                    oracle.progress(Found(tuple(findings), () if patched.condition else (patched,)))

    def _may_be_frozen(self, oracle: Oracle, confirmed: Confirmed) -> bool:
        """A frozen size fails with the optimizations off too."""
        problem, symptom = confirmed.problem, confirmed.seen.symptoms[0]
        if symptom.run is None or symptom.kind != "run-error" or not self._open.sizes(problem.runs[symptom.run]):
            return False
        return oracle.run(problem.reference, problem.session.only([symptom.run])).failure is not None

    def _of_frozen(self, healer: FrozenHealer, culprit: Culprit, confirmed: Confirmed) -> Note:
        (node,), seen = culprit.cut.spec.nodes, confirmed.seen
        outcomes: dict[str, dict[str, None]] = {"runs": {}, "fails": {}, "is wrong": {}}
        for run, feed in confirmed.problem.runs.items():
            outcome = "fails" if run not in seen.suspect.outputs else "is wrong" if seen.wrong(run) else "runs"
            outcomes[outcome][in_words(self._open.sizes(feed))] = None
        told = " ".join(f"It {outcome} at {'; '.join(sizes)}." for outcome, sizes in outcomes.items() if sizes)
        what = "A table that it reads has a fixed size" if healer.is_table(node) else "A constant fixes a size"
        return Note("{what}, which the model declares open. {told}", what=what, told=told.replace("It", "The model", 1))


class UnbatchedKind(FrozenKind):
    # Padding stands on the right, since few models are meant to take it on the left.
    sizes = (Size(2, 64, 8, ("none", "right")), Size(3, 96, 21, ("right", "none")), Size(4, 224, 48, ("right", "none")))

    def __init__(self, original: LoadedModel, inputs: Inputs | None, store: Store) -> None:
        super().__init__(original)
        batch = self._open.batch
        if not (batch or self._open.mask):
            raise BisectError("The model's inputs declare no open batch size, so it has no samples to take apart.")
        if inputs and not all(self._open.real(store, feed).any() for feed in inputs.feeds):
            raise BisectError("A batch is empty, or all padding. Give one that holds some real positions.")
        if batch and "batch" not in batch.lower():
            self.notes += (Note("The open size {name} was taken for the batch.", name=batch),)

    def problem(self, one_model: Problem) -> Problem:
        return replace(
            one_model, reference=replace(one_model.reference, view=Apart.of_model(one_model.graph, self._open))
        )

    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        if self._frozen:
            return self._frozen.proof()
        problem, seen, failing = confirmed.problem, confirmed.seen, failing_runs(confirmed.seen)
        runs = {run: feed for run, feed in problem.runs.items() if run not in failing and seen.wrong(run)}
        batches = {run: TracedBatch(oracle, problem, self._open, run, feed) for run, feed in runs.items()}
        if batches:
            oracle.step("Tracing")
            traced = batches[min(batches)].traced
            if random_nodes(traced, problem.graph.nodes):
                return Unexplained(Note(_RANDOM))
            proof = MixingSearch(MixingHealer(problem, traced, batches, seen)).proof()
            if proof and (proof.culprits or proof.complete):
                return proof
        if failing:
            feed = problem.runs[min(run or 0 for run in failing)]
            return Unexplained(Note(_FAILS, sizes=in_words(self._open.sizes(feed))))
        for (run, name), difference in seen.differences.items():
            if difference.mismatch == "shape" and isinstance(seen.reference.outputs[run][name], tuple):
                return Unexplained(Note(_NO_PLACE, name=name))
        return Unexplained(Note(_NOT_FOUND)) if oracle.compare_at(seen, "slices").symptoms else NothingToExplain()

    def left_out(self, oracle: Oracle, confirmed: Confirmed) -> Note | None:
        feeds = confirmed.problem.runs.values()
        for feed in feeds:
            for mask in self._open.masks_that_stay(oracle.store, feed):
                return Note(_KEEPS_PADDING, mask=mask)
        masks = [self._open.real(oracle.store, feed) for feed in feeds]
        return Note(_ONE_SAMPLE) if all(len(real) == 1 and real.all() for real in masks) else None

    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        proof, labels = partial.examination.proof, partial.loaded.labels
        if self._frozen:
            super().follow_up(oracle, partial, wanted)
        elif proof and isinstance(proof.healer, MixingHealer):
            culprits = culprits_of(proof, labels)
            findings = [finding_of(culprit, labels) for culprit in culprits]
            oracle.progress(Found(tuple(findings)))
            oracle.step("Explaining")
            for number, culprit in enumerate(culprits):
                findings[number] = replace(findings[number], cause=proof.healer.cause(culprit.cut))
                oracle.progress(Found(tuple(findings)))

    def describe(self, diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
        return replace(diagnosis, unbatched=True)

    def _may_be_frozen(self, oracle: Oracle, confirmed: Confirmed) -> bool:
        return not confirmed.seen.suspect.load_failure
