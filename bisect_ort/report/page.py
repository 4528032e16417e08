"""A diagnosis as one HTML page that needs no other file, no network and no script."""

import base64
import hashlib
import re
import shlex
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bisect_ort.describe.worst_first import worst_first
from bisect_ort.report import (
    advice,
    chart,
    costs,
    culprits,
    dataset,
    drawing,
    evidence,
    heatmaps,
    node_table,
    roles,
    steps,
    story,
    strips,
    words,
)
from bisect_ort.report.pipeline import Pipeline
from bisect_ort.result import Comparison, Diagnosis, Side

_STYLES = ("base.css", "answer.css", "figures.css")
_SCRIPTS = ("helpers.js", "table.js", "chart.js", "selection.js", "maps.js", "page.js")

# What keeps the page of a huge model small.
_PICTURED_TENSORS = 8

_UNKNOWN = "not recorded"
# A browser would break these at their hyphens: 1e-4 and --max-time.
_UNBREAKABLE = re.compile(r"(\b\d+(?:\.\d+)?e-\d+\b|(?<![\w-])--[a-z][a-z-]{1,24})")


def render(diagnosis: Diagnosis) -> str:
    script = "".join(map(_static, _SCRIPTS))
    pictured = _pictured(diagnosis)
    marks = roles.of(diagnosis)
    return (
        _environment()
        .get_template("page.html")
        .render(
            d=diagnosis,
            marks=marks,
            table=node_table.of(diagnosis, marks),
            hidden=culprits.hidden(diagnosis),
            unmeasured=culprits.in_place_of_own_error(diagnosis),
            wrong_outputs=_wrong_outputs(diagnosis),
            pictured=pictured,
            glance=_glance(diagnosis, pictured),
            targets=_targets(diagnosis),
            style=Markup("".join(map(_static, _STYLES))),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def render_pipeline(pipeline: Pipeline) -> str:
    template = _environment().get_template("pipeline.html")
    style = Markup("".join(map(_static, _STYLES)))
    return template.render(
        results=pipeline.results,
        gravest=pipeline.gravest,
        warnings=pipeline.warnings(),
        style=style,
        noun=pipeline.noun,
        texts=pipeline.texts,
    )


def _wrong_outputs(diagnosis: Diagnosis) -> list[Comparison]:
    """The steps of a loop keep their order."""
    wrong = [each for each in diagnosis.outputs if not each.difference.agrees]
    return wrong if diagnosis.loop else worst_first(wrong)


def _pictured(diagnosis: Diagnosis) -> Sequence[Comparison]:
    """The wrong tensors that get pictures: one of each finding, then the model's outputs, then the findings' others."""
    groups = [*(finding.tensors for finding in diagnosis.findings), _wrong_outputs(diagnosis)]
    *findings, outputs = ([each for each in group if each.excerpt and not each.difference.agrees] for group in groups)
    firsts = [each for group in findings for each in group[:1]]
    return [*firsts, *outputs, *(each for group in findings for each in group[1:])][:_PICTURED_TENSORS]


def _glance(diagnosis: Diagnosis, pictured: Sequence[Comparison]) -> Comparison | None:
    """The tensor for the first screen: a true picture, and if it can be, of an output, which the reader knows."""
    planes = [(each, plane) for each in pictured if each.excerpt for plane in each.excerpt.planes[:1]]
    images = [each for each, plane in planes if plane.difference and plane.difference.rows > 1]
    return min(images, key=lambda each: each not in diagnosis.outputs, default=None)


def _targets(diagnosis: Diagnosis) -> list[tuple[str, str, str, bool]]:
    """Each fact on both sides, and whether they are known to differ."""

    def facts(side: Side) -> dict[str, str]:
        runtime, settings = side.runtime, side.settings
        return {
            "Provider": runtime.label,
            "Release": f"{runtime.package} {runtime.release}",
            "Optimizations": words.level(side),
            "Precision": side.precision,
            "Nodes run": _UNKNOWN if side.nodes_run is None else f"{side.nodes_run:,} of {diagnosis.model.nodes:,}",
            "Disabled": ", ".join(settings.disabled_optimizers),
            "Options": ", ".join(
                f"{key}={value}" for key, value in {**settings.options, **settings.config, **settings.session}.items()
            ),
            "Processor": runtime.details.get("processor", ""),
            "Command": shlex.join(runtime.command),
            "System": f"{runtime.system} {runtime.machine}" + (f", on {runtime.host}" if runtime.host else ""),
        }

    reference, suspect = facts(diagnosis.reference), facts(diagnosis.suspect)
    if diagnosis.alone:
        return [(key, "none" * (key == "Provider"), fact, False) for key, fact in suspect.items() if fact]
    if diagnosis.unbatched:
        reference, suspect = {"Given": "each sample alone", **reference}, {"Given": "the batch", **suspect}
    if diagnosis.rewrite:
        models = (diagnosis.model, diagnosis.rewrite.model)
        one, other = (f"{model.name}, {words.count(model.nodes, 'node')}" for model in models)
        untold = {"Nodes run": "", "Precision": ""}
        reference, suspect = {"Model": one, **reference, **untold}, {"Model": other, **suspect, **untold}
    rows = [(key, reference[key], suspect[key]) for key in reference if reference[key] or suspect[key]]
    return [(key, one, other, one != other and _UNKNOWN not in (one, other)) for key, one, other in rows]


def _packed(html: str) -> str:
    return base64.b64encode(zlib.compress(html.encode())).decode()


def _prose(text: str) -> Markup:
    parts = _UNBREAKABLE.split(text)
    whole = Markup('<span class="whole">{}</span>')
    return Markup().join(whole.format(part) if at % 2 else escape(part) for at, part in enumerate(parts))


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        bytecode_cache=FileSystemBytecodeCache(pattern="bisect-ort-%s.cache"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        advice=advice,
        chart=chart,
        costs=costs,
        culprits=culprits,
        dataset=dataset,
        drawing=drawing,
        heatmaps=heatmaps,
        node_table=node_table,
        roles=roles,
        evidence=evidence,
        steps=steps,
        story=story,
        strips=strips,
        words=words,
    )
    environment.filters.update(packed=_packed, prose=_prose)
    return environment
