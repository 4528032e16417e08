"""Diagnose real models on the CPU, OpenVINO and WebGPU, and check each verdict with the runtimes alone.

Exits 1 on a verdict that the check does not bear out. See docs/sweeps.md.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from sweeps import CPU, HOME, SUSPECTS, Results, runtimes

# These have a float16 copy too.
CONVERTED = ("minilm", "resnet18", "distilgpt2", "detr", "magika", "ppocr")
ORIGINALS = (*CONVERTED, "minilm-padded", "piper", "piper-without-noise", "whisper-tiny")
# What ONNX Runtime's converter, its quantizers and its transformer optimizer make of them.
REWRITTEN = {
    "float16": CONVERTED,
    **dict.fromkeys(("dynamic", "qdq", "qoperator"), ("minilm", "resnet18", "magika")),
    **dict.fromkeys(("nbits", "int4", "fused"), ("minilm", "distilgpt2")),
}
MODELS = (*ORIGINALS, *(f"{name}-{rewrite}" for rewrite, names in REWRITTEN.items() for name in names))
# The corpus measures against a tensor's mean magnitude, and the tool against its largest. In float16, either verdict
# is borne out between these two: the first is the corpus's own, and the second is for `agree`.
FLOAT16_TOLERANCE = (2e-2, 2e-1)
# A step that flips may show only in small probabilities, which a tensor's mean magnitude hides.
QUANTIZED_TOLERANCE = 1e-5
EXPORTERS = ("timm==1.0.32", "transformers==5.27.1", "onnxscript", "onnxruntime==1.32.0")


def original_of(name):
    return name if name in ORIGINALS else name.rpartition("-")[0]


def export(names):
    names = dict.fromkeys([*map(original_of, names), *names])
    if missing := [name for name in names if not (HOME / name / "run0.npz").exists()]:
        python = runpy.run_path(str(runtimes.HERE / "large"))["torch_python"]()
        subprocess.run([runtimes.tools() / "uv", "pip", "install", "-q", "--python", python, *EXPORTERS], check=True)
        subprocess.run(
            [python, "-W", "ignore", Path(__file__).with_name("sweep_exports.py"), HOME, *missing], check=True
        )


def diagnose(folder, suspect, out):
    command = [sys.executable, "-m", "bisect_ort", "run", folder / "model.onnx", "--input", folder / "run0.npz"]
    for side, target in (("reference", CPU), ("suspect", suspect)):
        command += [f"--{side}", target["provider"], f"--{side}-python", runtimes.python_for(target)]
        command += [f"--{side}-option={key}={value}" for key, value in target["provider_options"].items()]
    command += ["--quick", "--quiet", "--json", "--out", out]
    done = subprocess.run(command, env=runtimes.environ_for(suspect), capture_output=True, text=True)
    if not done.stdout:
        return {"verdict": f"exit {done.returncode}", "detail": done.stderr, "borne out": False}
    report = json.loads(done.stdout)
    return {
        "verdict": report["verdict"],
        "nodes": f"{report['suspect']['nodes_run']} of {report['model']['nodes']}",
        "error": max((output["difference"]["error"] for output in report["outputs"]), default=None),
        "probes": report["cost"]["probes"],
        "seconds": round(report["cost"]["seconds"]),
        "findings": [[found["kind"], *(node["name"] for node in found["nodes"])] for found in report["findings"]],
        "warnings": report["warnings"],
    } | check(folder, suspect, out, report)


def check(folder, suspect, out, report):
    """The whole model and each repro, by the corpus's runner and comparison, which share no code with the product."""
    narrow = {"tolerance": FLOAT16_TOLERANCE[report["verdict"] == "agree"]} if folder.name.endswith("-float16") else {}
    if report["verdict"] == "noise" and not narrow:
        narrow = {"tolerance": QUANTIZED_TOLERANCE}
    whole, repros = runtimes.difference(folder, CPU, suspect | narrow), []
    for finding in report["findings"]:
        with tempfile.TemporaryDirectory() as unpacked:
            if finding["repro"]:
                runtimes.unpack_repro(out / finding["repro"], Path(unpacked))
            repros.append(finding["repro"] and runtimes.difference(Path(unpacked), CPU, suspect))
    if report["verdict"] == "agree":
        # Of a model that is random by design, two plain runs of the reference differ too.
        borne_out = not whole or bool(runtimes.difference(folder, CPU, CPU))
    elif report["verdict"] == "noise" or {finding["kind"] for finding in report["findings"]} == {"overflow"}:
        # Both say that the narrow type is the cause, so the float32 original must be right.
        original = folder.with_name(original_of(folder.name))
        borne_out = bool(whole) and not runtimes.difference(original, CPU, suspect)
    else:
        borne_out = report["verdict"] == "fault" and bool(whole) and all(repros)
    return {"whole model": whole, "repros": repros, "borne out": borne_out}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--suspect", action="append", choices=SUSPECTS)
    parser.add_argument("--again", action="store_true", help="repeat those that have a stored result")
    asked, results, sound = parser.parse_args(), Results("models"), True
    export(asked.model or MODELS)
    for model in asked.model or MODELS:
        for suspect in asked.suspect or SUSPECTS:
            if (case := f"{model} on {suspect}") not in results or asked.again:
                results.add(case, diagnose(HOME / model, SUSPECTS[suspect] | {"opt": "all"}, HOME / model / suspect))
            print(case, *(f"{key}: {value}" for key, value in results[case].items() if value), sep="\n  ", flush=True)
            sound &= results[case]["borne out"]
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
