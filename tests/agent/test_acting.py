"""A loaded agent takes numbers in any form, in any state of torch, and in any units."""

import contextlib

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer

import cdcwm_agent
from cdcwm_agent import UsageError
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training import run

OBS, ACTION, REWARD, NEXT = np.array([0.25, -0.5]), np.array([0.0625, -0.03125]), -1.5, np.array([0.5, -0.25])


@pytest.fixture(scope="module", params=["cdcwm", "borel"])
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("acting") / "run"
    run.train(configure("point-robot", request.param, "smoke", steps=4, scoring={"curve_points": 0}), path)
    return path


def answer(folder, form=np.asarray, **options):
    agent = cdcwm_agent.load(folder, **options)
    agent.observe(form(OBS), form(ACTION), form(np.array([REWARD]))[0], form(NEXT))
    return np.concatenate([agent.act(form(NEXT)), agent.z])


def read_only(values):
    return np.broadcast_to(values, values.shape)


@pytest.mark.parametrize(
    "form",
    [
        lambda values: values[::-1].copy()[::-1],
        lambda values: values.astype(">f4"),
        read_only,
        np.ndarray.tolist,
        lambda values: torch.tensor(values, requires_grad=True),
        lambda values: torch.tensor(values, dtype=torch.bfloat16),
    ],
    ids=["negative strides", "big-endian", "read-only", "list", "tensor", "bfloat16"],
)
def test_the_form_of_the_numbers_does_not_matter(form, folder):
    np.testing.assert_array_equal(answer(folder, form), answer(folder))


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "state",
    [
        float64_by_default,
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
)
def test_the_callers_state_of_torch_does_not_matter(state, folder):
    with state():
        found = answer(folder, device=torch.device("cpu"))
    np.testing.assert_array_equal(found, answer(folder))


@pytest.mark.parametrize("size", [1e20, 1e300, np.inf, np.nan])
def test_an_absurd_number_is_an_error_and_leaves_the_belief_sound(size, folder):
    agent, absurd = cdcwm_agent.load(folder), [size, 0]
    before = agent.act(OBS)
    with pytest.raises(UsageError, match="far too large"):
        agent.act(absurd)
    for step in (
        (absurd, ACTION, 0, NEXT),
        (OBS, absurd, 0, NEXT),
        (OBS, ACTION, size, NEXT),
        (OBS, ACTION, 0, absurd),
    ):
        with pytest.raises(UsageError, match="far too large"):
            agent.observe(*step)
    np.testing.assert_array_equal(agent.act(OBS), before)


class Slider(gymnasium.Env):
    """A point that should move to its goal, and reports its place in odd units."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float64), Box(-1, 1, (2,))

    def __init__(self, goal, scale, shift):
        self.goal, self.scale, self.shift = np.array(goal), scale, shift

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2)
        return self.scale * self.place + self.shift, {}

    def step(self, action):
        self.place = self.place + 0.3 * action
        return self.scale * self.place + self.shift, -np.linalg.norm(self.place - self.goal), False, False, {}


gymnasium.register("ScaledSlider-v0", entry_point=f"{__name__}:Slider", max_episode_steps=8)


def returns_in_units(scale, shift):
    """Of each held-out task, before and after adapting."""
    goals = {"train/a": [1, 0], "train/b": [-1, 0], "train/c": [0, 1], "id/d": [0.8, 0.2], "id/e": [-0.8, 0.2]}
    namespace, draws = f"units/case{len(minari.list_local_datasets())}", np.random.default_rng(0)
    for name, goal in goals.items():
        env, buffers = gymnasium.make("ScaledSlider-v0", goal=goal, scale=scale, shift=shift), []
        for seed, actions in enumerate(draws.uniform(-1, 1, (10, 8, 2)).astype(np.float32)):
            first = env.reset(seed=seed)[0]
            seen, rewards, terminations, truncations, _ = map(list, zip(*map(env.step, actions), strict=True))
            fields = {"actions": actions, "rewards": rewards, "terminations": terminations, "truncations": truncations}
            buffers.append(EpisodeBuffer(seed=seed, observations=np.array([first, *seen]), **fields))
        minari.create_dataset_from_buffers(f"{namespace}/{name}-v0", buffers, env=env)
    results = run.train(configure(namespace, "focal", "smoke", scoring={"curve_points": 0}), namespace)
    return [task["return"] for protocol in ("zero_shot", "few_shot") for task in results[protocol]["id"]["tasks"]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_units_do_not_matter(store, no_pictures):
    plain = returns_in_units(1.0, 0.0)
    for scale, shift in ((1e-6, 0.0), (1e-4, 0.0), (1e6, 0.0), (1.0, 1e6)):
        np.testing.assert_allclose(returns_in_units(scale, shift), plain, rtol=1e-3, err_msg=f"{scale=} {shift=}")
