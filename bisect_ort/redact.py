"""What a result keeps with --private. A field that is not listed here is left out."""

import json
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from bisect_ort import result
from bisect_ort.censor import Censor, file_name_only
from bisect_ort.graph.labels import Node, Scope
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Runtime, Settings
from bisect_ort.tensors.compare import Difference

# By type: the fields that stay, those whose sentences stay without values and paths, and those of code.
_KEPT: dict[type, str] = {
    result.Diagnosis: "schema verdict model reference suspect rewrite judge runs failure outputs first_divergence "
    "first_divergence_note first_nonfinite findings sources amplifiers leeway harmless narrowed complete rate history "
    "quick interrupted cost probes nodes alone unbatched workarounds first_wrong_run loop dataset too_slow speed "
    "is_one_of_several out_of_time",
    result.Loop: "state steps builds_up texts divergence",
    result.Text: "first_step steps",
    result.Step: "worst same_token",
    result.Finding: "kind nodes heals proof run earlier_runs iterations repeats failure tensors details optimizers "
    "level referee float64 repro repro_facts workarounds rewritten unsteady followers module module_class "
    "module_source flaws newer_release newer_failure alone",
    result.Side: "runtime settings precision nodes_run",
    result.Run: "inputs failure",
    result.Comparison: "name run difference top only_in_padding",
    result.Detail: "node inputs outputs source branches",
    result.Workaround: "summary cures model slowdown baseline release stages condition",
    result.Rewrite: "model paired ranking argument healed format code converted tool sizes",
    result.Loss: "nodes rewritten error kinds",
    result.History: "package reference releases last_good first_bad fixed_in",
    result.Release: "version status",
    # The worst gap is a value wherever one side is 0, and its index may be a class or a token.
    Difference: "agrees error limit reference suspect mismatch wrong total judged units",
    Failure: "kind phase missing_operator out_of_memory stopped",
    Runtime: "provider label package release python system system_version machine api",
    Settings: "level disabled_optimizers session",
}
_SENTENCES = {
    "reason",
    "warnings",
    "notes",
    "note",
    "changes",
    "cause",
    "causes",
    "attributes",
    "message",
    "logged",
}
_PATHS = {"library", "plugin", "command", "details", "options", "config", "environ"}
_CODE = {"python", "cpp", "javascript"}
# These hold nothing but names, sizes, counts and the sizes of errors. A private repro is synthetic throughout.
_WHOLE = (
    *(result.Model, result.Row, result.Port, result.Rate, result.Float64, result.Deviation, result.Nonfinite),
    *(result.Leeway, result.Probe, result.Cost, result.ReproFacts, result.Dataset, result.Converted, result.Top),
    *(result.Tally, result.Sizes, Node, Scope),
    *(result.Speed, result.Costs, result.Gap, result.NodeTime),
)
# Any other float is computed from values, and its further digits could give one away.
_EXACT = {"seconds", "slowdown", "confidence", "narrow", "max_drop"}
_DIGITS, _DIGITS_OF_A_SCORE = 2, 3


def redact(diagnosis: result.Diagnosis, censor: Censor | None = None) -> result.Diagnosis:
    """Without the user's values, folders and machines. Names from the model stay."""
    kept: result.Diagnosis = _Redactor(diagnosis, censor or Censor()).kept(diagnosis)
    # Any word that the user typed may be private.
    return replace(kept, private=True, command=())


class _Redactor:
    def __init__(self, diagnosis: result.Diagnosis, censor: Censor) -> None:
        ports = (port for found in diagnosis.findings for each in found.details for port in each.inputs + each.outputs)
        names = censor.names | {port.name for port in ports} | {row.node.name for row in diagnosis.nodes}
        names.update((each.name for each in diagnosis.outputs), (name for run in diagnosis.runs for name in run.inputs))
        self._censor = replace(censor, names=names)
        runtime, settings = diagnosis.suspect.runtime, diagnosis.suspect.settings
        self._in_code = [
            runtime.plugin or "",
            *settings.options.values(),
            *settings.custom_ops,
            *settings.config.values(),
        ]

    def kept(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.kept, value))
        if not is_dataclass(value):
            return value
        kept: dict[str, object] = {}
        for name, inner in vars(value).items():
            if isinstance(value, _WHOLE) or name in _KEPT[type(value)].split():
                kept[name] = _rounded(value, name, inner) if isinstance(inner, float) else self.kept(inner)
            elif rule := self._rule(name):
                kept[name] = _each(rule, inner)
        return type(value)(**kept)  # type: ignore[misc]

    def _rule(self, field: str) -> Callable[[str], str] | None:
        if field in _SENTENCES:
            return self._censor.sentence
        if field in _PATHS:
            return file_name_only
        if field in _CODE:
            return self._code
        if field == "source":
            return self._censor.ours
        if field == "host":
            return lambda host: "another machine"
        return None

    def _code(self, text: str) -> str:
        # The longest first, since one path may start with another.
        for path in sorted(filter(None, self._in_code), key=len, reverse=True):
            for spelt in (repr(path), ascii(path), json.dumps(path, ensure_ascii=False)):
                text = text.replace(spelt[1:-1], ascii(file_name_only(path))[1:-1])
        return text


def _rounded(owner: object, field: str, number: float) -> float:
    if field in _EXACT or isinstance(owner, result.Costs | result.Gap | result.NodeTime):
        return number
    # Two digits of the error of an integer may be all of that integer.
    if field in ("error", "judged") and getattr(owner, "mismatch", None) == "exact":
        return 1.0
    digits = _DIGITS_OF_A_SCORE if isinstance(owner, result.Tally) else _DIGITS
    return float(f"{number:.{digits}g}")


def _each(rule: Callable[[str], str], value: Any) -> object:
    if isinstance(value, Mapping):
        return {key: rule(inner) for key, inner in value.items()}
    return tuple(map(rule, value)) if isinstance(value, tuple) else value and rule(value)
