"""What is known so far, kept where a job that is cut short can still report it."""

from collections.abc import Collection, Iterable

from bisect_ort.method.audit import Audit
from bisect_ort.method.events import Audited, Confirmed, Examination, Found
from bisect_ort.probe import LoadedModel, Problem
from bisect_ort.probe.events import Event, Narrowed, Placed, Suspected, Warned


class PartialResult:
    """Only `take` writes to it. `problem` has no runs until the first step is done."""

    def __init__(self, loaded: LoadedModel, problem: Problem, warnings: Iterable[str] = ()) -> None:
        self.loaded, self.problem, self.warnings = loaded, problem, list(warnings)
        self.confirmed: Confirmed | None = None
        self.examination, self.found = Examination(), Found(())
        # What a search has shown, which holds only for the sides and the settings that were confirmed.
        self.audits: list[Audit] = []
        self.placement: dict[str, str] = {}
        self.narrowed: Collection[str] = ()
        self.unproven: set[str] = set()

    def take(self, event: Event) -> None:
        match event:
            case Confirmed():
                self.confirmed, self.loaded, self.problem = event, event.loaded, event.problem
                self.audits, self.placement, self.narrowed, self.unproven = [], {}, (), set()
                # A second model has other nodes.
                if not event.problem.has_two_models:
                    self.placement = dict(event.seen.suspect.placement or {})
            case Audited():
                self.audits.append(event.audit)
            case Placed():
                self.placement = {**event.providers, **self.placement}
            case Narrowed():
                self.narrowed = event.nodes
            case Suspected():
                self.unproven.update(event.nodes)
            case Examination():
                self.examination = event
            case Found():
                self.found = event
            case Warned() if event.note not in self.warnings:
                self.warnings.append(event.note)
