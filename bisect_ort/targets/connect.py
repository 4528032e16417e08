"""From what the user named to a target that is running."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note
from bisect_ort.targets.binding import check_capture
from bisect_ort.targets.caches import switched_off_variables, without_caches
from bisect_ort.targets.installs.cache import WEB
from bisect_ort.targets.installs.environments import python_for, python_with_plugin
from bisect_ort.targets.installs.releases import as_version
from bisect_ort.targets.native import RUNTIME_NAME, find_library, is_plugin
from bisect_ort.targets.ort import OrtRunner, describe
from bisect_ort.targets.patience import CompilerPatience, Patience
from bisect_ort.targets.process import Worker
from bisect_ort.targets.programs.command_line import DIALECTS, connect_program
from bisect_ort.targets.providers import (
    CPU,
    PROVIDERS,
    Provider,
    default_suspect,
    find_provider,
)
from bisect_ort.targets.pytorch import TORCH, TRANSFORMERS, TorchRunner
from bisect_ort.targets.spec import TargetSpec, name_and_place
from bisect_ort.targets.ssh import Machine
from bisect_ort.targets.target import Runtime, Settings, Starting, Target
from bisect_ort.targets.web.connect import connect_web
from bisect_ort.targets.worker.nvidia import missing_driver
from bisect_ort.tensors.store import Store

_PLUGIN_PACKAGE = re.compile(r"onnxruntime[-_](ep[-_][\w-]+|qnn)(==[\w.]+)?", re.I)


@dataclass(frozen=True)
class Workspace:
    """What all targets of one job share: the scratch folder, the time for one load or run, and a line to the user."""

    folder: Path
    timeout: float
    notify: Callable[[str], None]
    # A worker may take so many bytes, even where less memory is free.
    max_memory: int = 0
    # The model's inputs and outputs, for a reference that is loaded to fit them.
    edges: str = ""

    def patience(self, label: str, compiles: bool) -> Patience:
        return CompilerPatience(self.timeout, label, self.notify) if compiles else Patience(self.timeout)


def connect(spec: TargetSpec, side: Literal["reference", "suspect"], workspace: Workspace) -> Starting:
    """Starts the worker and returns at once."""
    word = name_and_place(spec)[0] or ("cpu" if side == "reference" else "")
    if word.lower() in DIALECTS:
        start_there = _workers(spec, "program", [], _named_python(spec) or Path(sys.executable), side, workspace)
        patience = workspace.patience(word.lower(), DIALECTS[word.lower()].compiles)
        return connect_program(spec, side, Store(workspace.folder), lambda: start_there({}), patience)
    if word.lower() in (TORCH, TRANSFORMERS):
        return _connect_torch(spec, side, workspace)
    if word.lower() == WEB:
        return connect_web(spec, side, workspace.folder, workspace.timeout, workspace.notify)
    for library in Settings("all", config=spec.config).custom_ops:
        if not (spec.host or os.path.isfile(library)):
            raise BisectError(f"The custom operator library {library} does not exist.")
    check_capture(Settings("all", spec.options, spec.config, session=spec.session), side)
    start = starter(spec, side, workspace)
    worker = start({})

    def ready() -> Target:
        facts = describe(worker, plugins=find_provider(word) is not CPU)
        provider = _choose(word, facts, side, spec.host)
        known = {field.name: facts[field.name] for field in fields(Runtime) if field.name in facts}
        plugin = facts["plugins"].get(provider.name)
        runtime = Runtime(provider=provider.name, label=provider.label, plugin=plugin, host=spec.host, **known)
        options = provider.tuning.options(spec.options, facts["variables"], runtime.machine)
        level = spec.level or ("disable" if side == "reference" else "all")
        settings, left_out = without_caches(Settings(level, options, spec.config, session=spec.session))
        runner = OrtRunner(runtime, provider, worker, start, workspace.patience(provider.label, provider.compiles))
        if provider is not CPU or runtime.api == "C" or spec.config:
            runner.try_out(settings)
        if spec.precision:
            runner.computes_in(spec.precision, settings)
        if left_out:
            sentence = "The {side} runs without {options}, so that no cut is written there or mistaken for your model."
            runner.notes += (Note(sentence, side=side, options=", ".join(left_out)),)
        if not word and provider is CPU and facts["problems"]:
            workspace.notify(" ".join([*facts["problems"], "The suspect is the CPU."]))
        if len(facts["owners"]) > 1:
            workspace.notify(overwritten(facts))
        return Target(runner, settings)

    return Starting(ready, worker.close)


def _connect_torch(spec: TargetSpec, side: str, workspace: Workspace) -> Starting:
    word, place = name_and_place(spec)
    file, _, function = place.rpartition(":")
    if side != "reference":
        raise BisectError(f"PyTorch can only be the reference. Use --reference {spec.name}.")
    if word.lower() == TRANSFORMERS:
        if not place:
            raise BisectError(f"{spec.name} names no model. Write it as in transformers@openai-community/gpt2.")
        folder = os.path.abspath(os.path.expanduser(place))
        backend, arguments = "transformers_model", [folder if os.path.isdir(folder) else place, workspace.edges]
        place = f"{TRANSFORMERS}@{place}"
    elif function.isidentifier() and file.endswith(".py") and os.path.isfile(file := os.path.expanduser(file)):
        backend, arguments = "torch_module", [os.path.abspath(file), function]
    else:
        raise BisectError(f"{spec.name} names no file and function. Write it as in torch@net.py:build.")
    start = _workers(spec, backend, arguments, _named_python(spec) or Path(sys.executable), side, workspace)
    worker = start({})

    def ready() -> Target:
        return Target(TorchRunner(lambda: start({}), worker, place, workspace.timeout), Settings("disable"))

    return Starting(ready, worker.close)


def starter(spec: TargetSpec, side: str, workspace: Workspace) -> Callable[[Mapping[str, str]], Worker]:
    """A function that starts a worker for the target, with some more environment variables."""
    word, where = name_and_place(spec)
    path = Path(os.path.abspath(os.path.expanduser(where)))
    is_release = not where or where.lower() == "latest" or as_version(where)
    backend, arguments = "ort_python", []
    if spec.host:
        if where and (is_release or _PLUGIN_PACKAGE.fullmatch(where)):
            raise BisectError(
                f"Nothing is installed on {spec.host}, so {spec.name} can't go with --{side}-host. "
                f"Install it there, and name its interpreter with --{side}-python."
            )
        backend = "ort_native" if RUNTIME_NAME.fullmatch(PurePosixPath(where).name) else backend
        return _workers(spec, backend, [where.removeprefix("~/")] if where else [], Path(), side, workspace)
    if not is_release and path.exists():
        library = find_library(path)
        backend, arguments, where = "ort_python" if is_plugin(library) else "ort_native", [str(library)], ""
    if arguments and backend == "ort_python" and word:
        # Some plugins give their provider the name that they are registered under.
        arguments.append(known.name if (known := find_provider(word)) else word)
    if spec.python and where:
        raise BisectError(
            f"{spec.name} names no file, and a release can't go with --{side}-python. Give one of the two."
        )
    python = _named_python(spec) or (
        Path(sys.executable) if backend == "ort_native" else _interpreter(word, where, bool(arguments), side, workspace)
    )
    return _workers(spec, backend, arguments, python, side, workspace)


def _workers(
    spec: TargetSpec, backend: str, arguments: list[str], local_python: Path, side: str, workspace: Workspace
) -> Callable[[Mapping[str, str]], Worker]:
    log = workspace.folder / f"{side}.log"
    if spec.host:
        machine = Machine(spec.host, str(spec.python or "python3"), Store(workspace.folder), side)
        return lambda environ: machine.worker(backend, log, arguments, environ)
    no_caches = switched_off_variables()
    return lambda environ: Worker(
        local_python, backend, workspace.folder, log, arguments, {**no_caches, **environ}, workspace.max_memory
    )


def _named_python(spec: TargetSpec) -> Path | None:
    # Not resolved: a virtual environment is known by the path of its link.
    return Path(os.path.abspath(shutil.which(spec.python) or os.path.expanduser(spec.python))) if spec.python else None


def overwritten(facts: Mapping[str, Any]) -> str:
    return (
        f"{' and '.join(facts['owners'])} are installed in one environment and overwrite one another; "
        f"{facts['package']} {facts['release']} is the one that loads. Uninstall them all, then install one."
    )


def _interpreter(word: str, where: str, plugin_library: bool, side: str, workspace: Workspace) -> Path:
    if _PLUGIN_PACKAGE.fullmatch(where):
        return python_with_plugin(where, workspace.notify)
    provider = CPU if plugin_library else find_provider(word or "cpu")
    if not where and not importlib.util.find_spec("onnxruntime"):
        if provider is not CPU:
            package = provider.packages[-1] if provider else "a build that has it"
            raise BisectError(f"onnxruntime is not installed. Use --{side} {word}@latest, or install {package}.")
        workspace.notify("onnxruntime is not installed, so cpu means cpu@latest.")
        where = "latest"
    if not where:
        return Path(sys.executable)
    # Said before gigabytes of CUDA libraries are downloaded.
    if provider and provider.is_nvidias and (problem := missing_driver()):
        raise BisectError(f"{provider.label} can't start. {problem} It needs an NVIDIA card and its driver.")
    return python_for(provider or CPU, where, workspace.notify)


def _choose(word: str, facts: dict[str, Any], side: str, machine: str | None) -> Provider:
    built_in, plugins = tuple(facts["providers"]), tuple(facts["plugins"])
    listed = (*built_in, *plugins)
    provider = find_provider(word or default_suspect(built_in, plugins), listed)
    build = facts["library"] if facts.get("api") == "C" else f"{facts['package']} {facts['release']}"
    problems = " ".join(facts["problems"])
    if provider is None:
        names = dict.fromkeys(found.short for name in listed if (found := find_provider(name, listed)))
        known = ", ".join([*(provider.short for provider in PROVIDERS), WEB, *DIALECTS])
        raise BisectError(
            f"Unknown provider {word!r}. {build} has: {', '.join(names)}. Known by name: {known}. {problems}".strip()
        )
    if provider.name not in listed and provider.short in problems.lower().replace("_", "-"):
        raise BisectError(f"{provider.label} did not start in {build}. {problems} {provider.needs}".strip())
    if provider.name not in listed and machine:
        raise BisectError(
            f"{build} on {machine} has no {provider.label} provider. Install {provider.packages[-1]} there, "
            f"and name its interpreter with --{side}-python. {problems}".strip()
        )
    if provider.name not in listed:
        raise BisectError(
            f"{build} has no {provider.label} provider. Use --{side} {provider.short}@latest, or install "
            f"{provider.packages[-1]} in another environment and name it with --{side}-python. {problems}".strip()
        )
    return provider
