"""Which GPU the runtime gets, which options it reads, and how the browser is started."""

from dataclasses import replace

import pytest

from bisect_ort.errors import BisectError
from bisect_ort.targets.target import Settings
from bisect_ort.targets.web import options
from bisect_ort.targets.web.browsers import UNSAFE, Browser
from bisect_ort.targets.web.npm import find_release
from tests.browsers import chromium, web
from tests.targets.runtimes import evaluate, linux_only, saved

NEW = "1.31.1"
# Makes each load fail with what the last request for an adapter preferred, which is the one that gives the device.
SPY = """
;{ let preferred;
const request = GPU.prototype.requestAdapter, create = ort.InferenceSession.create;
GPU.prototype.requestAdapter = function (given) {
  preferred = given?.powerPreference;
  return request.call(this, given);
};
ort.InferenceSession.create = async function (...given) {
  await create.apply(this, given);
  throw Error(`<${preferred}>`);
}; }
"""


@pytest.fixture
def release():
    web(NEW)
    return find_release(NEW, print)


@linux_only
@pytest.mark.parametrize("given", [{"powerPreference": "low-power"}, {"build": "native"}])
def test_the_adapter_that_is_described_is_asked_for_as_the_runtime_asks(start, store, tmp_path, release, given):
    (tmp_path / "dist").mkdir()
    for file in release.folder.iterdir():
        if file.name in ("ort.all.min.js", "ort.webgpu.min.js"):
            (tmp_path / "dist" / file.name).write_bytes(file.read_bytes() + SPY.encode())
        else:
            (tmp_path / "dist" / file.name).symlink_to(file)
    target = start(f"web@{tmp_path / 'dist'}", options=given)
    failure, _ = evaluate(target, saved(store, "g (float[4] x) => (float[4] y) {y = Neg(x)}"), {})
    assert f"<{options.power_preference(target.settings)}>" in failure.message


def test_the_lines_set_the_power_preference_where_the_runtime_reads_it(release):
    page = options.page_setup(options.completed(Settings("all", {"powerPreference": "low-power"})), release)
    assert 'ort.env.webgpu.powerPreference = "low-power";' in page.javascript("model.onnx")
    assert page.options["executionProviders"] == ["webgpu"]


def test_an_option_reaches_the_build_and_the_release_that_read_it_and_no_other(release, tmp_path):
    settings = options.completed(Settings("all", {"build": "native", "enableMatmulFp32Accumulation": "true"}))
    [backend] = options.page_setup(settings, release).options["executionProviders"]
    assert backend == {"name": "webgpu", "enableMatmulFp32Accumulation": True}
    jsep = next(options.variants(settings, release)).settings
    assert options.completed(jsep).options["build"] == "jsep"
    (tmp_path / "ort.webgpu.min.js").write_text("// a release from before that option")
    with pytest.raises(BisectError, match="ignores enableMatmulFp32Accumulation"):
        options.page_setup(settings, replace(release, folder=tmp_path))


@linux_only
def test_the_unsafe_flag_is_used_only_after_a_start_without_it_and_is_named(start, tmp_path):
    wrapper, starts = tmp_path / "browser", tmp_path / "starts"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{starts}"\nexec "{chromium()}" "$@"\n')
    wrapper.chmod(0o755)
    target = start(web(NEW), options={"browser": str(wrapper)})
    lines = starts.read_text().splitlines()
    assert UNSAFE not in lines[0]
    assert (UNSAFE in lines[-1]) == (UNSAFE in target.runtime.details["browser"])


@linux_only
def test_the_profile_of_a_snap_lies_where_it_can_see_it(tmp_path, monkeypatch):
    """Ubuntu's /usr/bin/firefox is a script that ends in /snap/bin/firefox, which has a private /tmp."""
    monkeypatch.setenv("HOME", str(tmp_path))
    wrapper = tmp_path / "firefox"
    wrapper.write_text('#!/bin/sh\nls "$2/user.js"\nexit\nexec /snap/bin/firefox "$@"\n')
    wrapper.chmod(0o755)
    with Browser(wrapper).open("about:blank", tmp_path / "log") as kept:
        kept.wait(60)
    folder = tmp_path / "snap/firefox/common"
    assert (tmp_path / "log").read_text().startswith(f"{folder}/bisect-ort-browser-")
    assert not list(folder.iterdir())
