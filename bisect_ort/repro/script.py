"""repro.py: the model, the data and the check. The runner says how its runtime starts."""

import base64
import inspect
import re
import textwrap
import zlib
from collections.abc import Collection, Iterator

import numpy as np
from onnx import parser

from bisect_ort.censor import file_name_only
from bisect_ort.graph.weights import has_small_external, self_contained
from bisect_ort.probe import Observation, Symptom
from bisect_ort.repro import formula
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.folder import MODEL, data_file
from bisect_ort.repro.text import code, dtype_code, graph_text, literal, render, weights_of
from bisect_ort.repro.wrong_outputs import pairs_of, sampled, wrong_outputs
from bisect_ort.targets.pasted import SetupCode
from bisect_ort.targets.providers import CPU
from bisect_ort.tensors.pair import Pair
from bisect_ort.tensors.store import Tensor, Value, tensors_in

# Up to this many values are spelt out; from the first figure on, a formula is preferred.
_READABLE, _LONGEST_LITERAL = 64, 400
_SAMPLED = 8
_LONGEST_TEXT = 60_000
# A model goes into the script if it is this small, before and after packing.
_MOST_PACKED_BYTES, _LONGEST_PACKED = 1 << 22, 8000
_PLAIN = '<ir_version: 7, opset_import: ["": 13]> plain (float[2] x) => (float[2] y) {y = Relu(x)}'
_MODULES = ("base64", "contextlib", "json", "os", "subprocess", "sys", "tempfile", "zlib")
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
        "plain_model": base64.b64encode(parser.parse_model(_PLAIN).SerializeToString()).decode(),
    }
    body = render("repro.py.jinja", modules=(), **values)
    return render("repro.py.jinja", modules=[name for name in _MODULES if re.search(rf"\b{name}\.\w", body)], **values)


def safe_title(title: str) -> str:
    return re.sub(r"[^\w ,.:+()/\[\]-]", "_", title, flags=re.ASCII)


def _model(case: TestCase) -> Iterator[str]:
    """The graph is there to be read. What runs is its file, since the runtime's interpreter may have no onnx."""
    graph, text = case.problem.graph, graph_text(case)
    lines = text.splitlines() if len(text) <= _LONGEST_TEXT else ["The graph is too long to show here."]
    for slot in weights_of(case):
        lines += f"{slot.name} = {_spelt(case, slot.tensor, len(slot.name) + 3) or '...'}".splitlines()
    yield from (
        f"# {ascii(line)[1:-1] if not (line.isascii() and line.isprintable()) else line}".rstrip() for line in lines
    )
    is_small = case.weight_bytes <= _MOST_PACKED_BYTES and not has_small_external(graph)
    packed = _packed(self_contained(graph.proto, case.store).SerializeToString()) if is_small else ""
    if 0 < len(packed) <= _LONGEST_PACKED:
        yield "# The same model as the bytes of its file, compressed."
        yield f"model = {packed}"
    else:
        yield f'model = os.path.join(os.path.dirname(__file__), "{MODEL}")'


def _packed(data: bytes) -> str:
    text = "\n".join(textwrap.wrap(base64.b64encode(zlib.compress(data, 9)).decode(), 116))
    return f'zlib.decompress(base64.b64decode("""\n{text}\n"""))'


def _runs(case: TestCase, seen: Observation, symptom: Symptom) -> Iterator[str]:
    graph = case.problem.graph
    telling = {output.name: output.telling(_SAMPLED) for output in wrong_outputs(seen, symptom, case.store)}
    yield "# The inputs of each run, and each output with what rounding allows it. All runs go through one session."
    yield "runs = ["
    for number, (run, feed) in enumerate(case.problem.runs.items()):
        yield "    ({"
        for index, (name, value) in enumerate(graph.feed_from(feed).items()):
            if value is not None:
                is_map = graph.declared[name].type.HasField("map_type")
                spelt = _input(case, value, data_file(number, "input", index), len(name) + 12)
                yield f"        {code(name)}: {f'dict(zip(*(a.tolist() for a in {spelt})))' if is_map else spelt},"
        if run not in seen.reference.outputs:
            yield "    }, None),"
            continue
        yield "    }, ["
        for name in graph.outputs if seen.reference.outputs[run] else ():
            places = telling.get(name, []) if run == symptom.run else []
            for pair in pairs_of(case.store, seen, run, name):
                yield f"        {_expected(pair, places)},"
        yield "    ]),"
    yield "]"


def _input(case: TestCase, value: Value, file: str, indent: int) -> str:
    if isinstance(value, Tensor):
        if value.dtype == object:
            return literal(case.store.get(value), indent)
        return _spelt(case, value, indent) or f'load("{file}", {value.shape}, {dtype_code(value.dtype)})'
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
        places = sampled(want.size, _SAMPLED, wrong)
        sample = f",\n             shape={want.shape}, places={places}"
        want, scale = want.flat[places], scale.flat[places]
    limit = ""
    if pair.floats and want.size:
        scales = literal(scale.astype(np.float32), 19) if pair.scale.ndim else f"{pair.scale:.8g}"
        limit = f",\n             rtol={pair.limit.rtol:g}, scale={scales}"
    return f"dict(expected={literal(want, 22)}{limit}{sample})"
