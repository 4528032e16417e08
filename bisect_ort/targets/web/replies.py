"""What a page's reply means: its failure, and where the nodes ran."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from bisect_ort.errors import BisectError
from bisect_ort.targets.failure import Failure, Phase, without_colours
from bisect_ort.targets.ort_errors import failure_of, logged_errors, without_tokens
from bisect_ort.targets.web.tab import Facts, Reply

_PLACED = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]")
_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]\s+\S+ \((.*)\)\s*$")
# How the runtime's JavaScript wraps a status.
_WRAPPING = re.compile(r"^(Can't create a session|failed to call OrtRun\(\))\. ERROR_CODE: \d+, ERROR_MESSAGE: ")
_MOST_GPU_ERRORS = 3


def failure_in(reply: Reply, phase: Phase, facts: Facts) -> Failure | None:
    """Raises BisectError for what is no fault of the model or the runtime."""
    if reply.transfer_error:
        raise BisectError(f"The page could not get or return a file: {reply.transfer_error}. Free some memory or disk.")
    if reply.lost is not None:
        return Failure("crash", phase, "the WebGPU device was lost", (reply.lost,))
    said = [reply.error or "", *reply.gpu_errors]
    if facts.adapter and not facts.has_float16 and any(re.search(r"\bf16\b", text) for text in said):
        raise BisectError(
            f"The model computes in float16, and this browser's adapter ({facts.adapter}) lacks shader-f16, so no node "
            "of yours is at fault.\nUse another browser (the option browser=firefox, or browser=manual for your own), "
            "or a float32 model."
        )
    if reply.error and "no available backend found" in reply.error:
        raise BisectError(f"The backend did not start in this browser: {reply.error}\nTry another browser or backend.")
    # The first line has the cause, and the rest quotes a shader.
    of_the_device = [f"WebGPU error: {' '.join(text.strip().splitlines()[:1])}" for text in reply.gpu_errors]
    logged = (*logged_errors(plain(reply.log), reply.error or ""), *dict.fromkeys(of_the_device[:_MOST_GPU_ERRORS]))
    if reply.threw_number:
        message = "a C++ exception, of which this release gives only a number"
    elif reply.error is not None:
        message = _WRAPPING.sub("", reply.error)
    elif of_the_device:
        message = of_the_device[0]
        logged = (" ".join(reply.gpu_errors[0].split()), *(line for line in logged if line != message))
    else:
        return None
    failure = failure_of(phase, message, logged, on_device=True)
    return replace(failure, out_of_memory=failure.out_of_memory or reply.is_full)


def placement_in(log: Iterable[str], nodes: Collection[str]) -> dict[str, str] | None:
    """By the runtime's own names for its providers. It names no node if one provider has them all."""
    placement, provider = {}, None
    for line in plain(log):
        heading, node = _PLACED.search(line), _NODE.search(line)
        if heading and heading[1] == "All nodes":
            return dict.fromkeys(nodes, heading[2])
        if heading:
            provider = heading[2]
        elif node and provider:
            placement[node[1]] = provider
    return without_tokens(placement) or None


def plain(log: Iterable[str]) -> list[str]:
    return [without_colours(line) for line in log]
