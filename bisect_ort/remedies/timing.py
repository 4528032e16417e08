"""What a fix costs in run time, as far as a few runs can tell."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from bisect_ort.method.proof import Proof
from bisect_ort.probe import Deployment, Session

# A short run is repeated more often, since on a busy machine it may wait longer than it works.
_FEWEST_RUNS, _MOST_RUNS, _SECONDS_OF_RUNS = 3, 30, 0.2
# Times that differ by less than these seconds, or this share, may differ by chance.
_NOISE_SECONDS, _NOISE_SHARE = 1e-3, 0.1


@dataclass(frozen=True)
class Timing:
    """The seconds of one run: of the `baseline`, and with the fix."""

    baseline: Literal["suspect", "reference"] = "suspect"
    before: float | None = None
    after: float | None = None

    @property
    def slowdown(self) -> float | None:
        if not (self.before and self.after) or abs(self.after - self.before) < _NOISE_SECONDS:
            return None
        return self.after / self.before

    def steps_behind(self, rivals: Iterable["Timing"]) -> int:
        """0 for a tie with the fastest, and for what was not timed."""
        if not self.after:
            return 0
        fastest = min(each.after for each in (self, *rivals) if each.after)
        return int((self.after - fastest) / max(_NOISE_SECONDS, _NOISE_SHARE * fastest))


def timed(proof: Proof, changed: Deployment, cures_all: bool) -> Timing:
    """The reference is the baseline where the suspect fails."""
    oracle, problem, runs = proof.oracle, proof.healer.problem, proof.healer.traced.problem.runs
    # The tensors between stages go through files here, which takes longer than in the user's program.
    if not problem.suspect.runner.capabilities.timing or changed.stages or oracle.alone:
        return Timing()
    # A view runs the model several times.
    if problem.reference.view:
        return Timing()
    seen = oracle.observe(problem)
    fitting = int(_SECONDS_OF_RUNS / max(seen.reference.seconds, seen.suspect.seconds, _NOISE_SECONDS))
    session = Session(dict.fromkeys(range(min(max(fitting, _FEWEST_RUNS), _MOST_RUNS)), runs[max(runs)]))

    def seconds(deployment: Deployment) -> float | None:
        outcome = oracle.run(deployment, session)
        return None if outcome.failure else outcome.seconds

    before = None if seen.suspect.failure else seconds(problem.suspect)
    if before is None:
        return Timing("reference", seconds(problem.reference), seconds(changed) if cures_all else None)
    return Timing("suspect", before, seconds(changed))
