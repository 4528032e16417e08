"""From what the user named to a target that is running."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from bisect_ort.errors import BisectError
from bisect_ort.targets.environments import python_for
from bisect_ort.targets.ort import OrtRunner, describe
from bisect_ort.targets.process import Worker
from bisect_ort.targets.providers import CPU, PROVIDERS, Provider, find_provider
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.targets.target import Runtime, Settings, Target


@dataclass(frozen=True)
class Host:
    """What all targets of one job share: the scratch folder, the time for one load or run, and a line to the user."""

    folder: Path
    timeout: float
    notify: Callable[[str], None]


def connect(spec: TargetSpec, side: Literal["reference", "suspect"], host: Host) -> Callable[[], Target]:
    """Starts the worker and returns at once. The function returned waits for it."""
    word, _, where = (spec.name or ("cpu" if side == "reference" else "")).partition("@")
    python = _interpreter(spec, word, where, host)
    start = partial(Worker, python, "ort_python", host.folder, host.folder / f"{side}.log")
    worker = start()

    def ready() -> Target:
        facts = describe(worker, plugins=find_provider(word) is not CPU)
        try:
            provider = _choose(word, facts, side)
        except BisectError:
            worker.close()
            raise
        known = {field.name: facts[field.name] for field in fields(Runtime) if field.name in facts}
        runtime = Runtime(provider=provider.name, label=provider.label, **known)
        settings = Settings(spec.level or ("disable" if side == "reference" else "all"), spec.options, spec.config)
        return Target(OrtRunner(runtime, provider, worker, start, host.timeout), settings)

    return ready


def _interpreter(spec: TargetSpec, word: str, where: str, host: Host) -> Path:
    if spec.python and where:
        raise BisectError(f"{spec.name} names a release and {spec.python} an interpreter. Give one of the two.")
    if spec.python:
        # Not resolved: a virtual environment is known by the path of its link.
        return Path(os.path.abspath(shutil.which(spec.python) or spec.python))
    provider = find_provider(word or "cpu")
    if not where and provider is CPU and not importlib.util.find_spec("onnxruntime"):
        host.notify("onnxruntime is not installed, so cpu means cpu@latest.")
        where = "latest"
    if not where:
        return Path(sys.executable)
    return python_for(provider or CPU, where, host.notify)


def _choose(word: str, facts: dict[str, Any], side: str) -> Provider:
    listed = (*facts["providers"], *facts["plugin_providers"])
    if not word:
        return next(provider for provider in PROVIDERS if provider.name in listed)
    provider = find_provider(word, listed)
    build = f"{facts['package']} {facts['release']}"
    if provider is None:
        names = dict.fromkeys(found.short for name in listed if (found := find_provider(name, listed)))
        known = ", ".join(provider.short for provider in PROVIDERS)
        raise BisectError(f"Unknown provider {word!r}. {build} has: {', '.join(names)}. Known by name: {known}.")
    if provider.name not in listed:
        raise BisectError(
            f"{build} has no {provider.label} provider, or no device for it. Use --{side} {provider.short}@latest, "
            f"or install {provider.packages[-1]} in another environment and name it with --{side}-python."
        )
    return provider
