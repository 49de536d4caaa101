"""How soon the rewards are back to normal after a change of task."""

import math
from typing import Any

import numpy as np

# Shares of the way from the reward of random actions: to the teacher's, and to the agent's own without a switch.
GOOD, RECOVERED = 0.5, 0.8
HELD_SHARE = 0.1  # of the steps after a switch. A shorter stretch at the episode's end may be luck.


def bars(random: np.ndarray, unswitched: np.ndarray, teacher: np.ndarray) -> np.ndarray:
    """By task, the reward per step that counts as recovered. It is infinite where the agent is not good to begin with.

    Otherwise an agent that never adapts would recover at once, to a level that is worth nothing.
    """
    is_good = (unswitched > random) & (unswitched >= random + GOOD * (teacher - random))
    return np.where(is_good, random + RECOVERED * (unswitched - random), np.inf)


def steps_to_recover(rewards: np.ndarray, bar: float) -> int | None:
    """The first step from which the mean reward since that step never falls below the bar, or None if there is none.

    That is where the summed shortfall peaks. Unlike the first crossing of the bar, it is not fooled by a robot that
    coasts for a while; unlike the last, it is not delayed by every dip. NaN marks steps after an early end.
    """
    if np.isnan(rewards).any() or math.isinf(bar):
        return None
    step = int(np.append(0.0, np.cumsum(bar - rewards)).argmax())
    return step if len(rewards) - step >= HELD_SHARE * len(rewards) else None


def summary(rewards: np.ndarray, task_bars: np.ndarray) -> dict[str, Any]:
    """For the rewards after each switch, (episode, new task, step). An episode that ended sooner met no switch."""
    episodes, tasks = np.nonzero(~np.isnan(rewards[..., 0]))
    found = [steps_to_recover(rewards[each, task], task_bars[task]) for each, task in zip(episodes, tasks, strict=True)]
    most = rewards.shape[-1]

    def mean(values: Any) -> float | None:
        return float(np.mean(values)) if found else None

    return {
        # Leaving the failures out would flatter an agent that recovers only from the easy switches.
        "steps_to_recover": mean([most if steps is None else steps for steps in found]),
        "recovered": mean([steps is not None for steps in found]),
        "never_good": mean(np.isinf(task_bars[tasks])),
        "switches": len(found),
        "steps_after_switch": most,
    }


def in_words(found: dict[str, Any]) -> str:
    """A `summary`."""
    if not found["switches"]:
        return "every episode ended before its switch."
    words = f"recovered from {found['recovered']:.0%} of {found['switches']} switches"
    if found["recovered"]:
        bound = "" if found["recovered"] == 1 else "at least "
        words += f"; the mean over all is {bound}{found['steps_to_recover']:.1f} steps to recover"
    words += f", with {found['steps_after_switch']} steps to do it in."
    if found["never_good"]:
        words += f" In {found['never_good']:.0%} it was never good at the new task, even without a switch."
    return words
