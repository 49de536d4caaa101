"""A benchmark and hand-made beliefs that are simple enough for their scores to be worked out on paper."""

from types import SimpleNamespace

import gymnasium
import lab
import numpy as np
import torch
from gymnasium.spaces import Box

from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.store import Store
from cdcwm_agent.evaluation.scoring import Scoring, score
from cdcwm_agent.methods.base import Belief, Inference, Method, MethodSettings

HORIZON = 40


class FixedDial(gymnasium.Env):
    """A step pays 1 − |action − target|, and shows the target. It ends the episode at step `lasts`."""

    observation_space = action_space = Box(-1.0, 1.0, (1,))

    def __init__(self, target, lasts=None):
        self.target, self.lasts = target, lasts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.target]), 1 - abs(action.item() - self.target), self.steps == self.lasts, False, {}


class Dial(FixedDial):
    """A reset does not undo its switch."""

    def switch_task(self, parameters):
        self.target = parameters["target"]


class StuckDial(FixedDial):
    def switch_task(self, parameters):
        pass


class BrokenDial(FixedDial):
    def switch_task(self, parameters):
        raise KeyError("goal")


for kind in (FixedDial, Dial, StuckDial, BrokenDial):
    gymnasium.register(f"{kind.__name__}-v0", f"{__name__}:{kind.__name__}", max_episode_steps=HORIZON)


def log(name, target, kind="Dial", wrap=lambda env: env, teacher=HORIZON, **keywords):
    env = wrap(gymnasium.make(f"{kind}-v0", target=target, **keywords))
    dataset = lab.log(f"{name}-v0", env, [lab.episode(env, round(100 * abs(target)))])
    dataset.storage.update_metadata({"context": {"target": target}} | ({"ref_max_score": teacher} if teacher else {}))
    return dataset


def make(targets=(-0.8, 0.8), **keywords):
    for split, each in (("train", (-0.3, 0.5)), ("id", targets)):
        for task, target in enumerate(each):
            log(f"{split}/task{task}", target, **keywords)


class Scripted(Belief):
    """`choose` maps the targets that it has been shown, each (copy, 1), to its actions."""

    def __init__(self, choose, copies):
        self.choose, self.shown, self.seen, self.told = choose, [torch.zeros(copies, 1)], [], []

    @property
    def z(self):
        return self.shown[-1]

    def observe(self, transitions, which):
        if not self.frozen:
            self.shown.append(transitions.next_observations)
            self.seen.append(transitions)

    def tell(self, parameters):
        self.told.append(parameters)

    def act(self, observations, sample):
        return self.choose(self)


class Handmade(Method):
    """It remembers the beliefs that it has handed out."""

    context_encoder = SimpleNamespace(z_size=1, embed=lambda transitions: transitions.next_observations)

    def build(self):
        self.beliefs = []

    def belief(self, copies, inference):
        self.beliefs.append(self.make_belief(self, copies))
        return self.beliefs[-1]

    def act_with(self, observations, z, sample):
        return z


def scored(make_belief, protocols, namespace=lab.NAMESPACE, told=False, **scoring):
    """The results, and the beliefs. Task parameters reach a belief that is told them in their own units."""
    benchmark = open_benchmark(namespace)
    problem = Store.load(benchmark.tasks("train"), benchmark.spaces).problem(False)
    problem.task_parameters["target"] = [-1.0, 1.0]
    method = Handmade(problem, MethodSettings(), None, None)
    method.make_belief, method.is_told_the_task = make_belief, told
    return score(method, benchmark, Scoring(protocols, **scoring), Inference(), seed=0), method.beliefs


def scripted(choose):
    return lambda method, copies: Scripted(choose, copies)


def lagging(steps):
    return scripted(lambda belief: belief.shown[max(len(belief.shown) - steps, 0)])
