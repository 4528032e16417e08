"""Figures, names and short phrases, spelt the same way in every report."""

import re
from collections.abc import Sequence

from bisect_ort.graph.labels import Node
from bisect_ort.result import Comparison, Deviation, Diagnosis, Finding, Loss, Row, Side, Workaround
from bisect_ort.targets.pytorch import TORCH
from bisect_ort.tensors.compare import Difference

_LEVELS = {
    "disable": "optimizations off",
    "basic": "basic optimizations",
    "extended": "extended optimizations",
    "all": "all optimizations",
}
_PASSED_ON = re.compile(r"Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: ")
_MISMATCHES = {"shape": "shape", "nonfinite": "NaN/Inf", "exact": "unequal"}


def number(value: float) -> str:
    """Two digits, as in 0.98, 120 and 1e-4."""
    if value == 0 or 0.01 <= abs(value) < 1e5:
        return f"{float(f'{value:.2g}'):g}"
    digits, _, exponent = f"{value:.1e}".partition("e")
    return f"{digits.removesuffix('.0')}e{int(exponent)}" if exponent else digits


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def share(part: int, whole: int) -> str:
    if part == whole:
        return "the value" if whole == 1 else f"all {whole:,} values"
    if whole <= 100 or not 0.01 <= part / whole <= 0.99:
        return f"{part:,} of {whole:,} values"
    return f"{part / whole:.0%} of values"


def duration(seconds: float) -> str:
    if seconds < 0.995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{number(seconds)} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))


def size(amount: int) -> str:
    return (
        f"{amount} bytes" if amount < 1000 else f"{amount / 1e3:.0f} kB" if amount < 1e6 else f"{amount / 1e6:.1f} MB"
    )


def listed(items: Sequence[str], most: int = 4) -> str:
    """As in "a, b and c", or "a, b, c and 9 more"."""
    shown = [*items[: most - 1], f"{len(items) - most + 1:,} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shortened(text: str, most: int) -> str:
    """Mostly the end is kept: that is where long names and a runtime's messages say the most."""
    return text if len(text) <= most else f"{text[: (most - 3) // 3]}...{text[-((most - 3) * 2 // 3) :]}"


def short_name(text: str, most: int) -> str:
    """Whole parts of a long name go, from the front. Those with a number stay, since they tell the layers apart."""
    parts = re.split(r"(?<=/)", text)
    for at, part in enumerate(parts[:-1]):
        if len("".join(parts)) > most and len(part) > len(".../") and not re.search(r"\d", part):
            parts[at] = ".../"
    return shortened(re.sub(r"(\.\.\./)+", ".../", "".join(parts)), 2 * most)


def cause(message: str) -> str:
    """A runtime's message without the nodes that only passed the error on."""
    return _PASSED_ON.sub("", message)


def name(node: Node) -> str:
    """With the operator, where the name doesn't give it away."""
    title = short_name(node.title, 64)
    return title if node.op_type.lower() in title.lower() else f"{title} ({node.op_type})"


def names(nodes: Sequence[Node], most: int = 4) -> str:
    return listed([name(node) for node in nodes], most)


def module(finding: Finding) -> str:
    """As in "blocks.1.mix (Attention, net.py:25)"."""
    facts = ", ".join(filter(None, [finding.module_class, finding.module_source]))
    return f"{finding.module or 'The root module'} ({facts})"


def place(node: Node) -> str:
    """The enclosing nodes and bodies, outermost first; empty at the top level."""
    return " > ".join(f"{scope.name or f'{scope.op_type} #{scope.index}'} ({scope.body})" for scope in node.scope)


def level(side: Side) -> str:
    if side.runtime.package == TORCH:
        return "eager mode"
    return "its own optimizations" if side.runtime.command else _LEVELS[side.settings.level]


def processors(diagnosis: Diagnosis) -> tuple[str, str]:
    """Of the reference and the suspect, where both compute on one and they differ."""
    one, other = (side.runtime.details.get("processor", "") for side in (diagnosis.reference, diagnosis.suspect))
    return (one, other) if one and other and one != other else ("", "")


def gap(difference: Difference) -> str:
    """How a tensor differs, as in "2% of values, worst 0.98 at [10, 412]"."""
    where = f" at {list(difference.index)}" if difference.index else ""
    if difference.mismatch == "shape":
        return f"{difference.suspect} instead of {difference.reference}"
    if difference.mismatch == "nonfinite":
        return f"{share(difference.wrong, difference.total)}, NaN or Inf differs{where}"
    if not difference.worst:
        return share(difference.wrong, difference.total)
    if difference.reference.startswith(("string", "bool")):
        return f"{share(difference.wrong, difference.total)}, first{where}" if where else "the value"
    return f"{share(difference.wrong, difference.total)}, worst {number(difference.worst)}{where}"


def up_to(difference: Difference) -> str:
    """Nothing where the gap has no size, or a private result leaves it out."""
    if difference.reference.startswith(("string", "bool")) or not difference.worst:
        return ""
    return f", by up to {number(difference.worst)}"


def damage(output: Comparison) -> str:
    """How an output of the model is wrong."""
    difference, name = output.difference, short_name(output.name, 64)
    if difference.mismatch == "shape":
        return f"The output {name} is {difference.suspect} instead of {difference.reference}."
    wrong = share(difference.wrong, difference.total)
    if difference.mismatch == "nonfinite":
        return f"The output {name} has NaN or Inf in other places, and differs in {wrong}."
    return f"The output {name} differs in {wrong}{up_to(difference)}."


def output_of(diagnosis: Diagnosis, run: int) -> str:
    if len(diagnosis.runs) < 2:
        return "Output"
    if diagnosis.loop:
        return f"Output of step {run + 1}"
    source = shortened(diagnosis.runs[run].source, 80)
    return f"Output for {source}" if diagnosis.dataset else f"Output of run {run + 1} ({source})"


def provider(diagnosis: Diagnosis, row: Row) -> str:
    suspect = diagnosis.suspect.runtime
    return suspect.label if row.provider == suspect.provider else (row.provider or "").removesuffix("ExecutionProvider")


def error(deviation: Deviation | Difference | None) -> str:
    if deviation is None:
        return ""
    return _MISMATCHES[deviation.mismatch] if deviation.mismatch else number(deviation.error)


def paired(diagnosis: Diagnosis) -> str:
    if not diagnosis.rewrite or (nodes := diagnosis.rewrite.paired) is None:
        return ""
    total = diagnosis.model.nodes
    return f"the results of {nodes:,} of the original's {count(total, 'node')} ({nodes / max(total, 1):.0%})"


def loss(entry: Loss) -> str:
    return "NaN/Inf" if entry.error is None else number(entry.error)


def cost(workaround: Workaround) -> str:
    if workaround.slowdown is None:
        return ""
    times = f"{workaround.slowdown:.2f}" if workaround.slowdown >= 0.1 else f"{workaround.slowdown:.2g}"
    return f"{times}x the {workaround.baseline}'s run time"


def printable(text: str) -> str:
    """On one line, and without the control characters by which a name could steer a terminal."""
    return "".join(char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text)
