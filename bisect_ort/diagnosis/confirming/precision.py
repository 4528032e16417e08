"""Whether a narrow format that the suspect computes in by an option, such as TF32, is the whole difference."""

from dataclasses import replace

from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Observation, Problem


def at_full_precision(oracle: Oracle, problem: Problem, seen: Observation) -> str | None:
    """A sentence, if the outputs exceed the limit of float32 and the suspect can be made to compute in it."""
    suspect, strict = problem.suspect, problem.tolerance.limit("model", narrow=False)
    if suspect.precision == "float32" or all(d.agrees and d.error <= strict.rtol for d in seen.differences.values()):
        return None
    for variant in suspect.runner.variants(suspect.settings, {}):
        precise = replace(suspect, settings=variant.settings)
        if precise.precision == "float32":
            if oracle.observe(replace(problem, suspect=precise)).symptoms:
                return (
                    f"With {variant.summary}, the outputs still differ by more than float32 explains. "
                    "Run with that setting to search at the stricter limit."
                )
            return f"With {variant.summary}, every output agrees: {suspect.precision} is the whole difference."
    return None
