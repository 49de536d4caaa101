"""Small problems and networks that the agent's tests share."""

import dataclasses

import numpy as np
import torch

from cdcwm_agent.data.annotations import EXPERT_ACTIONS
from cdcwm_agent.data.store import Store
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import configure

OBSERVATION, ACTION = 3, 2


def random_store(lengths=(7, 1, 4, 9, 2, 6), tasks=(0, 0, 1, 1, 2, 2)):
    """Every second episode terminates."""
    torch.manual_seed(0)
    table = torch.randn(sum(lengths) + len(lengths), OBSERVATION + ACTION + 1).tanh()
    data = Store.of_rows(
        table, OBSERVATION, torch.tensor(lengths), torch.arange(len(lengths)) % 2 == 1, torch.tensor(tasks)
    )
    data.columns = {EXPERT_ACTIONS: -table[:, :ACTION]}
    return data


def point_robot(method):
    """The benchmark, with labels if the method needs them."""
    return "contextual/point-robot/mixed-labelled" if METHODS[method].columns else "point-robot"


def labelled_store(lengths, tasks):
    """An observation is (task, episode, step); the action and the reward repeat the step."""
    rows = [
        [task, episode, step, step, step]
        for episode, (length, task) in enumerate(zip(lengths, tasks, strict=True))
        for step in range(length + 1)
    ]
    return Store.of_rows(
        torch.tensor(rows).float(), 3, torch.tensor(lengths), torch.arange(len(lengths)) % 2 == 1, torch.tensor(tasks)
    )


def told(problem):
    """With task parameters, which the methods that are not told them ignore."""
    return dataclasses.replace(problem, task_parameters={"goal": list(range(problem.tasks))})


def small_method(name, learner=None, dynamics_vary=True, policy=None, **model):
    data = random_store()
    config = configure(method=name, preset="smoke", learner=learner, model=model, policy=policy)
    return config.make_method(data.problem(dynamics_vary)), data


def array(tensor):
    return tensor.detach().double().numpy()


def reached(loss, module, depth=1):
    """The names, down to that depth, of the submodules that a loss has a gradient for."""
    named = [(name, parameter) for name, parameter in module.named_parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, [parameter for _, parameter in named], retain_graph=True, allow_unused=True)
    names = (
        name for (name, _), gradient in zip(named, gradients, strict=True) if gradient is not None and gradient.any()
    )
    return {
        ".".join(part for part in name.split(".")[:depth] if not part.isdigit()).removesuffix(".network")
        for name in names
    }


def focal_by_loops(z, tasks):
    near, far = [], []
    for i in range(len(z)):
        for j in range(i):
            distance = np.mean((z[i] - z[j]) ** 2)
            near.append(np.sqrt(distance + 0.001)) if tasks[i] == tasks[j] else far.append(1 / (distance + 0.1))
    return sum(np.mean(terms) for terms in (near, far) if terms)


def infonce_by_loops(z, tasks, keys, temperature):
    similarities = [[np.exp(-np.linalg.norm(each - key) / temperature) for key in keys] for each in z]
    return np.mean([-np.log(row[task] / sum(row)) for row, task in zip(similarities, tasks, strict=True)])
