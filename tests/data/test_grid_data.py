"""The grid worlds' datasets and floors."""

import functools

import numpy as np
import pytest

import contextual_envs
from contextual_envs import UsageError, commands
from contextual_envs.datasets import build, floors, load, overlap, tiers, verification
from contextual_envs.teachers.catalogue import load_teacher
from contextual_envs.teachers.rollouts import Plan, Roller

GRIDS = contextual_envs.suite("grids")


@functools.cache
def roller_of(name):
    return Roller(family := contextual_envs.family(name), load_teacher(family))


def episodes(name, tier, split="train", task=0, count=50, drawn=None):
    roller = roller_of(name)
    return list(roller.run(tiers.plans(roller.family, roller.teacher, tier, split, task, count, drawn)))


@pytest.mark.parametrize("name, tier", [*(("dark-room", tier) for tier in tiers.TIERS), ("key-to-door", "history")])
def test_a_tier_replays_and_its_labels_are_the_teachers(name, tier, store):
    namespace = build(name, tier, episodes=4, max_tasks=1, namespace="lab/grid", labels=True, workers=1)
    verdict, data = verification.verify(namespace, replays=4), load(namespace)
    assert (verdict.faults, verdict.remarks, verdict.replayed) == ({}, {}, 16)
    assert data.actions.dtype == data.privileged_expert_actions.dtype == np.int64 and data.actions.ndim == 1
    best = contextual_envs.teacher(name).act(data.observations, data.contexts[0])
    np.testing.assert_array_equal(data.privileged_expert_actions, best)
    assert (data.actions == best).all() == (tier == "expert")


@pytest.mark.parametrize("level", [0, 3, 6])
def test_a_level_errs_as_often_as_it_says_and_evenly(level):
    roller, expert = roller_of("dark-room-large"), contextual_envs.teacher("dark-room-large")
    task = roller.family.tasks("train")[0]
    played = roller.run(Plan(task, seed, level) for seed in range(40))
    offsets = np.concatenate([(each.actions - expert.act(each.observations[:-1], task)) % 5 for each in played])
    assert np.bincount(offsets)[1:] / len(offsets) == pytest.approx([roller.teacher.noise[level] / 5] * 4, abs=0.02)


@pytest.mark.parametrize("name", GRIDS)
def test_medium_lies_halfway(name):
    roller, tasks = roller_of(name), contextual_envs.family(name).tasks("train")
    worst, medium, best = (
        roller.mean_return(Plan(task, seed, *tiers.levels(roller.teacher, tier, 1)) for seed, task in enumerate(tasks))
        for tier in ("random", "medium", "expert")
    )
    assert (medium - worst) / (best - worst) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("name", GRIDS)
def test_several_learners_each_rise_to_the_teachers_return(name):
    for task in (0, 1):
        history, best = episodes(name, "history", task=task, count=100), episodes(name, "expert", task=task, count=1)
        assert [each.metadata["learner"] for each in history] == [0, 1] * 50
        returns = np.reshape([each.total_reward for each in history], (50, 2)) / best[0].total_reward
        assert returns[:5].mean() < 0.5 and returns[:10].mean() < returns[20:30].mean() and (returns[-1] == 1).all()
        assert not np.array_equal(history[40].actions, history[41].actions)


def test_a_learner_acts_alike_in_two_tasks_until_a_reward_tells_them_apart():
    def steps(goal):
        played = episodes("dark-room", "history", drawn=[goal])
        return (np.concatenate([getattr(each, key) for each in played]) for key in ("actions", "rewards"))

    (actions, rewards), (others, other_rewards) = steps({"goal_x": 0, "goal_y": 0}), steps({"goal_x": 8, "goal_y": 8})
    first = np.flatnonzero(rewards + other_rewards)[0]
    assert first > 100 and np.flatnonzero(actions != others)[0] > first


@pytest.mark.parametrize("is_simulated", [True, False])
@pytest.mark.parametrize("name", GRIDS)
def test_episodes_that_coincide_by_chance_are_no_leak(name, is_simulated):
    """Even in data that does not say how it was made. A teacher that is told one task walks alike in all others."""
    family = contextual_envs.family(name)

    def tasks(split):
        for task in range(4):
            played = episodes(name, "crossed", split, task, 9) + episodes(name, "history", split, task, 6)
            played += roller_of(name).run([Plan(family.tasks(split)[task], 0, 7, family.tasks("ood")[0])])
            steps = [(each.observations, each.actions[:, None], each.rewards) for each in played]
            yield overlap.Task(f"{split}{task}", steps, is_simulated)

    assert overlap.overlaps(tasks("train"), tasks("id")) == []


@pytest.mark.parametrize("name, start", [("dark-room", (4, 4)), ("dark-room-large", (0, 0))])
def test_a_rooms_floor_is_the_best_that_can_be_earned_without_the_task(name, start):
    """Each step can pay in one task at most, and none before the nearest goal is reached."""
    family = contextual_envs.family(name)
    for split in family.splits:
        distances = np.abs([np.subtract(list(task.values()), start) for task in family.tasks(split)]).sum(1)
        told, means = family.horizon + 1 - distances.clip(min=1), floors.split_means(name, split)
        assert means.pop("ceiling") == pytest.approx(told.mean())
        assert max(means.values()) == pytest.approx(told.max() / len(told), abs=1e-3)


@pytest.mark.parametrize("name", ["dark-room", "key-to-door"])
def test_the_exact_return_of_random_actions_is_that_of_many_episodes(name):
    exact = floors.shipped()[name]["splits"]["train"]["random actions"]
    task = np.argmax(exact)
    returns = [each.total_reward for each in episodes(name, "random", task=task, count=1000)]
    assert np.mean(returns) == pytest.approx(exact[task], abs=3 * np.std(returns) / np.sqrt(1000))


def test_a_sweep_of_key_to_door_earns_what_fifty_new_cells_can():
    assert floors.split_means("key-to-door", "train")["fixed sweep"] == pytest.approx(0.81, abs=0.1)


def test_commands_that_need_continuous_actions_say_so(store, tmp_path):
    with pytest.raises(UsageError, match="has an exact teacher"):
        commands.teach("dark-room")
    (logs := tmp_path / "logs.csv").write_text("x,action,reward\n1,1,1\n")
    with pytest.raises(UsageError, match="--family needs continuous actions"):
        commands.import_files(folder=logs, namespace="lab/logs", family="dark-room")
