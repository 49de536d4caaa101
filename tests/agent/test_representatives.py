"""The tasks and episodes of a subset stand for all of them."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import energy_distance, rankdata

import contextual_envs
from cdcwm_agent.data.representatives import spread_places, spread_tasks

quickly = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@quickly
@given(st.integers(1, 40), st.integers(0, 9))
def test_choices_are_ordered_and_nested_and_end_with_everything(total, seed):
    rng = np.random.default_rng(seed)
    tasks = [{"mass": rng.integers(4), "robot": rng.choice(["arm", "leg"])} for _ in range(total)]  # with repeats
    for choose in (lambda count: spread_places(total, count), lambda count: spread_tasks(tasks, count)):
        smaller = []
        for count in range(1, total + 1):
            chosen = choose(count)
            assert chosen == sorted(set(chosen)) and len(chosen) == count and set(smaller) < set(chosen)
            smaller = chosen
        assert smaller == list(range(total))


@quickly
@given(st.integers(2, 10_000), st.floats(0, 1))
def test_episodes_span_both_ends_and_every_stretch_gets_its_share(total, share):
    count = max(round(share * total), 2)
    places = spread_places(total, count)
    assert (places[0], places[-1], len(places)) == (0, total - 1, count)
    shares_up_to = np.bincount(places).cumsum() / count
    assert np.abs(shares_up_to - np.arange(1, total + 1) / total).max() < 0.03 + 2.5 / count


@pytest.mark.parametrize("total", [65, 68, 100, 128, 200, 1000])
def test_behaviours_that_take_turns_are_both_kept(total):
    assert 5 <= sum(place % 2 for place in spread_places(total, 17)) <= 12


@pytest.mark.parametrize("count", [3, 5, 8])
def test_tasks_are_nearer_to_the_whole_split_than_most_random_choices(count):
    rng = np.random.default_rng(0)
    for values in (np.linspace(1, 5, 30), rng.lognormal(size=30)):
        ranks = rankdata(values)
        ours = energy_distance(ranks[spread_tasks([{"speed": each} for each in values], count)], ranks)
        others = [energy_distance(rng.choice(ranks, count, replace=False), ranks) for _ in range(100)]
        assert ours <= np.quantile(others, 0.25)


def test_every_parameter_of_a_grid_is_covered_whatever_its_units():
    def grid(unit):
        return [{"mass": unit * mass, "friction": friction} for mass in range(8) for friction in range(8)]

    chosen = spread_tasks(grid(1), 8)
    assert len({(place // 8 < 4, place % 8 < 4) for place in chosen}) == 4
    assert spread_tasks(grid(1e-9), 8) == chosen


def test_words_get_equal_shares_and_unusable_parameters_leave_the_order():
    tasks = [{"robot": robot, "goal": goal} for robot in ("arm", "hand", "leg") for goal in range(10)]
    assert set(Counter(tasks[place]["robot"] for place in spread_tasks(tasks, 6)).values()) == {2}
    assert spread_tasks([{"name": f"task {place}"} for place in range(45)], 5) == spread_places(45, 5)
    by_order = spread_tasks([{"place": place} for place in range(9)], 3)
    for parameters in ([None] * 9, [{"x": 1}] * 9, [{"x": 1}] * 7 + [{"x": np.nan}, {"x": "far"}]):
        assert spread_tasks(parameters, 3) == by_order


def test_the_choices_never_change():
    """Runs are resumed and pooled by them."""
    assert spread_places(200, 8) == [0, 30, 61, 76, 107, 153, 184, 199]
    assert spread_tasks(contextual_envs.family("cheetah-ls").tasks("train"), 5) == [3, 8, 9, 14, 15]
