"""Failures that are no fault of a node, and that end the job with a message."""

from onnx import checker, shape_inference

from bisect_ort.errors import BisectError, RunsNowhere
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import with_small_inline
from bisect_ort.method.events import Confirmed
from bisect_ort.notes import Note, Quoted
from bisect_ort.probe import (
    Deployment,
    Oracle,
    Problem,
    Session,
    TracedModel,
)
from bisect_ort.targets import trial
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.room import ADVICE_ON_MEMORY
from bisect_ort.tensors.inputs.slots import input_slots

# ONNX Runtime's layout optimizers write these, for the processor or the provider that they run on.
_OF_ONE_PROCESSOR = ("com.microsoft.nchwc", "com.ms.internal.nhwc")


def reference_fails(oracle: Oracle, found: Confirmed) -> BisectError:
    problem, failure = found.problem, found.seen.reference.failure
    assert failure
    if failure.stopped:
        return BisectError(f"The reference gave no result: {failure.message}. {ADVICE_ON_MEMORY}")
    _check_domains(problem, failure, "reference")
    _check_tiny_model(oracle, problem.reference, failure, "reference")
    if not problem.graph.can_be_cut:
        return _refusal("The reference fails", failure, "To see where, pass the .onnx file it was made from.")
    oracle.step("Finding where the reference fails")
    failures = TracedModel(oracle, problem.only([0])).trace.failures
    node = next((found.loaded.labels[name] for name in problem.graph.ordered(failures)), None)
    place = f" at {node.title} ({node.op_type})" if node else ""
    if failure.missing_operator:
        advice = "It lacks this operator or type: name another --reference, or the model's custom operator library."
    elif failure.phase == "run":
        advice = "The model or the input is the likely cause: check the values and shapes of --input or --shape."
        if found.seen.suspect.failure and _has_open_sizes(problem.graph):
            advice = (
                "If the model runs at another batch size or length, `--reference unbatched` finds the constant that "
                "freezes it. Otherwise check the values and shapes of --input or --shape."
            )
    else:
        advice = _checkers_opinion(oracle, problem.graph)
    if found.seen.suspect.failure:
        return _refusal(f"The reference fails too{place}", failure, advice, RunsNowhere)
    sentence = "The suspect runs, but there is nothing to compare its outputs with. {advice}"
    return _refusal(
        f"The reference fails{place}", failure, Note(sentence, advice=advice or "Name another --reference.")
    )


def _has_open_sizes(graph: Graph) -> bool:
    return any(isinstance(size, str) for slot in input_slots(graph.proto.graph).values() for size in slot.axes or ())


def _refusal(what: str, failure: Failure, advice: str, kind: type[BisectError] = BisectError) -> BisectError:
    sentence = "{what}: {message}\n{advice}" if advice else "{what}: {message}"
    return kind(Note(sentence, what=what, message=failure.quoted, advice=advice))


def _checkers_opinion(oracle: Oracle, graph: Graph) -> str:
    """Nothing if it has no complaint."""
    try:
        checker.check_model(oracle.file_of(with_small_inline(Graph(graph.proto))), full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        sentence = "onnx.checker refuses the model too, so mend it or export it again: {complaint}"
        return Note(sentence, complaint=Quoted(str(error).strip().splitlines()[0]))
    return ""


def _check_domains(problem: Problem, failure: Failure, side: str) -> None:
    """Each node of a domain that a runtime lacks fails by itself, and none is at fault."""
    if failure.phase != "load":
        return
    graph = (problem.suspect if side == "suspect" else problem.reference).graph
    own = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft", *(function.domain for function in graph.proto.functions)}
    domains = sorted({node.domain for node in Contents(graph.proto).nodes()} - own)
    for domain in domains:
        if domain in _OF_ONE_PROCESSOR:
            raise _refusal(
                f"This file was optimized for one processor: it has operators of the domain {domain}, and does not "
                f"load on the {side}",
                failure,
                "Use the model that it was made from, or save that at the optimization level basic.",
            )
        if failure.missing_operator and domain in failure.message:
            raise _refusal(
                f"The {side} lacks the operators of the domain {domain}",
                failure,
                f"Name their custom operator library with --{side}-config custom_ops_library=PATH.",
            )


def check_suspect(oracle: Oracle, found: Confirmed) -> None:
    suspect, outcome = found.problem.suspect, found.seen.suspect
    failure = found.seen.failure or outcome.load_failure
    if failure and failure.out_of_memory:
        raise _refusal(
            f"{suspect.runtime.label} ran out of its device's memory, which is no fault of a node",
            failure,
            "End the other programs that use the device, or use a smaller input.",
        )
    if failure:
        _check_domains(found.problem, failure, "suspect")
        _check_tiny_model(oracle, suspect, failure, "suspect")
    elif outcome.placement is not None and not outcome.failure and suspect.runner.took_no_node(outcome.placement):
        advice = suspect.runner.advice_on_refusal(suspect.settings) or (
            "It may lack these operators, their types or their opset: try a newer release, or another opset."
        )
        raise BisectError(
            f"{suspect.runtime.label} took no node of this model, so there is nothing to compare. {advice}"
        )


def _check_tiny_model(oracle: Oracle, target: Deployment, failure: Failure, side: str) -> None:
    """If a tiny model with the same versions fails alike, every cut would, and the search would blame any node."""
    # A kernel that the tiny model lacks too is still one node's matter.
    if not target.graph.opset or failure.missing_operator:
        return
    session = Session({0: {"x": oracle.store.put(trial.INPUT)}})
    own = oracle.run(target.of(trial.in_versions_of(target.graph)), session).failure
    if own is None or not own.resembles(failure, oracle.names):
        return
    runtime = f"{target.runtime.package} {target.runtime.release}, the {side},"
    if own.kind == "hang":
        raise BisectError(f"{runtime} gives {own.trimmed().message} even for a tiny model. Raise --timeout.")
    cure = target.runner.cure_of(own)
    if cure or own.phase == "run":
        advice = cure or "Check its set-up with `bisect-ort doctor`."
        raise _refusal(f"{runtime} fails alike on a tiny model, so no node of yours is at fault", own, advice)
    raise _refusal(
        f"{runtime} loads no model with this IR version and opset, or with these options",
        own,
        "Use a newer release, check the options, or export the model for an older opset.",
    )
