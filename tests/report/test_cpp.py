"""The C++ lines of workarounds, compiled against ONNX Runtime's own headers."""

import os
import shutil
import subprocess
from dataclasses import replace

from bisect_ort.targets.setup_code import in_cpp
from bisect_ort.targets.target import Settings
from tests.report.examples import CPU, agree
from tests.support import needs

SESSION = {
    "intra_op_num_threads": "1",
    "enable_mem_pattern": "false",
    "enable_cpu_mem_arena": "true",
    "execution_mode": "ORT_PARALLEL",
    "dimension:batch": "1",
    "denotation:DATA_BATCH": "1",
}
WITH_OPTIONS = ("CUDA", "Tensorrt", "OpenVINO", "Dml", "CoreML", "QNN")


def test_the_lines_compile():
    headers, compiler = os.environ.get("BISECT_ORT_TEST_HEADERS"), shutil.which("c++")
    needs(headers and compiler, "needs c++, and the folder of onnxruntime_cxx_api.h in BISECT_ORT_TEST_HEADERS")
    changes = [
        (CPU, Settings("basic", config={"a.b": 'one\n"two"'}, disabled_optimizers=("Pad_Fusion",), session=SESSION))
    ]
    changes += [(f"{name}ExecutionProvider", Settings("all", {"a": "0", "b": "1"})) for name in WITH_OPTIONS]
    changes += [(f"{name}ExecutionProvider", Settings("all", {"a": "0"})) for name in WITH_OPTIONS]
    source = "#include <onnxruntime_cxx_api.h>\n"
    for number, (provider, settings) in enumerate(changes):
        lines = in_cpp(replace(agree().suspect.runtime, provider=provider), Settings("all"), settings, "a\\b.onnx")
        source += f"void load{number}(Ort::Env& env, Ort::SessionOptions& options) {{\n{lines}\n}}\n"
    command = [compiler, "-std=c++17", "-fsyntax-only", "-I", headers, "-x", "c++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert compiled.returncode == 0, compiled.stderr
