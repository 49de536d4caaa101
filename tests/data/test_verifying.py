"""What `verify` says of other people's data. test_building.py has what it says of damage to ours."""

import dataclasses
import json
import sys

import gymnasium
import minari
import numpy as np
import pytest
from logs import amend, episode, pendulum, save

import contextual_envs
from contextual_envs import ContextualError, UsageError
from contextual_envs.__main__ import main
from contextual_envs.datasets import build
from contextual_envs.datasets.verification import verify

NAME = "lab/logs/train/a-v0"
POINT = contextual_envs.family("point-robot")


@pytest.fixture
def metadata(store):
    return store / NAME / "data" / "metadata.json"


def sound(capsys):
    main(["verify", "lab/logs"])
    said = capsys.readouterr().out
    assert "All 1 datasets are sound" in said and "delete" not in said.lower()
    return said


class Noisy(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env):
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def observation(self, observation):
        return (observation + np.random.default_rng().normal(0, 0.01, 2)).astype(np.float32)


def test_data_whose_simulator_is_absent_is_sound(metadata, capsys):
    save(NAME)
    amend(
        metadata, lambda it: it.update(env_spec=it["env_spec"].replace("gymnasium.envs.classic", "plant_sim.classic"))
    )
    assert "not replayed: the environment cannot be run here (ModuleNotFoundError" in sound(capsys)


def test_data_logged_through_stable_baselines_monitor_is_sound(store, capsys):
    from stable_baselines3.common.monitor import Monitor

    save(NAME, Monitor(pendulum()))
    assert "not replayed" in sound(capsys)


def test_float64_actions_are_sound_and_replay(store, capsys):
    save(NAME, episodes=[episode(pendulum(), 0, action_type=np.float64)])
    assert "1 episodes were replayed" in sound(capsys)


def test_what_training_accepts_is_sound(store, capsys):
    logged = dataclasses.replace(episode(pendulum(), 0), seed=None, truncations=np.zeros(12))
    logged.actions[0], logged.observations[3, 2] = 2.0000002, 8.5
    save(NAME, episodes=[logged])
    said = sound(capsys)
    assert "no seeds" in said and "observations leave the bounds" in said and "do not mark their last step" in said


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("options", [{"task": 3}, {"context": {"goal_x": 100.0, "goal_y": 0.0}}])
def test_reset_options_are_replayed(options, data_format, store, capsys):
    env = POINT.make(split="id")
    episodes = [episode(env, seed, options if seed == 1 else None) for seed in range(5)]  # they hold until changed
    save(NAME, env, episodes, data_format=data_format)
    assert "3 episodes were replayed" in sound(capsys)


def test_episodes_with_seeds_are_replayed_among_those_without(store, capsys):
    env = pendulum()
    save(NAME, env, [episode(env, None), episode(env, 4), episode(env, None), episode(env, None)])
    assert "1 episodes were replayed" in sound(capsys)


def test_a_noisy_environment_is_not_a_fault(store, capsys):
    save(NAME, Noisy(POINT.make(task=0)))
    assert "other results each time" in sound(capsys)


@pytest.mark.parametrize(
    "requirements, reason",
    [(["mujoco==2.3.7"], "mujoco 2.3.7"), (["mujoco<3"], "mujoco<3"), ([], "may be from another mujoco")],
)
def test_another_mujoco_is_not_a_fault(requirements, reason, store, capsys):
    env, other_physics = (gymnasium.make("InvertedPendulum-v5", max_episode_steps=5) for _ in range(2))
    other_physics.unwrapped.model.opt.timestep *= 1.1
    save(NAME, env, [episode(other_physics, 0)], requirements=requirements)
    assert reason in sound(capsys)


def test_rounding_that_grows_is_not_a_fault(store, capsys):
    logged = episode(env := POINT.make(task=0), 0)
    logged.observations[:, 0] += 1e-7 * 2.0 ** np.arange(21)
    save(NAME, env, [logged])
    assert "drifts" in sound(capsys)


@pytest.mark.parametrize("change", ["task", "late reward"])
def test_an_environment_that_contradicts_the_data_is_named_and_the_data_is_kept(change, store, capsys):
    logged = episode(POINT.make(task=1 if change == "task" else 0), 0)
    logged.rewards[15] += 0.5
    save(NAME, POINT.make(task=0), [logged])
    with pytest.raises(ContextualError, match="1 of 1 datasets are bad") as refusal:
        main(["verify", "lab/logs"])
    said = capsys.readouterr().out + str(refusal.value)
    assert f"other results at step {1 if change == 'task' else 16}," in said
    assert "Keep it" in said and "delete" not in said.lower()


def test_linked_datasets_and_inner_benchmarks_are_checked(store, tmp_path):
    save(NAME), save("lab/logs/id/b-v0")
    (store / NAME).symlink_to((store / NAME).rename(tmp_path / "elsewhere"))
    (store / "lab/logs/id/loop").symlink_to(store / "lab/logs")
    assert (verify("lab/logs").datasets, verify("lab/logs").replayed) == (2, 4)

    build("point-robot", episodes=1, max_tasks=1, namespace="my/small", workers=1)
    minari.delete_dataset("my/small/id/task00-v1")
    assert verify("my").faults == {"my/small/id/task00-v1": "missing"}


def test_data_from_minari_0_6_opens_and_from_later_ones_asks_for_an_upgrade(metadata, capsys):
    save(NAME)
    supported = set(minari.supported_dataset_versions)
    amend(metadata, minari_version="0.6.0")
    assert "2 episodes were replayed" in sound(capsys) and minari.supported_dataset_versions == supported
    amend(metadata, minari_version="9.0.0")
    with pytest.raises(UsageError, match=r"Minari 9\.0\.0.*Upgrade"):
        verify("lab/logs")


def test_our_datasets_name_the_oldest_minari_that_reads_them(store, monkeypatch):
    monkeypatch.setattr(minari, "__version__", "0.6.0")
    build("point-robot", episodes=1, max_tasks=1, namespace="my/small", workers=1)
    assert json.loads((store / "my/small/id/task00-v1/data/metadata.json").read_text())["minari_version"] == "0.5.4"


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_without_pyarrow_the_message_says_so(data_format, store, monkeypatch, capsys):
    save(NAME, data_format=data_format)
    assert "2 episodes were replayed" in sound(capsys)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match=f"{data_format}.*needs pyarrow.*install"):
        verify("lab/logs")
