import pytest

from bisect_ort.remedies.timing import Timing


@pytest.mark.parametrize(
    ("before", "after", "slowdown"), [(1e-4, 3e-4, None), (3e-4, 1e-4, None), (0.25, 0.5, 2), (0.25, None, None)]
)
def test_a_slowdown_is_told_only_beyond_noise(before, after, slowdown):
    assert Timing("suspect", before, after).slowdown == slowdown


@pytest.mark.parametrize(
    ("seconds", "steps"),
    [([6e-4, 1e-4, None], [0, 0, 0]), ([0.21, 0.2], [0, 0]), ([0.25, 0.2, 0.31], [2, 0, 5])],
)
def test_times_near_the_fastest_are_ties(seconds, steps):
    timings = [Timing("reference", 0.01, each) for each in seconds]
    assert [each.steps_behind(timings) for each in timings] == steps
