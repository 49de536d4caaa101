import dataclasses
import shutil

import gymnasium
import minari
import numpy as np
import pytest
from logs import amend, episode, pendulum, save
from minari.data_collector import EpisodeBuffer

import contextual_envs
from contextual_envs import UsageError
from contextual_envs.datasets import build, load

SMALL = {"max_tasks": 2, "namespace": "my/small", "workers": 1}


def test_every_row_is_a_true_transition_of_its_task(store):
    data = load(build("point-robot", episodes=3, **SMALL), "id")
    assert data.contexts == contextual_envs.family("point-robot").tasks("id")[:2]
    assert data.tasks.tolist() == [0] * 60 + [1] * 60 and data.privileged_expert_actions is None
    goals = np.array([[task["goal_x"], task["goal_y"]] for task in data.contexts])[data.tasks]
    np.testing.assert_allclose(data.next_observations, data.observations + 0.1 * data.actions, atol=1e-6)
    np.testing.assert_allclose(data.rewards, -np.linalg.norm(data.next_observations - goals, axis=1), atol=1e-6)
    assert np.flatnonzero(data.truncations).tolist() == list(range(19, 120, 20)) and not data.terminations.any()


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_other_peoples_data_keeps_its_numbers_and_its_episodes_ends(data_format, store):
    env = gymnasium.wrappers.TimeAwareObservation(pendulum(), flatten=False)
    first, second, third = (episode(env, seed) for seed in range(3))
    first.terminations[-1] = True  # as well as truncated
    second.truncations[-1] = False
    save("lab/logs/train/a-v2", env, [third], data_format=data_format)
    save("lab/logs/train/a-v10", env, [first, second], data_format=data_format)
    data = load("lab/logs")
    assert (data.dataset_ids, data.contexts) == (["lab/logs/train/a-v10"], [None])
    np.testing.assert_array_equal(data.rewards, np.concatenate([first.rewards, second.rewards]))
    np.testing.assert_array_equal(data.next_observations["obs"][12:], second.observations["obs"][1:])
    assert (np.flatnonzero(data.terminations).tolist(), np.flatnonzero(data.truncations).tolist()) == ([11], [23])


def test_rows_have_the_shape_of_their_space_and_no_flag_is_lost(store):
    first, second = (episode(pendulum(), seed) for seed in range(2))
    first.truncations[4] = True
    save("lab/logs/train/a-v0", episodes=[first, dataclasses.replace(second, actions=second.actions[:, 0])])
    data = load("lab/logs")
    np.testing.assert_array_equal(data.actions, np.concatenate([first.actions, second.actions]))
    assert np.flatnonzero(data.truncations).tolist() == [4, 11, 23]


def test_discrete_actions_are_loaded_and_checked(store):
    env, flags = gymnasium.make("CartPole-v1"), {"terminations": [False, True], "truncations": [False, False]}
    for split, actions in (("train", [1, 0]), ("id", [1])):
        logged = EpisodeBuffer(observations=np.zeros((3, 4), "f4"), actions=actions, rewards=[1.0, 1.0], **flags)
        save(f"lab/logs/{split}/a-v0", env, [logged])
    assert load("lab/logs").actions.tolist() == [1, 0]
    with pytest.raises(UsageError, match=r"actions have shape \(1,\), not \(2,\)"):
        load("lab/logs", "id")


def test_a_long_arrow_episode_is_read_whole_or_refused(store):
    short, steps = episode(pendulum(), 0), 2**15
    ends = np.arange(steps) == steps - 1
    arrays = {"observations": np.zeros((steps + 1, 3), "f4"), "actions": np.zeros((steps, 1), "f4")}
    long = dataclasses.replace(short, **arrays, rewards=np.ones(steps), terminations=ends, truncations=ends)
    save("lab/logs/train/a-v0", episodes=[long, short], data_format="arrow")
    if minari.__version__.startswith("0.5"):
        with pytest.raises(UsageError, match=r"32,768 steps.*Upgrade"):
            load("lab/logs")
    else:
        np.testing.assert_array_equal(load("lab/logs").rewards, np.concatenate([long.rewards, short.rewards]))


def test_what_cannot_be_loaded_whole_is_refused_with_the_remedy(store):
    def refused(message, *arguments):
        with pytest.raises(UsageError, match=message):
            load(*arguments)

    refused("build point-robot --tier mixed", "point-robot")
    build("point-robot", episodes=1, **SMALL)
    refused("Did you mean 'my/small'", "my/smal")
    refused("not a benchmark", "my")
    refused("cannot be a namespace", "../small")
    refused("'ood'.*Choose from: train, val, id", "my/small", "ood")
    shutil.rmtree(store / "my/small/val/task01-v1")
    refused(r"1 of the 2 datasets.*--namespace my/small", "my/small", "val")
    amend(store / "my/small/id/task01-v1/data/metadata.json", sha256="0")
    refused("id/task01-v1.*checksum", "my/small", "id")
    assert len(load("my/small", "train")) == 40

    logged = episode(pendulum(), 0)
    logged.rewards[2] = np.nan
    save("lab/logs/train/a-v0", episodes=[logged])
    refused("episode 0: rewards hold NaN.*Keep it", "lab/logs")
    save("lab/logs/train/b-v0", contextual_envs.family("point-robot").make())
    refused("b-v0 has other spaces", "lab/logs")
