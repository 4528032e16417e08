from dataclasses import replace
from pathlib import Path

import pytest

from bisect_ort.report.tables import history_table, trace_table
from bisect_ort.report.terminal import summary
from tests.report.examples import KINDS, failure, fault, hostile, huge, several

FAULT = """\
Fault: GridSample_17 returns wrong values on DirectML.
  The output masks differs in 2% of values, by up to 0.99.

Try     Disable GridFusion (1.04x the suspect's run time).

Why     Run alone on the same inputs as the reference, 2% of values differ, by
        up to 0.99. That is a relative error of 1, and rounding explains at most
        1e-4.
        With this one node computed by the reference, every output agrees.
        ONNX's own evaluator (onnx.reference) gets the same values as the
        reference.
        Disabling GridFusion cures it.
        Around the worst value, the suspect is the reference shifted by +2 along
        axis 3.

output  agrees
boxes   yes
masks   no: 2% of values, worst 0.99 at [0, 0, 27, 25]

reference  CPU       onnxruntime 1.24.4           optimizations off
suspect    DirectML  onnxruntime-directml 1.24.4  all optimizations
           ran 37 of 40 nodes"""


@pytest.mark.parametrize("build", [*KINDS.values(), huge])
def test_a_summary_fits_one_screen(build):
    lines = summary(build(), Path("out")).plain.split("\n")
    # A runtime's message stays whole, and that of `several` alone takes ten lines.
    assert len([line for line in lines if build is not several or not line.startswith("   | ")]) <= 23
    assert max(map(len, lines)) <= 80
    assert lines[-1] == f"Report  {Path('out/report.html')}"


def test_the_summary_of_a_fault():
    assert summary(replace(fault(), history=None), None).plain == FAULT


def test_a_crowded_summary_keeps_every_fault_and_every_warning():
    warnings = tuple(f"Warning number {at}." for at in range(9))
    text = summary(replace(several(), warnings=warnings), None).plain
    assert all(node.title in text for finding in several().findings for node in finding.nodes)
    assert all(warning in text for warning in warnings)
    assert "(not proven)" in text


def test_a_failure_shows_the_message_and_the_log():
    text = summary(failure(), None).plain
    assert "| Invalid shape" in text
    assert "| Rank must be 4." in text


def test_names_cannot_steer_the_terminal():
    for text in (summary(hostile(), None).plain, trace_table(hostile())):
        assert "\x1b" not in text
        assert "[bold red]" in text


def test_the_trace_table():
    lines = trace_table(fault()).splitlines()
    assert " ".join(lines[19].split()) == "17 GridSample_17 GridSample float32[1, 4, 96, 96] DirectML 0.9 0.45 NO"
    assert lines[-1] == "23 of 40 traced nodes differ. The first is GridSample_17."


def test_the_history_table():
    text = history_table(fault().history)
    assert "1.16.0     skipped   no wheel" in text
    assert "last good 1.14.1, first bad 1.15.0." in text
    assert "Reference: CPU 1.24.4" in text


def test_a_patched_model_is_named_by_its_path():
    diagnosis = fault()
    (finding,) = diagnosis.findings
    workaround = replace(finding.workarounds[0], model="patched-1.onnx")
    text = summary(replace(diagnosis, findings=(replace(finding, workarounds=(workaround,)),)), Path("out")).plain
    assert f"Model   {Path('out/patched-1.onnx')}\n        The report has the lines to paste." in text


def test_the_last_of_many_faults_keeps_its_message():
    assert "| SIGSEGV" in summary(several(), Path("out")).plain
