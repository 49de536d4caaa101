"""Tabular Q-learning, which is not told its task. Its episodes are the `history` tier of the grid worlds."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from contextual_envs.env import ContextualEnv


@dataclass(frozen=True)
class QLearning:
    """The learning rate is 1, since an action always has the same outcome."""

    episodes: int = 50  # of one learner
    discount: float = 0.9
    optimism: float = 0.01  # the value of an untried action: enough to explore, and less than any reward's
    greedy_share: float = 0.2  # of the episodes, at the end. Until then, the chance of a random action falls from 1.


class QLearner:
    """It updates after each step, and after each episode replays all that it has tried, the latest first."""

    def __init__(self, env: ContextualEnv, settings: QLearning) -> None:
        self._env, self._discount = env, settings.discount
        self._actions = env.simulation.discrete_actions
        self._values: dict[Hashable, list[float]] = defaultdict(lambda: [settings.optimism] * self._actions)
        self._outcomes: dict[tuple[Hashable, int], tuple[float, Hashable]] = {}

    def play(self, seed: int, epsilon: float) -> tuple[int, ...]:
        """One episode's actions. Each is uniformly random with the chance `epsilon`, and otherwise among the best."""
        state, taken = self._state(self._env.reset(seed=seed)[0]), []
        for luck, pick in np.random.default_rng([seed, 2]).random((self._env.family.horizon, 2)).tolist():
            values = self._values[state]
            best = max(values)
            choices = [action for action, value in enumerate(values) if luck < epsilon or value == best]
            taken.append(action := choices[int(pick * len(choices))])
            observation, reward, *_ = self._env.step(action)
            following = self._state(observation)
            self._outcomes.pop((state, action), None)
            self._outcomes[state, action] = reward, following
            self._update(state, action)
            state = following
        for tried in reversed(self._outcomes):
            self._update(*tried)
        return tuple(taken)

    def _update(self, state: Hashable, action: int) -> None:
        reward, following = self._outcomes[state, action]
        self._values[state][action] = reward + self._discount * max(self._values[following])

    def _state(self, observation: np.ndarray) -> Hashable:
        return observation.tobytes(), self._env.simulation.hidden_state
