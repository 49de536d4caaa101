"""Fresh tasks, trials and told tasks: what online meta-RL builds on."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import contextual_envs
from contextual_envs import UsageError
from contextual_envs.wrappers import ContextInObservation, Trials

ROBOT = "ContextualPointRobot-v0"


def test_fresh_tasks_are_new_seeded_and_within_the_splits_ranges():
    def speeds(seed):
        env = gymnasium.make("ContextualFingerSpeed-v0", split="ood", fresh=True)
        return [env.reset(seed=None if index else seed)[1]["context"]["speed"] for index in range(50)]

    drawn = speeds(0)
    assert drawn == speeds(0) and len({*drawn, *speeds(1)}) == 100
    assert all(4 <= abs(speed) <= 8 for speed in drawn) and min(drawn) < 0 < max(drawn)


def test_a_fresh_task_has_the_physics_of_that_task_when_fixed():
    env, action = gymnasium.make("ContextualWalkerLS-v0", fresh=True), np.ones(6)
    env.reset(seed=0)
    observation, info = env.reset(seed=1)
    fixed = gymnasium.make("ContextualWalkerLS-v0", context=info["context"])
    np.testing.assert_array_equal(fixed.reset(seed=1)[0], observation)
    np.testing.assert_equal(fixed.step(action), env.step(action))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 4), st.integers(1, 5), st.integers(0, 1000))
def test_a_trial_in_closed_form(episodes, horizon, seed):
    env = Trials(gymnasium.make(ROBOT, fresh=True, max_episode_steps=horizon), episodes, feedback=True)
    observation, first = env.reset(seed=seed)
    assert not observation[2:].any()
    for step, action in enumerate(np.random.default_rng(seed).uniform(-2, 2, (episodes * horizon, 2))):
        reached, ends = observation[:2] + 0.1 * action.clip(-1, 1), (step + 1) % horizon == 0
        observation, reward, terminated, truncated, info = env.step(action)
        assert info["context"] == first["context"] and info["inner_episode"] == step // horizon
        assert reward == pytest.approx(-np.linalg.norm(reached - list(first["context"].values())), abs=1e-5)
        np.testing.assert_allclose(info["inner_observation"], reached, atol=1e-5)
        np.testing.assert_allclose(observation[2:], [*action.clip(-1, 1), reward, ends], atol=1e-6)
        assert (terminated, truncated, info["inner_truncated"]) == (False, step + 1 == episodes * horizon, ends)
        assert np.array_equal(observation[:2], info["inner_observation"]) == (truncated or not ends)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(2))
    assert env.reset()[1]["context"] != first["context"]


def test_only_the_last_fall_ends_a_trial():
    plain = gymnasium.make("ContextualHopperMass-v0")
    env = Trials(plain, episodes=3)
    assert env.observation_space == plain.observation_space
    env.reset(seed=0)
    falls, terminated = 0, False
    while not terminated:
        _, _, terminated, truncated, info = env.step(np.ones(3))
        falls += info["inner_terminated"]
        assert not truncated
    assert falls == 3


def test_a_trial_keeps_meta_worlds_goal():
    env = Trials(gymnasium.make("ContextualML10-v0", task=0, max_episode_steps=1, goal_observable=True), episodes=4)
    goal = env.reset(seed=0)[0][-3:]
    assert goal.any() and all(np.array_equal(env.step(np.zeros(4))[0][-3:], goal) for _ in range(4))


def test_the_told_task_follows_resets():
    env = ContextInObservation(gymnasium.make("ContextualFingerLS-v0"))
    for speed in (3.0, 5.0):
        assert env.reset(options={"context": {"length": 0.25, "speed": speed}})[0][9:].tolist() == [speed, 0.25]
        assert env.step(np.zeros(2))[0][9:].tolist() == [speed, 0.25]


def test_lists_and_choices_are_told_as_numbers():
    observation, info = ContextInObservation(gymnasium.make("ContextualHopperParams-v0")).reset(seed=0)
    np.testing.assert_allclose(observation[11:], np.concatenate(list(info["context"].values())), rtol=1e-6)
    observation, _ = ContextInObservation(gymnasium.make("ContextualML10-v0", task=0)).reset(seed=0)
    assert observation[39:].tolist() == [1] + [0] * 14 + [1, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:.*(Box observation space|different from the unwrapped)")
def test_gymnasium_accepts_the_wrappers_and_remakes_them_from_a_spec():
    env = Trials(ContextInObservation(gymnasium.make(ROBOT, fresh=True)), episodes=2, feedback=True)
    check_env(env, skip_render_check=True)
    remade = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    np.testing.assert_equal(remade.reset(seed=3), env.reset(seed=3))
    for _ in range(40):
        np.testing.assert_equal(remade.step(np.ones(2)), env.step(np.ones(2)))


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda: gymnasium.make(ROBOT, fresh=True, task=0), "Drop one"),
        (lambda: gymnasium.make(ROBOT, fresh="false"), "True or False"),
        (lambda: gymnasium.make(ROBOT).reset(options={"same_task": True}), "before the first reset"),
        (lambda: Trials(gymnasium.make(ROBOT), episodes=0), "1 or more"),
        (lambda: Trials(gymnasium.make_vec(ROBOT, 2)), "vectorization_mode='sync'"),
        (lambda: ContextInObservation(gymnasium.make("Pendulum-v1")), "a family's environment"),
        (lambda: contextual_envs.suite("cdcwm"), "Did you mean 'c-dcwm'"),
    ],
)
def test_misuse_is_refused(use, message):
    with pytest.raises(UsageError, match=message):
        use()


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize("kind", [UsageError, TypeError])
def test_an_unknown_keyword_is_our_error_and_pythons(make, kind):
    with pytest.raises(kind, match="unexpected keyword argument 'frameskip'"):
        make(ROBOT, frameskip=2)


def test_the_suites_are_the_papers_families():
    from test_tasks import PAPER

    gentle = "ant-dir-uniform cheetah-dir cheetah-vel hopper-params point-robot walker-params".split()
    assert sorted(contextual_envs.suite("c-dcwm")) == sorted(PAPER)
    assert sorted(contextual_envs.suite("gentle")) == gentle
