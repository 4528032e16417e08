"""The first step: run the untouched model on both sides, and make sure that the comparison means something."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, TensorProto, helper

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.graph import Graph
from bisect_ort.method.partial import Notebook
from bisect_ort.probe.criterion import Criterion
from bisect_ort.probe.loaded_model import LoadedModel
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Observation, Outcome, Problem
from bisect_ort.probe.traced_model import TracedModel
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target, Variant
from bisect_ort.tensors.inputs import Inputs

# The second wording is that of a session whose provider has memory of its own.
_NO_KERNEL = re.compile(r"(?:Could not find an implementation|Provider type) for (\w+)")


@dataclass(frozen=True)
class Confirmed:
    loaded: LoadedModel
    inputs: Inputs
    problem: Problem
    seen: Observation


def confirm(
    oracle: Oracle, loaded: LoadedModel, blank: Problem, attempts: Iterable[Inputs], notebook: Notebook
) -> Confirmed:
    """Tries each of the `attempts` until one shows a symptom. `blank` is the problem without its runs."""
    oracle.step("Confirming", 1)
    tried: list[Confirmed] = []
    refused = None
    for inputs in attempts:
        # A single input runs twice, since some faults show only from the second run on.
        problem = replace(blank, runs=dict(enumerate(inputs.feeds * 2 if len(inputs.feeds) == 1 else inputs.feeds)))
        found = Confirmed(loaded, inputs, problem, _observe(oracle, problem, notebook))
        if not found.seen.reference.outputs:
            refused = refused or found
            if found.seen.reference.load_failure:
                break
            continue
        tried.append(found)
        if oracle.compare_at(found.seen, "whole").symptoms:
            break
    if not tried:
        assert refused
        raise _reference_fails(oracle, refused)
    found = tried[-1]
    if not oracle.compare_at(found.seen, "whole").symptoms:
        found = max(reversed(tried), key=lambda each: max(map(each.seen.severity, each.problem.runs)))
        for other in tried:
            for note in other.inputs.notes:
                notebook.warn(note)
    _check_suspect(oracle, found)
    oracle.resume()
    for note in found.inputs.notes:
        notebook.warn(note)
    for run, result in found.seen.reference.results.items():
        if isinstance(result, Failure):
            notebook.warn(f"Run {run + 1} is not compared, since the reference fails on it: {result.trimmed().message}")
    return _inlined(oracle, _without_idle_repeat(oracle, found))


def _observe(oracle: Oracle, problem: Problem, notebook: Notebook) -> Observation:
    seen = oracle.observe(problem)
    while (missing := _missing_kernel(seen.reference)) and missing not in oracle.widened:
        oracle.widened |= {missing}
        seen = oracle.observe(problem)
    if _missing_kernel(seen.suspect) in oracle.widened:
        # What both sides lack is no fault of the suspect.
        oracle.widened = frozenset()
        return oracle.observe(problem)
    if oracle.widened and not seen.reference.load_failure:
        operators = ", ".join(sorted(oracle.widened))
        notebook.warn(f"The reference has no kernel for {operators} in the model's type, so it used a wider type.")
    return seen


def _missing_kernel(outcome: Outcome) -> str | None:
    found = outcome.load_failure and _NO_KERNEL.search(outcome.load_failure.message)
    return found[1] if found else None


def _reference_fails(oracle: Oracle, found: Confirmed) -> BisectError:
    problem, failure = found.problem, found.seen.reference.failure
    assert failure
    _check_trivial_model(oracle, problem.reference, problem.graph, failure, "reference")
    oracle.step("Finding where the reference fails")
    failures = TracedModel(oracle, problem.only([0])).trace.failures
    node = next((found.loaded.labels[name] for name in problem.graph.ordered(failures)), None)
    place = f" at {node.title} ({node.op_type})" if node else ""
    if _NO_KERNEL.search(failure.message) or "is not a registered function/op" in failure.message:
        advice = "It lacks this operator or type: name another --reference, or the model's custom operator library."
    elif failure.phase == "load":
        advice = "The model is the likely cause: check it with onnx.checker, or export it again."
    else:
        advice = "The model or the input is the likely cause: check the values and shapes of --input or --shape."
    if found.seen.suspect.failure:
        return BisectError(f"The reference fails too{place}: {failure.trimmed().message}\n{advice}")
    return BisectError(
        f"The reference fails{place}: {failure.trimmed().message}\n"
        f"The suspect runs, but there is nothing to compare its outputs with. {advice}"
    )


def _check_suspect(oracle: Oracle, found: Confirmed) -> None:
    suspect, outcome = found.problem.suspect, found.seen.suspect
    failure = next((symptom.failure for symptom in found.seen.symptoms if symptom.failure), outcome.load_failure)
    if failure:
        _check_trivial_model(oracle, suspect, (found.problem.counterpart or found.problem).graph, failure, "suspect")
    elif outcome.placement and not outcome.failure and suspect.runtime.provider not in outcome.placement.values():
        raise BisectError(
            f"{suspect.runtime.label} took no node of this model, so there is nothing to compare. "
            "It may lack these operators, their types or their opset: try a newer release, or another opset."
        )


def _check_trivial_model(oracle: Oracle, target: Target, graph: Graph, failure: Failure, side: str) -> None:
    """If a trivial model with the same versions fails alike, every cut would, and the search would blame any node."""
    model = ModelProto(ir_version=graph.proto.ir_version, opset_import=graph.proto.opset_import)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in ("x0", "y0"))
    model.graph.CopyFrom(
        helper.make_graph([helper.make_node("Add", ["x0", "x0"], ["y0"], "add0")], "trivial", [x], [y])
    )
    if not graph.opset:
        return
    feed = {"x0": oracle.store.put(np.array([1, 2], np.float32))}
    trivial = oracle.execute(target, Graph(model), {0: feed}).failure
    if not trivial or trivial.signature(oracle.names) != failure.signature(oracle.names):
        return
    runtime, message = f"{target.runtime.package} {target.runtime.release}, the {side},", trivial.trimmed().message
    if trivial.kind == "hang":
        raise BisectError(f"{runtime} gives {message} even for a model of one Add. Raise --timeout.")
    if trivial.phase == "run":
        raise BisectError(
            f"{runtime} fails alike on a model of one Add, so no node of yours is at fault: {message}\n"
            "Check its set-up with `bisect-ort doctor`."
        )
    raise BisectError(
        f"{runtime} loads no model with this IR version and opset, or with these options: {message}\n"
        "Use a newer release, check the options, or export the model for an older opset."
    )


def _without_idle_repeat(oracle: Oracle, found: Confirmed) -> Confirmed:
    """The second run of a single input is dropped once it has shown nothing new."""
    results = found.seen.suspect.results
    if len(found.inputs.feeds) > 1 or 1 not in results:
        return found
    first, second = ([s.signature for s in found.seen.symptoms if s.run == run] for run in (0, 1))
    whole = oracle.compare_at(found.seen, "whole")
    if first != second or any(seen.wrong(0) != seen.wrong(1) for seen in (found.seen, whole)):
        return found
    if not whole.symptoms and found.seen.severity(1) > 2 * found.seen.severity(0):
        return found
    problem = found.problem.only([0])
    return replace(found, problem=problem, seen=oracle.observe(problem))


def _inlined(oracle: Oracle, found: Confirmed) -> Confirmed:
    """Runtimes write local functions out before they fuse anything, so the search does too, if the symptom stays."""
    if not found.loaded.source.functions:
        return found
    loaded = found.loaded.inlined()
    problem = replace(found.problem, graph=loaded.graph)
    if not problem.counterpart:
        criterion = Criterion.of_model(loaded.graph, problem.criterion.tolerance, problem.precision)
        problem = replace(problem, criterion=criterion)
    seen = oracle.observe(problem)
    kinds = [[(s.run, s.failure and s.failure.kind) for s in each.symptoms] for each in (seen, found.seen)]
    usable = kinds[0] == kinds[1] and not seen.reference.load_failure
    return Confirmed(loaded, found.inputs, problem, seen) if usable else found


def at_full_precision(oracle: Oracle, confirmed: Confirmed) -> tuple[Variant, Confirmed] | None:
    """None unless the outputs exceed the limit of float32, and the suspect can be made to compute in it."""
    problem, seen = confirmed.problem, confirmed.seen
    suspect = problem.suspect
    if suspect.precision == "float32" or problem.counterpart or seen.suspect.failure:
        return None
    strict = Criterion.of_model(problem.graph, problem.criterion.tolerance, problem.reference.precision)
    if not oracle.compare(seen.reference, seen.suspect, strict).symptoms:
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
