"""The vector environment: its batched formulas and threads against single environments, and Gymnasium's conventions."""

import copy
import pickle
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from test_every_family import assert_same, make_vec

import contextual_envs
from contextual_envs import UsageError, batch
from contextual_envs.families.hopper import HeavyHopper

COPIES = batch.FEWEST_TO_BATCH
ROBOTS = [*contextual_envs.suite("c-dcwm"), *contextual_envs.suite("gentle")]


def random_actions(envs, steps):
    return np.random.default_rng(0).uniform(-1.2, 1.2, (steps, *envs.action_space.shape)).astype(np.float32)


@pytest.mark.parametrize("name", ROBOTS)
def test_a_batch_on_threads_gives_the_bits_of_single_environments(name):
    ours = make_vec(name, num_envs=COPIES, max_episode_steps=25, threads=3)
    stock = make_vec(name, num_envs=COPIES, max_episode_steps=25, vectorization_mode="sync")
    assert type(ours._batch) is not batch.Batch
    assert_same(ours.reset(seed=4), stock.reset(seed=4))
    for actions in random_actions(ours, 30):
        assert_same(ours.step(actions), stock.step(actions))
    ours.close()


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
def test_a_batch_restarts_copies_one_by_one(mode):
    keywords = {"max_episode_steps": 20, "fresh": True}
    ours = gymnasium.make_vec("ContextualHopperMass-v0", COPIES, autoreset_mode=mode, **keywords)
    stock = gymnasium.make_vec("ContextualHopperMass-v0", COPIES, "sync", {"autoreset_mode": mode}, **keywords)
    ours.reset(seed=0), stock.reset(seed=0)
    partial_endings = 0
    for actions in random_actions(ours, 25):
        got, expected = ours.step(actions), stock.step(actions)
        assert_same((*got[:4], got[4]["context"]), (*expected[:4], expected[4]["context"]))
        ended = got[2] | got[3]
        partial_endings += 0 < ended.sum() < COPIES
        if mode is AutoresetMode.DISABLED and ended.any():
            assert_same(*(envs.reset(options={"reset_mask": ended})[0] for envs in (ours, stock)))
    assert partial_endings > 2


def test_a_subclass_keeps_its_own_reward():
    class Generous(HeavyHopper):
        def step(self, action):
            return 7.0, super().step(action)[1]

    robots = [Generous() for _ in range(COPIES)]
    for robot in robots:
        robot.set_context({"mass_scale": 1.0})
    observations = np.empty((COPIES, 11), np.float32)
    rewards, _ = batch.batch_of(robots, 1).step(np.zeros((COPIES, 3), np.float32), range(COPIES), observations)
    assert (rewards == 7).all()


@pytest.mark.parametrize("copies", [2, COPIES])
def test_divergence_on_any_thread_is_raised(copies):
    envs = gymnasium.make_vec("ContextualFingerSpeed-v0", copies, threads=2)
    for index in (0, copies - 1):
        envs.reset(seed=0)
        envs.envs[index].set_state(np.zeros(3), np.full(3, 1e12))
        with pytest.raises(contextual_envs.DivergedError):
            envs.step(envs.action_space.sample())
    envs.reset(seed=0)
    assert np.isfinite(envs.step(envs.action_space.sample())[0]).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_of_a_threaded_batch_carries_on_identically(duplicate):
    envs = gymnasium.make_vec("ContextualFingerLS-v0", COPIES, threads=2, max_episode_steps=3)
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    other = duplicate(envs)
    for actions in random_actions(envs, 5):
        assert_same(other.step(actions), envs.step(actions))


def test_threads_start_when_asked_and_end_on_closing():
    before = set(threading.enumerate())
    for threads in (1, 2):
        envs = gymnasium.make_vec("ContextualFingerSpeed-v0", 4, threads=threads)
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
        assert len(set(threading.enumerate()) - before) == threads - 1
        envs.close()
    assert set(threading.enumerate()) <= before


def test_minus_one_means_no_time_limit():
    envs = gymnasium.make_vec("ContextualPointRobot-v0", 2, max_episode_steps=-1)
    envs.reset(seed=0)
    assert not any(envs.step(actions)[3].any() for actions in random_actions(envs, 50))


def test_call_get_attr_and_set_attr_act_as_gymnasiums():
    ours, stock = (gymnasium.make_vec("ContextualFingerSpeed-v0", 2, mode) for mode in (None, "sync"))
    for envs in (ours, stock):
        envs.set_attr("split", ["ood", "id"])
        envs.set_attr("note", "mine")
    assert_same(ours.reset(seed=0), stock.reset(seed=0))
    for name in ("context", "split", "note"):
        assert ours.get_attr(name) == stock.get_attr(name)
    assert ours.get_attr("context")[0] in contextual_envs.family("finger-speed").tasks("ood")
    for envs in (ours, stock):
        assert envs.call("set_state", np.zeros(3), qvel=np.ones(3)) == (None, None)
    assert_same(ours.step(np.zeros((2, 2))), stock.step(np.zeros((2, 2))))


@pytest.mark.parametrize("seed", [7, [5, 3, 9]])
def test_the_seeds_and_generators_are_gymnasiums(seed):
    ours, stock = (gymnasium.make_vec("ContextualPointRobot-v0", 3, mode) for mode in (None, "sync"))
    assert len(set(ours.np_random_seed)) == 3
    for envs in (ours, stock):
        envs.reset(seed=seed)
        envs.reset(seed=20, options={"reset_mask": np.array([False, True, False])})
    assert ours.np_random_seed == stock.np_random_seed and ours.np_random_seed[1] == 21
    assert gymnasium.vector.VectorWrapper(ours).np_random_seed == stock.np_random_seed
    assert [each.random() for each in ours.np_random] == [each.random() for each in stock.np_random]


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda envs: envs.call("reset"), r"Use reset\(\) itself"),
        (lambda envs: envs.set_attr("task", 1), "only at a reset"),
        (lambda envs: envs.set_attr("split", ["id"]), "a list of 2"),
        (lambda envs: gymnasium.make_vec(envs.spec.id, 2, threads=0), "1 or more"),
        (lambda envs: gymnasium.make_vec(envs.spec.id, 2, max_episode_steps=0), "-1 for no limit"),
        (lambda envs: gymnasium.make_vec(envs.spec.id, 2, thread=2), "Did you mean 'threads'"),
    ],
)
def test_misuse_is_refused(use, message):
    with pytest.raises(UsageError, match=message):
        use(gymnasium.make_vec("ContextualPointRobot-v0", 2))
