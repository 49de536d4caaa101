"""Discrete and mixed spaces, from plain Minari data to scores, agents, estimates and exported files."""

import json
import runpy
from pathlib import Path

import minari
import numpy as np
import panels
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from panels import CASES, GEAR, SPACES, STEPS, stacked

import cdcwm_agent
from cdcwm_agent import UsageError, check, evaluate, export
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.evaluation.environments import NoEnvironmentError, recovered
from cdcwm_agent.evaluation.independence import LeakError, refuse_leaks
from cdcwm_agent.evaluation.offline import logs
from cdcwm_agent.evaluation.offline.model import MEMBERS, fitted
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import takes_discrete_actions
from cdcwm_agent.methods.shipped.references import GivenBelief
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training import declarations, run
from contextual_envs.datasets.verification import verify

pytestmark = pytest.mark.usefixtures("no_pictures")

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"
BRIEFLY = {"protocols": ["few_shot"], "curve_points": 0}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def stored():
    return {kind: panels.benchmark(kind) for kind in SPACES}


def trained(namespace, name="focal", learner=None, steps=4, scoring=BRIEFLY, out="run", **changes):
    return run.train(configure(namespace, name, "smoke", learner, steps=steps, scoring=scoring, **changes), out)


def random_space(rng, depth=2):
    kind, shape = rng.integers(6 if depth else 4), [(2,), (1,), (2, 3)][rng.integers(3)]
    if kind >= 4:
        parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
        return Tuple(parts) if kind == 4 else Dict(list(zip("cab", parts, strict=False)))
    counts, starts = rng.integers(1, 5, shape), rng.integers(-3, 3, shape)
    plain = Box(-2, 7, shape[rng.integers(2) :]), Discrete(counts.max(), start=starts.min())
    return [*plain, MultiDiscrete(counts, start=starts), MultiBinary(shape)][kind]


def by_gymnasium(space, member):
    """The continuous entries, and the one-hot vectors."""
    if isinstance(space, Dict | Tuple):
        keys = sorted(space) if isinstance(space, Dict) else range(len(space))
        return [
            np.concatenate(each) for each in zip(*(by_gymnasium(space[key], member[key]) for key in keys), strict=True)
        ]
    numbers = spaces.flatten(
        MultiDiscrete(np.full(space.shape, 2)) if isinstance(space, MultiBinary) else space, member
    )
    return [numbers, []] if isinstance(space, Box) else [[], numbers]


@pytest.mark.parametrize("seed", range(40))
def test_codes_are_gymnasiums_and_lead_back(seed):
    space = random_space(rng := np.random.default_rng(seed))
    space.seed(seed)
    layout, members = Spaces.checked(space, space, "any"), [space.sample() for _ in range(3)]
    continuous, one_hots = map(np.array, zip(*(by_gymnasium(space, each) for each in members), strict=True))
    for given in (stacked(members), members):
        np.testing.assert_allclose(layout.flat_observations(given, 3), np.c_[continuous, one_hots])
        np.testing.assert_allclose(
            unit := layout.unit_actions(given, 3), np.c_[(continuous - 2.5) / 4.5, one_hots], atol=1e-6
        )
    for member, code in zip(members, unit, strict=True):
        back = layout.native_action(code)
        assert space.contains(back)
        np.testing.assert_allclose(spaces.flatten(space, back), spaces.flatten(space, member), atol=1e-5)
    drawn = layout.random_actions(rng, 2000)
    np.testing.assert_allclose(layout.unit_actions(layout.native_action(drawn), 2000), drawn, atol=1e-6)
    even = [1 / count for count in layout.action_coding.counts for _ in range(count)]
    np.testing.assert_allclose(drawn.mean(0)[continuous.shape[1] :], even, atol=0.05)


def test_lists_in_place_of_a_tuple_are_never_read_transposed():
    square = [[1, 2], [3, 4]]
    assert Spaces(Tuple([Box(0, 9, (2,))] * 2), GEAR).exact_observations(square, 1).tolist() == [[1, 2, 3, 4]]
    with pytest.raises(ValueError, match="which axis"):
        Spaces(Tuple([Discrete(9)] * 2), GEAR).exact_observations(square, 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SPACES)
def test_every_protocol_and_the_offline_estimate(kind, stored):
    assert not verify(stored[kind]).faults
    scoring = {"protocols": list(PROTOCOLS), "in_context_episodes": 2, "random_steps": 3}
    results = trained(stored[kind], "cdcwm", scoring=scoring)
    assert all(-STEPS / 2 <= results[name]["id"]["return"] <= STEPS for name in PROTOCOLS)
    assert results["in_context"]["id"]["sampled_actions"] and not results.get("unchecked")
    evaluate.main("run --scoring.protocols zero_shot --inference.planner mppi --inference.plan-iterations 1".split())
    evaluate.main("run --offline".split())
    estimates = json.loads(Path("run/results-offline.json").read_text())
    distances = dict(zip(estimates["action_names"], estimates["offline"]["id"]["action_distance"], strict=True))
    # The logs' gear is uniform among three, whatever the agent's is.
    assert distances[{"mixed": "action[0]", "named": "action['gear']", "plain": "action"}[kind]] == pytest.approx(
        2 / 3, abs=0.25
    )


def test_in_context_draws_levels_where_zero_shot_takes_the_likeliest(stored, monkeypatch):
    gears, step = [], panels.Panel.step
    trained(stored["plain"], "blind")
    monkeypatch.setattr(panels.Panel, "step", lambda self, gear: gears.append((self.lamp, gear)) or step(self, gear))
    for flags, count in (("in_context --scoring.in-context-episodes", 3), ("zero_shot --scoring.episodes", 1)):
        evaluate.main(f"run --scoring.protocols {flags} 10".split())
        assert len({gear for lamp, gear in gears[-60:] if lamp == 1}) == count


@pytest.mark.slow
@pytest.mark.parametrize("name, learner", CASES)
def test_every_method_passes_its_check_and_saves_its_belief(name, learner, stored, capsys):
    check.main([name, "--benchmark", stored["mixed"], *["--learner", learner] * bool(learner)])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["passed"] * 6
    trained(stored["plain"], name, learner)
    agent, restarted = cdcwm_agent.load("run"), cdcwm_agent.load("run")
    agent.reset({"shift": 1} if agent.method.is_told_the_task else None)
    agent.adapt(minari.load_dataset(f"{stored['plain']}/id/unit0-v0"))
    agent.save_belief("belief.safetensors"), restarted.load_belief("belief.safetensors")
    assert restarted.act([-1, 0, 1]).tolist() == [agent.act(lamp) for lamp in (-1, 0, 1)]
    assert len(set(agent.act([0] * 40, sample=True).tolist())) > 1


@pytest.fixture(scope="module")
def skilled():
    return panels.benchmark("named", "lab/skilled", shifts=(1, 1), episodes=150, skill=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, learner",
    [
        *((name, None) for name in ("cdcwm-plus", "prompt-dt", "ad", "dpt", "macaw")),
        *(("blind", learner) for learner in ("iql", "sac", "cql")),
    ],
)
def test_each_way_of_choosing_learns_the_best_gear(name, learner, skilled):
    """The logs take it at six steps in ten."""
    group = "policy" if METHODS[name].default_learner else "model"
    trained(skilled, name, learner, steps=400, **{group: {"learning_rate": 5e-3}})
    agent = cdcwm_agent.load("run")
    agent.adapt(minari.load_dataset(f"{skilled}/id/unit0-v0")[0]), agent.start_episode()
    assert agent.act(([-1, 0, 1], np.zeros((3, 2))))["gear"].tolist() == [1, 2, 3]


@pytest.mark.slow
def test_imagination_prefers_the_level_that_earns_more(store):
    """The logs are uniform, and IQL weighs all of them alike."""
    namespace, imitation = panels.benchmark("plain", shifts=(1, 1), episodes=40), {"inverse_temperature": 0.0}
    shares = []
    for boldness in (0.0, 1.0):
        model = {"boldness": boldness} | ({"caution": 0.0} if boldness else {})
        trained(namespace, "cdcwm-plus", steps=400, out=str(boldness), model=model, policy=imitation)
        shares.append(np.mean(cdcwm_agent.load(str(boldness)).act([1] * 300, sample=True) == 3))
    assert shares[0] < 0.45 and shares[1] > shares[0] + 0.2


@pytest.mark.parametrize(
    "kind, name", [("mixed", "focal"), slow("named", "cdcwm-plus"), slow("plain", "cdcwm"), slow("plain", "corro")]
)
def test_agents_and_exported_files_take_and_give_the_datas_own_values(kind, name, stored):
    trained(stored[kind], name)
    agent, stepwise = cdcwm_agent.load("run"), cdcwm_agent.load("run")
    env, steps = panels.Panel(0, kind), []
    observation, _ = env.reset(seed=0)
    for _ in range(12):
        following, reward, *_ = env.step(action := stepwise.act(observation, sample=True))
        stepwise.observe(observation, action, reward, following)
        steps.append((observation, action, reward, following))
        observation = following
    seen, actions, rewards, following = map(list, zip(*steps, strict=True))
    agent.adapt(seen, actions, rewards, following)
    np.testing.assert_allclose(agent.z, stepwise.z, atol=1e-5)

    def rows(members):
        leaves = [torch.utils._pytree.tree_leaves(each) for each in members]
        return np.array([np.hstack(each) if kind != "plain" else each[0] for each in leaves], float)

    answers = rows(map(agent.act, seen))
    np.testing.assert_allclose(
        np.column_stack(torch.utils._pytree.tree_leaves(agent.act(stacked(seen)))).squeeze(), answers, atol=1e-4
    )
    export.main("run --out agent.onnx".split())
    exported = cdcwm_agent.OnnxAgent("agent.onnx")
    exported.adapt(rows(seen), rows(actions), rewards, rows(following))
    np.testing.assert_allclose(exported.z, agent.z, atol=1e-3)
    np.testing.assert_allclose(exported.act(rows(seen)), answers, atol=1e-2)
    with pytest.raises(ValueError, match="NaN"):
        exported.adapt(rows(seen), rows(actions) + 0.5, rewards, rows(following))
    with pytest.raises(ValueError, match="NaN"):
        exported.act(np.minimum(rows(seen), 0.5))


@pytest.fixture
def kept():
    """A run that an earlier version stored."""
    return cdcwm_agent.load(TESTS / "formats/discrete-v1/run")


def test_a_stored_run_acts_as_it_did(kept):
    facts = json.loads((TESTS / "formats/discrete-v1/facts.json").read_text())
    kept.observe(facts["observations"][0], (3, [20.0], [1, 5]), 1.0, facts["observations"][1])
    np.testing.assert_allclose(kept.z, facts["z"], atol=1e-5)
    np.testing.assert_allclose(np.column_stack(kept.act(facts["observations"])), facts["actions"], atol=1e-3)


@pytest.mark.parametrize(
    "lamp, action, message",
    [
        (2, (1, [0.0], [0, 5]), r"observation\['lamp'\] is 2. Give a whole number from -1 to 1"),
        (0, (0, [0.0], [0, 5]), r"action\[0\] is 0. Give a whole number from 1 to 3"),
        (0, (1, [0.0], [0.5, 5]), r"action\[2\]\[0\] is 0.5"),
        (0, (np.nan, [0.0], [0, 5]), r"action\[0\] is nan"),
        (0, (1, [61.0], [0, 5]), r"action\[1\]\[0\] is 61, outside"),
        (0, (1, [0.0], [0, 5], 0), "an action from Tuple"),
        (0, [1, 0.0, 0, 5], "an action from Tuple"),
    ],
)
def test_an_agent_refuses_a_value_that_its_spaces_lack(lamp, action, message, kept):
    observation = {"lamp": lamp, "noise": [0.0, 0.0]}
    with pytest.raises(UsageError, match=message):
        kept.observe(observation, action, 0.0, observation)
    assert not kept.z.any()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "fault, message",
    [
        ({"spoil": lambda fields: fields["observations"]["lamp"].fill(2)}, r"observations\['lamp'\] leave the bounds"),
        ({"spoil": lambda fields: fields["actions"][2].fill(1)}, r"actions\[2\] leave the bounds"),
        (
            {"spoil": lambda fields: fields.update(actions=(np.full(STEPS, 1.5), *fields["actions"][1:]))},
            "between its levels",
        ),
        ({"observation_space": Dict(lamp=Discrete(3), noise=Box(-1, 1, (2,)))}, "other spaces"),
        ({"observation_space": Dict(lamp=Discrete(10**9), noise=Box(-1, 1, (2,)))}, "Declare an amount as a Box"),
        ({"action_space": Tuple([Box(1, 3, (), int), *SPACES["mixed"][1][1:]])}, "Discrete or MultiDiscrete"),
    ],
)
def test_unsuitable_data_is_refused_by_name(fault, message, store):
    panels.write("lab/bad/train/a-v0", 0, "mixed", 1), panels.write("lab/bad/train/b-v0", 0, "mixed", 1, **fault)
    with pytest.raises(UsageError, match=f"lab/bad/train/b-v0.*{message}"):
        trained("lab/bad")


@pytest.mark.parametrize("changed", [{"action_space": Discrete(4, start=1)}, {"observation_space": Discrete(3)}])
def test_an_environment_with_other_levels_is_not_scored(changed, store):
    dataset = panels.write("lab/bad/train/a-v0", 0, "plain", 1, **changed)
    with pytest.raises(NoEnvironmentError, match="other spaces"):
        recovered(dataset, open_benchmark("lab/bad").spaces)


@pytest.mark.parametrize("name, learner", [("gentle", None), ("focal", "brac"), ("focal", "forecast:SmallActions")])
def test_a_learner_that_needs_continuous_actions_is_refused(name, learner, stored, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    with pytest.raises(UsageError, match=r"has discrete actions, and the learner .* Give --learner iql"):
        trained(stored["plain"], name, learner)
    assert not Path("run").exists()


def test_an_outside_method_takes_discrete_actions_only_through_its_learner_or_by_saying_so(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    assert all(
        takes_discrete_actions(METHODS.find(name)) for name in (*METHODS, "attention:Attention", "forecast:Forecast")
    )
    _, problem = panels.store_and_problem(0, [3])

    class Halved(METHODS["focal"]):
        def act_with(self, observations, z, sample):
            return super().act_with(observations, z, sample) / 2

    class OwnLoss(METHODS["ad"]):
        def loss(self, history):
            return super().loss(history).square()

    class Boastful(Halved):
        takes_discrete_actions = True

    for kind in (Halved, OwnLoss):
        monkeypatch.setitem(METHODS, "mine", kind)
        with pytest.raises(UsageError, match=r"Give --method cdcwm.*takes_discrete_actions = True"):
            configure(method="mine", preset="smoke").make_method(problem)
    monkeypatch.setitem(METHODS, "mine", Boastful)
    config = configure(method="mine", preset="smoke")
    with pytest.raises(UsageError, match="not one-hot"):
        declarations.verify(config, config.make_method(problem))


def test_a_leak_is_found_though_it_changes_no_level(monkeypatch):
    def act(self, observations, sample):
        return self.method.learner.act(observations + 0.01 * observations.mean(0), sample)

    monkeypatch.setattr(GivenBelief, "act", act)
    config = configure(method="blind", preset="smoke")
    with pytest.raises(LeakError):
        refuse_leaks(config.make_method(panels.store_and_problem(0, [3])[1]), config.inference)


@pytest.mark.slow
def test_the_estimates_model_draws_the_next_level_with_its_true_chance(skilled):
    benchmark = open_benchmark(skilled)
    torch.manual_seed(0)
    first, *others = logs.training_logs([*benchmark.tasks("train"), *benchmark.tasks("id")], benchmark.spaces)
    model = fitted([first], others, 150, benchmark.spaces.observation_coding.counts, Recent()).model
    steps = logs.joined(first).map(lambda part: part.expand(MEMBERS, *part.shape))
    codes = model.codes[:, :1].expand(-1, steps.rewards.shape[1], -1)
    of_other_steps = model.disturbances(steps.map(lambda part: part.roll(7, 1)), codes)
    drawn, _ = model.step(steps.observations, steps.actions, codes, of_other_steps)
    assert set(drawn.next_observations.unique().tolist()) == {0, 1}
    np.testing.assert_allclose(drawn.next_observations.mean((0, 1)), [0.1, 0.3, 0.6, *[0.5] * 4], atol=0.06)
    assert (drawn.rewards - steps.rewards).abs().mean() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name, tier", [("ad", "history"), ("dpt", "mixed-labelled")])
def test_a_grid_world(name, tier):
    scoring = {"protocols": ["in_context", "shifted_context"], "in_context_episodes": 3}
    results = trained(f"contextual/dark-room/{tier}", name, scoring=scoring)
    assert (
        len(results["in_context"]["id"]["returns_by_episode"]) == 3
        and "teachers" in results["shifted_context"]["id"]["behaviour"]
    )
    assert cdcwm_agent.load("run").act([4, 4]) in Discrete(5)


@pytest.mark.slow
def test_the_cartpole_example_beats_its_logs(store, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / "cartpole_data.py"), run_name="__main__")
    scoring = BRIEFLY | {"splits": ["val"], "episodes": 2}
    results = run.train(configure("my-lab/cartpole", "cdcwm-plus", steps=1000, scoring=scoring), "run")
    for task in results["few_shot"]["val"]["tasks"]:
        assert task["return"] > 2 * np.mean([episode.rewards.sum() for episode in minari.load_dataset(task["dataset"])])
