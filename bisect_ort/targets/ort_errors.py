"""What ONNX Runtime's errors and names mean. No other code reads their words."""

import re
from collections.abc import Iterable, Mapping

from bisect_ort.targets.failure import Failure, FailureKind, Phase

# The second wording is that of a session whose provider has memory of its own.
_NO_KERNEL = re.compile(
    r"(?:Could not find an implementation|Provider type) for (\w+)|(\w+)\(-?\d+\) is not a registered function/op"
)
# The wordings of the arena, of CUDA and its libraries, and of Direct3D.
_FULL = re.compile(
    r"Failed to allocate memory for requested buffer of size (\d+)|is smaller than requested bytes of (\d+)"
    r"|out of memory|cudaErrorMemoryAllocation|_STATUS_ALLOC_FAILED|E_OUTOFMEMORY|8007000E"
)
# No device has this much, so such a request comes from a wrong shape.
_ABSURD_BYTES = 1 << 40
_OLDEST_CARD_OF_CUDNN = 7.5
_LOGGED_ERROR = re.compile(r"\[[EF]:onnxruntime[^\]]*\] *(.*)")
_MOST_LOGGED = 5
_TOKEN = re.compile(r"(_token_\d+)+$")


def failure_of(phase: Phase, message: str, logged: tuple[str, ...] = (), on_device: bool = False) -> Failure:
    """`on_device` if the provider has memory of its own, which a sound model can fill."""
    missing, full = _NO_KERNEL.search(message), _FULL.search(message)
    kind: FailureKind = "load-error" if phase == "load" else "run-error"
    is_full = on_device and full is not None and int(full[1] or full[2] or 0) < _ABSURD_BYTES
    return Failure(kind, phase, message, logged, missing[1] or missing[2] if missing else None, is_full)


def cure_of(failure: Failure, details: Mapping[str, str]) -> str:
    """What to do where a tiny model fails like this. `details` are the runtime's."""
    text = " ".join([failure.message, *failure.logged]).lower()
    if failure.out_of_memory:
        return "The device's memory is full: end the other programs that use it."
    if "no kernel image" in text:
        return "This build has no kernels for the card. A new card needs a newer release, and an old card an older one."
    if "cudnn" not in text:
        return ""
    if float(details.get("compute capability", _OLDEST_CARD_OF_CUDNN)) < _OLDEST_CARD_OF_CUDNN:
        return "From 9.11 on, cuDNN lacks cards below compute capability 7.5. Install an older one beside the runtime."
    return 'It needs cuDNN. Install "onnxruntime-gpu[cuda,cudnn]", or use --suspect cuda@latest, which brings it.'


def logged_errors(log: Iterable[str], message: str = "") -> tuple[str, ...]:
    """Those that the `message` of the exception does not hold."""
    errors = (match[1].strip() for line in log if (match := _LOGGED_ERROR.search(line)))
    return tuple(dict.fromkeys(error for error in errors if error not in message))[:_MOST_LOGGED]


def without_tokens(placement: Mapping[str, str]) -> dict[str, str]:
    """A node that was rewritten for another layout has its old name and a token."""
    return {_TOKEN.sub("", name): provider for name, provider in placement.items()} | dict(placement)
