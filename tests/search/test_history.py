from hypothesis import given
from hypothesis import strategies as st

from bisect_ort.search.history import Stretch, bad_stretch, survey


@given(st.lists(st.integers(4, 9), min_size=1, max_size=5), st.booleans(), st.data())
def test_finds_the_edges_that_asking_everywhere_finds(lengths, bad_first, data):
    truth = [("same", "gone")[(n + bad_first) % 2] for n, length in enumerate(lengths) for _ in range(length)]
    samples = range(3, len(truth), 4)
    for position in data.draw(st.sets(st.sampled_from([p for p in range(len(truth)) if p not in samples]))):
        truth[position] = "other"
    around = data.draw(st.sampled_from(samples))
    found, full = bad_stretch(survey(samples, truth.__getitem__), around), bad_stretch(dict(enumerate(truth)), around)
    assert (found and (found.last_good, found.first_bad, found.fixed)) == (
        full and (full.last_good, full.first_bad, full.fixed)
    )


def test_takes_the_stretch_around_the_suspect_or_else_the_last():
    answers = dict(enumerate(["same", "gone", "other", "same", "same", "gone", "same"]))
    assert bad_stretch(answers, 4) == Stretch(1, 3, 4, 5)
    assert bad_stretch(answers, 0) == Stretch(None, None, 0, 1)
    assert bad_stretch(answers, 1) == Stretch(5, 6, 6, None)
    assert bad_stretch({0: "gone", 1: "other"}, 0) is None
