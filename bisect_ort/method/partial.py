"""What is known so far, kept where a job that is cut short can still report it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from bisect_ort.method.audit import Audit
from bisect_ort.method.own_file import FileFault
from bisect_ort.method.prove import Proof
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, Observation, Problem
from bisect_ort.result import Rate, SideName, Verdict, Workaround
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.inputs import Inputs

# For each side, how it differs in the expected outputs that it gets wrong. None if it gives no outputs.
Misses: TypeAlias = Mapping[SideName, Mapping[str, Difference] | None]


@dataclass(frozen=True)
class Confirmed:
    """The untouched model on both sides."""

    loaded: LoadedModel
    inputs: Inputs
    problem: Problem
    seen: Observation


@dataclass
class PartialResult:
    """Each step fills in its share. `problem` has no runs until the first step is done."""

    loaded: LoadedModel
    problem: Problem
    confirmed: Confirmed | None = None
    file_fault: FileFault | None = None
    misses: Misses = field(default_factory=dict)
    # The setting that gives float32, if the outputs agree with it.
    precise: Variant | None = None
    rate: Rate | None = None
    # The provider that ran each node, and the full traces that were taken.
    placement: dict[str, str] = field(default_factory=dict)
    audits: list[Audit] = field(default_factory=list)
    # The smallest set seen to show the current symptom, and the candidates that await their proof.
    narrowed: list[str] = field(default_factory=list)
    unproven: set[str] = field(default_factory=set)
    proof: Proof | None = None
    # The run in which both sides got the same random values, if there are any.
    shared: Observation | None = None
    verdict: Verdict = "inconclusive"
    reason: str = ""
    # The outputs are within their limit, and pick another token all the same.
    is_near_tie: bool = False
    # How many probes the verdict took.
    probes: int | None = None
    # Those that cure the whole model.
    workarounds: tuple[Workaround, ...] = ()
    warnings: list[str] = field(default_factory=list)

    def adopt(self, confirmed: Confirmed) -> None:
        self.confirmed, self.loaded, self.problem = confirmed, confirmed.loaded, confirmed.problem
        if not self.problem.has_two_models:
            self.placement = dict(confirmed.seen.suspect.placement or {})

    def warn(self, template: str, /, **facts: object) -> None:
        note = Note(template, **facts)
        if note not in self.warnings:
            self.warnings.append(note)
