"""Record how near Polygraphy comes to each case's culprits, in polygraphy.json. docs/benchmarks.md has the commands."""

import json
import sys
from collections import Counter
from pathlib import Path

import onnx
from measure import CORPUS, case_in, score


def answer(case, kept):
    """`ends at the culprit`: its reduced model holds other nodes too, but the last one is a culprit."""
    if not (kept / "out" / "report.json").exists():
        return {"answer": "none"}
    report = json.loads((kept / "out" / "report.json").read_text())
    left = [node["name"] for finding in report["findings"] for node in finding["nodes"]]
    found = {"nodes": len(left), "probes": report["cost"]["probes"]}
    if not score["judge_locate"](case, report, int(bool(left)), None, None):
        return {"answer": "exact", **found}
    culprits = {name for group in case["culprits"] for name in group}
    last = [node for node in onnx.load(kept / "model.onnx").graph.node if node.name in left[-1:]]
    ends = any(name in culprits for node in last for name in names_in(node))
    return {"answer": "ends at the culprit" if ends else "wrong", **found}


def names_in(node):
    yield node.name
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_in(inner)


if __name__ == "__main__":
    results = {
        kept.name: answer(case_in(CORPUS / "cases" / kept.name), kept) for kept in sorted(Path(sys.argv[1]).iterdir())
    }
    lines = (f" {json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    Path(__file__).with_name("polygraphy.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(dict(Counter(result["answer"] for result in results.values())))
