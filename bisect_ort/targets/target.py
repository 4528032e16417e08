"""The interface between the method and anything that can run a model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from onnx import ModelProto

from bisect_ort.graph.graph import Graph
from bisect_ort.notes import Note
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.pasted import PageSetup, SetupCode
from bisect_ort.targets.process import Worker
from bisect_ort.targets.spec import Level as Level
from bisect_ort.targets.spec import Precision as Precision
from bisect_ort.tensors.store import Feed

LEVELS: tuple[Level, ...] = get_args(Level)
# The config entry that disables optimizers where there is no argument for that, and the release that brought it.
DISABLED_KEY, DISABLED_KEY_SINCE = "optimization.disable_specified_optimizers", 18
# Our own key in `Settings.config`: paths of custom operator libraries, separated as in PATH.
CUSTOM_OPS = "custom_ops_library"
# Another: the providers that get the nodes which the first leaves, as a JSON object of their options.
BEHIND = "providers_behind"


def coarsest(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=get_args(Precision).index, default="float32")


@dataclass(frozen=True)
class Settings:
    """All that can change between two loads without starting another runtime."""

    level: Level
    options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    disabled_optimizers: tuple[str, ...] = ()
    # Environment variables, for what a provider has no option for. A change costs a new worker.
    environ: Mapping[str, str] = field(default_factory=dict)
    # Attributes of SessionOptions, as the user types them.
    session: Mapping[str, str] = field(default_factory=dict)

    @property
    def custom_ops(self) -> list[str]:
        return [path for path in self.config.get(CUSTOM_OPS, "").split(os.pathsep) if path]

    @property
    def entries(self) -> dict[str, str]:
        """The config entries that are the runtime's own."""
        return {key: value for key, value in self.config.items() if key not in (CUSTOM_OPS, BEHIND)}

    @property
    def all_disabled_optimizers(self) -> tuple[str, ...]:
        """Ours would replace those in the user's config entry, so they join them. Empty if we disable none."""
        own = filter(None, self.config.get(DISABLED_KEY, "").split(";"))
        return self.disabled_optimizers and (*own, *self.disabled_optimizers)


@dataclass(frozen=True)
class Runtime:
    """What the process that runs the model says about itself."""

    provider: str
    label: str
    package: str
    release: str
    library: str
    python: str
    system: str
    system_version: str
    machine: str
    details: Mapping[str, str] = field(default_factory=dict)
    # "C" where `library` is an application's own, "command line" where it is a program, and "JavaScript".
    api: str = "Python"
    # The package or the library path of a plugin provider.
    plugin: str | None = None
    # The paths of the other libraries that were loaded. `details` has their versions, and no path.
    companions: tuple[str, ...] = ()
    # The program and the user's arguments, where the runtime is one. It then has no optimization levels.
    command: tuple[str, ...] = ()
    # The machine that it runs on, if that is another.
    host: str | None = None

    @property
    def minor(self) -> int:
        """Of ONNX Runtime's release, as 24 of 1.24.4."""
        return int(self.release.split(".")[1])


@dataclass(frozen=True)
class Variant:
    """A described neighbour of some settings, such as "TF32 off"."""

    summary: str
    settings: Settings
    # It gives the accelerator up.
    is_on_cpu: bool = False
    # It keeps an optimizer from fusing nodes into a narrower arithmetic.
    widens_fusions: bool = False
    # It translates the nodes anew, so a fault seen with it may be none of the user's.
    is_another_backend: bool = False


@dataclass(frozen=True)
class Capabilities:
    """What a runner can do. The method asks these, and never what kind of runner it has."""

    # It has optimization levels, provider options and config entries.
    levels: bool = True
    # Runs share a session, so one can affect the next.
    state: bool = True
    # It tells which provider ran each node.
    placement: bool = True
    # The time of a run is that of the model, and not that of a network or of a program's start.
    timing: bool = True
    # Other releases can be installed beside it.
    releases: bool = True
    # It can keep several models loaded, as stages.
    several_models: bool = False
    # It can run some of those on the CPU, and others on its provider.
    stages: bool = False
    # It runs any model. PyTorch only computes the one that was exported.
    cuts: bool = True
    # The lines of its `setup_code` can be run where it is, by `start_beside`.
    pasting: bool = False
    # Operators that its maker allows to be less exact than float32, whatever the settings.
    approximated: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """The arguments that follow the user's, and the name in the store of each file that they need."""

    arguments: tuple[str, ...]
    files: Mapping[str, str]


@dataclass(frozen=True)
class CommandLine:
    """How a program runs a model, and a tiny `trial` one. It starts `inside` the folder of its files, or is given that.

    `outputs` gives the model's name for each of the program's. `reader` is the source of a function that reads them.
    """

    command: Sequence[str]
    inside: bool
    call: Call
    trial: Call
    outputs: Mapping[str, str]
    reader: str


class Runner(ABC):
    """A runtime that holds one model at a time. What it can't tell, it leaves at the defaults here."""

    runtime: Runtime
    capabilities = Capabilities()
    # What the user should know of how it was set up.
    notes: tuple[Note, ...] = ()
    # What its last run took inside the runtime, without the files, if it can tell.
    run_seconds: float | None = None

    @abstractmethod
    def load(self, model: Path, settings: Settings) -> Failure | None:
        """Raises BisectError if the provider itself does not start."""

    @abstractmethod
    def run(self, feed: Feed) -> Feed | Failure:
        """After a crash or a hang the model is no longer loaded."""

    @abstractmethod
    def unload(self) -> Mapping[str, str] | None:
        """Returns the provider of each node by name, or None where it can't tell. Fused nodes may be missing."""

    @abstractmethod
    def close(self) -> None:
        """End every process. The next load starts afresh."""

    def watch_placement(self, graph: Graph) -> None:  # noqa: B027
        """The next load is of this graph, and `unload` should place all its nodes."""

    def limit_results(self, most_bytes: int | None) -> None:  # noqa: B027
        """From now on, a run with a larger tensor among its results fails, and that is not stored."""

    def load_stage(self, model: Path, settings: Settings, on_cpu: bool) -> Failure | None:
        """Keeps the model loaded beside the stages before it, until `unload`. Only with `several_models`."""
        raise NotImplementedError

    def run_stage(self, number: int, feed: Feed) -> Feed | Failure:
        raise NotImplementedError

    def run_script(self, script: Path, seconds: float) -> int | None:
        """The exit code of a Python script where the runtime is. None if none can be run there, or it did not end."""
        return None

    def start_beside(self, backend: str, settings: Settings) -> tuple[Worker, float]:
        """A fresh worker in the runtime's own Python, which `close` ends too, and the seconds for a load or a run."""
        raise NotImplementedError

    def restart(self) -> None:
        """The next load gets a process in which nothing has run."""
        self.close()

    def stand_by(self) -> None:  # noqa: B027
        """A restart is likely to come."""

    def cure_of(self, failure: Failure) -> str:
        """What to mend in the set-up where a tiny model fails like this, if the message tells."""
        return ""

    def took_no_node(self, placement: Mapping[str, str]) -> bool:
        return bool(placement) and self.runtime.provider not in placement.values()

    def advice_on_refusal(self, settings: Settings) -> str:
        """What to change where it takes no node of a model, if these settings are a likely cause."""
        return ""

    def precision(self, settings: Settings) -> Precision:
        """The narrowest format that float32 tensors may be computed in."""
        return "float32"

    def optimizers(self, model: Path, settings: Settings) -> tuple[str, ...]:
        """Names for `disabled_optimizers` that may bear on this model, the most specific first."""
        return ()

    def variants(self, settings: Settings, nodes: Mapping[str, str]) -> tuple[Variant, ...]:
        """Settings that might avoid a fault in these nodes (name to operator)."""
        return ()

    def setup_code(self, settings: Settings, path_of: Callable[[str], str] = str) -> SetupCode | None:
        """For repros and workarounds. `path_of` says how to write a library's path. A program has none."""
        return None

    def page_setup(self, settings: Settings) -> PageSetup | None:
        """The same for a runtime in a browser."""
        return None

    def cpp_code(self, old: Settings, new: Settings, model: str) -> str:
        """What an application has to change."""
        return ""

    def command_line(self, model: ModelProto, feed: Feed, settings: Settings) -> CommandLine:
        """For the repro of a runner that has neither `setup_code` nor `page_setup`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Target:
    runner: Runner
    settings: Settings

    @property
    def runtime(self) -> Runtime:
        return self.runner.runtime

    @property
    def precision(self) -> Precision:
        return self.runner.precision(self.settings)


@dataclass(frozen=True)
class Starting:
    """A target that is on its way. Call it to wait for that, or `cancel` it."""

    wait: Callable[[], Target]
    cancel: Callable[[], None]

    def __call__(self) -> Target:
        try:
            return self.wait()
        except BaseException:
            self.cancel()
            raise
