"""The thawed model as a workaround, once it has been shown to be right."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from bisect_ort.kinds.unbatched.apart import Apart
from bisect_ort.kinds.unbatched.frozen import FrozenHealer
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes, in_words
from bisect_ort.method.candidates import nodes_of
from bisect_ort.method.proof import Proof
from bisect_ort.probe import LoadedModel, Problem
from bisect_ort.remedies.fixes import Fix
from bisect_ort.remedies.lines import as_pasted
from bisect_ort.remedies.written import written
from bisect_ort.result import Workaround
from bisect_ort.tensors.store import Feed

_STILL_WRONG = "It is still wrong in some batches: check it with `--reference unbatched`."


def patched_model(proof: Proof, sizes: OpenSizes, loaded: LoadedModel, out: Path) -> Workaround | None:
    """It gives the model's outputs at the size that worked. At the others, a batch gives those of its samples."""
    healer, nodes = proof.healer, nodes_of(proof.kept)
    assert isinstance(healer, FrozenHealer)
    if any(map(healer.is_table, nodes)):
        return None
    # Here values are compared even with --reference none.
    oracle, graph, plain = replace(proof.oracle, alone=False), healer.graph(nodes), healer.traced.problem
    # A metric scores the user's samples, and these are others.
    plain = replace(plain, criterion=plain.criterion.without_metric())
    oracle.step("Trying workarounds")
    fix = Fix("thawed", "", plain.suspect.settings, (lambda _: graph,))
    can_paste = plain.suspect.runner.capabilities.pasting
    as_handed_over = partial(as_pasted, fix, loaded, plain.graph, oracle.store) if can_paste else fix.apply
    apart = replace(plain.reference, settings=fix.settings, graph=graph, view=Apart.of_model(graph, sizes))

    def agrees(problem: Problem) -> bool:
        seen = oracle.compare_at(oracle.observe(as_handed_over(problem)), "whole")
        return not seen.symptoms and len(seen.suspect.outputs) == len(problem.runs)

    def against_samples(feeds: list[Feed]) -> Problem:
        return replace(plain, reference=apart).fed(dict(enumerate(feeds)))

    (worked,), feeds = plain.runs.values(), list(healer.problem.runs.values())
    if not agrees(replace(plain, reference=replace(plain.reference, settings=fix.settings)).fed({0: worked})):
        return None
    if sizes.batch and all(sizes.sizes(feed)[sizes.batch] == 1 for feed in feeds):
        feeds.append(sizes.varied(oracle.store, sizes.resized(oracle.store, worked, {sizes.batch: 2})))
    condition = ""
    if not agrees(against_samples(feeds)):
        # Copies of one sample have nothing to mix, but a size in the wrong place still garbles them.
        copies = sizes.resized(oracle.store, sizes.sample(oracle.store, healer.other, 0), sizes.sizes(healer.other))
        condition, feeds = _STILL_WRONG, [copies]
        if not agrees(against_samples(feeds)):
            return None
    others = "; ".join(dict.fromkeys(in_words(sizes.sizes(feed)) for feed in feeds))
    summary = (
        f"Use a copy of the model that computes these sizes. It gives the same outputs at "
        f"{in_words(sizes.sizes(worked))}, and a batch gives those of its samples at {others}"
    )
    cured = tuple(range(len(proof.culprits)))
    return written(proof, replace(fix, summary=summary, condition=condition), cured, True, out, 1, loaded).workaround
