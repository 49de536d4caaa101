"""An agent reads whole logs, acts on batches, saves its belief, and notices other units."""

import collections
import copy
import dataclasses
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from rooms import CELSIUS, NESTED, SURVEYED, loaded, nested, random_log, untrained, write_unit

from cdcwm_agent import FarObservationWarning, UsageError
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Belief, Inference
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.methods.shipped.references import Blind
from cdcwm_agent.runs.code import code_of
from cdcwm_agent.runs.folder import RunFolder
from contextual_envs.plumbing import checkpoints
from contextual_envs.plumbing.threads import torch_threads

PLANNING = {"planner": "mppi", "plan_samples": 8, "plan_elites": 2, "plan_policy_samples": 2, "plan_iterations": 1}
WAYS = [(name, {}) for name in METHODS] + [("cdcwm", way) for way in ({"model_fit": True}, {"window": 4}, PLANNING)]
every_way = pytest.mark.parametrize("method, inference", WAYS, ids=["-".join([name, *way][:2]) for name, way in WAYS])


def carry_on(agent, seed=9):
    """The actions over a few more steps, and an episode's start."""
    torch.manual_seed(0)
    actions = []
    for index, step in enumerate(zip(*random_log(4, seed), strict=True)):
        if index == 2:
            agent.start_episode()
        actions.append(agent.act(step[0]))
        agent.observe(*step)
    return np.array(actions)


@every_way
def test_a_log_is_its_steps_and_a_saved_belief_carries_on_exactly(method, inference):
    run, episodes = untrained("run", method), [random_log(5, seed) for seed in (0, 1)]
    stepped, adapted, restored = (loaded(run, **inference) for _ in range(3))
    torch.manual_seed(0)
    for index, episode in enumerate(episodes):
        if index:
            stepped.start_episode()
        for step in zip(*episode, strict=True):
            stepped.observe(*step)
    torch.manual_seed(0)
    adapted.adapt(*map(np.concatenate, zip(*episodes, strict=True)))
    for agent in (stepped, adapted):
        torch.manual_seed(0)
        agent.act(episodes[1][3][-1])  # which leaves a plan, or a cache
    adapted.save_belief("belief.safetensors")
    restored.reset()
    restored.load_belief("belief.safetensors")
    wanted = carry_on(stepped)
    np.testing.assert_array_equal(carry_on(adapted), wanted)
    np.testing.assert_array_equal(carry_on(restored), wanted)


@every_way
def test_a_batch_is_its_rows_and_changes_no_belief(method, inference):
    agent, observations = loaded(untrained("run", method), **inference), random_log(3, 1)[0]
    agent.adapt(*random_log(5))
    agent.save_belief("before")
    torch.manual_seed(0)
    together = agent.act(observations)
    after = carry_on(agent)
    torch.manual_seed(0)
    for observation, action in zip(observations, together, strict=True):
        agent.load_belief("before")
        np.testing.assert_allclose(agent.act(observation), action, atol=1e-4)
    agent.load_belief("before")
    np.testing.assert_array_equal(carry_on(agent), after)
    assert [agent.act(observations[:rows], sample=True).shape for rows in (0, 1, 3)] == [(0, 2), (1, 2), (3, 2)]


def test_batches_of_one_are_the_agents_own_steps():
    run, log = untrained("run", "cdcwm"), random_log(4)

    def planned(*arrays):
        agent, actions = loaded(run, **PLANNING), []
        torch.manual_seed(0)
        for step in zip(*arrays, strict=True):
            actions.append(agent.act(step[0]))
            agent.observe(*step)
        return np.array(actions)

    np.testing.assert_array_equal(planned(*(part[:, None] for part in log)), planned(*log)[:, None], strict=True)


@pytest.mark.parametrize("model_fit", [False, True])
def test_a_large_batch_is_rounded_as_one_observation_is(monkeypatch, model_fit):
    monkeypatch.setattr("cdcwm_agent.runtime.cpu.products.has_bfloat16", lambda: True)
    monkeypatch.setattr("cdcwm_agent.runtime.cpu.products.LEAST_MULTIPLICATIONS", 2**20)
    agent, observations = loaded(untrained("run", "cdcwm", preset="cpu"), model_fit=model_fit), random_log(200)[0]
    np.testing.assert_allclose(agent.act(observations)[:20], list(map(agent.act, observations[:20])), atol=1e-4)
    assert not agent.method.architecture.fast


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_form_of_a_log_gives_the_same_belief(store):
    agent, dataset = loaded(untrained("run", "dreamer")), write_unit("my/rooms/id/a-v0", 0)
    episodes = [(each.observations[:-1], each.actions, each.rewards, each.observations[1:]) for each in dataset]
    arrays = list(map(np.concatenate, zip(*episodes, strict=True)))
    named = dict(zip(("observations", "actions", "rewards", "next_observations"), arrays, strict=True))

    def z_after(*calls):
        agent.reset()
        for arguments in calls:
            agent.adapt(*arguments)
        return agent.z

    wanted = z_after(episodes[1])  # since Dreamer forgets at each episode's start
    for calls in (
        [arrays],
        [map(torch.tensor, arrays)],
        [map(np.ndarray.tolist, arrays)],
        [[named]],
        [[SimpleNamespace(**named, tasks=np.zeros(16))]],
        [[dataset]],
        [[dataset[0]], [dataset[1]]],
        [[part[:11] for part in arrays], [part[11:] for part in arrays], [part[:0] for part in arrays]],
    ):
        np.testing.assert_array_equal(z_after(*calls), wanted)
    ended = z_after([{name: part[8:] for name, part in named.items()} | {"truncations": np.arange(8) == 4}])
    np.testing.assert_array_equal(ended, z_after([part[13:] for part in arrays]))
    assert not np.allclose(ended, wanted)


def test_dict_observations_come_in_batches_and_logs():
    agent = loaded(untrained("run", "focal", NESTED, SURVEYED))
    before, actions, rewards, after = random_log(4, 0, NESTED, SURVEYED)
    for step in zip(map(nested, before), actions, rewards, map(nested, after), strict=True):
        agent.observe(*step)
    z, singly = agent.z, [agent.act(nested(row)) for row in before]
    for form in (nested, lambda rows: list(map(nested, rows))):
        agent.reset()
        agent.adapt(form(before), actions, rewards, form(after))
        np.testing.assert_array_equal(agent.z, z)
    np.testing.assert_allclose(agent.act(nested(before)), singly, atol=1e-5)
    with pytest.raises(UsageError, match="does not fit"):
        agent.act({"dial": before[:2, 0], "place": before[:, 1:]})


def test_a_bad_log_is_refused_whole():
    agent, (before, actions, rewards, after) = loaded(untrained("run", "focal")), random_log(6)
    named = {"observations": before, "actions": actions, "rewards": rewards, "next_observations": after}
    states = np.concatenate([before, after[-1:]])
    for log, message in (
        (named | {"observations": before.T}, r"observations do not fit. Give 6 rows, each of the shape \(3,\)"),
        (named | {"actions": actions[:-1]}, "actions do not fit"),
        (named | {"next_observations": None}, "Give 7 rows.*or else give next_observations"),
        (named | {"rewards": [*rewards[:-1], np.nan]}, "reward holds NaN"),
        (named | {"actions": actions * [1000, 1]}, r"row 0 of the log, action\[0\] is .*outside"),
        (named | {"tasks": [0, 0, 0, 1, 1, 1]}, "holds 2 tasks"),
        (named | {"observations": states, "next_observations": None, "timeouts": np.arange(6) == 2}, "several"),
        (before, "four arrays"),
        ("log.csv", "four arrays"),
    ):
        with pytest.raises(UsageError, match=message):
            agent.adapt(log)
    assert not agent.z.any()
    agent.freeze()
    agent.save_belief("frozen")
    agent.reset()
    agent.load_belief("frozen")
    with pytest.warns(UserWarning, match="frozen"):
        agent.adapt(named)
    assert not agent.z.any()


@pytest.mark.parametrize("method", ["cdcwm-plus", "focal", "prompt-dt"])
def test_a_step_is_refused_where_its_log_would_be(method):
    agent, (before, _, reward, after) = loaded(untrained("run", method)), (part[0] for part in random_log(1))
    untouched = agent.act(before)
    for action in ([61, 0], [-1, 0], [30, 100], [30, -1.1], [np.inf, 0], [np.nan, 0], [0, 1e30]):
        for call in (agent.observe, lambda *step: agent.adapt(*(np.array(part)[None] for part in step))):
            with pytest.raises(UsageError, match=r"action\[.\] is .*outside|holds NaN"):
                call(before, action, reward, after)
    np.testing.assert_array_equal(agent.act(before), untouched)
    agent.observe(before, [60, -1], reward, after)
    assert not np.array_equal(agent.act(before), untouched)


class Tiring(RunningMean):
    def act(self, observations, sample):
        return super().act(observations, sample) / (1 + self._total_weight)


class Tires(METHODS["focal"]):
    def belief(self, copies, inference):
        return Tiring(self, copies)


def test_a_batch_goes_through_an_act_that_was_replaced():
    agent, observations = loaded(untrained("run", f"{__name__}:Tires")), random_log(3, 1)[0]
    agent.adapt(*random_log(5))
    np.testing.assert_array_equal(agent.act(observations), list(map(agent.act, observations)))


def test_a_run_whose_code_was_edited_loads_with_a_warning():
    folder = RunFolder(untrained("run", f"{__name__}:Tires"))
    run = folder.description()
    folder.describe(dataclasses.replace(run, code=code_of(run.config)))
    with warnings.catch_warnings(action="error"):
        loaded("run")
    folder.describe(dataclasses.replace(run, code="0" * 16))
    with pytest.warns(UserWarning, match="Tires.*has changed"):
        loaded("run")


def test_a_small_agent_steps_on_one_thread_and_gives_the_others_back():
    agent, log, seen = loaded(untrained("run", "cdcwm-plus")), random_log(1), []
    for network in (agent.method.learner.policy, agent.method.world_model.outcome[1]):
        network.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    with torch_threads(2):
        agent.adapt(*log)
        agent.observe(*log)
        agent.act(log[0])
        assert (seen, torch.get_num_threads()) == ([1, 1, 1], 2)


def test_only_a_belief_of_this_run_is_loaded():
    run = untrained("run", "cdcwm")
    agent = loaded(run)
    loaded(untrained("other", "cdcwm", seed=1)).save_belief("foreign")
    loaded(run, model_fit=True).save_belief("fitted")
    agent.save_belief("own")
    Path("cut").write_bytes(Path("own").read_bytes()[:-1])
    saved = checkpoints.read(Path("own"))
    Path("newer").write_bytes(checkpoints.encoded(saved | {"belief_format": 2}))
    Path("odd").write_bytes(checkpoints.encoded(saved | {"belief": ["new", 0, "object", "subprocess:Popen", {}]}))
    agent.adapt(*random_log(3))
    z = agent.z
    for file, message in {
        "foreign": "another run",
        "fitted": r"Give load\(\) model_fit=True",
        "cut": "damaged",
        "newer": "Upgrade",
        "odd": "does not fit the code",
        "run/agent.safetensors": "not a saved belief",
        "absent": "no file",
    }.items():
        with pytest.raises(UsageError, match=message):
            agent.load_belief(file)
    np.testing.assert_array_equal(agent.z, z)
    copy.deepcopy(agent).save_belief("own")
    agent.load_belief("own")
    assert agent._belief.method is agent.method
    with pytest.raises(UsageError, match="not a saved belief"):
        agent.save_belief("run/agent.safetensors")


@dataclasses.dataclass(frozen=True)
class Gains(Inference):
    gains: tuple[float, ...] = (1.0, 2.0)


class WithGains(METHODS["focal"]):
    inference_type = Gains


def test_a_belief_is_loaded_under_settings_that_hold_a_tuple():
    agent, restored = (loaded(untrained(name, f"{__name__}:WithGains")) for name in ("run", "same"))
    agent.adapt(*random_log(3))
    agent.save_belief("belief")
    restored.load_belief("belief")
    np.testing.assert_array_equal(restored.z, agent.z)
    with pytest.raises(UsageError, match=r"Give load\(\) gains=\[1.0, 2.0\]"):
        loaded("run", gains=(3.0,)).load_belief("belief")


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


class Note:
    def __init__(self, reward, owner):
        self.reward, self.owner = reward, owner


class Hoard(Belief):
    """State of every kind, much of it absent at first."""

    def __init__(self, method):
        self.method, self.squash, self.combine = method, torch.tanh, self.total
        self.table, self.notes, self.pairs = torch.zeros(2, 3), collections.deque(maxlen=2), {}
        self.corner, self.count, self.noise = self.table[1:, 1:], np.zeros(1), torch.Generator().manual_seed(0)
        self.layer = None

    def observe(self, transitions, which):
        self.table += transitions.observations
        self.count += 1
        self.notes.append(Note(transitions.rewards, self))
        self.notes[-1].neighbours = self.notes
        self.pairs[len(self.pairs)] = Pair(transitions.actions, torch.rand(1, generator=self.noise).half())
        self.layer = self.layer or torch.nn.LayerNorm(2)

    def total(self):
        rewards = sum(note.reward * (note.owner is self) for note in self.notes)
        return self.corner + rewards + sum(pair.first * pair.second for pair in self.pairs.values()) + self.count[0]

    def act(self, observations, sample):
        return self.squash(self.layer(observations[:, :2]) + 0.01 * self.combine())


class Hoarder(Blind):
    def belief(self, copies, inference):
        return Hoard(self)


def test_an_outsiders_belief_is_saved_whole_or_refused_by_name():
    run = untrained("run", f"{__name__}:Hoarder")
    agent, restored = loaded(run), loaded(run)
    agent.adapt(*random_log(3))
    agent.save_belief("belief")
    restored.load_belief("belief")
    np.testing.assert_array_equal(carry_on(restored), carry_on(agent))
    assert restored._belief.notes[0].neighbours is restored._belief.notes
    agent._belief.notes[1].hook = lambda: agent
    with pytest.raises(UsageError, match=r"belief.notes\[1\].hook is a function"):
        agent.save_belief("belief")


def test_a_run_without_a_range_warns_by_its_statistics():
    agent = loaded(untrained("run", "focal"))
    with warnings.catch_warnings(action="error"):
        agent.adapt(*random_log(200))
        with pytest.raises(FarObservationWarning):
            agent.observe(CELSIUS.observation_mean, [1, 0], 0, [20, 278, 0])
    with pytest.warns(FarObservationWarning, match=r"observation\[0\] is 293, against about 10 to 30") as caught:
        for _ in range(3):
            agent.act([293, 5, 0])
    assert [each.filename for each in caught] == [__file__]
