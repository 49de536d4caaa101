"""Held out means held out: copies are found however they were cut, and chance is not taken for one."""

import numpy as np
import pytest

from contextual_envs.datasets.overlap import Overlap, Task, overlaps

SEEDS = range(5)


def noisy(rng, rows):
    return rng.normal(size=(rows, 5))


def rounded(rng, rows):
    return np.column_stack(
        [rng.normal(20, 2, (rows, 3)).round(1), rng.integers(3, size=rows), rng.integers(9, size=rows)]
    )


def thermostat(rng, rows):
    """The hour, weather that every unit shares, and a temperature in tenths, under an on-off controller."""
    log, inside, heating = [], 20.0, 0
    for hour in range(rows):
        outside = 5 + 4 * np.sin(hour / 3.8) + 3 * np.sin(hour / 41)
        heating = 1 if inside < 19.5 else 0 if inside > 20.5 else heating
        log.append([hour % 24, outside, round(inside, 1), heating, -heating])
        inside += 0.03 * (outside - inside) + heating + rng.normal(0, 0.1)
    return np.array(log)


def cut(rows, length, keeps_all=False):
    """Three observations, an action and a reward. Unless it `keeps_all`, an episode's last row is only observed."""
    parts = (rows[start : start + length + 1] for start in range(0, len(rows) - 1, length + (not keeps_all)))
    return [(part[:, :3], part[:-1, 3], part[:-1, 4]) for part in parts]


def found(train, held_out, is_simulated=False):
    return overlaps([Task("a", train, is_simulated)], [Task("b", held_out, is_simulated)])


@pytest.mark.parametrize("keeps_all", [False, True])
@pytest.mark.parametrize("make, shared", [(noisy, 20), (rounded, 50), (thermostat, 200)])
def test_shared_rows_are_found_wherever_they_lie_and_however_they_are_cut(make, shared, keeps_all):
    for rng in map(np.random.default_rng, SEEDS):
        train, held_out = make(rng, 2000), make(rng, 600)
        lengths = rng.choice([4, 23, 100, 5000], 2)
        assert not found(cut(train, lengths[0], keeps_all), cut(held_out, lengths[1], keeps_all))
        here, there = rng.integers(600 - shared), rng.integers(2000 - shared)
        held_out[here : here + shared] = train[there : there + shared].astype(np.float32)
        assert found(cut(train, lengths[0], keeps_all), cut(held_out, lengths[1], keeps_all))


@pytest.mark.parametrize("is_simulated", [False, True])
@pytest.mark.parametrize("length", [1, 3, 50])
def test_one_episode_is_found_and_named(length, is_simulated):
    rng = np.random.default_rng(0)
    a, b, c, d = (cut(noisy(rng, 6 * (length + 1)), length) for _ in range(4))
    d[4] = b[2]
    train, held_out = (
        [Task(*each, is_simulated) for each in pair] for pair in ([("a", a), ("b", b)], [("c", c), ("d", d)])
    )
    assert overlaps(train, held_out) == [Overlap("d", 4, "b", 2)]


@pytest.mark.parametrize("column", range(5))
def test_a_copy_with_an_edited_cell_is_a_copy(column):
    train = rounded(np.random.default_rng(0), 300)
    held_out = train.copy()
    held_out[10, column] += 1
    assert found(cut(train, 1000), cut(held_out, 1000))


def test_tasks_may_start_alike():
    rng = np.random.default_rng(0)
    train, held_out = noisy(rng, 1010), noisy(rng, 1010)
    is_early = np.arange(1010) % 101 < 40
    held_out[is_early] = train[is_early]
    assert not found(cut(train, 100), cut(held_out, 100))


def test_one_seed_may_move_two_tasks_alike():
    train = noisy(np.random.default_rng(0), 1005)
    train[:, 4] = 0
    held_out = train.copy()
    held_out[150, 4] = 1  # only here does its goal matter
    assert not found(cut(train, 200), cut(held_out, 200), is_simulated=True)
    held_out[151, 4] = 1  # which shows even in a log that the two are different tasks
    assert not found(cut(train, 200), cut(held_out, 200))


def test_plants_may_rest_under_the_same_weather_and_prices():
    rng = np.random.default_rng(0)
    train, held_out = thermostat(rng, 1000), thermostat(rng, 1000)
    for log in (train, held_out):
        log[300:800, 2:] = np.column_stack([np.full(500, 15), np.zeros(500), np.sin(np.arange(500))])
    assert not found(cut(train, 47), cut(held_out, 47))


def dark_room(rng, goal, greed, episodes):
    moves = np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
    for _ in range(episodes):
        places, actions = [np.array([4, 4])], []
        for explores, action in zip(rng.random(20) > greed, rng.integers(5, size=20), strict=True):
            actions.append(action if explores else np.abs(places[-1] + moves - goal).sum(1).argmin())
            places.append((places[-1] + moves[actions[-1]]).clip(0, 8))
        yield np.array(places) / 8, np.array(actions), (np.array(places[1:]) == goal).all(1)


@pytest.mark.parametrize("greed", [0, 0.9, 1])
@pytest.mark.parametrize("episodes", [2, 100])
def test_a_grid_worlds_episodes_may_coincide(greed, episodes):
    rng = np.random.default_rng
    assert not found(dark_room(rng(0), (8, 8), greed, episodes), dark_room(rng(1), (8, 8), greed, episodes))
    assert not found(dark_room(rng(0), (8, 8), greed, episodes), dark_room(rng(0), (8, 7), greed, episodes))


def test_a_whole_log_of_a_grid_world_does_not_coincide():
    log = list(dark_room(np.random.default_rng(0), (5, 6), 0.3, 100))
    assert found(log, log)


def test_a_whole_log_is_found_however_short_and_plain():
    hours = np.arange(12)
    log = cut(np.column_stack([18 + hours / 4, hours / 8, hours, hours + 0.5, -hours]), 3)
    assert found(log, log[1:])


@pytest.mark.parametrize("pay", [0, 0.5])
@pytest.mark.parametrize("others", [0, 1])
def test_a_whole_episode_of_evenly_spaced_values_is_found(pay, others):
    def ramp(start):
        steps = np.arange(10.0)
        return np.column_stack([start + steps, -steps]), steps[:-1] / 10, pay * steps[:-1]

    train, own = [ramp(0), ramp(2)], [ramp(5)] * others
    assert not found(train, own)
    assert found(train, [*own, ramp(2)]) == [Overlap("b", others, "a", 1)]
