"""What every registered family must do. The numbers are those of docs/pitfalls.md."""

import functools
import hashlib
import inspect
import json
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import contextual_envs
from contextual_envs.actions import actions_of
from contextual_envs.teachers.catalogue import load_teacher

NAMES, GRIDS = contextual_envs.family_names(), contextual_envs.suite("grids")
# The fifty ML1 families share all of our code, so the costlier checks take three of them.
DISTINCT = [name for name in NAMES if not name.startswith("ml1-")] + ["ml1-reach", "ml1-basketball", "ml1-door-open"]


def trajectory(env, seed, options=None, steps=8, actions=None):
    observation, _ = env.reset(seed=seed, options=options)
    rows = [np.append(observation, 0.0)]
    env.action_space.seed(1)
    for action in actions or [env.action_space.sample() for _ in range(steps)]:
        observation, reward, *_ = env.step(action)
        rows.append(np.append(observation, reward))
    return np.array(rows)


@pytest.fixture(scope="module", params=NAMES)
def env(request):
    with contextual_envs.family(request.param).make(render_mode="rgb_array") as env:
        yield env


@pytest.fixture(scope="module")
def actions(env):
    """The teacher's first moves in task 0. Random ones may never touch the object that a parameter concerns."""
    teacher, (observation, info) = load_teacher(env.unwrapped.family), env.reset(seed=0, options={"task": 0})
    act, taken = teacher.policy(teacher.levels - 1, [info["context"]], [env.unwrapped.simulation]), []
    for _ in range(30):
        outputs = act(observation[None], np.zeros((1, *env.action_space.shape)))
        taken.append(actions_of(env.unwrapped.simulation).clipped(outputs)[0])
        observation, *_ = env.step(taken[-1])
    return taken


@pytest.mark.filterwarnings("ignore:.*Box observation space")
def test_gymnasium_accepts_it(env):
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    assert env.observation_space.dtype == np.float32
    if env.unwrapped.family.name not in GRIDS:
        assert env.action_space.dtype == np.float32
        assert (env.action_space.low == -1).all() and (env.action_space.high == 1).all()
    assert env.spec.max_episode_steps == env.unwrapped.family.horizon
    assert env.reset()[1].keys() == env.step(env.action_space.sample())[4].keys()  # 17


def test_switching_task_and_back_restores_it(env, actions):  # 3
    first, other = (trajectory(env, 0, {"task": task}, actions=actions) for task in (0, 1))
    assert not np.array_equal(first, other)
    np.testing.assert_array_equal(trajectory(env, 0, {"task": 0}, actions=actions), first)


def test_every_parameter_matters(env, actions):  # 1
    family = env.unwrapped.family
    base = family.tasks("train")[0]
    reference = trajectory(env, 0, {"context": base}, actions=actions)
    for parameter in family.parameters:
        values = [task[parameter.name] for split in family.splits for task in family.tasks(split)]
        changed = base | {parameter.name: next(value for value in reversed(values) if value != base[parameter.name])}
        other = trajectory(env, 0, {"context": changed}, actions=actions)
        assert not np.allclose(other, reference, rtol=0, atol=1e-7), parameter.name
        assert env.step(env.action_space.sample())[4]["context"] == changed  # 7


def test_frames_change_as_the_robot_moves(env, opengl):  # 9
    env.reset(seed=0, options={"task": 0})
    before = env.render()
    for _ in range(5):
        env.step(np.full(env.action_space.shape, 2))  # clipped to 1, or a step along y
    assert before.shape == (480, 480, 3) and before.dtype == np.uint8
    assert (env.render() != before).any(axis=-1).mean() > 0.002


@pytest.mark.parametrize("name", NAMES)
def test_splits_are_disjoint_and_valid(name):  # 11
    family = contextual_envs.family(name)
    tasks = [task for split in family.splits for task in family.tasks(split)]
    assert all(family.checked(task) == task for task in tasks)
    if name == "cheetah-dir":
        assert family.tasks("train") == family.tasks("id") and list(family.splits) == ["train", "id"]
    else:
        assert len(set(map(json.dumps, tasks))) == len(tasks)


def fingerprints(names):
    made = (contextual_envs.family(name).make() for name in names)
    return [hashlib.sha256(trajectory(env, 7, steps=3).tobytes()).hexdigest() for env in made]


def test_one_seed_gives_one_trajectory_across_processes(python):  # 6 and 10
    source = "\n".join(map(inspect.getsource, (trajectory, fingerprints)))
    program = (
        f"import hashlib, contextual_envs, numpy as np\nnp.random.seed(5)\n{source}\nprint(*fingerprints({NAMES}))"
    )
    assert python("-c", program, PYTHONHASHSEED="3").stdout.split() == fingerprints(NAMES)


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        for pair in zip(ours, theirs, strict=True):  # by copy, since Gymnasium keeps lists in object arrays
            np.testing.assert_array_equal(*pair)


def make_vec(name, **keywords):
    family = contextual_envs.family(name)
    return gymnasium.make_vec(family.env_id, **keywords | ({"env_name": family.env_name} if family.env_name else {}))


@pytest.mark.parametrize("name", NAMES)
def test_vector_equals_single(name):
    copies = 2 if name in DISTINCT else 1
    native, stock = (
        make_vec(name, num_envs=copies, max_episode_steps=3, vectorization_mode=mode) for mode in (None, "sync")
    )
    assert type(native).__name__ == "ContextualVectorEnv"
    assert_same(native.reset(seed=4), stock.reset(seed=4))
    native.action_space.seed(0)
    for actions in [native.action_space.sample() for _ in range(5)]:
        assert_same(native.step(actions), stock.step(actions))


@pytest.mark.parametrize("name", DISTINCT)
def test_a_pickled_copy_carries_on_identically(name):
    env = contextual_envs.family(name).make()
    trajectory(env, 0)
    copy, action = pickle.loads(pickle.dumps(env)), env.action_space.sample()
    for call in (lambda each: each.step(action), lambda each: each.step(action), lambda each: each.reset()):
        np.testing.assert_equal(call(copy), call(env))


def test_every_kind_works_in_async_vector_env():
    for name in ("cheetah-ls", "hopper-params", "point-robot", "ml10"):
        make = functools.partial(gymnasium.make, "contextual_envs:" + contextual_envs.family(name).env_id)
        envs = gymnasium.vector.AsyncVectorEnv([make], context="spawn")
        observations, _ = envs.reset(seed=3)
        np.testing.assert_array_equal(observations[0], make().reset(seed=3)[0])
        assert np.isfinite(envs.step(envs.action_space.sample())[1]).all()
        envs.close()


@pytest.mark.parametrize("name", DISTINCT)
def test_samplers_give_fresh_valid_contexts(name):
    family = contextual_envs.family(name)
    for split in family.splits:
        first, again = (family.sample(split, np.random.default_rng(9)) for _ in range(2))
        assert first == again
        if name != "key-to-door":  # whose lists are a small part of its pools
            assert (first in family.tasks(split)) == (name in ("cheetah-dir", "ml10", "ml45", *GRIDS))
    assert family.make(context=first).reset(seed=0)[1]["context"] == first


@pytest.mark.parametrize("name", ["point-robot", "walker-ls", "ml1-reach"])
def test_human_mode_shows_the_frame(name, opengl):
    import pygame

    family = contextual_envs.family(name)
    with family.make(render_mode="human", task=0) as shown, family.make(render_mode="rgb_array", task=0) as drawn:
        shown.reset(seed=0), drawn.reset(seed=0)
        assert shown.render() is None
        np.testing.assert_array_equal(
            pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), drawn.render()
        )
