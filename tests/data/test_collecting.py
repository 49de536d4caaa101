"""`collect`: an ensemble of agents, each of which learns and records as if it were alone."""

import copy
import dataclasses
import math

import minari
import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.utils._python_dispatch import TorchDispatchMode

import contextual_envs
from cdcwm_agent import train
from contextual_envs import DivergedError, UsageError
from contextual_envs.__main__ import main
from contextual_envs.datasets import collectors, storage
from contextual_envs.datasets.collect import collect, ensembles
from contextual_envs.datasets.verification import verify
from contextual_envs.plumbing import checkpoints
from contextual_envs.teachers.collector_recipe import paper_recipe
from contextual_envs.teachers.soft_actor_critic import Draws, SoftActorCritics

POINT, CPU = contextual_envs.family("point-robot"), torch.device("cpu")
OBSERVATION, ACTION = 3, 2


def small(algorithm, **changes):
    sizes = {"steps": 1500, "random_steps": 300, "record_every": 600, "episodes": 10, "width": 32, "batch": 64}
    rates = {"actor_rate": 3e-3, "critic_rate": 3e-3, "discount": 0.9, "target_rate": 0.03}
    return dataclasses.replace(paper_recipe(POINT, algorithm), **sizes | rates | changes)


def quiet(line):
    pass


def actions_in(namespace):
    return [[episode.actions for episode in minari.load_dataset(name)] for name in storage.present(namespace)]


def test_the_papers_recipes():
    droq, sac = paper_recipe(contextual_envs.family("cheetah-ls")), paper_recipe(POINT)
    assert droq.recordings() == list(range(50_000, 1_000_001, 50_000)) and droq.episodes == 50
    assert (sac.algorithm, sac.recordings(), sac.episodes, sac.width) == ("sac", [100_000], 100, 1024)


class LoneAgent(nn.Module):
    """From torch's own layers and distributions, in double precision."""

    def __init__(self, recipe):
        super().__init__()
        self.recipe = recipe
        self.actor = self.network(OBSERVATION, 2 * ACTION, False)
        self.critics = nn.ModuleList(self.network(OBSERVATION + ACTION, 1, recipe.dropout) for _ in range(2))
        self.target_critics = copy.deepcopy(self.critics)
        self.log_alpha = nn.Parameter(torch.zeros(()))
        self.double()
        groups = [{"params": self.actor.parameters(), "lr": recipe.actor_rate}]
        groups.append({"params": [*self.critics.parameters(), self.log_alpha]})
        self.optimiser = torch.optim.Adam(groups, recipe.critic_rate)

    def network(self, inputs, outputs, has_dropout):
        width = self.recipe.width
        first, second = ([nn.Identity(), nn.LayerNorm(width)], [nn.LayerNorm(width)]) if has_dropout else ([], [])
        hidden = nn.Linear(inputs, width), *first, nn.ReLU(), nn.Linear(width, width), *second, nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(width, outputs))

    def sample(self, observations, noise):
        mean, spread = self.actor(observations).chunk(2, -1)
        sigma, squash = (3.5 * spread.tanh() - 1.5).exp(), distributions.TanhTransform(cache_size=1)
        actions = squash(mean + sigma * noise)
        density = distributions.TransformedDistribution(distributions.Normal(mean, sigma), squash)
        return actions, density.log_prob(actions).sum(-1, keepdim=True)

    def update(self, rows, noise, masks):
        def values(critics, states, actions, use):
            inputs = torch.cat([states, actions], -1)
            return torch.stack([each[1:](each[0](inputs) * masks[use][twin]) for twin, each in enumerate(critics)])

        states, actions, rewards, following, ended = rows.split([OBSERVATION, ACTION, 1, OBSERVATION, 1], -1)
        alpha = self.log_alpha.exp()
        next_actions, next_density = self.sample(following, noise[0])
        soft = values(self.target_critics, following, next_actions, 0).min(0).values - alpha * next_density
        targets = torch.where(ended > 0, rewards, rewards + self.recipe.discount * soft).detach()
        chosen, density = self.sample(states, noise[1])
        twins = values(self.critics, states, chosen, 2)
        losses = {
            (*self.critics.parameters(),): ((values(self.critics, states, actions, 1) - targets) ** 2).mean(),
            (*self.actor.parameters(),): (
                alpha * density - (twins.mean(0) if self.recipe.dropout else torch.minimum(*twins))
            ).mean(),
            (self.log_alpha,): (-alpha * (density - ACTION)).mean(),
        }
        self.optimiser.zero_grad()
        for parameters, loss in losses.items():
            loss.backward(inputs=parameters, retain_graph=True)
        self.optimiser.step()
        for target, online in zip(self.target_critics.parameters(), self.critics.parameters(), strict=True):
            target.data += self.recipe.target_rate * (online.data - target.data)
        return torch.stack(list(losses.values())).detach()


def random_transitions(agents, batch):
    rows = torch.randn(agents, batch, 2 * OBSERVATION + ACTION + 2)
    rows[..., -1] = rows[..., -1] > 0.5
    return rows


def three_agents(recipe):
    torch.manual_seed(0)
    return SoftActorCritics([5, 6, 7], OBSERVATION, ACTION, recipe, CPU), Draws(3, ACTION, recipe, CPU)


@pytest.mark.parametrize("algorithm", ["droq", "sac"])
def test_each_agent_has_the_losses_gradients_and_weights_of_a_lone_one(algorithm):
    recipe = small(algorithm, width=7, batch=9, actor_rate=1e-2)
    (agents, draws), lone = three_agents(recipe), [LoneAgent(recipe) for _ in range(3)]
    for place, agent in enumerate(lone):
        agent.load_state_dict(agents.state_of(place)[0])
    close = {"check_dtype": False, "rtol": 1e-3, "atol": 2e-5}
    for step in range(4):
        rows = random_transitions(3, recipe.batch)
        draws.renew([step, 10 + step, 20 + step], 1)
        losses = agents.update(rows, draws)
        for place, agent in enumerate(lone):
            masks = [draws.dropout_mask(use)[2 * place :] if recipe.dropout else (1, 1) for use in range(3)]
            expected = agent.update(rows[place].double(), draws.noise[place].double(), masks)
            weights, optimiser = agents.state_of(place)
            torch.testing.assert_close(losses[:, place], expected, **close)
            # Adam's moments are running means of the gradients and their squares.
            torch.testing.assert_close(optimiser["state"], agent.optimiser.state_dict()["state"], **close)
            torch.testing.assert_close(weights, dict(agent.state_dict()), **close)
    lone[0].optimiser.load_state_dict(agents.state_of(0)[1])
    assert [group["lr"] for group in lone[0].optimiser.param_groups] == [1e-2, 3e-3]


@pytest.mark.parametrize("algorithm", ["droq", "sac"])
@pytest.mark.parametrize("poison", [1e6, math.nan])
def test_no_agent_affects_another(algorithm, poison):
    def trained(factor, seed):
        agents, draws = three_agents(recipe := small(algorithm, width=8, batch=8))
        for step in range(3):
            rows = random_transitions(3, recipe.batch)
            rows[1] *= factor
            draws.renew([step, seed + step, 20 + step], 1)
            agents.update(rows, draws)
        return [agents.state_of(place)[0] for place in range(3)]

    usual, poisoned = trained(1, 10), trained(poison, 30)
    torch.testing.assert_close(usual[::2], poisoned[::2], rtol=0, atol=0)
    assert not torch.equal(usual[1]["critics.0.0.weight"], poisoned[1]["critics.0.0.weight"])


def test_draws_have_their_distributions():
    draws = Draws(2, ACTION, small("droq", width=65, batch=301), CPU)
    draws.renew([1, 2], 7)
    masks = torch.cat([draws.dropout_mask(use) for use in range(3)]).flatten(1)
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.9]) and (masks.mean(1) - 1).abs().max() < 0.01
    assert (masks.corrcoef() - torch.eye(12)).abs().max() < 0.03
    assert draws.rows.unique().tolist() == list(range(7)) and abs(draws.noise.std() - 1) < 0.05


def test_an_update_suits_a_graph():
    """It reads no value back, makes no tensor from the host's numbers, draws nothing, and replaces no state."""

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            assert torch.Tag.nondeterministic_seeded not in function.tags
            assert function not in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default)
            return function(*arguments, **keywords or {})

    def addresses():
        weights, optimiser = agents.state_of(0)
        return [each.data_ptr() for part in (weights, *optimiser["state"].values()) for each in part.values()]

    (agents, draws), rows = three_agents(small("droq")), random_transitions(3, 64)
    before = addresses()
    with Watcher():
        agents.update(rows, draws)
    assert addresses() == before


@pytest.mark.parametrize("algorithm, episodes", [("droq", 30), ("sac", 10)])
def test_each_collector_learns(algorithm, episodes, store):
    collect(POINT, small(algorithm), "my/agents", task=[20, 21], report=quiet)
    for task in (0, 1):
        dataset = minari.load_dataset(f"my/agents/id/task{task:02}-v0")
        metadata, returns = dataset.storage.metadata, [episode.rewards.sum() for episode in dataset]
        assert len(returns) == episodes and metadata["context"] == POINT.tasks("id")[task]
        assert np.mean(returns[-10:]) > metadata["ref_min_score"] / 2
        assert algorithm == "sac" or np.mean(returns[:10]) < 2 * np.mean(returns[-10:])
    verdict = verify("my/agents")
    assert set(verdict.faults.values()) == {"missing"} and verdict.replayed == 6


def test_a_task_collected_alone_has_the_data_that_it_has_among_others(store):
    recipe = small("droq", steps=50, random_steps=30, record_every=10, episodes=1, width=8, batch=8)
    collect(POINT, recipe, "my/alone", 12, "cpu", quiet)
    collect(POINT, recipe, "my/together", [3, 12, 25], "cpu", quiet)
    (alone,), (*others, together) = actions_in("my/alone"), actions_in("my/together")
    np.testing.assert_allclose(alone, together, atol=1e-4)
    assert not np.allclose(alone, others[0], atol=0.1)


@pytest.mark.parametrize(
    "name, tasks, saves",
    [
        ("point-robot", 3, 13),  # among the checkpoints of one step, before learning begins
        ("point-robot", 3, 31),  # the same, in the middle of an episode while they learn
        ("point-robot", 3, 58),  # among the last ones
        ("hopper-mass", 12, 12 * 14 + 5),  # in batched physics, whose episodes end at different steps
    ],
)
def test_a_resumed_collection_ends_the_same(name, tasks, saves, store, monkeypatch):
    family, lines = contextual_envs.family(name), []
    recipe = small("droq", steps=60, random_steps=25, record_every=20, episodes=1, width=8, batch=8)
    monkeypatch.setattr("os.fsync", lambda file: None)
    save, left = checkpoints.Checkpoints.save, iter(range(saves))

    def save_until_killed(self, state):
        if next(left, None) is None:
            raise KeyboardInterrupt
        save(self, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints.Checkpoints, "save", save_until_killed)
        collect(family, recipe, "my/cut", range(tasks), "cpu", quiet)
    collect(family, recipe, "my/cut", range(tasks), "cpu", lines.append)
    monkeypatch.setattr(checkpoints, "PARTS", 1)
    collect(family, recipe, "my/whole", range(tasks), "cpu", quiet)
    assert f"and {tasks - 1} more: resuming after step {3 * (saves // tasks)}" in lines[0]
    assert [len(episodes) for episodes in actions_in("my/cut")] == [3] * tasks
    np.testing.assert_equal(actions_in("my/cut"), actions_in("my/whole"))
    assert not list(store.glob(f"my/cut/{storage.CHECKPOINTS}/*"))


def test_a_task_begun_alone_goes_on_among_others(store):
    def interrupt(line):
        if ": 45 of" in line:
            raise KeyboardInterrupt

    recipe = small("sac", steps=60, random_steps=25, episodes=1, width=8, batch=8)
    with pytest.raises(KeyboardInterrupt):
        collect(POINT, recipe, "my/cut", 1, "cpu", interrupt)
    for namespace in ("my/cut", "my/whole"):
        collect(POINT, recipe, namespace, [0, 1], "cpu", quiet)
    np.testing.assert_allclose(actions_in("my/cut"), actions_in("my/whole"), atol=1e-4)


def test_the_agent_that_diverges_is_named(store, monkeypatch):
    step = collectors.ContextualVectorEnv.step

    def with_one_vast_reward(self, actions):
        observations, rewards, *rest = step(self, actions)
        return observations, rewards * [1, 1e30], *rest

    monkeypatch.setattr(collectors.ContextualVectorEnv, "step", with_one_vast_reward)
    with pytest.raises(DivergedError, match="critic_loss of my/wild/train/task04-v0 stopped being finite"):
        collect(POINT, small("sac", random_steps=1), "my/wild", [2, 4], "cpu", quiet)


def test_ensembles_hold_every_task_once_and_shrink_as_agents_grow():
    def sizes(recipe, device):
        parts = ensembles(finger, recipe, device)
        assert [task for part in parts for task in part] == list(range(50))
        return {len(part) for part in parts}

    paper = paper_recipe(finger := contextual_envs.family("finger-speed"))
    assert sizes(small("droq", width=64, batch=128), "cpu") == {50}
    assert sizes(dataclasses.replace(paper, width=64, batch=128), "cpu") == {12, 13}  # 150 MB each, in 2 GB
    assert (sizes(paper, "cpu"), sizes(paper, "cuda")) == ({1}, {25})


def test_an_agent_too_large_for_memory_is_refused_at_once(store):
    with pytest.raises(UsageError, match=r"needs about [\d.]+ TB of memory.*Lower --steps"):
        collect(POINT, small("sac", width=10**6), "my/huge")
    assert not list(store.glob("*"))


def test_discrete_actions_are_refused(store):
    with pytest.raises(UsageError, match="needs continuous actions, which dark-room does not have"):
        main(["collect", "dark-room"])
    assert not list(store.glob("*"))


def test_collect_then_train(store):  # 13
    flags = "--steps 22 --random-steps 20 --episodes 1 --width 8 --batch 4 --namespace my/agents"
    main(f"collect cheetah-dir --task 0 {flags}".split())
    command = ["--benchmark", "my/agents", "--preset", "smoke"]
    with pytest.raises(ValueError, match="3 of the 4 datasets are missing, such as my/agents/train/task01-v0"):
        train.main(command)
    main(f"collect cheetah-dir {flags}".split())
    train.main(command)
