"""Task lists against the papers' definitions, and the choosing of tasks."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from test_every_family import assert_same

import contextual_envs

lin = np.linspace
SCALES = 1.5 ** lin(-2, 2, 40)
ANGLES = 2 * np.pi * np.arange(40) / 40


def pairs(speeds, lengths):
    return list(itertools.product(speeds, lengths))


def forty(values):
    return values[5:35], [*values[:5], *values[35:]]


# Each family's in-range list and its ood list.
PAPER = {
    "cheetah-ls": (pairs(lin(3, 8, 6), lin(0.4, 0.6, 5)), pairs([1, 2], [0.3, 0.35]) + pairs([9, 10], [0.65, 0.7])),
    "finger-ls": (
        pairs(lin(5, 10, 6), lin(0.15, 0.25, 5)),
        pairs([3, 4], [0.1, 0.125]) + pairs([11, 12], [0.275, 0.3]),
    ),
    "walker-ls": (pairs(lin(2, 4.5, 6), lin(0.2, 0.4, 5)), pairs([1, 1.5], [0.1, 0.15]) + pairs([5, 5.5], [0.45, 0.5])),
    "cheetah-speed": ([*lin(-10, -6, 10), *lin(-2, 2, 10), *lin(6, 10, 10)], [*lin(-5, -3, 5), *lin(3, 5, 5)]),
    "finger-speed": ([*lin(-15, -9, 10), *lin(-3, 3, 10), *lin(9, 15, 10)], [*lin(-8, -4, 5), *lin(4, 8, 5)]),
    "walker-speed": ([*lin(-5, -3, 10), *lin(-1, 1, 10), *lin(3, 5, 10)], [*lin(-2.5, -1.5, 5), *lin(1.5, 2.5, 5)]),
    "ant-dir": forty(ANGLES),
    "hopper-mass": forty(SCALES),
    "walker-friction": forty(SCALES),
}


def numbers(name, split):
    return np.array([np.hstack(list(task.values())) for task in contextual_envs.family(name).tasks(split)]).squeeze()


@pytest.mark.parametrize("name", PAPER)
def test_task_lists_are_the_papers(name):
    in_range, ood = map(np.array, PAPER[name])
    np.testing.assert_allclose(numbers(name, "id"), in_range[1::3])
    np.testing.assert_allclose(numbers(name, "train"), np.delete(in_range, slice(1, None, 3), axis=0))
    np.testing.assert_allclose(numbers(name, "ood"), ood)
    assert len(numbers(name, "val")) == 10


def test_gentles_tasks_come_from_seed_1337():
    units = np.array([0.262025, 0.158684, 0.278127])
    np.testing.assert_allclose(numbers("cheetah-vel", "train")[:3], 6 * units, atol=1e-5)
    np.testing.assert_allclose(numbers("ant-dir-uniform", "train")[:3], 2 * np.pi * units, atol=1e-5)
    np.testing.assert_allclose(numbers("point-robot", "train").ravel()[:3], 2 * units - 1, atol=1e-5)
    np.testing.assert_allclose(numbers("hopper-params", "train")[0, :3], 1.5 ** (6 * units - 3), atol=1e-5)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_samplers_stay_within_their_ranges(seed):
    def draw(name, split):
        return list(contextual_envs.family(name).sample(split, np.random.default_rng(seed)).values())

    speed, length = draw("cheetah-ls", "id")
    assert 3 <= speed <= 8 and 0.4 <= length <= 0.6
    speed, length = draw("cheetah-ls", "ood")
    assert (1 <= speed <= 2 and 0.3 <= length <= 0.35) or (9 <= speed <= 10 and 0.65 <= length <= 0.7)
    assert 0 < abs(draw("cheetah-speed", "train")[0]) <= 2 or 6 <= abs(draw("cheetah-speed", "train")[0]) <= 10
    assert 3 <= abs(draw("cheetah-speed", "ood")[0]) <= 5
    assert SCALES[5] <= draw("hopper-mass", "val")[0] <= SCALES[34]
    assert not SCALES[4] < draw("hopper-mass", "ood")[0] < SCALES[35]


def test_resets_draw_from_the_split_until_a_task_is_fixed():
    env, ood = gymnasium.make("ContextualFingerLS-v0", split="ood"), contextual_envs.family("finger-ls").tasks("ood")

    def drawn():
        return {ood.index(env.reset()[1]["context"]) for _ in range(60)}

    env.reset(seed=0)
    assert drawn() == set(range(8))
    env.reset(options={"task": 2})
    assert drawn() == {2}
    env.reset(options={"task": None})
    assert len(drawn()) > 1


def test_drawing_a_task_leaves_the_start_state_alone():
    observation, info = gymnasium.make("ContextualCheetahLS-v0").reset(seed=11)
    fixed = gymnasium.make("ContextualCheetahLS-v0", context=info["context"])
    np.testing.assert_array_equal(fixed.reset(seed=11)[0], observation)


def test_changing_a_returned_context_changes_nothing():
    family = contextual_envs.family("hopper-params")
    env, original = family.make(task=0), family.tasks("train")[0]
    for context in (family.tasks("train")[0], env.reset(seed=0)[1]["context"], env.unwrapped.context):
        context["mass_scale"][1] = 99.0
    assert env.reset()[1]["context"] == family.tasks("train")[0] == original


def test_a_goal_pool_redraws_only_on_a_seeded_reset():
    env = gymnasium.make("ContextualML10-v0", split="id", task=0, goal_observable=True)
    goals = {tuple(env.reset(seed=seed)[0][-3:]) for seed in range(5)}
    assert len(goals) > 1
    assert len({tuple(env.reset()[0][-3:]) for _ in range(3)}) == 1


def test_point_robot_in_closed_form():
    env = gymnasium.make("ContextualPointRobot-v0", context={"goal_x": 0.5, "goal_y": -0.25})
    start, _ = env.reset(seed=0)
    steps = [env.step([2.0, -0.5]) for _ in range(20)]  # the first entry is clipped to 1
    np.testing.assert_allclose(steps[-1][0], start + np.array([2, -1]), atol=1e-6)
    assert steps[-1][1] == pytest.approx(-np.linalg.norm(steps[-1][0] - [0.5, -0.25]))
    assert [step[3] for step in steps] == [False] * 19 + [True]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_matches_gymnasiums(mode):
    native = gymnasium.make_vec("ContextualHopperMass-v0", 3, max_episode_steps=20, autoreset_mode=mode)
    stock = gymnasium.make_vec("ContextualHopperMass-v0", 3, "sync", {"autoreset_mode": mode}, max_episode_steps=20)
    assert_same(native.reset(seed=0), stock.reset(seed=0))
    endings = np.zeros(2)
    for actions in np.random.default_rng(0).uniform(-1, 1, (90, 3, 3)).astype(np.float32):
        ours, theirs = native.step(actions), stock.step(actions)
        ended = ours[2] | ours[3]
        if "final_info" in theirs[4]:  # Gymnasium zeroes the entries of copies that have not ended
            ours[4]["final_info"]["context"]["mass_scale"] *= ended
        assert_same(ours, theirs)
        endings += ours[2].sum(), ours[3].sum()
        if mode is AutoresetMode.DISABLED and ended.any():
            assert_same(*(envs.reset(options={"reset_mask": ended})[0] for envs in (native, stock)))
    assert endings.all()


def test_a_vector_environment_takes_a_task_per_copy():
    envs = gymnasium.make_vec("ContextualCheetahLS-v0", 3, split="ood", task=[7, 0, 7])
    assert envs.reset(seed=0)[1]["context"]["speed"].tolist() == [10, 1, 10]
    assert envs.reset(options={"context": {"speed": 2.5, "length": 1.0}})[1]["context"]["speed"].tolist() == [2.5] * 3
