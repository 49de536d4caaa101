"""Our physics and rewards against the original suite's rollouts, dm_control, Gymnasium and Meta-World."""

import json
import math
import pickle
import re
from pathlib import Path

import gymnasium
import metaworld
import mujoco
import numpy as np
import pytest
from dm_control import suite
from dm_control.suite import common
from scipy.spatial.transform import Rotation
from shimmy import DmControlCompatibilityV0

import contextual_envs
from contextual_envs.families import control_suite, locomotion, sawyer_stepper
from contextual_envs.families.sawyer import Scene

ROLLOUTS = json.loads((Path(__file__).parents[1] / "reference" / "control_suite_steps.json").read_text())


def random_actions(env, count, size=1.0):
    return np.random.default_rng(0).uniform(-size, size, (count, *env.action_space.shape)).astype(np.float32)


@pytest.mark.parametrize("rollout", ROLLOUTS, ids=lambda rollout: rollout["env_id"])
def test_rollouts_of_the_original_suite(rollout):
    env = gymnasium.make(rollout["env_id"], context=rollout["context"])
    env.reset(seed=0)
    env.unwrapped.set_state(rollout["qpos"], rollout["qvel"])
    steps = [env.step(action) for action in rollout["actions"]]
    np.testing.assert_allclose([step[1] for step in steps], rollout["rewards"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(steps[-1][0], rollout["last_observation"], rtol=0, atol=1e-4)
    assert env.unwrapped.model.body_mass.sum() == pytest.approx(rollout["total_mass"], abs=1e-4)


def test_the_shipped_models_are_dm_controls():
    shipped = [file.relative_to(control_suite.MODELS) for file in control_suite.MODELS.rglob("*.xml")]
    assert len(shipped) == 6
    for file in shipped:
        assert (control_suite.MODELS / file).read_bytes() == (Path(suite.__file__).parent / file).read_bytes(), file


@pytest.mark.parametrize("kind", ["ls", "speed"])
@pytest.mark.parametrize(
    "domain, task, length", [("cheetah", "run", 0.5), ("walker", "run", 0.3), ("finger", "spin", 0.16)]
)
def test_nominal_task_matches_dm_control(domain, task, length, kind):  # 2
    theirs = DmControlCompatibilityV0(suite.load(domain, task))
    ours = contextual_envs.family(f"{domain}-{kind}").make(
        context={"speed": 2.0} | ({"length": length} if kind == "ls" else {})
    )
    physics = theirs.unwrapped._env.physics

    def flat(observation):
        return np.hstack(list(observation.values()))

    def reward():
        speed = getattr(
            physics, {"cheetah": "speed", "walker": "horizontal_velocity", "finger": "hinge_velocity"}[domain]
        )()
        move = np.clip(0.1 + 0.9 * speed / 2.0, 0, 1)
        return (
            suite.walker.PlanarWalker(move_speed=0).get_reward(physics) * (5 * move + 1) / 6
            if domain == "walker"
            else move
        )

    # Given dm_control's kind of generator, the start state must be dm_control's too.
    ours.reset()
    ours.unwrapped.np_random = np.random.RandomState(3)
    np.testing.assert_allclose(ours.reset()[0], flat(theirs.reset(seed=3)[0]), atol=1e-5)
    for action in random_actions(ours, 25):
        observation, our_reward, *_ = ours.step(action)
        their_reward = 0.0
        for _ in range(2):
            their_observation = theirs.step(action)[0]
            their_reward += reward()
        np.testing.assert_allclose(observation, flat(their_observation), atol=1e-4)
        assert our_reward == pytest.approx(their_reward, abs=1e-5)


def unit_factors(name):
    return {parameter.name: [1.0] * parameter.size for parameter in contextual_envs.family(name).parameters}


ANT = {"id": "Ant-v5", "include_cfrc_ext_in_observation": False}
CHEETAH = {"id": "HalfCheetah-v5", "ctrl_cost_weight": 0.05}


@pytest.mark.parametrize(
    "name, context, stock",
    [
        ("ant-dir", {"direction": 0.0}, ANT),
        ("ant-dir-uniform", {"direction": 0.0}, ANT),
        ("hopper-mass", {"mass_scale": 1.0}, {"id": "Hopper-v5"}),
        ("walker-friction", {"friction_scale": 1.0}, {"id": "Walker2d-v5"}),
        ("hopper-params", unit_factors("hopper-params"), {"id": "Hopper-v5"}),
        ("walker-params", unit_factors("walker-params"), {"id": "Walker2d-v5"}),
        ("cheetah-dir", {"direction": -1.0}, CHEETAH | {"forward_reward_weight": -1}),
        ("cheetah-vel", {"velocity": 0.2}, CHEETAH),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nominal_task_matches_gymnasium(name, context, stock):  # 2
    ours, theirs = contextual_envs.family(name).make(context=context), gymnasium.make(**stock)
    if name.endswith("params"):
        theirs.unwrapped.model.opt.timestep = 0.004
    size = theirs.observation_space.shape[0]
    np.testing.assert_allclose(ours.reset(seed=5)[0][:size], theirs.reset(seed=5)[0], atol=1e-6)
    for action in random_actions(ours, 100):
        observation, reward, terminated, *_ = ours.step(action)
        their_observation, their_reward, their_terminated, _, info = theirs.step(action)
        if name == "cheetah-vel":
            their_reward = info["reward_ctrl"] - abs(info["x_velocity"] - 0.2)
        if name.startswith("cheetah"):
            their_observation = np.append(their_observation, theirs.unwrapped.get_body_com("torso"))
        np.testing.assert_allclose(observation, their_observation, atol=1e-4)
        assert terminated == their_terminated
        assert reward == pytest.approx(their_reward + terminated, abs=1e-5)  # the papers pay for the last step too
        if terminated:
            break
    assert terminated or not name.startswith(("hopper", "walker"))


def test_ant_is_paid_along_its_direction():
    ours, theirs = gymnasium.make("ContextualAntDir-v0", context={"direction": 2.0}), gymnasium.make(**ANT)
    ours.reset(seed=0), theirs.reset(seed=0)
    for action in random_actions(ours, 10):
        _, reward, _, _, info = theirs.step(action)
        expected = reward - info["x_velocity"] + info["x_velocity"] * math.cos(2) + info["y_velocity"] * math.sin(2)
        assert ours.step(action)[1] == pytest.approx(expected, abs=1e-5)


def edited_xml(path, replacements):
    xml = path.read_text()
    for pattern, replacement in replacements.items():
        xml, count = re.subn(pattern, replacement, xml)
        assert count, pattern
    return mujoco.MjModel.from_xml_string(xml, common.ASSETS)


def uniform_factors(name, mass):
    return {
        key: [mass if key in ("mass_scale", "inertia_scale") else 1.0] * len(ones)
        for key, ones in unit_factors(name).items()
    }


HEAVY = {r"<geom (?=[^>]*name=\"\w+_geom\")": '<geom density="2000" '}
COARSE = {'timestep="0.002"': 'timestep="0.004"'}
RECOMPILED = {
    "cheetah-ls": (
        {"speed": 1, "length": 0.3},
        control_suite.MODELS / "cheetah.xml",
        {"-.5 0 0 .5 0 0": "-.3 0 0 .3 0 0", '".6 0 .1"': '".4 0 .1"', r'pos="(-?)\.5 0 0"': r'pos="\1.3 0 0"'},
    ),
    "walker-ls": ({"speed": 1, "length": 0.45}, control_suite.MODELS / "walker.xml", {'"0.07 0.3"': '"0.07 0.45"'}),
    "finger-ls": (
        {"speed": 1, "length": 0.25},
        control_suite.MODELS / "finger.xml",
        {
            '0 0 -.16"': '0 0 -.25"',
            "-.13 0 0 -.161": "-.22 0 0 -.251",
            '".04 .09"': '".04 .18"',
            '".2 0 .4"': '".29 0 .4"',
            'damping=".5"': 'damping=".03"',
        },
    ),
    "hopper-mass": ({"mass_scale": 2}, locomotion.MODELS / "hopper.xml", HEAVY),
    "hopper-params": (uniform_factors("hopper-params", 2.0), locomotion.MODELS / "hopper.xml", HEAVY | COARSE),
    "walker-params": (uniform_factors("walker-params", 2.0), locomotion.MODELS / "walker2d_v5.xml", HEAVY | COARSE),
    "walker-friction": (
        {"friction_scale": 2},
        locomotion.MODELS / "walker2d_v5.xml",
        {'friction="0.9"': 'friction="1.8"', 'friction="1.9"': 'friction="3.8"', '".7 .1 .1"': '"1.4 .2 .2"'},
    ),
}


@pytest.mark.parametrize("name", RECOMPILED)
def test_an_edited_model_equals_one_compiled_from_edited_xml(name):  # 3 and 4
    context, path, replacements = RECOMPILED[name]
    env = contextual_envs.family(name).make(task=0)
    model = env.unwrapped.model
    env.reset(seed=0, options={"context": context})
    assert env.unwrapped.model is model
    expected = edited_xml(path, replacements)
    physical = ("body_", "dof_", "jnt_", "geom_", "actuator_", "qpos")
    for field in (field for field in dir(expected) if field.startswith(physical)):
        np.testing.assert_allclose(getattr(model, field), getattr(expected, field), atol=1e-9, err_msg=field)
    assert model.stat.meaninertia == pytest.approx(expected.stat.meaninertia)


@pytest.mark.parametrize("name, stock", [("hopper-params", "Hopper-v5"), ("walker-params", "Walker2d-v5")])
def test_each_random_factor_reaches_the_live_model(name, stock):  # 4
    env, nominal = contextual_envs.family(name).make(), gymnasium.make(stock).unwrapped.model
    context = env.reset(seed=0)[1]["context"]
    fields = {"mass": "body_mass", "inertia": "body_inertia", "damping": "dof_damping", "friction": "geom_friction"}
    for key, field in fields.items():
        np.testing.assert_allclose(
            getattr(env.unwrapped.model, field).ravel(), getattr(nominal, field).ravel() * context[f"{key}_scale"]
        )


@pytest.mark.parametrize("env_name, goal_observable", [("reach", False), ("basketball", True), ("door-open", False)])
def test_ml1_matches_meta_world(env_name, goal_observable):  # 7
    benchmark = metaworld.ML1(f"{env_name}-v3", seed=42)
    task = pickle.loads(benchmark.train_tasks[43].data) | {"partially_observable": not goal_observable}
    theirs = benchmark.train_classes[f"{env_name}-v3"]()
    theirs.set_task(metaworld.Task(env_name, pickle.dumps(task)))
    ours = gymnasium.make("ContextualML1-v0", env_name=env_name, split="id", goal_observable=goal_observable)
    ours.reset(seed=0)  # an earlier episode must leave no trace
    ours.step(ours.action_space.sample())

    observation, info = ours.reset(options={"task": 3})
    assert info["context"] == {"layout": task["rand_vec"].tolist()}
    np.testing.assert_allclose(observation, theirs.reset()[0], atol=1e-6)
    for action in random_actions(ours, 20):
        observation, reward, _, _, info = ours.step(action)
        first, second = theirs.step(action), theirs.step(action)
        np.testing.assert_allclose(observation, second[0], atol=1e-6)
        assert reward == pytest.approx(first[1] + second[1]) and info["success"] == second[4]["success"]
        assert observation[-3:].any() == goal_observable


ML1_NAMES = [name.removeprefix("ml1-") for name in contextual_envs.family_names() if name.startswith("ml1-")]
QUICK_ML1 = ("pick-place", "stick-pull")


@pytest.mark.parametrize(
    "env_name", [pytest.param(name, marks=() if name in QUICK_ML1 else pytest.mark.slow) for name in ML1_NAMES]
)
def test_our_step_gives_meta_worlds_bits(env_name):
    """An expert acts, so that objects are gripped and turned."""
    family, teacher = contextual_envs.family(f"ml1-{env_name}"), contextual_envs.teacher(f"ml1-{env_name}")
    task, ours, rng = family.tasks("train")[1], Scene(env_name), np.random.default_rng(0)
    theirs = Scene(env_name)
    del theirs._attributes["touching_object"]
    observation = ours.start(task["layout"], goal_observable=True)
    theirs.start(task["layout"], goal_observable=True)
    for _ in range(150):
        action = (teacher.act(observation, task) + 0.2 * rng.standard_normal(4, np.float32)).clip(-1, 1)
        (observation, *outcome), (expected, reward, _, _, info) = ours.stepper.step(action), theirs.env.step(action)
        assert observation.tobytes() == expected.tobytes() and outcome == [reward, info["success"]]


def test_our_quaternions_are_scipys():
    for matrix in [*Rotation.random(200, random_state=0).as_matrix(), np.eye(3), np.diag([1.0, -1, -1])]:
        ours = sawyer_stepper.Rotation.from_matrix(matrix).as_quat()
        np.testing.assert_allclose(ours, Rotation.from_matrix(matrix).as_quat(), rtol=0, atol=3e-16)


def test_ml10_has_meta_worlds_environments_and_goals():
    from contextual_envs.families.meta_world import LAYOUTS

    family = contextual_envs.family("ml10")
    for split, part in (("train", "train"), ("id", "train"), ("ood", "test")):
        assert [task["env_name"] + "-v3" for task in family.tasks(split)] == list(metaworld.env_dict.ML10_V3[part])
    assert LAYOUTS["ml10-train"]["reach"] == LAYOUTS["ml1"]["reach"]  # the first environment starts the seed's stream
    assert [len(contextual_envs.family("ml45").tasks(split)) for split in ("train", "id", "ood")] == [45, 45, 5]


@pytest.mark.parametrize("name", ["point-robot", "cheetah-vel", "cheetah-ls", "hopper-params", "ant-dir"])
def test_the_oracle_predicts_the_next_step(name):
    env = contextual_envs.family(name).make(task=1)
    observation, _ = env.reset(seed=0)
    for action in random_actions(env, 4, size=0.3):
        predicted, predicted_reward = env.unwrapped.oracle(observation, action)
        observation, reward, *_ = env.step(action)
        np.testing.assert_allclose(predicted, observation, atol=2e-3)
        # The ant's speed is measured from a position that is up to one physics step old.
        assert predicted_reward == pytest.approx(reward, abs=0.1 if name == "ant-dir" else 1e-3)
    assert not hasattr(contextual_envs.family("walker-ls").make().unwrapped, "oracle")


def test_stable_baselines3_learns_a_task_unchanged():
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(gymnasium.make("ContextualPointRobot-v0", task=0))
    model = PPO("MlpPolicy", env, n_steps=512, batch_size=128, gamma=0.9, learning_rate=3e-3, seed=0)
    before, _ = evaluate_policy(model, env, 20)
    after, _ = evaluate_policy(model.learn(8192), env, 20)
    assert before < -12 and after > before / 2
