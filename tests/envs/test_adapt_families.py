"""The suite `adapt`'s own families, against dm_control and closed forms."""

import math
import warnings

import numpy as np
import pytest

import contextual_envs

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (40, 6)).astype(np.float32)


def made(name, **context):
    env = contextual_envs.family(name).make(context=context)
    return env, env.reset(seed=0)[0]


def twin(env, domain, task):
    """dm_control's physics, in the state of ours."""
    with warnings.catch_warnings(action="ignore"):  # about the missing display
        from dm_control import suite
    theirs = suite.load(domain, task)
    theirs.reset()
    with theirs.physics.reset_context():
        theirs.physics.data.qpos[:], theirs.physics.data.qvel[:] = env.unwrapped.data.qpos, env.unwrapped.data.qvel
    return theirs


def speeds(theirs, controls, speed):
    """After each of the two control steps that one of ours has."""
    return np.array([speed(theirs.physics) for _ in range(2) if theirs.step(controls) is not None])


@pytest.mark.parametrize("strength", [1.0, 0.6])
def test_the_holding_cheetah_is_dm_controls_with_weaker_commands(strength):
    env, _ = made("cheetah-hold", speed=0.3, strength=strength)
    theirs = twin(env, "cheetah", "run")
    for action in ACTIONS[:20]:
        errors = speeds(theirs, strength * action.astype(float), lambda physics: physics.speed()) - 0.3
        assert env.step(action)[1] == pytest.approx((0.16 / (0.16 + errors**2)).sum(), abs=1e-4)


def test_the_holding_finger_is_paid_less_for_too_fast_as_for_too_slow():
    for speed in (4.0, 12.0):
        env, _ = made("finger-hold", speed=speed)
        env.unwrapped.set_state(np.array([-1.0, 0.0, 0.0]), np.array([0.0, 0.0, 8.0]))
        theirs = twin(env, "finger", "spin")
        theirs.physics.named.model.dof_armature["hinge"] = 0.15
        theirs.physics.forward()
        found = speeds(theirs, np.zeros(2), lambda physics: physics.hinge_velocity())
        assert (found > 4).all() and (found < 12).all()
        assert env.step(np.zeros(2))[1] == pytest.approx((1 / (1 + (found - speed) ** 2)).sum(), abs=1e-6)


@pytest.mark.parametrize(
    ("angle", "controls"),
    [(0, lambda a: a), (math.pi, lambda a: -a), (math.pi / 2, lambda a: np.concatenate([-a[3:], a[:3]]))],
)
def test_the_miswired_cheetah_is_dm_controls_with_other_commands(angle, controls):
    env, _ = made("cheetah-miswired", angle=angle)
    theirs = twin(env, "cheetah", "run")
    for action in ACTIONS[:20]:
        found = speeds(theirs, controls(action), lambda physics: physics.speed())
        observation, reward, *_ = env.step(action)
        assert reward == pytest.approx((found / 6).clip(0, 1).sum(), abs=1e-4)
    np.testing.assert_allclose(observation[8:], theirs.physics.data.qvel, atol=1e-3)


def test_feedback_that_ignores_the_wind_keeps_an_offset_of_one_step_of_it():
    for compensation, expected in ((0, 1 / (1 + (0.05 / 0.015) ** 2)), (1, 1.0)):
        env, position = made("point-wind", wind_x=0.3, wind_y=-0.4)
        for _ in range(20):
            position, reward, *_ = env.step(-10 * position - compensation * np.array([0.3, -0.4]))
        assert reward == pytest.approx(expected, abs=1e-5)


def test_the_half_circle_pays_only_near_its_goal():
    env, position = made("semi-circle", angle=math.pi / 2)
    rewards = []
    for _ in range(15):
        position, reward, *_ = env.step(np.array([-10 * position[0], 1.0]))
        assert reward == (abs(position[1] - 1) <= 0.2)
        rewards.append(reward)
    assert sum(rewards) == 4


def test_the_suite_has_every_kind_of_family_and_every_split():
    families = [contextual_envs.family(name) for name in contextual_envs.suite("adapt")]
    assert sorted(family.varies for family in families) == ["both", *["dynamics"] * 2, *["reward"] * 3]
    assert all(list(family.splits) == ["train", "val", "id", "ood"] for family in families)
