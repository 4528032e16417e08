"""repro.py: the model, the data and the check. The runner says how its runtime starts."""

import inspect
import re
from collections.abc import Collection, Iterator

import numpy as np

from bisect_ort.probe import Observation, Symptom
from bisect_ort.redact import file_name_only
from bisect_ort.repro import formula
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.folder import MODEL, data_file
from bisect_ort.repro.text import code, dtype_code, graph_text, literal, render, weights_of
from bisect_ort.repro.wrong_outputs import pairs_of, spread, wrong_outputs
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import SetupCode
from bisect_ort.tensors.pair import Pair
from bisect_ort.tensors.store import Tensor, Value, tensors_in

# Up to this many values are spelt out; from the first figure on, a formula is preferred.
_READABLE, _LONGEST_LITERAL = 64, 400
_SAMPLED = 8
_LONGEST_TEXT = 60_000
_MODULES = ("contextlib", "json", "os", "subprocess", "sys", "tempfile")
PATIENCE = 300


def script(
    case: TestCase, setup: SetupCode, seen: Observation, symptom: Symptom, title: str, operators: Collection[str]
) -> str:
    """`operators` are those of the culprits, which the provider must compute for a right result to count."""
    problem, expected, runtime = case.problem, seen.reference.outputs, case.problem.suspect.runtime
    left = (node for node, provider in (seen.suspect.placement or {}).items() if provider != runtime.provider)
    elsewhere = {problem.graph.nodes[node].op_type for node in left if node in problem.graph.nodes}
    data = "\n".join([*_model(case), "", *_runs(case, seen, symptom)])
    values = {
        "title": safe_title(title),
        "data": data,
        "setup": setup,
        "provider": runtime.provider,
        "plugin": runtime.plugin,
        "on_cpu": runtime.provider == CPU.name,
        "custom_ops": list(map(file_name_only, problem.suspect.settings.custom_ops)),
        "operators": sorted(set(operators) - elsewhere),
        "pattern": re.sub(r" +# type:.*", "", inspect.getsource(formula.pattern)).strip(),
        "failure": symptom.failure,
        "compound": any(not isinstance(value, Tensor) for outputs in expected.values() for value in outputs.values()),
        "sampled": any(t.size > _READABLE for feed in expected.values() for t in tensors_in(tuple(feed.values()))),
        "refused": len(expected) < len(problem.runs),
        "last_compared": max((number for number, run in enumerate(problem.runs) if run in expected), default=None),
        "patience": PATIENCE,
    }
    body = render("repro.py.jinja", modules=(), **values)
    return render("repro.py.jinja", modules=[name for name in _MODULES if re.search(rf"\b{name}\.\w", body)], **values)


def safe_title(title: str) -> str:
    return re.sub(r"[^\w ,.:+()-]", "_", title, flags=re.ASCII)


def _model(case: TestCase) -> Iterator[str]:
    text, parses = graph_text(case)
    weights = {slot.name: _spelt(case, slot.tensor, len(slot.name) + 8) for slot in weights_of(case)}
    is_quotable = text.isascii() and "\\" not in text and '"""' not in text and len(text) <= _LONGEST_TEXT
    if not (case.anonymous and parses and is_quotable and all(weights.values())):
        yield f'model = onnx.load(os.path.join(os.path.dirname(__file__), "{MODEL}"))'
        return
    yield f'model = onnx.parser.parse_model("""\n{text}\n""")'
    if weights:
        yield from ("weights = {", *(f"    {code(name)}: {values}," for name, values in weights.items()), "}")
        yield "model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())"


def _runs(case: TestCase, seen: Observation, symptom: Symptom) -> Iterator[str]:
    graph = case.problem.graph
    telling = {output.name: output.telling(_SAMPLED) for output in wrong_outputs(seen, symptom, case.store)}
    yield "# The inputs of each run, and each output with what rounding allows it. All runs go through one session."
    yield "runs = ["
    for number, (run, feed) in enumerate(case.problem.runs.items()):
        yield "    ({"
        for index, name in enumerate(graph.inputs):
            if (value := feed.get(name)) is not None:
                is_map = graph.declared[name].type.HasField("map_type")
                spelt = _input(case, value, data_file(number, "input", index), len(name) + 12)
                yield f"        {code(name)}: {f'dict(zip(*(a.tolist() for a in {spelt})))' if is_map else spelt},"
        if run not in seen.reference.outputs:
            yield "    }, None),"
            continue
        yield "    }, ["
        for name in graph.outputs:
            places = telling.get(name, []) if run == symptom.run else []
            for pair in pairs_of(case.store, seen, run, name):
                yield f"        {_expected(pair, places)},"
        yield "    ]),"
    yield "]"


def _input(case: TestCase, value: Value, file: str, indent: int) -> str:
    if isinstance(value, Tensor):
        return _spelt(case, value, indent) or f'load("{file}")'
    return "[" + ", ".join(literal(case.store.get(tensor), indent) for tensor in tensors_in(value)) + "]"


def _spelt(case: TestCase, tensor: Tensor, indent: int) -> str | None:
    origin, array = case.origins.get(tensor), case.store.get(tensor)
    if isinstance(origin, formula.Formula) and tensor.size > _READABLE:
        return f"pattern({tensor.shape}, {dtype_code(tensor.dtype)}, {', '.join(map(str, origin.arguments))})"
    if tensor.size > _READABLE and array.dtype.kind in "biuf" and not array.any():
        return f"np.zeros({tensor.shape}, {dtype_code(tensor.dtype)})"
    return literal(array, indent) if tensor.size <= _LONGEST_LITERAL else None


def _expected(pair: Pair, wrong: list[int]) -> str:
    """Of a large tensor, its shape and its values at some places: wrong ones, and others from all over it."""
    want, _, scale = pair.arrays
    sample = ""
    if want.size > _READABLE:
        places = np.union1d(wrong, spread(want.size, _SAMPLED)).astype(int).tolist()
        sample = f",\n             shape={want.shape}, places={places}"
        want, scale = want.flat[places], scale.flat[places]
    limit = ""
    if pair.floats and want.size:
        scales = literal(scale.astype(np.float32), 19) if pair.scale.ndim else f"{pair.scale:.8g}"
        limit = f",\n             rtol={pair.limit.rtol:g}, scale={scales}"
    return f"dict(expected={literal(want, 22)}{limit}{sample})"
