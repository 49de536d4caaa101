"""The fast arithmetic against the plain one, which other tests check against the papers."""

import copy
import math

import numba
import numpy as np
import pytest
import scipy.stats
import torch
from toys import random_store, told

from cdcwm_agent import UsageError
from cdcwm_agent.data.batches import Batch, OnwardWindows
from cdcwm_agent.methods.shipped.cdcwm.latents import latent_space
from cdcwm_agent.networks.fsq import FSQ
from cdcwm_agent.networks.mlp import Architecture
from cdcwm_agent.networks.optimising import Optimiser, minimise_together
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime import snapshot
from cdcwm_agent.runtime.cpu import accelerated, calling, codes, elementary, iql, products
from cdcwm_agent.runtime.cpu.windows import QuickOnwardWindows


@pytest.fixture(autouse=True)
def kernels_for_any_size(monkeypatch):
    monkeypatch.setattr(calling, "LEAST_NUMBERS", 1)


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: request.param)
    monkeypatch.setattr(calling, "NUMBERS_PER_THREAD", 1)
    if request.param > 1:  # only large networks use them
        monkeypatch.setattr(products, "MOST_OWN_MULTIPLICATIONS", 0)


@numba.njit
def uniforms(seed, count):
    return np.array([elementary.uniform(seed, position) for position in range(count)])


@pytest.fixture
def shared_noise(monkeypatch):
    """The plain path draws the numbers that the fast one would."""
    monkeypatch.setattr(
        torch, "rand_like", lambda x: torch.tensor(uniforms(codes.noise_seed(), x.numel())).view(x.shape)
    )


def test_exp_and_log():
    for x in np.linspace(-60, 60, 2001, dtype=np.float32):
        assert elementary.exp(x) == pytest.approx(math.exp(x), rel=1e-5)
    for x in np.float32([*np.geomspace(1e-30, 1e30, 2001), 1 - 2**-24]):
        assert elementary.log(x) == pytest.approx(math.log(x), rel=1e-6)


def test_noise_is_uniform_and_independent():
    first, second = uniforms(7, 200_001), uniforms(8, 200_001)
    assert first.min() > 0 and first.max() < 1
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.001
    for left, right in [(first, second), (first[1:], first[:-1]), (first[512:], first[:-512])]:
        assert abs(np.corrcoef(left, right)[0, 1]) < 0.01


@pytest.mark.parametrize("layers", ["norm-silu", "norm-mish"])
@pytest.mark.parametrize("hidden, gain", [((37,), 1), ((64, 5, 20), 1), ((37,), 100)])
def test_networks(layers, hidden, gain, threads):
    def outcomes(is_fast):
        torch.manual_seed(0)
        network = accelerated(Architecture(layers, "fan-in", 1, is_fast).mlp(6, hidden, 3))
        torch.nn.init.normal_(network[1].weight, std=gain)
        torch.nn.init.normal_(network[1].bias)
        x = torch.randn(5, 11, 12)[..., ::2].requires_grad_()
        with torch.no_grad():
            unrecorded = network(x)
        return unrecorded, network(x), torch.autograd.grad(network(x).square().mean(), [x, *network.parameters()])

    torch.testing.assert_close(outcomes(True), outcomes(False), atol=1e-5 * gain**2, rtol=1e-4)


def test_a_network_follows_its_parameters_when_copied_or_replaced():
    network, x = accelerated(Architecture("norm-silu", "fan-in", 1, fast=True).mlp(6, [9], 3)), torch.randn(4, 6)
    before = network(x)
    twin = copy.deepcopy(network)
    twin[1].weight.data.mul_(2)
    torch.testing.assert_close(twin(x), torch.nn.Sequential(*twin)(x))
    assert torch.equal(network(x), before)
    network[0].bias = torch.nn.Parameter(torch.randn(9))
    torch.testing.assert_close(network(x), torch.nn.Sequential(*network)(x))


def test_nan_is_passed_on():
    network, x = accelerated(Architecture("norm-mish", "fan-in", 1, fast=True).mlp(6, [9], 30)), torch.randn(2, 6)
    x[0, 0] = math.nan
    logits, zeros = network(x), torch.zeros(2, 4)
    errors, _ = accelerated(latent_space("fsq-ce", 4, [5, 3], fast=True)).step(zeros, logits, zeros, last=False)
    assert logits.isnan().all(1).tolist() == errors.isnan().tolist() == [True, False]


@pytest.mark.parametrize("levels", [[5, 3], [3, 5, 7]])
def test_quantising(levels, threads):
    x = 2 * torch.randn(7, 50, 12, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(codes.FusedFSQ(levels)(x), FSQ(levels)(x))


@pytest.mark.parametrize("clip", [None, 0.1])
def test_the_optimiser_is_torchs_adamw(clip):
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 3)
    theirs, optimiser = copy.deepcopy(ours), Optimiser(ours.parameters(), 0.05, weight_decay=0.1, clip=clip)
    adam = torch.optim.AdamW(theirs.parameters(), 0.05, weight_decay=0.1)
    for x in torch.randn(20, 8, 4):
        optimiser.minimise(ours(x).square().sum())
        adam.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip or math.inf)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_optimisers_that_step_together_take_their_penalties():
    first, second = torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    optimisers = [Optimiser([first], 0.1), Optimiser([second], 0.1)]
    optimisers[1].penalise(second.sum())
    minimise_together(optimisers, first.sum())
    torch.testing.assert_close(second, torch.full((2,), -0.1))


@pytest.mark.parametrize("levels", [[5, 3], [3], [3, 5, 7]])
@pytest.mark.parametrize("spread", [1, 100])
@pytest.mark.parametrize("last", [False, True])
def test_scoring_and_sampling(levels, spread, last, shared_noise, threads):
    def outcomes(space):
        torch.manual_seed(0)
        latent, target = space.bound(torch.randn(2, 3, 7, 12))
        output = (spread * torch.randn(3, 7, space.output_size)).requires_grad_()
        error_weights, latent_weights = torch.randn(3, 7), torch.randn(3, 7, 12)
        error, following = space.step(latent, output, target, last)
        loss = (error_weights * error).sum() + (latent_weights * following).sum()
        return error, following, torch.autograd.grad(loss, output)[0]

    quick, plain = (outcomes(accelerated(latent_space("fsq-ce", 12, levels, is_fast))) for is_fast in (True, False))
    torch.testing.assert_close(quick, plain, atol=1e-4, rtol=1e-4)


def test_sampled_codes_follow_the_logits():
    torch.manual_seed(0)
    space, logits, zeros = (
        accelerated(latent_space("fsq-ce", 2, [5, 3], fast=True)),
        torch.randn(15),
        torch.zeros(20_000, 2),
    )
    _, drawn = space.step(zeros, logits.expand(20_000, 15), zeros, last=False)
    frequencies = space.bound.indices(drawn).flatten().bincount(minlength=15) / 20_000
    torch.testing.assert_close(frequencies, logits.softmax(0), atol=0.015, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("left_turned, right_turned", [(False, False), (False, True), (True, False)])
def test_onednn_multiplies_in_full_float32(left_turned, right_turned, monkeypatch):
    torch.manual_seed(0)
    left = torch.randn(70, 130).T if left_turned else torch.randn(130, 70)
    right = torch.randn(90, 70).T if right_turned else torch.randn(70, 90)
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "MOST_OWN_MULTIPLICATIONS", 0)
    monkeypatch.delattr(torch, "mm")
    product = products.product(left.numpy(), right.numpy())
    assert product.flags.c_contiguous  # as the kernels need
    np.testing.assert_allclose(product, left.double().numpy() @ right.double().numpy(), atol=1e-4)


def losses_and_gradients(preset, **model):
    data = random_store(lengths=(300,) * 6)
    config = configure(preset=preset, model=model, policy={"batch": 32})
    method, tasks = config.make_method(data.problem(True)), data.draw_tasks(8)
    windows, z = data.windows(tasks, 16, 3), method.context_encoder(method.contexts(True)(data, Batch(tasks=tasks)))
    latents = method.world_model.space.bound(torch.randn(2, 8, 32, config.model.state_size))
    batch = method.learner.experience(
        method.learner.wanted_windows()(data, Batch(tasks=tasks)), z.detach(), lambda observations: latents
    )
    losses = method.losses(windows, z, tasks) | method.learner.losses(batch)
    sum(losses.values()).backward()
    return losses, {name: each.grad for name, each in method.named_parameters() if each.requires_grad}


# Discrete codes make gradients jump where one rounds the other way, so bfloat16 is compared on a smooth latent space.
@pytest.mark.parametrize("bfloat16, latent, tolerance", [(False, "fsq-ce", 1e-3), (True, "continuous-mse", 0.05)])
@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_an_updates_losses_and_gradients(preset, bfloat16, latent, tolerance, shared_noise, monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16", lambda: bfloat16)
    monkeypatch.setattr(products, "LEAST_MULTIPLICATIONS", 1)
    (losses, gradients), (plain_losses, plain_gradients) = (
        losses_and_gradients(preset, latent=latent, arithmetic=arithmetic) for arithmetic in ("fast", "plain")
    )
    torch.testing.assert_close(losses, plain_losses, atol=0, rtol=tolerance / 10)
    errors = {name: (gradients[name] - plain).norm() / plain.norm() for name, plain in plain_gradients.items()}
    assert max(errors.values()) < tolerance
    assert not bfloat16 or max(errors.values()) > 1e-3  # it was really used


@pytest.mark.parametrize("layers", ["norm-silu", "norm-mish"])
@pytest.mark.parametrize("rows", [8, 512])
def test_a_gradient_through_an_inner_gradient_step(layers, rows):
    def outer_gradient(is_fast):
        torch.manual_seed(0)
        network, x = accelerated(Architecture(layers, "fan-in", 1, is_fast).mlp(6, [64, 64], 1)), torch.randn(rows, 6)
        weights = dict(network.named_parameters())
        inner = torch.autograd.grad((network(x) - x[:, :1]).square().mean(), [*weights.values()], create_graph=True)
        adapted = {name: each - 0.5 * change for (name, each), change in zip(weights.items(), inner, strict=True)}
        outer = (torch.func.functional_call(network, adapted, x) - x[:, 1:2]).square().mean()
        return torch.autograd.grad(outer, [*weights.values()])

    torch.testing.assert_close(outer_gradient(True), outer_gradient(False), atol=1e-3, rtol=1e-3)


def test_a_gradient_penalty():
    def gradient(is_fast):
        torch.manual_seed(0)
        network = accelerated(Architecture("norm-silu", "fan-in", 1, is_fast).mlp(6, [64], 1))
        x = torch.randn(512, 6, requires_grad=True)
        (slope,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().mean(), network[0].weight)

    torch.testing.assert_close(gradient(True), gradient(False), atol=1e-5, rtol=1e-3)


def test_sampling_codes_refuses_a_second_order_gradient():
    space, zeros = accelerated(latent_space("fsq-ce", 4, [5, 3], fast=True)), torch.zeros(2, 4)
    logits = torch.randn(2, 30, requires_grad=True)
    with pytest.raises(UsageError, match="arithmetic plain"):
        torch.autograd.grad(space.step(zeros, logits, zeros, last=False)[0].sum(), logits, create_graph=True)


def test_bfloat16_changes_few_codes(monkeypatch):
    """Training encodes large batches in bfloat16, and acting small ones in float32."""
    method, observations = configure(preset="paper").make_method(random_store().problem(True)), torch.randn(512, 3)
    found = []
    for bfloat16 in (False, True):
        monkeypatch.setattr(products, "has_bfloat16", lambda bfloat16=bfloat16: bfloat16)
        found.append(method.features(observations))
    assert 0 < (found[0] != found[1]).float().mean() < 0.005


def test_small_products_of_any_shape():
    random = np.random.default_rng(0)
    for rows, depth, columns in [
        (0, 3, 5),
        (4, 0, 5),
        (4, 3, 0),
        (1, 40, 33),
        (33, 40, 1),
        *random.integers(1, 50, (200, 3)),
    ]:
        left, right = (random.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
        for first, second in [(left, right), (np.asfortranarray(left), right), (left, np.asfortranarray(right))]:
            np.testing.assert_allclose(products.small_product(first, second), left.astype(float) @ right, atol=2e-5)
        assert products.small_product(left, right).ctypes.data % 64 == 0 or not rows * columns
    with pytest.raises(ValueError, match="number of inputs"):
        products.small_product(left, np.ones((depth + 1, 2), np.float32))


@pytest.mark.parametrize("wanted", ["x", "x 0.weight", "x 3.bias", "1.weight"])
@pytest.mark.parametrize("frozen", [[], ["0.bias"]])
def test_a_pass_that_wants_only_some_gradients(wanted, frozen):
    def gradients(is_fast):
        torch.manual_seed(0)
        network = accelerated(Architecture("norm-silu", "fan-in", 1, is_fast).mlp(6, [9], 3))
        leaves = dict(network.named_parameters(), x=torch.randn(4, 6, requires_grad=True))
        for name in frozen:
            leaves[name].requires_grad_(False)
        loss, inputs = network(leaves["x"]).square().sum(), [leaves[name] for name in wanted.split()]
        returned = torch.autograd.grad(loss, inputs, retain_graph=True)
        loss.backward(inputs=inputs, retain_graph=True)
        loss.backward()
        return returned, {name: each.grad for name, each in leaves.items()}

    torch.testing.assert_close(gradients(True), gradients(False))


def test_a_weight_that_is_a_transposed_view():
    network, x = accelerated(Architecture("norm-silu", "fan-in", 1, fast=True).mlp(6, [9], 3)), torch.randn(4, 6)
    network[0].weight = torch.nn.Parameter(torch.randn(6, 9).T)
    for _ in range(2):
        torch.testing.assert_close(network(x), torch.nn.Sequential(*network)(x))
        network[0].weight.data.add_(torch.randn(9, 6))


@pytest.mark.parametrize("horizon, favour", [(1, 0.0), (4, 0.0), (10, 3.5), (3, -16.0), (2, 1000.0)])
def test_quick_windows_are_the_plain_ones(horizon, favour):
    data, batch, drawn = random_store(), Batch(tasks=torch.tensor([2, 0, 0, 1])), []
    requests = QuickOnwardWindows(50, horizon, favour), OnwardWindows(50, horizon, favour)
    for request in requests:
        torch.manual_seed(0)
        drawn.append((request(data, batch), torch.get_rng_state()))
    torch.testing.assert_close(*drawn, atol=0, rtol=0)
    assert requests == requests[::-1] and len({*requests, OnwardWindows(51, horizon, favour)}) == 2


def first_update(arithmetic, change=lambda learner: None, **policy):
    """Its losses, Adam's first means, which are a tenth of the gradients, and the slow critics."""
    data = random_store()
    config = configure(method="oracle", model={"arithmetic": arithmetic, "width_scale": 0.1}, policy=policy)
    method = config.make_method(told(data.problem(True)))
    for each in method.learner.parameters():
        each.data.add_(0.2 * torch.randn_like(each))
    change(method.learner)
    losses = method.update(data, 0, 1)
    return losses, method.learner.critic_optimiser.memory["means"], method.learner.target_critic.state_dict()


def penalise(learner):
    for each in (learner.spread, learner.policy[0].weight, learner.spread):
        learner.critic_optimiser.penalise(each.square().sum())


@pytest.mark.parametrize(
    "policy",
    [
        {},
        {"change": penalise},
        {"inverse_temperature": 30.0, "expectile": 0.9, "reward_scale": 3.0, "hidden": (70,)},
        {"calibrate_values": False, "td_steps": 1, "discount": 0.0},
    ],
)
def test_iqls_update_as_kernels(policy, monkeypatch):
    plain = first_update("plain", **policy)
    monkeypatch.delattr(iql.IQL, "losses")
    torch.testing.assert_close(first_update("fast", **policy), plain, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda learner: learner.critic_optimiser.include([torch.zeros(3, requires_grad=True)]),
        lambda learner: setattr(learner, "policy", torch.nn.Sequential(learner.policy, torch.nn.ReLU())),
        lambda learner: setattr(learner, "critic_loss", lambda batch: learner.critic(*batch[:2]).mean()),
        lambda learner: learner.policy.register_forward_hook(lambda module, inputs, outputs: 2 * outputs),
        lambda learner: setattr(learner.state_value, "scale", 2.0),
    ],
)
def test_a_method_may_change_its_iql(change):
    torch.testing.assert_close(first_update("fast", change), first_update("plain", change), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("name", ["cdcwm", "cdcwm-plus"])
def test_resuming_is_exact_at_the_size_that_uses_kernels(name):
    data, config = random_store(), configure(method=name, preset="cpu")
    whole, resumed = (config.make_method(data.problem(True)) for _ in range(2))
    for step in range(2):
        whole.update(data, step, 5)
    saved = copy.deepcopy(snapshot.take(whole))
    for method in (whole, resumed):
        if method is resumed:
            snapshot.restore(method, saved)
        for step in range(2, 5):
            method.update(data, step, 5)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
