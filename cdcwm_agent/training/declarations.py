"""Trying out what a method declares of itself. Everything but `check` takes its word."""

import dataclasses
import functools

import torch

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.deploy.agent import acts_on_z
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.independence import acting
from cdcwm_agent.methods.base import Belief, Inference, Method, declared
from cdcwm_agent.methods.context import ContextMethod
from cdcwm_agent.networks.heads import Head, showing_chances
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.folder import lasting_weights

STEPS, WINDOW = 16, 4
agree = functools.partial(torch.allclose, atol=1e-5, equal_nan=True)


def verify(config: Config, method: Method) -> None:
    with acting(method, 0):
        context = _made_up_context(method)
        if isinstance(method, ContextMethod) and method.known_pooling == "mean" and not _is_a_mean(method, context):
            raise UsageError('Its z is not the mean of embeddings that are made one by one. Say `pooling = "other"`.')
        if method.problem.action_levels and not _gives_one_hots(method, config.inference, context):
            raise UsageError(
                "Its discrete actions are not one-hot. Mend that, or say `takes_discrete_actions = False`."
            )
        belief = method.belief(1, config.inference)
        if acts_on_z(belief, method) and not _acts_on_z(method, belief, context):
            raise UsageError(f"{type(belief).__name__} acts otherwise than `act_with` does. Say `acts_on_z = False`.")
        if declared(method, "takes_window", "belief") and not _forgets(method, context):
            raise UsageError("Its belief does not obey `inference.window`. Say `takes_window = False`.")
        if unsaid := following_the_tasks(config, method) - method.names_of_task_weights():
            raise UsageError(f"These belong to single tasks: {', '.join(sorted(unsaid))}. Name them in `task_weights`.")
        for name in method.paths_of_task_weights():
            if not any(f"{each}.".startswith(f"{name}.") for each in method.state_dict()):
                raise UsageError(f"`task_weights` names {name}, which it lacks. Give a tuple of its attributes' names.")


def _made_up_context(method: Method) -> Transitions:
    """(1, step). Some lie close together, since sharp attention ignores all that is unlike its own transition."""
    problem = method.problem
    sizes = [problem.observation_size, problem.action_size, 1, problem.observation_size]
    rows = torch.linspace(0.05, 1, STEPS)[:, None] * torch.randn(1, STEPS, sum(sizes))
    observations, actions, rewards, following = rows.split(sizes, -1)
    return Transitions(
        observations, actions.tanh(), problem.reward_mean + problem.reward_std * rewards[..., 0], following
    )


def _steps(context: Transitions) -> list[Transitions]:
    return [Transitions(*(part[:, step] for part in context)) for step in range(STEPS)]


def _is_a_mean(method: ContextMethod, context: Transitions) -> bool:
    together, z = method.context_encoder.embed(context), method.z_of(context)
    apart = method.context_encoder.embed(context.map(lambda part: part.transpose(0, 1))).transpose(0, 1)
    return z.shape == apart[:, 0].shape and agree(together, apart) and agree(z, apart.mean(1))


def _gives_one_hots(method: Method, inference: Inference, context: Transitions) -> bool:
    head, belief = Head(method.problem.action_size, method.problem.action_levels), method.belief(STEPS, inference)
    codes = head.discrete(torch.cat([belief.act(context.observations[0], sample) for sample in (False, True)]))
    return agree(codes, head.one_hots(codes))


@showing_chances()
def _acts_on_z(method: Method, belief: Belief, context: Transitions) -> bool:
    for step in _steps(context):
        z = step.observations[:, :0] if belief.z is None else belief.z.clone()  # as a user would read it, before acting
        if not agree(belief.act(step.observations, False), method.act_with(step.observations, z, False)):
            return False
        belief.observe(step, torch.ones(1, dtype=torch.bool))
    return True


@showing_chances()
def _forgets(method: Method, context: Transitions) -> bool:
    """Whether what came before the window leaves no trace in an action."""
    steps, actions = _steps(context), []
    for seen in (steps, steps[-WINDOW:]):
        belief = method.belief(1, method.inference_with({"window": WINDOW}))
        for step in seen:
            belief.observe(step, torch.ones(1, dtype=torch.bool))
        action = belief.act(steps[0].observations, False)
        actions.append(action if belief.z is None else torch.cat([action, belief.z], -1))
    return agree(actions[0], actions[1])


def following_the_tasks(config: Config, method: Method) -> set[str]:
    """The weights whose shape changes with the number of training tasks."""
    with torch.random.fork_rng(devices=[]):
        larger = config.make_method(dataclasses.replace(method.problem, tasks=method.problem.tasks + 1)).state_dict()
    return {
        name
        for name, value in lasting_weights(method).items()
        if name not in larger or larger[name].shape != value.shape
    }
