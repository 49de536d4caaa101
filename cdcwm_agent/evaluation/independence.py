"""Held-out tasks are scored side by side, as copies of one belief. This checks that they cannot inform one another."""

import contextlib
import random
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.networks.heads import showing_chances

COPIES, FEW_STEPS = 3, 4


class LeakError(UsageError):
    """One copy can inform another."""


class UnrepeatableWarning(UserWarning):
    """A belief gave two answers to the same experience and the same random seed."""


@contextlib.contextmanager
def acting(method: Method, seed: int) -> Iterator[None]:
    """Test time: no gradients, no dropout, and a random stream that neither depends on nor disturbs any other."""
    modes = [(module, module.training) for module in method.modules()]
    with torch.no_grad(), torch.random.fork_rng(devices=[method.device] if method.device.type == "cuda" else []):
        torch.manual_seed(seed)
        method.eval()
        try:
            yield
        finally:
            for module, training in modes:
                module.training = training


def refuse_leaks(method: Method, inference: Inference, steps: int = FEW_STEPS) -> bool:
    """Give one copy the same experience twice, beside other copies whose experience differs.

    Returns False, after a warning, if the method's answers are too unsteady to tell.
    """
    name = type(method).__name__
    for watched in (0, COPIES - 1):  # a causal mask leaks one way only
        first, changed = (answers(method, inference, watched, company, steps=steps) for company in (1, 2))
        if agree(first, changed):
            continue
        if agree(first, answers(method, inference, watched, 1, steps=steps)):
            raise LeakError(
                f"What {name} infers or does in one environment copy depends on the others, so its scores would be "
                "wrong. In a belief, the first axis is the copy: never attend, average or normalise over it."
            )
        warnings.warn(
            f"{name} answers the same experience in two ways, so its copies cannot be shown to be independent. "
            "Keep what it learns at test time in the belief, and draw random numbers from torch.",
            UnrepeatableWarning,
            stacklevel=2,
        )
        return False
    return True


def refuse_ignored_masks(method: Method, inference: Inference) -> None:
    """Episodes end at different times, so a call may concern only some copies."""
    if not agree(*(answers(method, inference, 0, 1, noise) for noise in (1.0, -1.0))):
        raise UsageError(
            f"The belief of {type(method).__name__} changes a copy that `which` leaves out. "
            "Make `observe` and `start_episode` touch only the copies where it is True."
        )


def answers(
    method: Method, inference: Inference, watched: int = 0, company: int = 1, noise: float = 0.0, steps: int = FEW_STEPS
) -> Tensor:
    """Every z and action of the watched copy, over two episodes of `steps` in all, and then with a frozen belief.

    With `noise`, calls that leave it out come in between, and they depend on that number.
    """
    problem, found = method.problem, []
    sizes = [problem.observation_size, problem.action_size, 1]
    own, rows = (
        torch.randn(steps + 2, COPIES, sum(sizes), generator=torch.Generator().manual_seed(seed))
        for seed in (0, company)
    )
    rows[:, watched] = own[:, watched]
    observations, actions, rewards = rows.to(method.device).split(sizes, -1)
    rewards = problem.reward_mean + problem.reward_std * rewards[..., 0]
    everyone = torch.ones(COPIES, dtype=torch.bool, device=method.device)
    others = torch.arange(COPIES, device=method.device) != watched
    with acting(method, 0), _repeatably(method), showing_chances():
        belief = method.belief(COPIES, inference)
        for t in range(steps + 1):
            if t == steps:
                belief.freeze()
            if t % (steps // 2) == 0:
                belief.start_episode(everyone)
            step = Transitions(observations[t], actions[t].tanh(), rewards[t], observations[t + 1])
            belief.observe(step, everyone)
            if noise:
                belief.observe(step.map(lambda part: noise * part), others)
            if noise > 0:
                belief.start_episode(others)
            given = belief.z, *(belief.act(observations[t + 1], sample) for sample in (False, True))
            found += [each[watched].flatten().clone() for each in given if each is not None]
    return torch.cat(found)


@contextlib.contextmanager
def _repeatably(method: Method) -> Iterator[None]:
    """Undoes what a belief changes in its method, and fixes the global random streams that are not torch's."""
    kept = {name: (buffer, buffer.clone()) for name, buffer in method.named_buffers()}
    streams = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(streams[0])
        np.random.set_state(streams[1])
        for path, (buffer, values) in kept.items():
            owner, _, name = path.rpartition(".")
            setattr(method.get_submodule(owner), name, buffer.copy_(values))


def agree(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True)
