"""The repro of a suspect in a browser: a page that runs the model and compares, and a script that serves it."""

import html
import json
from pathlib import Path

import numpy as np

from bisect_ort.probe import Observation, Symptom
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.folder import MODEL, PAGE, WEIGHTS, data_file
from bisect_ort.repro.script import safe_title
from bisect_ort.repro.text import render
from bisect_ort.repro.wrong_outputs import pairs_of, sampled, wrong_outputs
from bisect_ort.targets.pasted import PageSetup
from bisect_ort.targets.web.server import STATIC
from bisect_ort.tensors.pair import Pair
from bisect_ort.tensors.store import Store, Tensor, type_name

_MOST_PLACES, _MOST_TELLING = 32, 8


def write_page(case: TestCase, setup: PageSetup, seen: Observation, symptom: Symptom, title: str, folder: Path) -> str:
    """Returns the script."""
    problem, runtime = case.problem, case.problem.suspect.runtime
    telling = {output.name: output.telling(_MOST_TELLING) for output in wrong_outputs(seen, symptom, case.store)}
    runs = []
    for number, (run, feed) in enumerate(problem.runs.items()):
        inputs = [
            _input(name, value, data_file(number, "input", index), case.store)
            for index, (name, value) in enumerate(problem.graph.feed_from(feed).items())
            if isinstance(value, Tensor)
        ]
        expected = [
            _expected(name, pair, telling.get(name, []) if run == symptom.run else [])
            for name, value in seen.reference.outputs.get(run, {}).items()
            if isinstance(value, Tensor) and name in problem.graph.outputs
            for pair in pairs_of(case.store, seen, run, name)
        ]
        runs.append({"inputs": inputs, "expected": expected, "mayFail": run not in seen.reference.outputs})
    page = render(
        "repro.html.jinja",
        title=html.escape(title.replace("\\", "")),
        script=setup.script,
        model=MODEL,
        weights=_javascript([WEIGHTS] * (folder / WEIGHTS).exists()),
        options=_javascript(setup.options),
        webgpu=_javascript(setup.webgpu),
        runs=list(map(_javascript, runs)),
        session=(STATIC / "session.js").read_text("utf-8").strip(),
    )
    (folder / PAGE).write_bytes(page.encode())
    return render("serve.py.jinja", title=safe_title(title), release=runtime.release, page=PAGE)


def _input(name: str, tensor: Tensor, file: str, store: Store) -> dict[str, object]:
    described = {"name": name, "type": type_name(tensor.type), "dims": tensor.shape}
    if tensor.dtype == object:
        return {**described, "data": store.get(tensor).reshape(-1).tolist()}
    return {**described, "file": file, "bytes": len(store.proto(tensor).raw_data)}


def _expected(name: str, pair: Pair, wrong: list[int]) -> dict[str, object]:
    """The values at some places: wrong ones, and others from all over the tensor. Those without a limit are text."""
    want, _, scale = pair.arrays
    places = sampled(want.size, _MOST_PLACES, wrong)
    values, described = want.flat[places], {"name": name, "dims": want.shape, "places": places}
    if not pair.floats:
        return {**described, "values": list(map(str, values.astype(np.uint8) if values.dtype == bool else values))}
    size = np.abs(np.nan_to_num(values.astype(float), posinf=0, neginf=0))
    allowed = pair.limit.rtol * np.maximum(size, scale.flat[places])
    return {
        **described,
        "values": [float(str(value)) for value in values],
        "allowed": [float(f"{each:.3g}") for each in allowed],
    }


def _javascript(value: object) -> str:
    """NaN and Infinity are words of JavaScript. No name can end the script element."""
    return json.dumps(value).replace("<", "\\u003c")
