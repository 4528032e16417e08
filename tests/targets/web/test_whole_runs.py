"""From the command line to a repro page and a workaround, each opened in a real browser."""

import functools
import os
import re
import signal
import subprocess
import sys
import threading
import time
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest

from bisect_ort import TargetSpec, diagnose
from bisect_ort.targets.web.npm import find_release
from tests.browsers import started_by, web
from tests.models import chain, save
from tests.targets.runtimes import linux_only
from tests.user_files import cli

# 1.22 leaves the padding at the end out of the divisor.
BAD, GOOD = "1.22.0", "1.31.1"
POOL = """g (float[1, 2, 6, 6] x) => (float[1, 2, 6, 6] y) {
    a = Tanh(x)
    pool = AveragePool <kernel_shape = [3, 3], pads = [0, 0, 2, 2], count_include_pad = 1> (a)
    y = Neg(pool) }"""
FEED = {"x": np.random.default_rng(0).normal(size=(1, 2, 6, 6)).astype(np.float32)}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    suspect = TargetSpec(web(BAD), options={"backend": "wasm"})
    model = save(folder, POOL, opset=19)
    return diagnose(model, FEED, suspect=suspect, out=folder / "out"), model, folder / "out"


def test_the_repro_page_shows_the_fault_and_its_cure(result, browser, tmp_path):
    diagnosis, _, out = result
    (finding,) = diagnosis.findings
    assert ([node.name for node in finding.nodes], finding.repro_facts.notes) == (["pool"], ())
    assert finding.repro_facts.issue.startswith("# [Web] AveragePool gives wrong results on wasm")
    assert "### Execution Provider\n\n'wasm'/'cpu' (WebAssembly CPU)" in finding.repro_facts.issue
    zipfile.ZipFile(out / finding.repro_facts.archive).extractall(tmp_path)
    web(GOOD)
    for release, verdict, code in [(BAD, "WRONG", 1), (GOOD, "RIGHT", 0)]:
        command = [sys.executable, "-S", tmp_path / finding.repro / "repro.py", find_release(release, print).folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
            page = browser.new_page()
            page.goto(script.stdout.readline().split()[-1])
            printed = script.communicate(timeout=60)[0]
        assert (script.returncode, page.inner_text("#verdict").split(":")[0]) == (code, verdict)
        assert re.search(r"index +expected +actual", printed) and f"onnxruntime-web {release}" in printed


def test_the_pasted_javascript_gives_the_right_outputs(result, browser):
    diagnosis, model, out = result
    workaround = diagnosis.workarounds[0]
    assert (workaround.python, workaround.cpp) == ("", "")
    (out / "dist").symlink_to(find_release(BAD, print).folder)
    run = f"new ort.Tensor('float32', {FEED['x'].ravel().tolist()}, [1, 2, 6, 6])"
    (out / "app.html").write_text(
        '<script type="importmap">{"imports": {"onnxruntime-web/wasm": "./dist/ort.wasm.min.mjs"}}</script>'
        f'<script type="module">{workaround.javascript}\n'
        f"window.y = [...(await session.run({{x: {run}}})).y.data]</script>"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=out)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/app.html")
        got = page.wait_for_function("window.y").json_value()
        server.shutdown()
    np.testing.assert_allclose(got, onnxruntime.InferenceSession(model).run(None, FEED)[0].ravel(), atol=1e-6)


def test_the_manuals_lines_save_inputs_that_the_tool_reads(browser, tmp_path):
    lines = re.search(r"```js\n(.*?)```", (Path(__file__).parents[3] / "docs/browser.md").read_text("utf-8"), re.S)[1]
    page, flags = browser.new_page(), []
    page.add_script_tag(path=find_release(web(GOOD)[4:], print).folder / "ort.wasm.min.js")
    page.add_script_tag(content=lines)
    tensors = {
        "ids": ("'int64', [7n, -8n], [1, 2]", np.int64([[7, -8]])),
        "half": ("'float16', new Uint16Array([0x3e00]), [1]", np.float16([1.5])),
        "flag": ("'bool', [true], []", np.array(True)),
    }
    for name, (arguments, array) in tensors.items():
        with page.expect_download() as download:
            page.evaluate(f"saveInputs({{{name}: new ort.Tensor({arguments})}})")
        download.value.save_as(file := tmp_path / download.value.suggested_filename)
        np.testing.assert_array_equal(np.load(file), array, strict=True)
        flags += ["--input", str(file)]
    text = "g (int64[1, 2] ids, float16[1] half, bool flag) => (int64[1, 2] y) {y = Where(flag, ids, ids)}"
    assert cli("run", str(save(tmp_path, text)), *flags, "--suspect", "cpu", "--out", str(tmp_path / "out"))[0] == 0


@linux_only
@pytest.mark.parametrize("ending", [None, "SIGINT", "SIGKILL"])
def test_no_browser_process_or_profile_is_left(tmp_path, ending):
    (temporary := tmp_path / "t").mkdir()
    words = ["run", save(tmp_path, chain(3)), "--suspect", web(GOOD), "--suspect-option", "backend=wasm"]
    command = [sys.executable, "-m", "bisect_ort", *words, "--out", tmp_path / "out"]
    environ, quiet = {**os.environ, "TMPDIR": str(temporary)}, subprocess.DEVNULL
    with subprocess.Popen(command, env=environ, stdout=quiet, stderr=quiet, start_new_session=True) as tool:
        while not (renderers := started_by(tool.pid, "--type=renderer")):
            assert tool.poll() is None
            time.sleep(0.05)
        processes = psutil.Process(tool.pid).children(recursive=True)
        profile = Path(re.search(r"--user-data-dir=(\S+)", " ".join(renderers[0].cmdline()))[1])
        assert profile.is_dir()
        if ending:
            os.killpg(tool.pid, signal.Signals[ending])
    assert ending or tool.returncode == 0
    alive = psutil.wait_procs(processes, timeout=10)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert not profile.exists() and list(temporary.glob("*hromium*")) == []
