"""A finding's repro folder."""

from pathlib import Path

from bisect_ort.diagnosis.leads import Culprit
from bisect_ort.diagnosis.result import Finding


def with_repro(culprit: Culprit, finding: Finding, number: int, out: Path, *, quick: bool, private: bool) -> Finding:
    return finding
