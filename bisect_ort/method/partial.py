"""What is known so far, kept where a search that is cut short can still report it."""

from dataclasses import dataclass, field

from bisect_ort.method.audit import Audit


@dataclass
class Notebook:
    """`audits` are the full traces that were taken. `narrowed` is the smallest set seen to show the current symptom."""

    audits: list[Audit] = field(default_factory=list)
    narrowed: list[str] = field(default_factory=list)
    unproven: set[str] = field(default_factory=set)
    placement: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)
