"""Trying every provider of a runtime on a tiny model."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from bisect_ort.errors import BisectError
from bisect_ort.targets import trial
from bisect_ort.targets.connect import Workspace, connect, overwritten, starter
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.installs.cache import WEB
from bisect_ort.targets.native import find_library, libraries_in
from bisect_ort.targets.ort import describe
from bisect_ort.targets.ort_errors import cure_of
from bisect_ort.targets.providers import AZURE, CPU, find_provider
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.targets.target import Target
from bisect_ort.targets.web.browsers import find_browser
from bisect_ort.targets.web.connect import adapter_of
from bisect_ort.targets.web.npm import at_hand

_SECONDS = 120


@dataclass(frozen=True)
class Check:
    provider: str
    works: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    facts: Mapping[str, str]
    checks: tuple[Check, ...]
    warnings: tuple[str, ...]


def examine(application: Path | None, python: Path | None, notify: Callable[[str], None]) -> Checkup:
    """The runtime of an application's folder, or else the one installed in `python`, or else ours."""
    if application and not application.exists():
        raise BisectError(f"{application} does not exist. Name an application's folder or its onnxruntime library.")
    library = find_library(application.absolute()) if application else None
    where = f"@{library}" if library else ""
    with tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as scratch:
        workspace = Workspace(Path(scratch), _SECONDS, notify)
        with closing(starter(TargetSpec(f"cpu{where}", python=python), "suspect", workspace)({})) as worker:
            found = describe(worker, plugins=True)
        quiet = Workspace(workspace.folder, _SECONDS, lambda line: None)
        names = tuple(name for name in dict.fromkeys((*found["providers"], *found["plugins"])) if name != AZURE)
        providers = filter(None, (find_provider(name, names) for name in names))
        checks = tuple(_check(each.short, TargetSpec(each.name + where, python=python), quiet) for each in providers)
        checks += () if application or python else (_check_browser(quiet),)
    warnings = [*found["problems"], *([overwritten(found)] if len(found["owners"]) > 1 else [])]
    if application and library and application.is_dir():
        others = (other for other in libraries_in(application) if not other.samefile(library))
        warnings += [f"Another runtime lies at {other}. Check which one the application loads." for other in others]
    facts = {
        "runtime": f"{found['package']} {found['release']}" + (" (C API)" if found.get("api") == "C" else ""),
        "library": found["library"],
        "system": f"{found['system']} {found['system_version']} {found['machine']}, Python {found['python']}",
    }
    return Checkup(facts, checks, tuple(warnings))


def _check_browser(workspace: Workspace) -> Check:
    """Nothing is downloaded for this: without a release at hand, it only asks the browser for its adapter."""
    if release := at_hand():
        check = _check(WEB, TargetSpec(f"{WEB}@{release}"), workspace)
        return replace(check, detail=f"{WEB}@{release}\n{check.detail}")
    try:
        details = adapter_of(find_browser(""), workspace.folder)
    except BisectError as error:
        return Check(WEB, False, str(error))
    lines = [
        *(f"{key}: {value}" for key, value in details.items()),
        f"No model was tried. {WEB}@latest gets a release.",
    ]
    return Check(WEB, True, "\n".join(lines))


def _check(name: str, spec: TargetSpec, workspace: Workspace) -> Check:
    try:
        target = connect(spec, "suspect", workspace)()
        with closing(target.runner):
            problem = _problem(target, workspace.folder)
    except BisectError as error:
        return Check(name, False, str(error))
    runtime = target.runtime
    home = PureWindowsPath(runtime.library).parent
    lines = [
        *filter(None, [problem, runtime.plugin and f"plugin: {runtime.plugin}"]),
        *(f"{key}: {value}" for key, value in runtime.details.items()),
        *[f"computes float32 in: {target.precision}"] * (target.precision != "float32"),
        *(path for path in runtime.companions if PureWindowsPath(path).parent != home),
    ]
    return Check(name, problem is None, "\n".join(lines))


def _problem(target: Target, folder: Path) -> str | None:
    result, placement = trial.trial_result(target.runner, target.settings, folder)
    if isinstance(result, Failure):
        cure = cure_of(result, target.runtime.details)
        return f"It starts, but a tiny model ends in a {result.kind}: {result.quoted}\n{cure}".strip()
    if target.runtime.provider != CPU.name and placement and target.runtime.provider not in placement.values():
        return "It starts, but takes no node of a tiny model."
    if result is None or not trial.is_right(result):
        return "It starts, but returns wrong values for a tiny model."
    return None
