"""The interface that a family implements: one copy of one robot, with no Gymnasium bookkeeping."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from contextual_envs.parameters import Context

FRAME_SIZE = 480


@dataclass(frozen=True)
class Framing:
    """The pictures that the user asked for."""

    width: int = FRAME_SIZE
    height: int = FRAME_SIZE
    camera: int | None = None  # a key of `camera_names()`, or None for the usual one


class Simulation(ABC):
    """Physics and reward for one task at a time. Single and vector environments both drive these."""

    observation_size: int
    action_size: int
    step_seconds: float
    observation_bounds = (-np.inf, np.inf)
    # If above 0, an action is one whole number below this, and the last of them does nothing.
    discrete_actions = 0
    hidden_state: Hashable = None  # what the observation leaves out, for a learner that keeps a table of states
    # Names of float attributes that `reset` and `step` keep current and that join `info`.
    reports: tuple[str, ...] = ()
    can_terminate = True  # if not, `import` reads a log's terminal flags as timeouts
    context: Context
    framing = Framing()

    def set_context(self, context: Context) -> None:
        """Switch task. The context has been checked, and a reset follows."""
        self.context = context

    def switch_context(self, context: Context) -> None:
        """Change task in mid-episode, and keep the state. Overriding this gives the environment a `switch_task`."""
        raise NotImplementedError

    def reseed(self, rng: np.random.Generator) -> None:  # noqa: B027  (optional hook)
        """Redraw whatever unseeded resets keep. Runs before a reset with a seed or with a new task."""

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> None:
        """Forget the last episode entirely, and draw a start state."""

    @abstractmethod
    def step(self, action: np.ndarray) -> tuple[float, bool]:
        """Apply an action, within [−1, 1] unless discrete; return the reward and whether the episode terminated."""

    @abstractmethod
    def observe(self, out: np.ndarray) -> None:
        """Write the observation into `out`, of shape (observation_size,)."""

    def restore(self, observation: np.ndarray) -> None:
        """Enter the state that gives this observation. Overriding this gives the environment an `oracle`."""
        raise NotImplementedError

    def position(self) -> np.ndarray | None:
        """Where the robot is, for reports of distance travelled; None where that means nothing."""
        return None

    def hint(self) -> float:
        """Extra reward for the current state that leads a teacher past a local optimum. Only `teach` uses it."""
        return 0.0

    def camera_names(self) -> dict[int, str]:
        """The cameras that `framing` can name, by number."""
        return {0: "default"}

    def render(self) -> np.ndarray:
        """A picture of the current state: uint8, (height, width, 3). One not of `framing`'s size is resized."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw itself. Give it a `render` method.")

    def close(self) -> None:  # noqa: B027  (optional hook)
        """Release rendering resources."""
