from hypothesis import given
from hypothesis import strategies as st

from bisect_ort.search.minimal import each_that_shows, first_true, minimal


@st.composite
def items_and_subsets(draw, most_subsets=1):
    size = draw(st.integers(1, 120))
    subsets = st.lists(st.sets(st.integers(0, size - 1), min_size=1, max_size=6), min_size=1, max_size=most_subsets)
    return list(range(size)), draw(subsets)


@given(items_and_subsets(most_subsets=3))
def test_finds_one_of_the_guilty_sets(case):
    items, guilty = case
    found = minimal(items, lambda kept: "same" if any(each <= set(kept) for each in guilty) else "gone")
    assert set(found) in guilty
    assert found == sorted(found)


@given(items_and_subsets(), st.randoms(use_true_random=False))
def test_whatever_the_answers_the_result_was_shown_and_needs_every_item(case, random):
    items, (guilty,) = case
    answers = {tuple(items): "same"}

    def ask(kept):
        return answers.setdefault(tuple(kept), random.choice(["same", "other"]) if guilty <= set(kept) else "gone")

    found = minimal(items, ask)
    assert answers[tuple(found)] == "same"
    for item in found if len(found) > 1 else ():
        assert answers[tuple(other for other in found if other != item)] != "same"


@given(st.integers(0, 1023))
def test_one_item_takes_a_binary_search(guilty):
    asked = []
    assert minimal(range(1024), lambda kept: asked.append(kept) or ("same" if guilty in kept else "gone")) == [guilty]
    assert len(asked) <= 11


def test_gives_up_where_most_items_are_needed():
    asked = []
    found = minimal(range(1000), lambda kept: asked.append(kept) or ("same" if len(kept) > 700 else "gone"), most=16)
    assert len(found) > 700
    assert len(asked) < 120


def test_a_guess_is_tried_first_and_never_trusted():
    asked = []

    def ask(kept):
        asked.append(kept)
        return "same" if 70 in kept else "gone"

    assert minimal(range(100), ask, [[3], [70]]) == [70]
    assert asked == [[3], [70]]


@given(st.integers(1, 500), st.integers(0, 500))
def test_first_true_matches_a_linear_scan(edge, beyond):
    assert first_true(0, edge + beyond, lambda position: position >= edge) == edge


@given(items_and_subsets())
def test_each_that_shows_finds_them_all(case):
    items, (guilty,) = case
    assert each_that_shows(items, lambda kept: "same" if guilty & set(kept) else "gone") == sorted(guilty)
