"""What the steps of the method arrive at. Each is announced as an event, so that a job that is cut short has it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from bisect_ort.method.audit import Audit
from bisect_ort.method.own_file import FileFault
from bisect_ort.method.proof import Proof
from bisect_ort.method.side_by_side import SideBySide
from bisect_ort.probe import LoadedModel, Observation, Problem
from bisect_ort.probe.events import Event
from bisect_ort.result import Finding, Rate, SideName, Verdict, Workaround
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.inputs import Inputs

# For each side, how it differs in the expected outputs that it gets wrong. None if it gives no outputs.
Misses: TypeAlias = Mapping[SideName, Mapping[str, Difference] | None]


@dataclass(frozen=True)
class Confirmed(Event):
    """The untouched model on both sides."""

    loaded: LoadedModel
    inputs: Inputs
    problem: Problem
    seen: Observation
    # Where tokens are generated.
    texts: SideBySide | None = None

    @property
    def together(self) -> Observation:
        """With the earlier models of each side, where a decoder has any."""
        return self.texts.seen if self.texts else self.seen


@dataclass(frozen=True)
class Audited(Event):
    """A full trace of both sides was taken."""

    audit: Audit


@dataclass(frozen=True)
class Examination(Event):
    """The verdict, and what it rests on."""

    verdict: Verdict = "inconclusive"
    reason: str = ""
    proof: Proof | None = None
    file_fault: FileFault | None = None
    # How often the symptom shows, if it comes and goes.
    rate: Rate | None = None
    # The setting that gives float32, if the outputs agree with it.
    precise: Variant | None = None
    # The run in which both sides got the same random values, if there are any.
    shared: Observation | None = None
    # The outputs are within their limit, and pick another token all the same.
    is_near_tie: bool = False
    # How many probes the verdict took.
    probes: int | None = None


@dataclass(frozen=True)
class Found(Event):
    """The findings as they stand, and the workarounds that cure the whole model."""

    findings: tuple[Finding, ...]
    workarounds: tuple[Workaround, ...] = ()
