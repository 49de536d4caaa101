"""C-DCWM's parts against small independent calculations."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional
from toys import array, focal_by_loops, infonce_by_loops, reached, small_method

from cdcwm_agent import UsageError
from cdcwm_agent.data.batches import Batch
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.shipped.cdcwm.latents import latent_space
from cdcwm_agent.networks.context import MovingKeys, focal_loss
from cdcwm_agent.networks.fsq import FSQ
from cdcwm_agent.runs.config import configure

CODEBOOK = np.array(list(itertools.product([-1, -0.5, 0, 0.5, 1], [-1, 0, 1])))


def test_the_paper_preset_has_the_papers_parameter_count():
    cheetah = Problem(17, 6, 20, 500, True, [0.0] * 17, [1.0] * 17, 0.0, 1.0)
    method = configure(preset="paper").make_method(cheetah)
    assert sum(parameter.numel() for parameter in method.parameters() if parameter.requires_grad) == 7_551_770
    assert method.shares_windows and method.learner.settings.batch * method.settings.tasks_per_batch == 5120


def test_fsq_rounds_to_the_grid_and_passes_tanhs_gradient():
    fsq, x = FSQ([5, 3]), (2 * torch.randn(200, 8)).requires_grad_()
    quantised = fsq(x)
    half_widths = np.repeat([2, 1], 4)
    np.testing.assert_array_equal(array(quantised), np.round(half_widths * np.tanh(array(x))) / half_widths)
    torch.testing.assert_close(torch.autograd.grad(quantised.sum(), x)[0], 1 - x.detach().tanh() ** 2)
    pairs = array(quantised).reshape(200, 2, 4).transpose(0, 2, 1)
    np.testing.assert_array_equal(CODEBOOK[fsq.indices(quantised)], pairs)


def test_sampled_codes_follow_the_logits_with_gumbel_softmaxs_gradient():
    space, logits = latent_space("fsq-ce", 2, [5, 3]), torch.randn(15, requires_grad=True)
    torch.manual_seed(0)
    codes = space.advance(None, logits.expand(20_000, 15))
    frequencies = space.bound.indices(codes).flatten().bincount(minlength=15) / 20_000
    torch.testing.assert_close(frequencies, logits.softmax(0).detach(), atol=0.015, rtol=0)
    stock = functional.gumbel_softmax(logits.expand(20_000, 15), hard=True) @ torch.tensor(CODEBOOK).float()
    ours, theirs = (torch.autograd.grad(each.sum(1).mean(), logits)[0] for each in (codes, stock))
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "kind", [f"{bound}-{loss}" for bound in ("fsq", "simnorm", "continuous") for loss in ("mse", "cosine")]
)
def test_regressed_latent_spaces(kind):
    latent, output, target = torch.randn(3, 5, 16)
    x = array(latent + output)
    half_widths, groups = np.repeat([2, 1], 8), np.exp(x).reshape(5, 2, 8)
    bounded = {
        "fsq": np.round(half_widths * np.tanh(x)) / half_widths,
        "simnorm": (groups / groups.sum(-1, keepdims=True)).reshape(5, 16),
        "continuous": x,
    }
    predicted, true = bounded[kind.split("-")[0]], array(target)
    cosine = (predicted * true).sum(1) / np.linalg.norm(predicted, axis=1) / np.linalg.norm(true, axis=1)
    expected = ((predicted - true) ** 2).mean(1) if kind.endswith("mse") else 1 - cosine
    np.testing.assert_allclose(latent_space(kind, 16, [5, 3]).error(latent, output, target), expected, rtol=1e-4)


def test_world_model_losses_match_equation_11(monkeypatch):
    method, data = small_method("cdcwm", arithmetic="plain")
    model = method.world_model
    torch.nn.init.normal_(model.target_encoder[-1].weight)  # so that it differs from the online encoder
    torch.nn.init.normal_(model.dynamics[-1].weight)
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.5))  # equal noise draws the likeliest code
    windows, z = data.windows(torch.arange(3), 4, 3), torch.randn(3, 10)
    observations, actions, rewards, following = windows.steps
    assert not windows.valid.all()

    consistency, reward = [], []
    for task, window in itertools.product(range(3), range(4)):
        code = model.encode(observations[0, task, window])
        for h in range(windows.valid[:, task, window].sum()):
            inputs = torch.cat([code, actions[h, task, window], z[task]])
            logits = array(model.dynamics(inputs)).reshape(15, 8).T
            x = np.tanh(array(model.target_encoder(following[h, task, window]))).reshape(2, 8).T
            true_codes = [np.abs(CODEBOOK - pair).sum(1).argmin() for pair in x]
            log_chances = logits - np.log(np.exp(logits).sum(1, keepdims=True))
            consistency.append(-(0.5**h) * log_chances[range(8), true_codes].mean())
            reward.append(0.5**h * (model.reward(inputs).item() - rewards[h, task, window].item()) ** 2)
            code = torch.tensor(CODEBOOK[logits.argmax(1)].T.ravel()).float()
    assert [loss.item() for loss in model.losses(windows, z, 0.5)] == pytest.approx(
        [np.mean(consistency), np.mean(reward)], rel=1e-4
    )


def test_infonce_and_its_keys():
    keys, z, tasks = MovingKeys(3, 4, temperature=0.7, rate=0.25), torch.randn(3, 4), torch.tensor([2, 0, 2])
    assert keys.loss(z, tasks).item() == pytest.approx(np.log(3))
    keys.move(z, tasks)
    torch.testing.assert_close(keys.keys, torch.stack([z[1], 0 * z[0], (z[0] + z[2]) / 2]) / 4)
    assert keys.loss(z, tasks).item() == pytest.approx(
        infonce_by_loops(array(z), tasks, array(keys.keys), 0.7), rel=1e-5
    )


@pytest.mark.parametrize("tasks", [[0, 1, 0, 2, 0], [0, 1, 2, 3, 4], [1, 1, 1, 1, 1]])
def test_focal_loss(tasks):
    z = torch.randn(5, 3)
    assert focal_loss(z, torch.tensor(tasks)).item() == pytest.approx(focal_by_loops(array(z), tasks), rel=1e-5)


@pytest.mark.parametrize("objective", ["wm+infonce", "wm+focal", "wm", "infonce", "focal"])
def test_which_networks_each_loss_reaches(objective):
    method, data = small_method("cdcwm", objective=objective)
    method.keys.keys.normal_()
    tasks = torch.tensor([0, 1, 1, 2])
    z = method.context_encoder(method.contexts(True)(data, Batch(tasks=tasks)))
    losses = method.losses(data.windows(tasks, 4, 3), z, tasks)

    context = {"context_encoder"} if "wm" in objective else set()
    assert reached(losses["consistency_loss"], method, 2) == {"world_model.encoder", "world_model.dynamics"} | context
    # The reward reaches the dynamics only through the straight-through samples.
    assert (
        reached(losses["reward_loss"], method, 2)
        == {"world_model.encoder", "world_model.dynamics", "world_model.reward"} | context
    )
    assert (
        "contrastive_loss" not in losses
        if objective == "wm"
        else reached(losses["contrastive_loss"], method) == {"context_encoder"}
    )


def test_the_learner_never_moves_the_world_model_and_the_target_follows_slowly():
    method, data = small_method("cdcwm", target_rate=0.25)

    def changed_by(step):
        before = {name: value.clone() for name, value in method.state_dict().items()}
        method.update(data, step, 100)
        return {
            name.split(".")[0] for name, value in method.state_dict().items() if not torch.equal(value, before[name])
        }

    old = method.world_model.target_encoder[0].weight.clone()
    assert changed_by(0) == {"context_encoder", "keys", "world_model", "learner"}
    torch.testing.assert_close(
        method.world_model.target_encoder[0].weight, 0.75 * old + 0.25 * method.world_model.encoder[0].weight
    )
    assert changed_by(1) == {"learner"}
    method.settings = method.settings.but(contrast_between=True, encoder_until=0.5)
    assert changed_by(1) == {"context_encoder", "learner"}
    assert changed_by(50) == changed_by(51) == {"learner"}


@pytest.mark.parametrize("bound", ["tanh", "identity", "l2", "fsq"])
def test_bounds_on_z(bound):
    method, data = small_method("cdcwm", z_bound=bound, dynamics_vary=False)
    torch.nn.init.normal_(method.context_encoder.network[-1].weight)
    context = data.transitions(torch.arange(3), 5)
    x = array(
        method.context_encoder.network(
            torch.cat([context.observations, context.actions, context.rewards[..., None]], -1)
        )
    )
    half_widths = np.repeat([2, 1], 5)
    expected = {
        "tanh": np.tanh(x),
        "identity": x,
        "l2": x / np.linalg.norm(x, axis=-1, keepdims=True),
        "fsq": np.round(half_widths * np.tanh(x)) / half_widths,
    }
    np.testing.assert_allclose(array(method.context_encoder(context)), expected[bound].mean(1), atol=1e-5)


@torch.no_grad()
@pytest.mark.parametrize("dynamics_vary", [False, True])
def test_model_fit_weighs_keys_by_their_errors_on_the_whole_context(dynamics_vary):
    method, data = small_method("cdcwm", dynamics_vary=dynamics_vary, initialisation="fan-in")
    model, keys = method.world_model, method.keys.keys.normal_(std=3)
    context, belief = data.transitions(torch.tensor([0, 1]), 6), method.belief(2, method.inference_type(model_fit=True))
    for t in range(6):
        belief.observe(Transitions(*(part[:, t] for part in context)), torch.tensor([True, False]))

    observations, actions, rewards, following = (part[0] for part in context)
    weights = []
    for key in keys:
        logits, predicted = model.predict(model.encode(observations), actions, key.expand(6, -1))
        surprise = functional.cross_entropy(
            logits.view(6, 15, 8), model.space.bound.indices(model.encode_target(following))
        )
        weights.append(
            functional.mse_loss(predicted, rewards).item() ** -belief.sharpness
            * surprise.item() ** -(belief.code_sharpness * dynamics_vary)
        )
    np.testing.assert_allclose(belief.z[0], np.average(keys, 0, weights), atol=1e-3)
    assert not belief.z[1].any()


@torch.no_grad()
def test_mppi_finds_the_best_plan_of_a_known_model(monkeypatch):
    method, _ = small_method("cdcwm", latent="continuous-mse")
    best = torch.tensor([0.6, -0.3])
    monkeypatch.setattr(
        method.world_model, "predict", lambda latent, actions, z: (0 * latent, -20 * (actions - best).square().sum(-1))
    )
    monkeypatch.setattr(method.learner, "value", lambda states: torch.full(states.shape[:-1], 100.0))
    planner = method.belief(2, method.inference_type(planner="mppi", plan_horizon=2, terminal_value=True))
    torch.testing.assert_close(planner.act(torch.randn(2, 3), sample=False), best.expand(2, -1), atol=0.05, rtol=0)
    plan = torch.stack([best, best + 0.1])[:, None]
    assert planner.returns(torch.zeros(1, 16), plan, torch.zeros(1, 10)).item() == pytest.approx(
        0.9 * -0.4 + 0.81 * 100
    )


@pytest.mark.parametrize("name", ["batch", "td_steps", "favour_returns"])
def test_the_learners_own_windows_cannot_be_set_where_it_draws_none(name):
    with pytest.raises(UsageError, match=r"has no effect with --model\.shared-windows always"):
        configure(model={"shared_windows": "always"}, policy={name: 7})


@pytest.mark.parametrize(
    "setting, batch, shares",
    [("always", None, True), ("never", 24, False), ("if-equal", 24, True), ("if-equal", 23, False)],
)
def test_the_learner_gets_the_world_models_windows_as_the_setting_says(setting, batch, shares, monkeypatch):
    method, data = small_method("cdcwm", policy=batch and {"batch": batch}, shared_windows=setting)  # 8 windows of 3
    windows, losses, between = [], method.losses, method.learner.between
    monkeypatch.setattr(method, "losses", lambda drawn, *rest: windows.append(drawn) or losses(drawn, *rest))
    monkeypatch.setattr(method.learner, "between", lambda *given: windows.append(given[-1]) or between(*given))
    method.update(data, 0, 10)
    of_the_model, of_the_learner = (each.steps.rewards.flatten().sort().values for each in windows)
    assert torch.equal(of_the_model, of_the_learner) == shares
