"""The policy head against torch.distributions, and the learners' discrete forms against tables of values."""

import itertools

import numpy as np
import pytest
import torch
from panels import CASES, store_and_problem
from scipy.special import logsumexp, softmax
from test_graphs import TapedGraphs
from torch.distributions import Normal, OneHotCategorical
from torch.nn.functional import pad
from toys import array

from cdcwm_agent.networks.heads import Head
from cdcwm_agent.networks.mlp import Architecture
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.policies.base import Experience, Shapes
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.cuda import EagerOnCuda
from cdcwm_agent.runtime.rehearsal import Rehearsal

LEVELS = [3, 2]
EVERY = torch.stack([torch.cat(each) for each in itertools.product(*map(torch.eye, LEVELS))])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def log_chance(logits, one_hots):
    pairs = zip(logits.split(LEVELS, -1), one_hots.split(LEVELS, -1), strict=True)
    return sum(OneHotCategorical(logits=each).log_prob(chosen) for each, chosen in pairs)


def test_the_head_is_a_product_of_categorical_distributions():
    outputs = torch.randn(6).expand(20_000, -1)
    continuous, choices = Head(6, LEVELS).split(outputs)
    drawn, logits = choices.joined(continuous, sample=True), outputs[0, 1:]
    chances = log_chance(logits, EVERY).exp()
    shares = (drawn[:, None, 1:] == EVERY).all(-1).float().mean(0)
    torch.testing.assert_close(shares, chances, atol=0.01, rtol=0)
    torch.testing.assert_close(choices.surprise(drawn), -log_chance(logits, drawn[:, 1:]))
    torch.testing.assert_close(choices.entropy()[0], -(chances * chances.log()).sum())
    assert choices.joined(continuous, sample=False)[0].tolist() == [outputs[0, 0], *EVERY[chances.argmax()]]


def test_a_logit_that_is_not_finite_gives_no_action():
    continuous, choices = Head(2, [2]).split(torch.tensor([[0.0, torch.nan]]))
    assert choices.joined(continuous, sample=False).isnan().any()


def test_the_expected_value_and_its_gradient_are_unbiased():
    outputs, network = torch.randn(6, requires_grad=True), Architecture("norm-mish", "fan-in", 1.0).mlp(6, [8], 1)
    continuous, choices = Head(6, LEVELS).split(outputs.expand(len(EVERY), -1))
    actions, chances = torch.cat([continuous, EVERY], -1), log_chance(outputs[1:], EVERY).exp()
    exact = (chances * network(actions)[:, 0]).sum()
    mean_estimate = (chances.detach() * choices.expected(lambda tried: network(tried)[..., 0], actions)).sum()
    torch.testing.assert_close(mean_estimate, exact)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, outputs, retain_graph=True) for each in (mean_estimate, exact))
    )


def make(name, states, size, levels, **changes):
    shapes = Shapes(states, size, Architecture("relu", "fan-in", 1.0), action_levels=levels)
    return LEARNERS[name](shapes, LEARNERS[name].presets["smoke"].but(**changes))


def test_iql_weighs_the_likelihood_of_a_whole_mixed_action():
    learner, states = make("iql", 4, 6, LEVELS, sigma="shared"), torch.randn(6, 4)
    batch = Experience(states, torch.cat([torch.rand(6, 1), EVERY], 1), torch.randn(6), -states, torch.ones(6))
    weights = (3 * (learner.target_critic.smaller(states, batch.actions) - learner.state_value(states))).exp()
    outputs = learner.policy(states)
    density = Normal(outputs[:, 0].tanh(), np.exp(-1.5)).log_prob(batch.actions[:, 0])
    wanted = -(weights * (density + log_chance(outputs[:, 1:], EVERY))).mean()
    torch.testing.assert_close(learner.losses(batch)["policy_loss"], wanted)


def test_cqls_penalty_is_exact():
    learner, states, taken = make("cql", 4, 3, [3]), torch.randn(6, 4), np.arange(6) % 3
    batch = Experience(states, torch.eye(3)[taken], torch.randn(6), -states, torch.full((6,), 0.9))
    now, then = (
        np.stack([array(learner.critic(each, action.expand(6, -1))) for action in torch.eye(3)], -1)
        for each in (states, -states)
    )
    targets = array(batch.rewards) + 0.9 * (softmax(array(learner.policy(-states)), 1) * then.min(0)).sum(1)
    logged = now[:, range(6), taken]
    wanted = ((logged - targets) ** 2).mean() + 5 * (logsumexp(now, -1) - logged).mean()
    assert learner.critic_loss(batch).item() == pytest.approx(wanted, rel=1e-5)


# Three states in a row. The actions go left, stay and go right, and the quick reward at the left is the worse one.
NEXT = np.array([[0, 0, 1], [0, 1, 2], [1, 2, 2]])
REWARDS, DISCOUNT = np.array([[0.0, 0.1, 0.0], [0.2, 0.0, 0.0], [0.0, 1.0, 0.5]]), 0.6


def trained_on_the_row(name, logged, steps, **changes):
    """Its values and its chances, (state, action) each."""
    learner = make(name, 3, 3, [3], learning_rate=0.003, target_rate=0.2, **changes)
    eye, (states, actions) = torch.eye(3), np.nonzero(logged)
    rewards, discounts = torch.tensor(REWARDS[logged]).float(), torch.full((len(states),), DISCOUNT)
    batch = Experience(eye[states], eye[actions], rewards, eye[NEXT[logged]], discounts)
    for step in range(steps):
        for update in learner.schedule(step):
            update(batch)
    values = learner.critic.smaller(eye[:, None].expand(3, 3, 3), eye.expand(3, 3, 3))
    return array(values), softmax(array(learner.policy(eye)), 1)


def table_of_values(value_of):
    values = np.zeros((3, 3))
    for _ in range(60):
        values = REWARDS + DISCOUNT * value_of(values)[NEXT]
    return values


def test_sac_finds_the_soft_optimum():
    values, chances = trained_on_the_row("sac", np.ones((3, 3), bool), 250)
    table = table_of_values(lambda values: 0.2 * logsumexp(values / 0.2, 1))
    np.testing.assert_allclose(values, table, atol=0.03)
    np.testing.assert_allclose(chances, softmax(table / 0.2, 1), atol=0.03)


def test_iql_finds_the_expectiles_and_imitates_by_advantage():
    def expectile(values):
        found = values.mean(1)
        for _ in range(10):
            found = np.average(values, 1, np.where(values > found[:, None], 0.8, 0.2))
        return found

    values, chances = trained_on_the_row("iql", np.ones((3, 3), bool), 200)
    np.testing.assert_allclose(values, table := table_of_values(expectile), atol=0.03)
    np.testing.assert_allclose(chances, softmax(3 * table, 1), atol=0.03)


def test_cql_takes_the_best_action_that_was_logged():
    logged = ~np.eye(3, dtype=bool)  # so not the best of all, which is to go right and then stay
    logged[2] = True, False, True
    _, chances = trained_on_the_row("cql", logged, 150, conservatism=0.2)
    table = table_of_values(lambda values: np.where(logged, values, -np.inf).max(1))
    assert chances.argmax(1).tolist() == np.where(logged, table, -np.inf).argmax(1).tolist() == [2, 2, 2]
    assert chances[~logged].max() < 0.05


def test_dreamers_actor_learns_the_level_that_its_model_rewards():
    config = configure(method="dreamer", preset="smoke", model={"behaviour_rate": 0.02, "arithmetic": "plain"})
    method = config.make_method(store_and_problem(0, [3])[1])
    # The memory is the action, and the second level pays 1.
    method.rssm.advance = lambda state, actions: pad(actions, (0, state.memory.shape[-1] - 3))
    method.reward.forward = lambda features: features[..., 1]
    start = method.rssm.initial(64)
    for _ in range(15):
        method.actor_optimiser.minimise(method.behaviour_losses(start)["policy_loss"])
    assert method.policy(start.features())[0][:, 1].mean() > 0.9


@pytest.mark.parametrize("actions", [(0, [4]), (1, LEVELS)], ids=["discrete", "mixed"])
@pytest.mark.parametrize("preset", ["cpu", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name, learner", CASES)
def test_the_larger_presets_give_one_hot_levels(name, learner, preset, actions):
    config = configure(method=name, learner=learner, preset=preset, model={"width_scale": 0.125})
    continuous, levels = actions
    belief = config.make_method(store_and_problem(*actions)[1]).belief(5, config.inference)
    for sample in (False, True):
        for vectors in belief.act(torch.randn(5, 3), sample)[:, continuous:].split(levels, 1):
            assert vectors.sort().values.tolist() == [[0] * (vectors.shape[1] - 1) + [1]] * 5


def trained(executor, name, learner, continuous, levels):
    data, problem = store_and_problem(continuous, levels)
    data.fixed_shapes = True
    config = configure(method=name, learner=learner, preset="smoke", model={"arithmetic": "plain"})
    method = config.make_method(problem)
    for optimiser in method.optimisers():
        optimiser.hold_rate_in_a_tensor()
    running = executor(method, data)
    return running, [running.step(phase, step) for phase in method.phases(14) for step in range(phase.steps)]


OWN_WAYS = [each for each in CASES if each[1] in ("sac", "cql") or each[0] in ("cdcwm-plus", "ad", "macaw", "dreamer")]


@pytest.mark.slow
@pytest.mark.parametrize("actions", [(0, [4]), (1, LEVELS)], ids=["discrete", "mixed"])
@pytest.mark.parametrize("name, learner", OWN_WAYS)
def test_updates_can_be_graphs(name, learner, actions):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        (graphs, replayed), (eager, run) = (
            trained(each, name, learner, *actions) for each in (TapedGraphs, EagerOnCuda)
        )
    assert graphs.replays and trained(Rehearsal, name, learner, *actions)[0].counts
    torch.testing.assert_close(replayed, run, rtol=0, atol=0)
    torch.testing.assert_close(graphs.method.state_dict(), eager.method.state_dict(), rtol=0, atol=0)
