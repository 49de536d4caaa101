"""The papers' protocols. They differ only in where the context comes from."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cdcwm_agent.data import task_parameters
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.environments import Outcome, TaskEnvironments
from cdcwm_agent.methods.base import Belief, Inference, Method
from cdcwm_agent.registry import Registry

UNLIMITED = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Scores:
    """(episode, task) each. Successes are NaN where the environment reports none."""

    returns: np.ndarray
    last_step_successes: np.ndarray
    any_step_successes: np.ndarray


@dataclass(frozen=True)
class Budget:
    scored_episodes: int
    context_episodes: int
    random_steps: int


class Trial:
    """A fresh belief meeting every task at once."""

    def __init__(self, method: Method, inference: Inference, tasks: TaskEnvironments, rng: np.random.Generator) -> None:
        self.method, self.inference, self.tasks, self.rng = method, inference, tasks, rng
        self.belief = self._new_belief()
        self.context_steps = np.zeros(len(tasks), int)
        self.random_steps = np.zeros(len(tasks), int)  # those among them that were uniformly random
        tasks.new_trial(rng, method.scaling)

    def explore(
        self,
        episodes: int = UNLIMITED,
        steps: Any = UNLIMITED,
        random_steps: int = 0,
        at_prior: bool = False,
        after_step: Callable[[], None] = lambda: None,
    ) -> None:
        """Gather unscored context with sampled actions, until either limit is reached in each task.

        The first `random_steps` actions are uniform. With `at_prior`, the rest are chosen as if nothing was seen.
        """
        actor, beliefs = self.belief, [self.belief]
        if at_prior:
            actor = self._new_belief()
            actor.freeze()
            beliefs.append(actor)
        finished, starting = np.zeros(len(self.tasks), int), np.ones(len(self.tasks), bool)
        while (running := (finished < episodes) & (self.context_steps < steps)).any():
            self._start(starting & running, beliefs)
            observations = self._observations()
            if self.context_steps[running][0] < random_steps:
                self.random_steps += running
                actions = self._tensor(
                    self.rng.uniform(-1, 1, (len(self.tasks), self.tasks.spaces.action_size)).astype(np.float32)
                )
            else:
                actions = actor.act(observations, sample=True)
            starting = self._step(observations, actions, running, beliefs).ended
            finished += starting
            self.context_steps += running
            after_step()

    def exploration(self) -> str:
        """In words, the actions that gathered the context so far."""
        fewest, most = self.random_steps.min(), self.random_steps.max()
        stages = [f"{most if fewest == most else f'{fewest} to {most}'} random steps"] if most else []
        if (self.context_steps > self.random_steps).any():
            stages.append("sampled actions")
        return ", then ".join(stages)

    def trace(self, steps: int, random_steps: int) -> np.ndarray:
        """Explore, and return z after each step: (task, step, z)."""
        history: list[Tensor] = []

        def remember() -> None:
            if (z := self.belief.z) is None:
                raise UsageError(f"{type(self.method).__name__} has no z. Leave out --scoring.disentanglement.")
            history.append(z.clone())

        self.explore(steps=steps, random_steps=random_steps, after_step=remember)
        return torch.stack(history, 1).cpu().numpy()

    def study(self, data: Store, steps: int) -> None:
        """Take the context from the tasks' datasets: independent transitions, or whole episodes if order matters."""
        everyone = torch.arange(len(self.tasks))
        while (hungry := self.context_steps < steps).any():
            if self.belief.sequential:
                windows = data.consecutive(data.draw_episodes(everyone, 1).T)
                context, valid = windows.steps, windows.valid.numpy()
            else:
                context = data.transitions(everyone, steps).map(lambda part: part.transpose(0, 1))
                valid = np.ones((steps, len(everyone)), bool)
            self.belief.start_episode(self._tensor(hungry))
            context = context.map(lambda part: part.to(self.method.device))
            for step, present in zip(zip(*context, strict=True), valid, strict=True):
                which = present & (self.context_steps < steps)
                self.belief.observe(Transitions(*step), self._tensor(which))
                self.context_steps += which

    def score(self, episodes: int) -> Scores:
        """Episodes with the policy's mean action."""
        shape = episodes, len(self.tasks)
        scores = Scores(np.zeros(shape), np.full(shape, np.nan), np.full(shape, np.nan))
        for episode in range(episodes):
            running = np.ones(len(self.tasks), bool)
            self._start(running, [self.belief])
            while running.any():
                observations = self._observations()
                outcome = self._step(observations, self.belief.act(observations, sample=False), running, [self.belief])
                scores.returns[episode] += outcome.rewards
                scores.last_step_successes[episode, running] = outcome.successes[running]
                scores.any_step_successes[episode] = np.fmax(scores.any_step_successes[episode], outcome.successes)
                running = running & ~outcome.ended
        return scores

    def score_frozen(self, episodes: int) -> Scores:
        self.belief.freeze()
        return self.score(episodes)

    def _new_belief(self) -> Belief:
        belief = self.method.belief(len(self.tasks), self.inference)
        if self.method.is_told_the_task:
            self.method.tell(belief, task_parameters.recorded(self.tasks.datasets))
        return belief

    def _start(self, which: np.ndarray, beliefs: list[Belief]) -> None:
        if which.any():
            self.tasks.reset(which)
            for belief in beliefs:
                belief.start_episode(self._tensor(which))

    def _step(self, observations: Tensor, actions: Tensor, which: np.ndarray, beliefs: list[Belief]) -> Outcome:
        outcome = self.tasks.step(actions.cpu().numpy(), which)
        transitions = Transitions(observations, actions, self._tensor(outcome.rewards).float(), self._observations())
        for belief in beliefs:
            belief.observe(transitions, self._tensor(which))
        return outcome

    def _observations(self) -> Tensor:
        return self._tensor(self.tasks.observations)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.method.device)


# A protocol returns its scores, and the trial whose belief and context they came from.
NewTrial = Callable[[], Trial]


def zero_shot(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    trials = []
    episodes = []
    for _ in range(budget.scored_episodes):
        trials.append(new_trial())
        episodes.append(vars(trials[-1].score(1)).values())
    return Scores(*map(np.concatenate, zip(*episodes, strict=True))), trials[-1]


def few_shot(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    trial = new_trial()
    trial.explore(episodes=budget.context_episodes, random_steps=budget.random_steps)
    return trial.score_frozen(budget.scored_episodes), trial


def one_shot(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    trial = new_trial()
    trial.explore(steps=trial.tasks.horizons, at_prior=True)
    return trial.score_frozen(budget.scored_episodes), trial


def given_context(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    trial = new_trial()
    data = Store.load(trial.tasks.datasets, trial.tasks.spaces)
    trial.study(data, int(trial.tasks.horizons.max()))
    return trial.score_frozen(budget.scored_episodes), trial


# A protocol, and where its context comes from.
Protocol = tuple[Callable[[NewTrial, Budget], tuple[Scores, Trial]], str]


def _outside_protocol(name: str, found: Any) -> Protocol:
    """The first line of its docstring says where its context comes from."""
    try:
        inspect.signature(found).bind("new_trial", "budget")
    except (TypeError, ValueError):
        raise UsageError(f"{name} is not a protocol. Name a function of (new_trial, budget).") from None
    source = (inspect.getdoc(found) or name).splitlines()[0]
    return found, source.replace("{", "{{").replace("}", "}}")


_OURS: dict[str, Protocol] = {
    "zero_shot": (zero_shot, "the scored episode itself"),
    "few_shot": (few_shot, "{context_episodes} unscored episodes: {exploration}"),
    "one_shot": (one_shot, "one horizon of sampled actions at the prior z"),
    "given_context": (given_context, "one horizon of transitions from the task's dataset"),
}
PROTOCOLS = Registry("protocol", _outside_protocol, _OURS)


def protocols_in(results: dict[str, Any]) -> list[str]:
    """Those that a results file has scores of. Nobody's code is imported."""
    return [name for name in dict.fromkeys([*PROTOCOLS, *results]) if name in results and _is_protocol(name, results)]


def _is_protocol(name: str, results: dict[str, Any]) -> bool:
    return name in PROTOCOLS or ":" in name or name in results["scoring"]["protocols"]
