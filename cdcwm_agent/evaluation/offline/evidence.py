"""What was measured in each unit, and the estimate, interval and verdict that follow for any set of units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdcwm_agent.evaluation.offline.logs import Unit

# Two-sided, at 95%. The first is Student's t for the ensemble's five members.
MEMBERS_QUANTILE, NORMAL_QUANTILE = 2.78, 1.96
MOST_UNFAMILIAR, FEWEST_EPISODES = 0.5, 5
BETTER, WORSE, UNCLEAR, UNTRUSTED = "better", "worse", "unclear", "do not trust"
CONTEXTS = ("own", "other", "none")


@dataclass(frozen=True)
class Evidence:
    unit: Unit
    returns: dict[str, np.ndarray]  # by context: (member, rollout). A lone unit has no other's.
    replay_error: float
    prediction_errors: dict[str, float]  # by context
    action_distance: np.ndarray  # for each entry, in the user's units; a discrete one's is the share that differ
    unfamiliar: float


def summary(found: Sequence[Evidence], doubts: Sequence[str] = (), withheld: Sequence[str] = ()) -> dict[str, Any]:
    """Each unit counts equally. `doubts` are those known beforehand, and `withheld` are reasons to take no side."""
    returns = np.stack([each.returns["own"] for each in found])
    estimate, logged = float(returns.mean()), _mean([each.unit.returns.mean() for each in found])
    replay_error, unfamiliar = (_mean([getattr(each, key) for each in found]) for key in ("replay_error", "unfamiliar"))
    reach = _reach(returns, np.array([len(each.unit.rest) for each in found]), replay_error)
    logged_variance = _mean([each.unit.returns.var(ddof=1) / len(each.unit.returns) for each in found]) / len(found)
    gain, gain_reach = estimate - logged, math.hypot(reach, NORMAL_QUANTILE * math.sqrt(logged_variance))

    verdict = UNCLEAR if abs(gain) <= gain_reach else BETTER if gain > 0 else WORSE
    # The agent began only where the rest's episodes did, and those may have been easier or harder than the others.
    if np.sign(gain) * (estimate - _mean([each.unit.rest_return for each in found])) <= reach:
        verdict = UNCLEAR

    doubts, familiar = list(doubts), [each for each in found if each.unfamiliar <= MOST_UNFAMILIAR]
    if unfamiliar > MOST_UNFAMILIAR:
        doubts.append("Most of the agent's steps are unlike any in the log, so the model has to guess what follows.")
    elif verdict == BETTER and len(familiar) < len(found) and summary(familiar)["verdict"] != BETTER:
        doubts.append("The gain rests on the units in which the model has to guess.")
    if not any(np.ptp(each.unit.returns) for each in found):
        doubts.append("Every logged episode has the same return, so the log cannot show what would change it.")
    if sum(len(each.unit.rest) for each in found) < FEWEST_EPISODES:
        doubts.append(f"Fewer than {FEWEST_EPISODES} episodes are left to judge on.")
    return {
        "estimate": estimate,
        "interval": [estimate - reach, estimate + reach],
        "logged": logged,
        "gain": gain,
        "gain_interval": [gain - gain_reach, gain + gain_reach],
        "verdict": UNTRUSTED if doubts else UNCLEAR if withheld else verdict,
        "doubts": doubts,
        "withheld": None if doubts else " ".join(withheld) or None,
        "estimate_by_context": _by_context([each.returns for each in found]),
        "prediction_error_by_context": _by_context([each.prediction_errors for each in found]),
        "action_distance": np.mean([each.action_distance for each in found], 0).tolist(),
        "unfamiliar_steps": unfamiliar,
        "replay_error": replay_error,
    }


def _reach(returns: np.ndarray, starts: np.ndarray, replay_error: float) -> float:
    """Half of the interval, from (unit, member, rollout) returns and each unit's number of first observations.

    The members share their faults, so their spread is not divided by their number.
    """
    units, members, rollouts = returns.shape
    chance = returns.var(2, ddof=1).mean(1) / units**2  # what one rollout in each unit adds to the mean's variance
    disagreement = max(returns.mean((0, 2)).var(ddof=1) - chance.sum() / rollouts, 0)
    sampling = (chance / np.minimum(members * rollouts, starts)).sum()
    return math.sqrt(MEMBERS_QUANTILE**2 * disagreement + NORMAL_QUANTILE**2 * sampling + replay_error**2)


def _by_context(found: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    return {key: _mean([each[key] for each in found]) if key in found[0] else None for key in CONTEXTS}


def _mean(values: Sequence[Any]) -> float:
    return float(np.mean(values))
