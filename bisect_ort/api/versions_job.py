"""The release search as a job: a diagnosis first, whose smallest cut is then tried on each release."""

import contextlib
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from packaging.version import Version

from bisect_ort.api.context import JobContext, set_up
from bisect_ort.api.job import Job
from bisect_ort.api.output import check_writable, publish, written_in
from bisect_ort.api.run_job import check_out, fresh_stage, write_reports
from bisect_ort.api.speed_job import for_timing, sides_of
from bisect_ort.costs.releases import history_of_cost
from bisect_ort.costs.repro import cost_of_repro
from bisect_ort.errors import BisectError
from bisect_ort.kinds.findings import culprits_of
from bisect_ort.method.events import Examination
from bisect_ort.method.kind import Wanted
from bisect_ort.notes import Note
from bisect_ort.probe import OutOfTime
from bisect_ort.remedies.lines import getting
from bisect_ort.remedies.release_search import ReleaseSearch, describe_reference, last_patches
from bisect_ort.report.stored import load
from bisect_ort.repro.folder import write_archive
from bisect_ort.repro.issue import with_history
from bisect_ort.result import Diagnosis, Finding, History, Release, Workaround
from bisect_ort.targets.connect import connect
from bisect_ort.targets.installs.cache import WEB
from bisect_ort.targets.installs.releases import as_version, list_releases
from bisect_ort.targets.providers import find_provider
from bisect_ort.targets.target import Target
from bisect_ort.targets.web import npm


def versions(job: Job, out: Path, good: str | None, bad: str | None) -> History:
    """A repro inside `out` adds its history to the report there. Anything else gets a whole new result."""
    if job.reference_name == "unbatched":
        raise BisectError(
            "--reference unbatched finds faults of the model, which no release mends. Use `bisect-ort run`."
        )
    check_writable(out)
    earlier = _report_holding(job.model, out)
    # A private history can't be added to a result that shows values.
    if earlier and job.private and not earlier.private:
        earlier = None
    if not earlier:
        check_out(job, out)
    cost = cost_of_repro(job.model)
    with set_up(for_timing(job) if cost else job) as context, contextlib.ExitStack() as cleanup:
        staged = fresh_stage(context)
        try:
            releases, named = _releases(context.partial.problem.suspect, good, bad)
            history: History | None
            if cost:
                history = history_of_cost(sides_of(context), cost, releases, named, partial(_start, context))
                context.oracle.progress(Examination(reason=Note("Only releases were timed, and no node examined.")))
            else:
                context, history = _find_fault(context, releases, named[-1] if bad else None, cleanup)
            cured: list[str] = []
            if history is None:
                history, cured = _search(context, releases, named)
            if not (earlier or cost):
                context.kind.follow_up(
                    context.oracle, context.partial, Wanted(staged, quick=False, private=job.private)
                )
        except OutOfTime:
            context.scratch.keep = True
            raise BisectError(
                "The time ran out. The same command with a larger --max-time goes on from here."
            ) from None
        if earlier:
            diagnosis, repro = earlier, job.model.resolve().name
            # Only what we wrote: the user may keep files of their own in the folder.
            for name in written_in(out):
                if Path(name).parts[0] == repro:
                    (staged / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(out / name, staged / name)
        else:
            diagnosis = context.diagnosis(staged)
            findings = list(diagnosis.findings)
            findings[:1] = [_with_release(finding, history, cured) for finding in findings[:1]]
            diagnosis = context.finished(replace(diagnosis, findings=tuple(findings)), job.private)
            repro = (findings and findings[0].repro) or ""
        history = _finished(context, diagnosis, history)
        entered = (
            _with_history(finding, history, staged) if finding.repro == repro else finding
            for finding in diagnosis.findings
        )
        diagnosis = replace(diagnosis, findings=tuple(entered), history=history)
        write_reports(diagnosis, staged)
        (staged / "versions.json").write_bytes(msgspec.json.format(msgspec.json.encode(diagnosis.history)) + b"\n")
        publish(staged, out, replace_all=not earlier)
    return history


def _finished(context: JobContext, diagnosis: Diagnosis, history: History) -> History:
    """As private as the result that it joins. It also goes to the terminal and into issue.md."""
    finished = context.finished(replace(diagnosis, history=history), diagnosis.private).history
    assert finished
    return finished


def _report_holding(repro: Path, out: Path) -> Diagnosis | None:
    if repro.resolve().parent != out.resolve() or not (out / "report.json").is_file():
        return None
    diagnosis = load(out)
    return diagnosis if any(finding.repro == repro.resolve().name for finding in diagnosis.findings) else None


def _releases(suspect: Target, good: str | None, bad: str | None) -> tuple[list[str], list[str]]:
    """The releases to search, which end at `good`; and those that `good` and `bad` name."""
    releases, named = _published(suspect), []
    for word in filter(None, (good, bad)):
        wanted = as_version(word)
        found = [r for r in releases if wanted and Version(r).release[: len(wanted.release)] == wanted.release]
        if not found:
            raise BisectError(f"There is no release {word}. The releases run from {releases[0]} to {releases[-1]}.")
        named.append(found[-1])
    if good:
        bound, other = releases.index(named[0]), Version(named[-1] if bad else suspect.runtime.release)
        releases = releases[: bound + 1] if Version(named[0]) > other else releases[bound:]
    return releases, named


def _published(suspect: Target) -> list[str]:
    provider, host = find_provider(suspect.runtime.provider), suspect.runtime.host
    if suspect.runtime.package == npm.PACKAGE:
        if not suspect.runner.capabilities.releases:
            raise BisectError("Each release takes a new browser, so `versions` can't go with browser=manual.")
        return npm.list_releases()
    if provider is None:
        raise BisectError(f"No package is known to hold releases of {suspect.runtime.label}. Name another --suspect.")
    if not suspect.runner.capabilities.releases:
        raise BisectError(f"Releases can't be installed on {host}. Run `versions` on that machine.")
    return list_releases(provider)


def _start(context: JobContext, release: str) -> Target:
    runtime = context.partial.problem.suspect.runtime
    word = WEB if runtime.package == npm.PACKAGE else runtime.provider
    spec = replace(context.job.suspect, name=f"{word}@{release}", python=None)
    return connect(spec, "suspect", context.workspace)()


def _find_fault(
    context: JobContext, releases: list[str], bad: str | None, cleanup: contextlib.ExitStack
) -> tuple[JobContext, History | None]:
    """On `bad`, the suspect's release, or else the newest that has a fault. With a history only if none has."""
    first = context = replace(context, attempts=list(context.attempts))
    problem, tried = first.partial.problem, []
    for release in [bad] if bad else [None, *(releases[position] for position in reversed(last_patches(releases)))]:
        try:
            if release:
                target = _start(first, release)
                cleanup.callback(target.runner.close)
                on_release = problem.with_suspect(runner=target.runner, settings=target.settings)
                context = first.with_problem(on_release)
            context.examine()
        except BisectError as error:
            if release in (None, bad):
                raise
            tried.append(Release(release, "skipped", str(error).splitlines()[0]))
            continue
        verdict, suspect = context.partial.examination.verdict, context.partial.problem.suspect
        if verdict == "fault":
            return context, None
        suspect.runner.close()
        if release == bad and (bad or verdict == "inconclusive"):
            raise BisectError(
                f"The verdict on {suspect.runtime.release} is {verdict}, not a fault. Name another with --bad."
            )
        if release:
            status: Literal["good", "skipped"] = "skipped" if verdict == "inconclusive" else "good"
            tried.append(Release(release, status, context.partial.examination.reason and verdict))
    package, reference = problem.suspect.runtime.package, describe_reference(problem)
    return first, History(package, reference, tuple(reversed(tried)), None, None, None, ("No release shows a fault.",))


def _search(context: JobContext, releases: list[str], named: list[str]) -> tuple[History, list[str]]:
    proof = context.partial.examination.proof
    if not (proof and proof.culprits):
        raise BisectError("The fault is a flaw of the file, and no node's. `bisect-ort run` mends it.")
    culprit, *others = culprits_of(proof, context.partial.loaded.labels)
    search = ReleaseSearch(proof, culprit, releases, lambda release: _start(context, release))
    history = search.history(named)
    if others:
        sentence = "This is the history of the first of {faults} faults. Pass another's repro folder for its own."
        history = replace(history, notes=(*history.notes, Note(sentence, faults=len(others) + 1)))
    return history, search.cured


def _with_history(finding: Finding, history: History, staged: Path) -> Finding:
    issue = staged / str(finding.repro) / "issue.md"
    if not (finding.repro_facts and issue.is_file()):
        return finding
    text = with_history(issue.read_text("utf-8"), history)
    issue.write_text(text, "utf-8")
    write_archive(issue.parent)
    return replace(finding, repro_facts=replace(finding.repro_facts, issue=text))


def _with_release(finding: Finding, history: History, cured: list[str]) -> Finding:
    offered = (
        _by_release(history.package, release)
        for release in (history.fixed_in, history.last_good)
        if release in cured and all(each.release != release for each in finding.workarounds)
    )
    return replace(finding, workarounds=(*finding.workarounds, *offered))


def _by_release(package: str, release: str) -> Workaround:
    plain, comments = Workaround(f"Use release {release}", "", "", (0,), release=release), getting(package, release)
    if package == npm.PACKAGE:
        return replace(plain, javascript=comments.javascript)
    return replace(plain, python=comments.python, cpp=comments.cpp)
