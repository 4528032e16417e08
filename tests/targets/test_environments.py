"""Environments, against an index of tiny wheels in a folder."""

import os
import struct
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer
from packaging.tags import platform_tags
from typer.testing import CliRunner

from bisect_ort.cli.envs import envs
from bisect_ort.errors import BisectError
from bisect_ort.targets.installs.cache import Environment
from bisect_ort.targets.installs.environments import clear_executable_stack, python_for
from bisect_ort.targets.installs.index import Index, configured_index
from bisect_ort.targets.installs.releases import list_releases, published, requirement
from bisect_ort.targets.providers import CPU, find_provider

HERE = f"cp3{sys.version_info.minor}-none-{next(iter(platform_tags()))}"


def publish(index, package, version, tag=HERE):
    folder, name = index / package, package.replace("-", "_")
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}/__init__.py", f"__version__ = {version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    (folder / "index.html").write_text(
        "".join(f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl"))
    )


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "index"
    (tmp_path / "uv.toml").touch()
    variables = {
        "BISECT_ORT_CACHE": tmp_path / "my cache",
        "UV_CACHE_DIR": tmp_path / "uv",
        "UV_CONFIG_FILE": tmp_path / "uv.toml",
        "UV_PYTHON_DOWNLOADS": "never",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": folder.as_uri(),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    for version in ("1.9.0", "1.18.1", "1.22.0", "1.22.1", "1.24.4", "1.26.0", "1.27.0.dev1"):
        publish(folder, "onnxruntime", version)
    publish(folder, "onnxruntime", "1.28.0", "cp311-none-elsewhere")
    for version in ("1.26.4", "2.0.0"):
        publish(folder, "numpy", version)
    return folder


def installed(python):
    script = "import numpy, onnxruntime; print(onnxruntime.__version__, numpy.__version__)"
    return subprocess.check_output([python, "-I", "-c", script], text=True).split()


def test_releases_are_the_final_ones_for_this_platform(index):
    assert list_releases(CPU) == ["1.18.1", "1.22.0", "1.22.1", "1.24.4", "1.26.0"]
    with pytest.raises(BisectError, match=r"no release 1\.23 .*1\.22\.1, 1\.24\.4"):
        python_for(CPU, "1.23", print)
    with pytest.raises(BisectError, match="no release of onnxruntime-windowsml"):
        list_releases(find_provider("directml"))


def test_directml_goes_on_in_windowsml_whose_versions_end_in_a_time(index):
    publish(index, "onnxruntime-directml", "1.24.4")
    for version in ("1.23.5.202603312053", "1.24.4.202603181718", "1.30.0.202609102321"):
        publish(index, "onnxruntime-windowsml", version)
    directml = find_provider("directml")
    assert list_releases(directml) == ["1.24.4", "1.30.0"]
    script = "import onnxruntime_windowsml as runtime; print(runtime.__version__, end='')"
    assert (
        subprocess.check_output([python_for(directml, "latest", print), "-I", "-c", script]) == b"1.30.0.202609102321"
    )
    assert requirement("onnxruntime-directml", "1.30.0") == "onnxruntime-windowsml==1.30.0.*"
    assert requirement("onnxruntime-windowsml", "1.24.4") == "onnxruntime-directml==1.24.4"


def test_webgpu_is_its_own_build_while_there_is_one_and_then_the_plugin(index):
    publish(index, "onnxruntime-webgpu", "1.25.0")
    assert [release.requirements for release in published(find_provider("webgpu")).values()] == [
        ["onnxruntime-webgpu==1.25.0", "numpy"],
        ["onnxruntime==1.26.0", "onnxruntime-ep-webgpu", "numpy"],
    ]


@pytest.mark.parametrize(
    ("where", "versions"),
    [("1.22", ["1.22.1", "2.0.0"]), ("v1.18.1", ["1.18.1", "1.26.4"]), ("latest", ["1.26.0", "2.0.0"])],
)
def test_a_release_gets_a_numpy_that_suits_it(index, where, versions):
    assert installed(python_for(CPU, where, print)) == versions


def test_two_runs_share_one_installation_and_a_half_installed_one_is_rebuilt(index):
    Environment("cpu@1.22.0").folder.mkdir(parents=True)
    notices = []
    with ThreadPoolExecutor(2) as pool:
        [python] = set(pool.map(lambda _: python_for(CPU, "1.22.0", notices.append), range(2)))
    assert (len(notices), installed(python)[0]) == (1, "1.22.0")


def test_one_whose_python_was_uninstalled_is_rebuilt(index):
    python_for(CPU, "1.22.0", print)
    (Environment("cpu@1.22.0").folder / "pyvenv.cfg").write_text(f"home = {index / 'gone'}\n")
    assert installed(python_for(CPU, "1.22.0", print))[0] == "1.22.0"
    assert Environment("cpu@1.22.0").ready


def test_offline_the_cached_ones_work(index, monkeypatch):
    python = python_for(CPU, "1.22.0", print)
    monkeypatch.setenv("PIP_INDEX_URL", (index / "gone").as_uri())
    assert {python_for(CPU, where, print) for where in ("latest", "1.22", "1.22.0")} == {python}
    with pytest.raises(BisectError, match=r"not cached.*can't be reached. Cached: 1\.22\.0"):
        python_for(CPU, "1.24", print)


def test_a_missing_python_is_named(index):
    publish(index, "onnxruntime", "1.30.0", f"cp399-none-{HERE.split('-')[2]}")
    with pytest.raises(BisectError, match=r"needs Python 3\.99"):
        python_for(CPU, "1.30", print)
    assert not Environment("cpu@1.30.0").folder.exists()


def test_the_index_comes_from_uv_before_pip(index, tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    (tmp_path / "pip.conf").write_text("[global]\nindex_url = file:///a%20b\nextra-index-url =\n file:///c\n file:///d")
    assert (configured_index().default, configured_index().extra) == ("file:///a%20b", ("file:///c", "file:///d"))
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "file:///e"\ndefault = true')
    monkeypatch.setenv("UV_INDEX", "mine=file:///f")
    assert configured_index() == Index("file:///e", ("file:///f",))


def test_an_executable_stack_is_cleared_in_our_copy_only(tmp_path):
    def library(stack_flags):
        header = b"\x7fELF\x02\x01".ljust(32, b"\0") + struct.pack("<Q14xHH6x", 64, 56, 2)
        return header + struct.pack("<II48xII48x", 1, 5, 0x6474E551, stack_flags) + b"code"

    (tmp_path / "shared.so").write_bytes(library(7))
    os.link(tmp_path / "shared.so", tmp_path / "ours.so")
    clear_executable_stack(tmp_path / "ours.so")
    assert [(tmp_path / name).read_bytes() for name in ("ours.so", "shared.so")] == [library(6), library(7)]


def test_envs_lists_and_removes(index):
    for name in ("cpu@1.2.0", "cpu@1.22.1", "webgpu@1.27.0"):
        Environment(name).folder.mkdir(parents=True)
    app, runner = typer.Typer(), CliRunner()
    app.command()(envs)
    assert runner.invoke(app, ["--remove", "cpu@1.2"]).output == "Removed cpu@1.2.0.\n"
    assert isinstance(runner.invoke(app, ["--remove", "cpu", "--remove", "../index"]).exception, BisectError)
    assert "cpu@1.22.1" in runner.invoke(app).output
    assert runner.invoke(app, ["--remove", "all"]).output == "Removed cpu@1.22.1, webgpu@1.27.0.\n"
    assert "No environments" in runner.invoke(app).output
