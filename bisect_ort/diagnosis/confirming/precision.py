"""The suspect in float32, where an option lets it compute in a narrower format such as TF32."""

from dataclasses import replace

from bisect_ort.diagnosis.confirming.confirm import Confirmed
from bisect_ort.diagnosis.probing.criterion import Criterion
from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.targets.target import Variant


def at_full_precision(oracle: Oracle, confirmed: Confirmed) -> tuple[Variant, Confirmed] | None:
    """None unless the outputs exceed the limit of float32, and the suspect can be made to compute in it."""
    problem, seen = confirmed.problem, confirmed.seen
    suspect = problem.suspect
    if suspect.precision == "float32" or problem.counterpart or seen.suspect.failure:
        return None
    strict = Criterion.of_model(problem.graph, problem.criterion.tolerance, problem.reference.precision)
    if not oracle.judge(seen.reference, seen.suspect, strict).symptoms:
        return None
    for variant in suspect.runner.variants(suspect.settings, {}):
        precise = replace(problem, suspect=replace(suspect, settings=variant.settings), criterion=strict)
        if precise.suspect.precision != "float32":
            continue
        try:
            seen = oracle.observe(precise)
        except ConnectionLost:
            raise
        except BisectError:
            # The provider does not start with this setting.
            continue
        if not seen.suspect.failure:
            return variant, replace(confirmed, problem=precise, seen=seen)
    return None
