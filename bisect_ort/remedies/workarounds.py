"""Ways to ship today, each run on the whole model."""

from collections.abc import Sequence
from pathlib import Path

from bisect_ort.diagnosis.leads import Culprit
from bisect_ort.diagnosis.prove import Proof
from bisect_ort.diagnosis.result import Finding
from bisect_ort.diagnosis.scene import Scene


def with_workarounds(
    scene: Scene, proof: Proof, culprits: Sequence[Culprit], findings: Sequence[Finding], out: Path | None
) -> list[Finding]:
    return list(findings)
