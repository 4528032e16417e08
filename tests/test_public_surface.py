"""What programs may rely on. A line of public_surface.txt may be added, but never changed or removed."""

import dataclasses
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import typer.main

import bisect_ort
from bisect_ort import testing
from bisect_ort.cli.main import app
from tests.models import X, chain, save
from tests.planted import Fault, planted

PINNED = Path(__file__).with_name("public_surface.txt")


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        for parameter in command.params:
            for word in parameter.opts:
                yield f"bisect-ort {name} {word if word.startswith('-') else word.upper()}".replace("  ", " ")


def calls():
    for module in (bisect_ort, testing):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
    for call in (bisect_ort.diagnose, bisect_ort.speed, bisect_ort.TargetSpec, testing.assert_agree):
        for position, parameter in enumerate(inspect.signature(call).parameters.values()):
            place = f"{position}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{call.__name__}({place}{parameter.replace(annotation=parameter.empty)})"


def fields(kind, path):
    if dataclasses.is_dataclass(kind):
        for name, inner in typing.get_type_hints(kind).items():
            yield f"{kind.__name__}.{name}"
            yield from fields(inner, f"{kind.__name__}.{name}")
    elif typing.get_origin(kind) is typing.Literal:
        yield from (f"{path} == {value!r}" for value in typing.get_args(kind))
    else:
        for inner in typing.get_args(kind):
            yield from fields(inner, path)


def surface():
    return sorted({*commands(), *calls(), *fields(bisect_ort.Diagnosis, "")})


def test_the_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


def test_the_package_runs_as_a_module_and_is_typed():
    printed = subprocess.check_output([sys.executable, "-m", "bisect_ort", "--version"], text=True)
    assert printed.startswith("bisect-ort 0.")
    assert Path(bisect_ort.__file__).with_name("py.typed").exists()


def test_a_shell_completes_flags(monkeypatch):
    monkeypatch.setenv("_BISECT_ORT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "bisect-ort run model.onnx --suspect-m")
    monkeypatch.setenv("COMP_CWORD", "3")
    assert subprocess.check_output([sys.executable, "-m", "bisect_ort"], text=True).split() == ["--suspect-model"]


def test_assert_agree_names_the_node_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = save(tmp_path, chain(4))
    with planted():
        assert testing.assert_agree(model, X).verdict == "agree"
    with planted(Fault(("n2",))), pytest.raises(AssertionError, match=r"n2 \(Neg\) differs between"):
        testing.assert_agree(model, X)
    assert list(tmp_path.iterdir()) == [model]
