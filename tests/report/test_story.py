"""No sentence claims more than the diagnosis holds."""

from dataclasses import replace

import pytest

from bisect_ort.report import advice, story
from tests.report.examples import agree, bare, failure, fault, inconclusive, node, several, with_finding


def told(diagnosis):
    verdict = story.of_verdict(diagnosis)
    parts = [
        *verdict.lead,
        *verdict.evidence,
        *verdict.background,
        *story.asides(diagnosis),
        *story.warnings(diagnosis),
    ]
    return " ".join([verdict.headline, *parts])


@pytest.mark.parametrize(
    ("diagnosis", "said", "unsaid"),
    [
        (fault(), "With this one node computed by the reference, every output agrees.", "may be more"),
        (replace(fault(), complete=False), "There may be more", "every output agrees"),
        (replace(fault(), amplifiers=(node(3),)), "and 1 amplifier of rounding computed", "one node computed"),
        (with_finding(fault(), heals=False), "Not proven", "control"),
        (with_finding(fault(), proof=None), "Not proven", "every output agrees"),
        (with_finding(fault(), proof="separation"), "the rest of the model does not", "computed by the reference"),
        (with_finding(fault(), repeats=((node(2),), (node(7),))), "With these 3 nodes computed", "one node"),
        (with_finding(fault(), referee="suspect"), "gets the suspect's values", "returns wrong values"),
        (with_finding(fault(), referee="unavailable"), "differs between DirectML and the reference", "returns wrong"),
        (failure(), "the model runs and every output agrees", "Given the same inputs"),
        (several(), "showed in 3 of 10 sessions", "this one node"),
        (replace(several(), complete=False), "cause 5 faults", "every output agrees"),
        (inconclusive(), "narrowed it to 12 nodes", "fault"),
        (bare(), "reached no verdict", "differ"),
        (agree(), "agrees with the reference on these inputs", "differ"),
    ],
)
def test_claims(diagnosis, said, unsaid):
    assert said in told(diagnosis)
    assert unsaid not in told(diagnosis)


def test_no_workaround_is_said_only_after_looking_for_one():
    assert "No workaround was found" in advice.next_step(failure()).text
    assert "--quick" in advice.next_step(replace(failure(), quick=True)).text
    for unfinished in (replace(failure(), quick=True), replace(failure(), interrupted=True)):
        assert "No workaround" not in advice.next_step(unfinished).text
    assert "disabled_optimizers=['GridFusion']" in advice.next_step(with_finding(fault(), workarounds=())).text


def test_a_workaround_for_every_fault_comes_first():
    cheap, other = fault().findings[0].workarounds
    first, second = replace(fault().findings[0], workarounds=(cheap,)), failure().findings[0]

    def best(*offered):
        return advice.best_workarounds(replace(fault(), findings=(first, replace(second, workarounds=offered))))

    alone, both = replace(other, cures=(1,)), replace(other, cures=(0, 1))
    assert best(alone) == [cheap, alone]
    assert best(alone, both) == [both]
    assert "cures only fault 2;" in advice.of_workaround(several(), alone)


def test_one_provider_on_both_sides_is_told_apart():
    reference = agree().reference
    older = replace(reference, runtime=replace(reference.runtime, release="1.12.1"))
    optimized = replace(reference, settings=replace(reference.settings, level="all"))
    names = [story.suspect_name(replace(agree(), suspect=suspect)) for suspect in (older, optimized)]
    assert names == ["ONNX Runtime 1.12.1 (CPU)", "CPU with all optimizations"]
