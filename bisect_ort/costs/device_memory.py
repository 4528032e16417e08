"""The memory that a GPU or an NPU holds, which no figure of the process shows."""

from bisect_ort.costs.bench import Bench, Subject
from bisect_ort.costs.gap import Estimate
from bisect_ort.targets.providers import CPU


def peak_on_device(bench: Bench, subject: Subject) -> int | None:
    """None for the CPU, and where the runtime's profile doesn't tell."""
    provider = subject.target.runtime.provider
    profile = None if provider == CPU.name else bench.profile(subject)
    kernels = profile[1].values() if profile else ()
    return max((kernel.peak_bytes for kernel in kernels if kernel.provider == provider), default=0) or None


def is_higher_on_device(reference: int | None, suspect: int | None) -> bool:
    """An allocator counts exactly, so there is no noise."""
    if reference is None or suspect is None:
        return False
    ratio = suspect / reference
    return bool(Estimate("memory", reference, ratio, low=ratio, high=ratio, rounds=1, is_crowded=False).is_higher)
