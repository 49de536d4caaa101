"""The fast arithmetic against the plain one, which other tests check against the papers."""

import pytest
import torch
from torch.nn import functional
from toys import random_store

from cdcwm_agent.networks import fast
from cdcwm_agent.networks.latents import latent_space
from cdcwm_agent.training.config import configure


@pytest.fixture
def shared_noise(monkeypatch):
    """The fast path draws the numbers that the plain one would."""
    monkeypatch.setattr(fast, "exponentials_like", lambda x: -torch.rand_like(x).log())


def test_mish_and_two_of_its_derivatives():
    def derivatives(mish):
        x = torch.cat([torch.linspace(-20, 20, 5001), torch.tensor([-1e4, 1e4])]).requires_grad_()
        (first,) = torch.autograd.grad(mish(x).sin().sum(), x)
        (differentiable,) = torch.autograd.grad(mish(x).sum(), x, create_graph=True)
        return mish(x), first, torch.autograd.grad(differentiable.sum(), x)[0][:-2]

    torch.testing.assert_close(derivatives(fast.CheapMish()), derivatives(functional.mish), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("levels", [[5, 3], [3], [3, 5, 7]])
@pytest.mark.parametrize("spread", [1, 100])
@pytest.mark.parametrize("last", [False, True])
def test_scoring_and_sampling(levels, spread, last, shared_noise, monkeypatch):
    monkeypatch.setattr(fast, "CACHED_NUMBERS", 500)  # several blocks

    def outcomes(space):
        torch.manual_seed(0)
        latent, target = space.bound(torch.randn(2, 3, 7, 12))
        output = (spread * torch.randn(3, 7, space.output_size)).requires_grad_()
        error_weights, latent_weights = torch.randn(3, 7), torch.randn(3, 7, 12)
        error, following = space.step(latent, output, target, last)
        loss = (error_weights * error).sum() + (latent_weights * following).sum()
        return error, following, torch.autograd.grad(loss, output)[0]

    quick, plain = (outcomes(latent_space("fsq-ce", 12, levels, is_fast)) for is_fast in (True, False))
    torch.testing.assert_close(quick, plain, atol=1e-4, rtol=1e-4)


def test_sampled_codes_follow_the_logits():
    torch.manual_seed(0)
    space, logits, zeros = latent_space("fsq-ce", 2, [5, 3], fast=True), torch.randn(15), torch.zeros(20_000, 2)
    _, codes = space.step(zeros, logits.expand(20_000, 15), zeros, last=False)
    frequencies = space.bound.indices(codes).flatten().bincount(minlength=15) / 20_000
    torch.testing.assert_close(frequencies, logits.softmax(0), atol=0.015, rtol=0)


def losses_and_gradients(preset, **model):
    data = random_store(lengths=(300,) * 6)
    config = configure(preset=preset, model=model, policy={"batch": 32})
    method, tasks = config.make_method(data.problem(True)), data.draw_tasks(8)
    windows, z = data.windows(tasks, 16, 3), method.context_encoder(method.draw_context(data, tasks))
    codes = method.world_model.space.bound(torch.randn(2, 8, 32, config.model.latent_size))
    batch = method.learner.draw(data, tasks, z.detach(), lambda observations: codes)
    losses = method.losses(windows, z, tasks) | method.learner.losses(batch)
    sum(losses.values()).backward()
    return losses, {name: each.grad for name, each in method.named_parameters() if each.requires_grad}


# Discrete codes make gradients jump where one rounds the other way, so bfloat16 is compared on a smooth latent space.
@pytest.mark.parametrize("bfloat16, latent, tolerance", [(False, "fsq-ce", 1e-3), (True, "continuous-mse", 0.05)])
@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_an_updates_losses_and_gradients(preset, bfloat16, latent, tolerance, shared_noise, monkeypatch):
    monkeypatch.setattr(fast, "has_bfloat16", lambda device: bfloat16)
    (losses, gradients), (plain_losses, plain_gradients) = (
        losses_and_gradients(preset, latent=latent, arithmetic=arithmetic) for arithmetic in ("fast", "plain")
    )
    torch.testing.assert_close(losses, plain_losses, atol=0, rtol=tolerance / 10)
    errors = {name: (gradients[name] - plain).norm() / plain.norm() for name, plain in plain_gradients.items()}
    assert max(errors.values()) < tolerance
    assert not bfloat16 or max(errors.values()) > 1e-3  # it was really used


@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_bfloat16_changes_few_codes(preset, monkeypatch):
    """Training encodes large batches in bfloat16, and acting small ones in float32."""
    method, observations = configure(preset=preset).make_method(random_store().problem(True)), torch.randn(512, 3)
    codes = []
    for bfloat16 in (False, True):
        monkeypatch.setattr(fast, "has_bfloat16", lambda device, bfloat16=bfloat16: bfloat16)
        codes.append(method.features(observations))
    assert 0 < (codes[0] != codes[1]).float().mean() < 0.005
