"""Constants that fix a size which the model declares open: finding a size that works, and the proof."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import array_in
from bisect_ort.kinds.unbatched.follow import SIZES_AT, Follower
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes
from bisect_ort.kinds.unbatched.thaw import Place, thawed
from bisect_ort.method.candidates import Blamed, Candidate, nodes_of
from bisect_ort.method.effects import effect, signatures_in, symptoms_in
from bisect_ort.method.proof import Change, Healed, Healer, Proof, unchanged
from bisect_ort.method.prove import prove
from bisect_ort.probe import CutResult, CutSpec, Observation, Oracle, Problem, Session, TracedModel
from bisect_ort.tensors.store import Feed, Tensor

# A size may run by chance, as twice the frozen length does behind a -1, so several are followed.
_MOST_SIZES_THAT_WORK = 3
_MOST_TRIED, _MOST_BATCH_SIZES, _RUNS_OF_A_SESSION = 96, 4, 4
_LARGEST_SIZE, _MOST_VALUES = 4096, 1 << 22


@dataclass
class FrozenHealer(Healer):
    """The suspect runs a copy with some `places` thawed. `traced` has one run, at a size that works."""

    places: Sequence[Place]
    open_outputs: Mapping[str, list[int]]
    # The feed with which they were found, at another size.
    other: Feed

    def graph(self, nodes: frozenset[str] | None = None) -> Graph:
        places = [place for place in self.places if nodes is None or place.node in nodes]
        return thawed(self.traced.graph, places, self.open_outputs) if places else self.traced.graph

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        return Healed.of(self.oracle.observe(change(self.problem.with_suspect(graph=self.graph(nodes_of(candidates))))))

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> None:
        """Values of a wrong shape can't be fed in."""

    def is_table(self, node: str) -> bool:
        return any(place.is_table for place in self.places if place.node == node)

    def proof(self) -> Proof:
        """A place is blamed if the model has a symptom with all the others thawed."""
        nodes = frozenset(place.node for place in self.places)
        healed, blamed = self.oracle.observe(self.problem.with_suspect(graph=self.graph())), []
        for node in self.traced.graph.ordered(nodes):
            problem = self.problem.with_suspect(graph=self.graph(nodes - {node}))
            seen = self.oracle.observe(problem)
            if effect(self.oracle, seen, healed, "whole") == "gone":
                continue
            symptom = next((each for each in seen.symptoms if each not in healed.symptoms), seen.symptoms[0])
            run = symptom.run or 0
            cut = CutResult(self.traced, CutSpec(frozenset([node]), (run,)), problem.only([run]), seen, symptom)
            blamed.append(Blamed(cut.spec.nodes, "frozen-size", cut, self.is_table(node)))
        # The model may fail elsewhere with a whole group frozen than with one node of it.
        candidates = []
        for each in blamed:
            seen = self.heal([other for other in blamed if other.group_key != each.group_key]).seen
            candidates.append(replace(each, signature=min(signatures_in(seen) - signatures_in(healed), default=None)))
        return prove(self, candidates, "whole")


def find_frozen(oracle: Oracle, problem: Problem, seen: Observation, sizes: OpenSizes) -> FrozenHealer | None:
    """None unless thawing removes a symptom that was `seen`. Places that can be patched are preferred to tables."""
    oracle.step("Trying other sizes")
    wrong = problem.runs[min(run or 0 for run in failing_runs(seen) or {seen.symptoms[0].run})]
    fails, with_tables = bool(failing_runs(seen)), None
    for worked in itertools.islice(
        _working(oracle, problem, sizes, wrong, fails), _MOST_SIZES_THAT_WORK if fails else 1
    ):
        traced = TracedModel(oracle, problem.of(problem.graph, {-1: worked}))
        for feed in _other_sizes(oracle, sizes, worked, wrong):
            follower = Follower(traced, sizes, feed)
            places = follower.places()
            if places == []:
                break
            healer = places and _curing(FrozenHealer(problem, traced, places, follower.open_outputs(), feed), seen)
            if healer and not any(place.is_table for place in healer.places):
                return healer
            with_tables = with_tables or healer or None
    return with_tables


def _curing(healer: FrozenHealer, before: Observation) -> FrozenHealer | None:
    """From here on the reference is the thawed model, since a sample alone may fail in the frozen one."""
    oracle, problem, graph = healer.oracle, healer.problem, healer.graph()
    problem = replace(problem, reference=replace(problem.reference, file=oracle.file_of(graph)))
    after = oracle.observe(problem.with_suspect(graph=graph))
    if failing_runs(before):
        cures = failing_runs(after) < failing_runs(before)
    else:
        cures = not failing_runs(after) and symptoms_in(after) < symptoms_in(before)
    return replace(healer, problem=problem) if cures else None


def failing_runs(seen: Observation) -> set[int | None]:
    """Those in which the batch fails, or one of its samples."""
    alone = {run for run, outputs in seen.reference.outputs.items() if outputs and not any(outputs.values())}
    return alone | {symptom.run for symptom in seen.symptoms if symptom.failure}


def _working(oracle: Oracle, problem: Problem, sizes: OpenSizes, wrong: Feed, fails: bool) -> Iterator[Feed]:
    """Feeds on which the model runs. Those that take only one sample are the likeliest."""
    own, numbers = sizes.sizes(wrong), _numbers_in(oracle, problem.graph) if fails else []
    largest = max(value.size for value in wrong.values() if isinstance(value, Tensor))
    batches = [1, own.get(sizes.batch or "", 1), *numbers[:_MOST_BATCH_SIZES]]
    shapes = [own, *map(sizes.sizes, problem.runs.values()), *(dict.fromkeys(own, number) for number in numbers)]
    worth_trying: list[dict[str, int]] = []
    for batch, shape in itertools.product(batches, shapes):
        wanted = {name: batch if name == sizes.batch else shape.get(name, own[name]) for name in own}
        growth = math.prod(size / max(own[name], 1) for name, size in wanted.items())
        if wanted not in worth_trying and (growth <= 1 or largest * growth <= _MOST_VALUES):
            worth_trying.append(wanted)
    for start in range(0, min(len(worth_trying), _MOST_TRIED), _RUNS_OF_A_SESSION):
        feeds = [sizes.resized(oracle.store, wrong, each) for each in worth_trying[start : start + _RUNS_OF_A_SESSION]]
        outcome = oracle.run(problem.reference.of(problem.graph), Session(dict(enumerate(feeds))))
        yield from (feeds[number] for number in outcome.outputs)


def _numbers_in(oracle: Oracle, graph: Graph) -> list[int]:
    """Those of the constants that make up sizes, and the sizes of constants that are added or joined to data."""
    numbers: set[int] = set()
    for name, node in graph.nodes.items():
        is_about_sizes = node.op_type in (*SIZES_AT, "Cast", "Concat", "Unsqueeze")
        for value in graph.reads[name]:
            stored = graph.constant(value)
            if stored is not None and node.op_type not in ("Conv", "Gemm", "MatMul") and len(stored.dims) > 1:
                numbers.update(stored.dims)
            elif stored is not None and is_about_sizes and max(stored.dims, default=0) <= 8:
                array = array_in(graph, {}, oracle.store, value)
                if array is not None and array.dtype.kind in "iuf":
                    numbers.update(int(each) for each in array.ravel() if 1 < each <= _LARGEST_SIZE)
    return sorted(number for number in numbers if 1 < number <= _LARGEST_SIZE)


def _other_sizes(oracle: Oracle, sizes: OpenSizes, worked: Feed, wrong: Feed) -> Iterator[Feed]:
    """Each size changes by a ratio of its own. Smaller ones come first, since a model may have a greatest length."""
    works = sizes.sizes(worked)
    batch = {name: next(n for n in (3, 5, 7, 11) if works[name] % n) for name in works if name == sizes.batch}
    others = [name for name in works if name not in batch]
    smaller = {name: works[name] >> number or works[name] for number, name in enumerate(others, 1)}
    tried = [works]
    for wanted in (smaller | batch, sizes.sizes(wrong) | batch, works | batch, sizes.sizes(wrong)):
        if wanted not in tried:
            tried.append(wanted)
            yield sizes.varied(oracle.store, sizes.resized(oracle.store, wrong, wanted))
