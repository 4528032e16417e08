"""A folder of samples, for one model on two targets."""

import re

import numpy as np
import pytest

from bisect_ort import BisectError, diagnose
from bisect_ort.report.page import render
from bisect_ort.report.story import of_verdict
from bisect_ort.report.terminal import summary
from tests.models import chain, save
from tests.planted import Fault, blamed, diagnose_with


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "samples").mkdir()
    for number in range(24):
        np.savez(tmp_path / f"samples/s{number}.npz", x=np.full((1, 3), number / 100, np.float32))
    (tmp_path / "samples/labels.csv").touch()
    return tmp_path / "samples"


def late(model, feeds):
    return any(np.abs(value).max() > 0.165 for value in feeds[-1].values())


def share_below_zero(outputs):
    return np.mean([sample["y"].max() <= 0 for sample in outputs.values()])


def test_it_counts_the_samples_names_the_worst_and_says_what_it_left_out(tmp_path, folder):
    found = diagnose_with(save(tmp_path, chain(3)), (), Fault(("n1",), when=late), dataset=folder)
    assert (blamed(found), found.first_wrong_run, found.complete) == ([["n1"]], 17, True)
    told = " ".join(summary(found, None).plain.split())
    assert "17 of 24 samples agree. The worst is s17.npz." in told and "labels.csv" in told
    assert "no: in 7 of 24 samples" in render(found)


@pytest.mark.parametrize(("max_drop", "verdict"), [(7 / 24, "agree"), (6 / 24, "fault")])
def test_the_metric_decides_in_place_of_the_limits(tmp_path, folder, max_drop, verdict):
    fault, options = Fault(("y",), when=late), {"dataset": folder, "metric": share_below_zero, "max_drop": max_drop}
    found = diagnose_with(save(tmp_path, chain(3)), (), fault, **options)
    assert (found.verdict, found.dataset.all.agreeing, found.dataset.all.suspect) == (
        verdict,
        17,
        pytest.approx(17 / 24),
    )


def test_a_metric_that_agrees_still_lists_the_worst_samples(tmp_path, folder):
    """The fault doubles the last seven samples, of which the last is the largest."""
    fault = Fault(("y",), op="Mul", operand=np.float32(2), when=late)
    found = diagnose_with(save(tmp_path, chain(3)), (), fault, dataset=folder, metric=share_below_zero)
    listed = re.findall(r"s(\d+)\.npz", render(found).partition('id="samples"')[2].partition("</section>")[0])
    assert (found.verdict, list(map(int, listed))) == ("agree", [23, 22, 21, 20, 19, 18, 17])
    assert "The worst is s23.npz." in " ".join(of_verdict(found).lead)


@pytest.mark.parametrize(
    ("metric", "says"),
    [
        (lambda outputs: "good", "must return a number"),
        (lambda outputs: outputs["s99"], "raised KeyError"),
        (lambda outputs: np.nan, "gives nan"),
    ],
)
def test_a_metric_that_gives_no_score_is_named(tmp_path, folder, no_workers, metric, says):
    with pytest.raises(BisectError, match=says):
        diagnose(save(tmp_path, chain(3)), dataset=folder, metric=metric)


def test_a_mistake_is_named(tmp_path, folder, no_workers):
    model = save(tmp_path, chain(3))
    for arguments, says in [
        ({"inputs": folder}, "Give it as --dataset"),
        ({"metric": share_below_zero}, "scores a whole --dataset"),
        ({"dataset": tmp_path}, "holds no sample"),
        ({"dataset": folder, "metric": share_below_zero, "max_drop": -1}, "0 or more"),
    ]:
        with pytest.raises(BisectError, match=says):
            diagnose(model, **arguments)


def test_a_metric_that_passes_with_nan_in_some_samples_says_so_in_the_headline(tmp_path, folder):
    fault, options = Fault(("y",), operand=np.float32("nan"), when=late), {"metric": share_below_zero, "max_drop": 1}
    found = diagnose_with(save(tmp_path, chain(3)), (), fault, dataset=folder, **options)
    assert found.verdict == "agree"
    assert of_verdict(found).headline.endswith("but only one side has a NaN or Inf in 7 of 24 samples.")


def test_the_pictures_are_of_the_samples_with_the_largest_gaps(tmp_path, folder):
    found = diagnose_with(save(tmp_path, chain(3)), (), Fault(("n1",)), dataset=folder, quick=True)
    gaps = sorted((each.difference.worst for each in found.outputs), reverse=True)
    pictured = sorted((each.difference.worst for each in found.outputs if each.excerpt), reverse=True)
    assert pictured == gaps[:4] and gaps[0] > gaps[-1]
