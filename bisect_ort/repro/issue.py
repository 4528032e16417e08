"""issue.md, in the fields of ONNX Runtime's bug form."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from bisect_ort.censor import without_paths
from bisect_ort.probe import Observation, Symptom
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.disclosure import shareable
from bisect_ort.repro.forms import bug_form, environment, release_of, web_form
from bisect_ort.repro.markdown import block, cell, escaped, span
from bisect_ort.repro.text import graph_text, render
from bisect_ort.repro.wrong_outputs import WrongOutput, wrong_outputs
from bisect_ort.result import CostKind, Finding, FindingKind, History
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Runtime, Target
from bisect_ort.targets.web.npm import PACKAGE as WEB_PACKAGE
from bisect_ort.tensors.store import Tensor, describe

_OPEN, _CLOSE = "<!-- releases -->", "<!-- end of releases -->"
_SHOWN_WHOLE, _SHOWN_PLACES, _MOST_OUTPUTS = 36, 6, 2
# GitHub takes 65,536 characters in an issue.
_LONGEST_SCRIPT, _LONGEST_GRAPH = 16_000, 24_000
_MOST_OPERATORS = 4
_QUANTIZED = re.compile("uantize|QLinear|Integer|NBits")
_SHOWN_INPUT, _MOST_INPUTS, _LONGEST_LINE = 10, 16, 160

_SYMPTOMS = {
    "wrong-result": "gives wrong results",
    "stateful": "gives wrong results after an earlier run",
    "nondeterministic": "gives results that vary from run to run",
    "load-error": "fails to load",
    "run-error": "fails to run",
    "crash": "crashes the process",
    "hang": "hangs",
    "slow-run": "is slow",
    "slow-load": "is slow to load",
    "memory": "takes much memory",
}
_REFEREE = {
    "reference": "agrees with the expected values",
    "suspect": "agrees with the actual values, so the expected ones may be the wrong side",
    "neither": "agrees with neither side",
}


def title_of(kind: FindingKind, operators: Sequence[str], suspect: Runtime) -> str:
    operators = [re.sub(r"\W", "_", operator) for operator in operators]
    if len(operators) > _MOST_OPERATORS:
        operators = [f"A chain of {len(operators)} nodes from {operators[0]} to {operators[-1]}"]
    tag = "[Web] " * (suspect.package == WEB_PACKAGE)
    return f"{tag}{' + '.join(operators)} {_SYMPTOMS[kind]} on {escaped(suspect.label)} ({release_of(suspect)})"


def issue(
    case: TestCase,
    seen: Observation,
    symptom: Symptom,
    finding: Finding,
    title: str,
    script: str,
    notes: Sequence[str],
    command: str,
) -> str:
    """`command` is that of a suspect that is a program, whose makers have no form like ONNX Runtime's."""
    suspect, reference = case.problem.suspect, case.problem.reference
    runs = len(case.problem.runs)
    when = f" It shows in the last of {runs} runs through one session." if runs > 1 else ""
    origin = f"What is expected comes from {_side(reference)}."
    if not any(seen.reference.outputs.values()) and symptom.run in (None, *seen.reference.outputs):
        origin = "No other runtime was seen to run it."
    text = graph_text(case)
    is_web = suspect.runtime.package == WEB_PACKAGE
    form = environment if command else web_form if is_web else bug_form
    is_pasteable = len(script) <= _LONGEST_SCRIPT and "__file__)" not in script
    return render(
        "issue.md.jinja",
        title=title,
        summary=f"This model {_SYMPTOMS[finding.kind]} on {_side(suspect)}.{when} {origin}",
        graph=block(text if len(text) <= _LONGEST_GRAPH else text[:_LONGEST_GRAPH] + "\n..."),
        evidence=[*_inputs(case), *_evidence(case, seen, symptom)],
        facts=[*_facts(finding, suspect), *notes, "Found and reduced with bisect-ort."],
        history=f"{_OPEN}\n{_CLOSE}",
        script=block(script, "python") if is_pasteable else "",
        command=command and block(command, "sh"),
        is_web=is_web,
        form=form(suspect.runtime),
    )


def rewrite_issue(
    finding: Finding, producer: str, graphs: Sequence[str], changes: Sequence[str], failure: Failure | None
) -> str:
    """`graphs` are the nodes before and after, as text."""
    operators = " + ".join(re.sub(r"\W", "_", node.op_type) for node in finding.nodes[:_MOST_OPERATORS])
    before, after = (block(text[:_LONGEST_GRAPH]) for text in graphs)
    paragraphs = [
        f"# After the rewrite, {operators} {_SYMPTOMS[failure.kind] if failure else 'gives other results'}",
        "Tool: _name it, with its version and options_. "
        + f"The rewritten model names {span(producer)} as its producer." * bool(producer),
        "These nodes of the original:", before, "became these:", after,
        "\n".join(f"- {escaped(change)}" for change in changes),
        block(without_paths(failure.trimmed().message)) if failure else "",
        "Unpack the attached archive and run `python repro.py`. It runs `before.onnx` and `after.onnx` on the same "
        "inputs, and exits with 1 while they differ. Both were cut from the whole models, and the tool was not run "
        "on `before.onnx` alone. Found with bisect-ort.",
    ]  # fmt: skip
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def performance_issue(case: TestCase, kind: CostKind, title: str, reference: str, suspect: str) -> str:
    """In the fields of the form on performance. `reference` and `suspect` are what each side cost."""
    problem = case.problem
    cost = {"slow-run": "A run takes", "slow-load": "Creating the session takes", "memory": "The peak rises by"}[kind]
    is_quantized = any(_QUANTIZED.search(node.op_type) for node in problem.graph.nodes.values())
    own = {"Model File": "`model.onnx` in the archive", "Is this a quantized model?": "Yes" if is_quantized else "No"}
    return render(
        "issue.md.jinja",
        title=f"[Performance] {title}",
        summary=f"{cost} {suspect} on {_side(problem.suspect)}, and {reference} on {_side(problem.reference)}.",
        graph=block(graph_text(case)[:_LONGEST_GRAPH]),
        evidence=list(_inputs(case)),
        facts=["The two took turns on one machine. `repro.py` has the settings of both.", "Found with bisect-ort."],
        history=f"{_OPEN}\n{_CLOSE}",
        is_timed=True,
        form=bug_form(problem.suspect.runtime) | own,
    )


def with_history(text: str, history: History) -> str:
    """The text of an issue.md with the releases entered, in place of any that were entered before."""
    edges = {"Last good": history.last_good, "First bad": history.first_bad, "Fixed in": history.fixed_in}
    rows = [(release.version, release.status, cell(release.note)) for release in history.releases]
    paragraphs = [
        f"Releases of {span(history.package)}, each compared with {span(without_paths(history.reference))}. "
        + " ".join(f"{label}: **{version}**." for label, version in edges.items() if version),
        tabulate(rows, ("Release", "Result", "Note"), "github", disable_numparse=True),
        *(escaped(without_paths(note)) for note in history.notes),
    ]
    section = "\n\n".join([_OPEN, *map(str.strip, paragraphs), _CLOSE])
    before, opened, rest = text.partition(f"\n{_OPEN}\n")
    _, closed, after = rest.partition(f"{_CLOSE}\n")
    return f"{before}\n{section}\n{after}" if opened and closed else f"{text.rstrip()}\n\n{section}\n"


def _inputs(case: TestCase) -> Iterator[str]:
    """An empty axis or a negative pad is often the whole cause, and the graph shows neither."""
    runs, lines = list(case.problem.runs), []
    for run, feed in case.problem.runs.items():
        for name, value in feed.items():
            line = f"run {runs.index(run) + 1}  " * (len(runs) > 1) + f"{name}: {describe(value)}"
            if isinstance(value, Tensor) and 0 < value.size <= _SHOWN_INPUT:
                line += f" = {', '.join(map(str, case.store.get(value).reshape(-1)))}"
            lines.append(textwrap.shorten(line, _LONGEST_LINE, placeholder=" ..."))
    if lines:
        yield "Inputs:"
        yield block("\n".join(lines[:_MOST_INPUTS] + ["..."] * (len(lines) > _MOST_INPUTS)))


def _evidence(case: TestCase, seen: Observation, symptom: Symptom) -> Iterator[str]:
    failures = (found.failure for found in seen.symptoms if symptom.matches(found))
    if failure := next(failures, None):
        failure, runtime = failure.trimmed(), case.problem.suspect.runtime
        stage = "while the session is created" if failure.phase == "load" else "during the run"
        refused = symptom.run is not None and symptom.run not in seen.reference.outputs
        yield f"Expected: {'an error that can be caught' if refused else 'it runs'}. Actual, {stage}:"
        message = "\n".join([failure.message, *failure.logged])
        yield block(without_paths(message, case.store.folder, Path(runtime.library).parent))
    for output in wrong_outputs(seen, symptom, case.store)[:_MOST_OUTPUTS]:
        yield from _wrong_values(output)


def _wrong_values(output: WrongOutput) -> Iterator[str]:
    difference, name = output.difference, span(output.name)
    if difference.mismatch == "shape":
        yield f"{name} should be {span(difference.reference)}, and is {span(difference.suspect)}."
        return
    size = "" if difference.mismatch == "nonfinite" else f", by up to {difference.worst:.3g}"
    yield f"{name} differs in {difference.wrong:,} of {difference.total:,} values{size}:"
    if output.expected.size <= _SHOWN_WHOLE:
        shown = f"expected\n{np.squeeze(output.expected)}\nactual\n{np.squeeze(output.actual)}"
        yield block(re.sub("\n+", "\n", shown))
        return
    places = [tuple(map(int, np.unravel_index(at, output.expected.shape))) for at in output.telling(_SHOWN_PLACES)]
    rows = [(list(at), str(output.expected[at]), str(output.actual[at])) for at in places]
    yield block(tabulate(rows, ("index", "expected", "actual"), "plain", disable_numparse=True))
    # Values that are right for so long point to a limit of size.
    if (first := int(min(output.places()[:1], default=0))) > output.expected.size // 2:
        power = f" (2^{first.bit_length() - 1})" if first.bit_count() == 1 else ""
        yield f"Every value before flat index {first:,}{power} is right."


def _facts(finding: Finding, suspect: Target) -> Iterator[str]:
    """These were measured on the nodes as they stand in the original model."""
    if finding.optimizers:
        yield f"Disabling {' and '.join(map(span, finding.optimizers))} cures the original model."
    if finding.level == "disable":
        yield "The original nodes show it with graph optimizations off."
    elif finding.level:
        yield f"The original nodes show it from optimization level `{finding.level}` on."
    if finding.referee in _REFEREE:
        referee = f"the CPU of {finding.newer_release}" if finding.newer_release else "`onnx.reference`"
        deed = "runs them" if finding.failure and finding.newer_release else _REFEREE[finding.referee]
        yield f"For the original nodes, {referee} {deed}."
    elif finding.newer_failure:
        yield f"The CPU of {finding.newer_release} fails on the original nodes."
    if not suspect.runner.capabilities.levels:
        return
    settings = shareable(suspect.settings)
    if page := suspect.runner.page_setup(settings):
        yield f"Script: {span(page.script)}, with the session options {span(json.dumps(page.options))}"
        yield from (f"It sets {span(line)}" for line in page.settings_of_webgpu)
        yield from (f"{key.capitalize()}: {span(value)}" for key, value in suspect.runtime.details.items())
        return
    if suspect.runtime.api != "Python":
        yield f"It was seen through the {suspect.runtime.api} API of a native library. The script uses Python."
    given = {
        "Provider option": settings.options,
        "Session config": settings.entries,
        "SessionOptions": settings.session,
    }
    for kind, entries in given.items():
        yield from (f"{kind}: {span(f'{key}={value}')}" for key, value in entries.items())
    yield from (f"It needs the custom operator library {span(name)}." for name in settings.custom_ops)


def _side(target: Target) -> str:
    level = f", optimization level `{target.settings.level}`" if target.runner.capabilities.levels else ""
    return f"{escaped(target.runtime.label)} ({release_of(target.runtime)}{level})"
