"""TorchRL, unchanged, on our environments and datasets. `make test-slow` installs it."""

from pathlib import Path

import minari
import numpy as np
import pytest

import contextual_envs

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "torchrl_client.py"


@pytest.mark.parametrize("name", ["cheetah-ls", "hopper-params", "point-robot", "ml10"])
def test_gym_env_gives_our_steps(name):
    from torchrl.envs import GymEnv, check_env_specs

    family = contextual_envs.family(name)
    theirs, ours = GymEnv(family.env_id, split="id", task=1), family.make(split="id", task=1)
    check_env_specs(theirs)
    theirs.set_seed(3)
    ours.reset(seed=3)  # TorchRL seeds by resetting, and a rollout resets again
    rollout = theirs.rollout(10)
    np.testing.assert_array_equal(rollout["observation"][0], ours.reset()[0])
    rewards = [ours.step(action)[1] for action in rollout["action"].numpy()]
    np.testing.assert_allclose(rollout["next", "reward"][:, 0], rewards, rtol=1e-6)


def test_serial_env_runs_several_copies():
    from torchrl.envs import GymEnv, SerialEnv

    rollout = SerialEnv(2, lambda: GymEnv("ContextualPointRobot-v0")).rollout(50, break_when_any_done=False)
    assert rollout["next", "truncated"].nonzero()[:, :2].tolist() == [[0, 19], [0, 39], [1, 19], [1, 39]]


def test_the_minari_buffer_holds_our_transitions(store):
    from torchrl.data.datasets import MinariExperienceReplay

    contextual_envs.datasets.build("hopper-mass", namespace="my/small", episodes=3, max_tasks=1, workers=1)
    data = contextual_envs.datasets.load("my/small")
    rows = MinariExperienceReplay(data.dataset_ids[0], 8, root="cache", load_from_local_minari=True)[:]
    assert len(rows) == minari.load_dataset(data.dataset_ids[0]).total_steps and data.terminations.any()
    np.testing.assert_array_equal(rows["observation"], data.observations)
    np.testing.assert_array_equal(rows["action"], data.actions)
    np.testing.assert_array_equal(rows["next", "observation"], data.next_observations)
    np.testing.assert_array_equal(rows["next", "reward"][:, 0], data.rewards)
    np.testing.assert_array_equal(rows["next", "terminated"][:, 0], data.terminations)


def test_the_example_clones_an_expert(python, store):
    python(*"-m contextual_envs build point-robot --tier expert --max-tasks 1 --namespace my/expert".split())
    printed = python(EXAMPLE, "my/expert/train/task00").stdout.splitlines()
    random, cloned = (float(line.split()[1]) for line in printed[-2:])
    print(f"Random {random}; cloned {cloned}")
    assert random < -12 and cloned > random / 2
