"""The other methods' losses against small independent calculations."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from toys import array, focal_by_loops, infonce_by_loops, random_store, reached, small_method

from cdcwm_agent.data.batches import Batch
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.shipped import csro
from cdcwm_agent.methods.shipped.dreamer import method as dreamer
from cdcwm_agent.methods.shipped.dreamer import rssm
from cdcwm_agent.methods.shipped.gentle import ensembles
from cdcwm_agent.runs.config import configure
from cdcwm_agent.updates import Chore

TASKS = torch.tensor([0, 1, 1, 2])


def close(value):
    return pytest.approx(value, rel=1e-4, abs=1e-5)


def club_by_loops(embeddings, mean, variance):
    tasks, count, _ = embeddings.shape
    unpaired = [
        (embeddings[t, j] - mean[t, k]) ** 2 / variance[t, k]
        for t in range(tasks)
        for k in range(count)
        for j in range(count)
    ]
    return np.mean(unpaired) - np.mean((embeddings - mean) ** 2 / variance)


@pytest.mark.parametrize("name", ["focal", "csro", "dora", "unicorn-sup", "unicorn-ss"])
def test_encoder_losses(name):
    method, data = small_method(name)
    context = method.contexts(True)(data, Batch(tasks=TASKS))
    embeddings = method.context_encoder.embed(context)
    z = array(embeddings).mean(1)
    keys = array(method.keys.keys.normal_()) if name == "dora" else None
    loss = method.encoder_loss(context, embeddings, TASKS)

    expected = focal_by_loops(z, TASKS) if name in ("focal", "csro", "unicorn-ss") else 0
    if name == "csro":
        expected += 0.5 * club_by_loops(array(embeddings), *map(array, method.guess(context)))
    if name == "dora":
        expected = infonce_by_loops(z, TASKS, keys, 1.0) + 0.01 * (z**2).mean()
    if name.startswith("unicorn"):
        errors = []
        for task, k in itertools.product(range(4), range(8)):
            s, a, r, following = (part[task, k] for part in context)
            errors.append(
                array(method.decoder(torch.cat([s, a, torch.tensor(z[task]).float()]))) - np.append(r, following - s)
            )
        expected += np.mean(np.square(errors))
    assert loss.item() == close(expected)
    assert reached(loss, method) == {"context_encoder"} | ({"decoder"} if name.startswith("unicorn") else set())


def test_club_is_large_when_behaviour_gives_the_embedding_away():
    embeddings, ones = torch.randn(2, 500, 3), torch.ones(2, 500, 3)
    assert csro.club(embeddings, embeddings, ones).item() == pytest.approx(2, abs=0.2)
    assert csro.club(embeddings, 0 * embeddings, ones).item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("dynamics_vary", [False, True])
def test_gentle_reconstruction(dynamics_vary):
    method, data = small_method("gentle", dynamics_vary=dynamics_vary)
    context = data.transitions(TASKS, 5)
    z = method.context_encoder(context)
    outputs = array(method.decoder(torch.cat([context.observations, context.actions, z[:, None].repeat(1, 5, 1)], -1)))
    errors = [outputs[..., :1] - array(context.rewards)[..., None]]
    if dynamics_vary:
        errors.append(array(context.observations) + outputs[..., 1:] - array(context.next_observations))
    assert method.reconstruction_loss(context, z).item() == close(10 * np.mean(np.concatenate(errors, -1) ** 2))


@pytest.mark.parametrize("relabelling, own, foreign", [("both", 1, 2), ("policy", 1, 0), ("dynamics", 0, 2)])
def test_gentle_labels_donors_states_with_each_recipients_model(relabelling, own, foreign):
    method, data = small_method("gentle", models="oracle", relabelling=relabelling)
    data.observations[:, 0] = data.episode_tasks.repeat_interleave(data.lengths + 1)  # a state shows its donor
    method.oracles = [lambda s, a, task=task: (s + 1, torch.full((len(s),), 100.0 + task)) for task in range(3)]
    method.learner.steady_action = lambda states: states[..., :1].repeat(1, 1, 2) / 4
    method.relabel(data)
    for task, rows in enumerate(method.scratch.pseudo):
        assert rows[:, 0].long().bincount(minlength=3).tolist() == [
            32 * (own if donor == task else foreign // 2) for donor in range(3)
        ]
        assert (
            (rows[:, 3] == rows[:, 0] / 4).all()
            and (rows[:, 5] == 100 + task).all()
            and (rows[:, 6:] == rows[:, :3] + 1).all()
        )
    rewards = method.contexts(True)(data, Batch(tasks=TASKS)).rewards
    assert (rewards[:, :2].abs() <= 1).all() and (rewards[:, 2:] == 100 + TASKS[:, None]).all()


@pytest.mark.parametrize("probabilistic", [False, True])
def test_ensemble_loss(probabilistic):
    models, inputs, targets = (
        ensembles.TaskEnsembles(2, 3, [4, 8, 2], probabilistic),
        torch.randn(2, 3, 5, 4),
        torch.randn(2, 3, 5, 2),
    )
    expected = 0
    for task, member in itertools.product(range(2), range(3)):
        first, second = (array(weight[task, member]) for weight in models.weights)
        hidden = array(inputs[task, member]) @ first
        mean = (hidden / (1 + np.exp(-hidden)) @ second)[:, :2]
        expected += 0.5 * (2.5e-5 * (first**2).sum() + 5e-5 * (second**2).sum())
        if probabilistic:
            normal = Normal(torch.tensor(mean), (models(inputs)[1][task, member] / 2).exp())
            expected += -2 * normal.log_prob(targets[task, member]).mean().item() - np.log(2 * np.pi)
        else:
            expected += ((mean - array(targets[task, member])) ** 2).mean()
    assert models.loss(inputs, targets).item() == close(expected)


def test_members_are_kept_at_their_best_and_stop_after_five_stalls():
    learning = ensembles.TaskEnsembles(1, 2, [1, 1], False)
    best = ensembles.BestMembers(learning)
    for check, errors in enumerate([[1, 1], [0.5, 0.995], *[[2, 2]] * 5]):
        assert not best.done
        learning.biases[0].data.fill_(check)
        best.consider(learning, torch.tensor([errors]).float())
    assert best.done and best.ensembles.biases[0].flatten().tolist() == [1, 0]


def test_members_never_train_on_the_holdout():
    _, data = small_method("gentle")
    training, holdout = ensembles.bootstrap_and_holdout(data, 4, seed=0)
    for task in range(3):
        trained, held = set(training[task].flatten().tolist()), set(holdout[task].tolist())
        assert not trained & held and trained | held <= set(data.rows_of(task).tolist())


def test_corro_losses(monkeypatch):
    method, data = small_method("corro")
    pairs = data.transitions(TASKS, 2)
    negatives = method.negatives(pairs.map(lambda part: part[:, :1]))
    assert (negatives.observations == pairs.observations[:, :1]).all() and (
        negatives.actions == pairs.actions[:, :1]
    ).all()
    assert len(negatives.rewards[0].unique()) == 16
    both, others = array(method.context_encoder.embed(pairs)), array(method.context_encoder.embed(negatives))
    np.testing.assert_allclose(np.linalg.norm(both, axis=-1), 1, rtol=1e-5)
    terms = [
        np.log(1 + np.exp((rest @ anchor - positive @ anchor) / 0.1).sum())
        for (anchor, positive), rest in zip(both, others, strict=True)
    ]
    assert method.contrastive_loss(pairs, negatives).item() == close(np.mean(terms))

    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    s, a, r, following = pairs
    mean, log_variance = method.posterior(torch.cat([s, a, r[..., None], following - s], -1)).chunk(2, -1)
    posterior = Normal(mean, (log_variance / 2).exp())
    decoded = method.generator(torch.cat([s, a, mean + posterior.stddev], -1))
    expected = (
        (decoded[..., 0] - r).square().mean()
        + (s + decoded[..., 1:] - following).square().mean()
        + 0.2 * kl_divergence(posterior, Normal(0, 1)).mean()
    )
    assert method.generator_loss(pairs).item() == close(expected.item())


def test_corros_last_phase_trains_the_attention_but_not_the_encoder():
    method, data = small_method("corro")
    encoder, attention = method.context_encoder.network[0].weight.clone(), method.attention.weight.clone()
    method.update(data, 0, 1)
    assert torch.equal(method.context_encoder.network[0].weight, encoder) and not torch.equal(
        method.attention.weight, attention
    )


def test_borel_losses(monkeypatch):
    method, data = small_method("borel", loss_samples=0)
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    trajectories = data.consecutive(torch.tensor([[1, 2], [4, 1]]))
    beliefs = method.beliefs(trajectories.steps)
    reconstruction = divergence = 0
    for column, length in enumerate([3, 5]):
        previous = Normal(torch.zeros(5), 1)
        for t in range(length):
            belief = Normal(beliefs[t + 1, column, :5], (beliefs[t + 1, column, 5:] / 2).exp())
            divergence, previous = divergence + kl_divergence(belief, previous).sum().item() / 2, belief
            for k in range(length):
                s, a, r, following = (part[k, column] for part in trajectories.steps)
                inputs = torch.cat([belief.mean + belief.stddev, s, a])
                reward_error = (method.reward_decoder(torch.cat([inputs, following])) - r).square()
                reconstruction += (
                    reward_error + (s + method.motion_decoder(inputs) - following).square().mean()
                ).item() / 2
    losses = method.belief_losses(trajectories)
    assert [loss.item() for loss in losses.values()] == close([reconstruction, divergence])
    method.settings = method.settings.but(loss_samples=300)
    assert method.belief_losses(trajectories)["reconstruction_loss"].item() == pytest.approx(reconstruction, rel=0.1)


@pytest.mark.parametrize(
    ("preset", "horizon", "belief_steps", "renewals"),
    [("cpu-1", 500, 100, 5), ("cpu-1", 20, 100, 5), ("cpu-2", 500, 100, 5), ("cpu-2", 20, 838, 125)],
)
def test_borel_spends_on_short_episodes_the_time_that_they_save(preset, horizon, belief_steps, renewals):
    problem = dataclasses.replace(random_store().problem(False), horizon=horizon)
    method = configure(method="borel", preset=preset).make_method(problem)
    assert [phase.steps for phase in method.phases(1000)] == [belief_steps, 1000]
    assert sum(isinstance(method.schedule(step, 1000)[0], Chore) for step in range(1000)) == renewals


def test_borels_learner_sees_the_belief_from_before_and_after_each_transition():
    method, data = small_method("borel", pool_trajectories=1)
    batches = []
    method.learner.schedule = lambda step: [batches.append]
    method.update(data, 0, 1)
    possible = []
    for pair in method.scratch.episodes.unbind(1):
        steps = data.consecutive(pair).steps
        beliefs = method.beliefs(steps)
        possible.append(torch.cat([steps.observations, beliefs[:-1], steps.next_observations, beliefs[1:]], -1)[:, 0])
    drawn = torch.cat([batches[0].states, batches[0].next_states], -1)
    assert (drawn[:, None] - torch.cat(possible)).abs().amax(-1).amin(-1).max() < 1e-5


@torch.no_grad()
@pytest.mark.parametrize("name", ["cdcwm", "focal", "corro", "borel"])
def test_a_belief_built_step_by_step_equals_the_one_of_training(name):
    method, data = small_method(name)
    context, belief = data.transitions(TASKS, 6), method.belief(4, method.inference_type())
    for t in range(6):
        belief.observe(Transitions(*(part[:, t] for part in context)), torch.tensor([True, True, True, False]))
    if name == "borel":
        expected = method.beliefs(context.map(lambda part: part.transpose(0, 1)))[-1, :, :5]
    else:
        expected = method.z_of(context)
    torch.testing.assert_close(belief.z[:3], expected[:3])
    assert not belief.z[3].any()

    belief.freeze()
    belief.observe(Transitions(*(part[:, 0] for part in context)), torch.ones(4, dtype=torch.bool))
    assert torch.allclose(belief.z[:3], expected[:3], atol=1e-6) == (
        name != "borel"
    )  # a recurrent belief keeps filtering


def two_hot_loss(head, features, targets):
    """With the target's weights from NumPy's interpolation."""
    bins, places = array(head.bins), np.sign(array(targets)) * np.log1p(np.abs(array(targets)))
    weights = np.stack([np.interp(places, bins, np.eye(len(bins))[index]) for index in range(len(bins))], -1)
    return -(weights * array(head.network(features).log_softmax(-1))).sum(-1)


def test_lambda_returns_are_weighted_n_step_returns():
    rewards, values = torch.tensor([[1.0, 2, 3]]).T, torch.tensor([[10.0, 20, 30]]).T
    n_step = [1 + 0.9 * 10, 1 + 0.9 * 2 + 0.81 * 20, 1 + 0.9 * 2 + 0.81 * 3 + 0.729 * 30]
    returns = dreamer.lambda_returns(rewards, torch.full((3, 1), 0.9), values, 0.6)
    assert returns[[0, 2], 0].tolist() == close([np.dot([0.4, 0.24, 0.36], n_step), 3 + 27])


def test_dreamer_model_losses():
    method, data = small_method("dreamer")
    for head in (method.reward.network, method.rssm.posterior_head):
        torch.nn.init.normal_(head[-1].weight, std=0.25)
    sequences = data.windows_at(torch.tensor([0, 3]), torch.tensor([1, 5]), 4)
    losses, states = method.model_losses(sequences)
    steps, features = sequences.steps, states.features()
    seen = torch.cat([steps.observations[:1], steps.next_observations])
    squashed = seen.sign() * (1 + seen.abs()).log()

    assert losses["decoder_loss"].item() == close((method.decoder(features) - squashed).square().sum(-1).mean().item())
    assert losses["reward_loss"].item() == close(two_hot_loss(method.reward, features[1:], steps.rewards).mean())
    chances = array(method.continuation(features[1:]).sigmoid())[..., 0]
    chances[3, 1] = 1 - chances[3, 1]  # the one termination
    assert losses["continuation_loss"].item() == close(-np.log(chances).mean())
    posterior, prior = method.rssm.posterior(states.memory, method.encoder(squashed)), method.rssm.prior(states.memory)
    divergence = kl_divergence(Categorical(posterior), Categorical(prior)).sum(-1).clamp(min=1).mean().item()
    assert divergence > 1 and [losses["dynamics_loss"].item(), losses["representation_loss"].item()] == close(
        [0.5 * divergence, 0.1 * divergence]
    )
    assert "rssm.prior_head" in reached(losses["dynamics_loss"], method, 2)
    assert states.code.detach().unflatten(-1, (4, 4)).sum(-1).eq(1).all()


def test_dreamer_behaviour_losses():
    method, _ = small_method("dreamer", imagination_steps=1)
    for head in (method.reward, method.critic, method.slow_critic):
        torch.nn.init.normal_(head.network[-1].weight, std=0.1)
    start = rssm.State(torch.randn(6, 32), torch.randn(6, 16))
    torch.manual_seed(1)
    losses = method.behaviour_losses(start)

    torch.manual_seed(1)
    now = start.features()
    memory = method.rssm.advance(start, method.policy(now)[0])
    then = torch.cat([memory, method.rssm.draw(method.rssm.prior(memory))], -1)
    returns = method.reward(then) + 0.9 * method.continuation(then)[:, 0].sigmoid() * method.critic(then)
    entropy = Normal(0, 0.1 + 0.9 * (method.actor(now)[:, 2:] + 2).sigmoid()).entropy().sum(-1)
    assert losses["policy_loss"].item() == close(-(returns - method.critic(now) + 3e-4 * entropy).mean().item())
    expected = sum(two_hot_loss(method.critic, now, targets).mean() for targets in (returns, method.slow_critic(now)))
    assert losses["critic_loss"].item() == close(expected)
    assert reached(losses["critic_loss"], method) == {"critic"} and {"actor", "rssm"} <= reached(
        losses["policy_loss"], method
    )
