"""A task is scored only in the environment that made its data."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RescaleAction, TransformAction, TransformObservation, TransformReward
from lab import counting_trainings, episode, goal, log, returns, robot, trained

import contextual_envs
from cdcwm_agent import UsageError, evaluate

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.filterwarnings("ignore::UserWarning")]
FAULTS = {}  # what Drifter does wrong from now on


class Drifter(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-5, 5, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    unseeded = np.random.default_rng(0)

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        seen = np.float32(action + self.noise * self.unseeded.uniform(size=2) + FAULTS.get("observation", 0))
        return seen, FAULTS.get("reward", -1.0), False, False, {}


gymnasium.register("Drifter-v0", entry_point=f"{__name__}:Drifter", max_episode_steps=5)


class Slider(gymnasium.Env):
    """Pays 1 on its goal's side. It keeps a goal that a reset gives it, and has no time limit but its own."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, goal=0.0, scale=1.0, shift=0.0, length=12):
        self.goal, self.scale, self.shift, self.length, self.gain = goal, scale, shift, length, 1.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.place, self.steps = (options or {}).get("goal", self.goal), 0.0, 0
        return self._seen(), {}

    def step(self, action):
        self.place, self.steps = self.place + self.gain * float(action[0]), self.steps + 1
        return self._seen(), float(self.steps > 8 and self.place > self.goal), False, self.steps == self.length, {}

    def _seen(self):
        return np.array([self.steps, self.scale * self.place]) + self.shift


gymnasium.register("Slider-v1", entry_point=f"{__name__}:Slider")


def slider(**keywords):
    return gymnasium.make("Slider-v1", **keywords)


@pytest.fixture
def sliders():
    log("train/a-v0", slider(length=3)), log("train/b-v0", slider(length=3))


@pytest.fixture(autouse=True)
def training_tasks(store):
    log("train/a-v0", robot(-1)), log("train/b-v0", robot(1))


def cheetah(speed):
    return gymnasium.make("contextual_envs:ContextualCheetahVel-v0", split="id", task=speed, max_episode_steps=8)


def test_a_task_that_reset_options_chose_is_the_one_scored():
    env = robot()
    log("id/far-v0", env, [episode(env, seed, {"context": goal(100)}) for seed in range(2)])
    results = trained()
    assert returns(results) == pytest.approx([-2000], abs=45) and "unchecked" not in results


def test_datasets_from_one_environment_are_each_scored_on_their_own_task():
    env, flags = robot(split="id"), "--scoring.episodes 3 --scoring.protocols few_shot given_context"
    for task in range(2):  # the option holds for the second episode
        log(f"id/t{task}-v0", env, [episode(env, 0, {"task": task}), episode(env, 1)])
    by_options = trained(flags, "options")
    for task, context in enumerate(contextual_envs.family("point-robot").tasks("id")[:2]):
        log(f"id/t{task}-v0", fixed := robot(context=context), [episode(fixed, seed) for seed in range(2)])
    by_keyword = trained(flags, "keyword")
    for name in ("few_shot", "given_context"):  # only the keywords show that a shipped floor applies
        assert by_options[name]["id"]["tasks"] == by_keyword[name]["id"]["tasks"]


def one_of_each(env, *options):
    return [episode(env, seed, each) for seed, each in enumerate(options)]


def unseeded(env):
    return {"episodes": [episode(env, 0, keep_seed=False)], "action_space": env.action_space}


CONTRADICTIONS = {
    "another goal": lambda: log("id/h-v0", robot(0), [episode(robot(100), 0)]),
    "another goal at the end": lambda: log("id/h-v0", robot(0), [episode(robot(x), 1) for x in (0, 0, 1)]),
    "a shorter time limit": lambda: log("id/h-v0", robot(0), [episode(robot(0, max_episode_steps=30), 0)]),
    "scaled rewards": lambda: log("id/h-v0", robot(0), [episode(TransformReward(robot(0), lambda r: r / 10), 0)]),
    "scaled observations": lambda: log(
        "id/h-v0", robot(0), [episode(TransformObservation(robot(0), lambda seen: 2 * seen, None), 0)]
    ),
    "a task drawn at each reset": lambda: log("id/h-v0", env := robot(split="id"), one_of_each(env, None, None)),
    "two tasks by options": lambda: log("id/h-v0", env := robot(), one_of_each(env, {"task": 0}, {"task": 1})),
    "a drawn task, then a chosen one": lambda: log("id/h-v0", env := robot(), one_of_each(env, None, {"task": 1})),
    "other bounds of observations": lambda: log(
        "id/h-v0",
        env := gymnasium.make("Drifter-v0"),
        **unseeded(env),
        observation_space=gymnasium.spaces.Box(-1, 1, (2,)),
    ),
}


@pytest.mark.parametrize("fault", CONTRADICTIONS)
def test_a_split_that_its_environment_contradicts_is_not_scored(fault, capsys):
    CONTRADICTIONS[fault]()
    log("ood/sound-v0", robot(2))
    results = trained()
    assert list(results["few_shot"]) == ["ood"]
    assert "id/h-v0 contradicts its data" in capsys.readouterr().out
    assert "To record a task" in results["not_scored"]["id"]
    for flags in (["--scoring.splits", "id"], ["--video"]):
        with pytest.raises(UsageError, match="contradicts its data"):
            evaluate.main(["run", *flags])


def test_the_warning_comes_before_training():
    CONTRADICTIONS["another goal"]()
    with counting_trainings() as trainings, pytest.warns(UserWarning, match="will not be scored on id"):
        trainings.side_effect = KeyboardInterrupt
        with pytest.raises(KeyboardInterrupt):
            trained()


@pytest.mark.parametrize("bound", [0.5, 3.0])
def test_a_rescaling_of_actions_that_was_not_recorded_shows_without_seeds(bound):
    for x, name in enumerate(("train/a-v0", "train/b-v0", "id/h-v0")):
        log(name, robot(x), **unseeded(RescaleAction(robot(x), np.float32(-bound), np.float32(bound))))
    assert "its actions have the bounds" in trained()["not_scored"]["id"]


def test_the_learning_curve_and_true_models_need_the_logged_tasks_too():
    log("train/a-v0", robot(0), [episode(robot(100), 0)]), log("id/h-v0", robot(0))
    with pytest.warns(UserWarning, match="learning curve lacks returns.*train/a-v0 contradicts"):
        assert returns(trained())
    assert "zero_shot_return" not in Path("run/metrics.jsonl").read_text()
    with pytest.raises(UsageError, match="train/a-v0 contradicts"):
        trained("--method gentle --model.models oracle", "oracle")


@pytest.mark.parametrize(
    "write, reason",
    [
        (lambda: log("id/h-v0", gymnasium.make("Drifter-v0", noise=0.1)), "other results each time"),
        (lambda: log("id/h-v0", robot(0), **unseeded(robot(0))), "no seeds"),
        (lambda: log("id/h-v0", robot(0), requirements=["mujoco==2.3.7"]), "mujoco 2.3.7"),
        (lambda: log("id/h-v0", robot(0), eval_env=robot(1)), "another environment for evaluation"),
    ],
)
def test_what_cannot_be_replayed_is_scored_and_marked(write, reason, capsys):
    write()
    results = trained()
    assert returns(results) and reason in results["unchecked"]["id"] and "unchecked" in capsys.readouterr().out


def test_an_unknown_mujoco_excuses_other_motion_but_not_other_rewards_for_the_same_motion():
    log("train/a-v0", cheetah(0)), log("train/b-v0", cheetah(1))
    log("id/h-v0", cheetah(0), [episode(cheetah(1), 1)])
    (heavier := cheetah(0)).unwrapped.model.body_mass[:] *= 1.01
    log("ood/h-v0", cheetah(0), [episode(heavier, 0)])
    results = trained()
    assert "contradicts" in results["not_scored"]["id"] and "another mujoco" in results["unchecked"]["ood"]


@pytest.mark.parametrize("what, keep_seed", [("reward", True), ("reward", False), ("observation", False)])
def test_a_nan_is_blamed_on_the_environment_that_gave_it(what, keep_seed, monkeypatch):
    log("id/h-v0", env := gymnasium.make("Drifter-v0"), [episode(env, 0, keep_seed=keep_seed)])
    assert returns(trained()) == [-5]
    monkeypatch.setitem(FAULTS, what, np.nan)
    with pytest.raises(UsageError, match=f"The environment of lab/robots/id/h-v0 gave a NaN or infinite {what}"):
        evaluate.main(["run"])


def test_an_episode_without_a_time_limit_is_as_long_as_that_tasks_own_logs(sliders):
    log("id/h-v0", slider(goal=-99.0))
    assert returns(trained()) == [4]


def test_a_goal_that_only_the_first_episode_names_holds_for_every_trial(sliders):
    env = slider(goal=99.0)
    log("id/h-v0", env, one_of_each(env, {"goal": -99.0}, *({"start": each} for each in range(5))))
    results = trained("--scoring.episodes 6")
    assert results["zero_shot"]["id"]["tasks"][0]["returns"] == [4] * 6 and "unchecked" not in results


@pytest.mark.parametrize("units", [{}, {"shift": 1e6}, {"scale": 1e-6}], ids=str)
def test_other_motion_shows_in_any_units(units, sliders):
    (reversed_motor := slider(goal=99.0, **units)).unwrapped.gain = -1.0
    log("id/h-v0", reversed_motor), log("ood/h-v0", slider(goal=99.0, **units))
    results = trained()
    assert list(results["not_scored"]) == ["id"] and "unchecked" not in results


def test_rounded_actions_do_not_excuse_another_goal(sliders):
    def logged(goal):
        return [episode(TransformAction(slider(goal=goal), lambda action: action + np.float64(1e-8), None), 0)]

    log("id/h-v0", slider(goal=99.0), logged(-99.0)), log("ood/h-v0", slider(goal=99.0), logged(99.0))
    results = trained()
    assert list(results["not_scored"]) == ["id"] and "unchecked" not in results
