"""Meta-World's scripted experts, finished by steering to the middle of the goal and staying there."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from contextual_envs.families.meta_world import own_layout
from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.teachers.scripted import NOISE, ScriptedTeacher
from contextual_envs.teachers.teacher import Policy

Vector = tuple[float, float, float]

HAND, OBJECT, SECOND_OBJECT = 0, 4, 11  # where their positions start in an observation
GAIN = 8.0  # action per metre still to go


@dataclasses.dataclass(frozen=True)
class Settling:
    """When and how steering takes over from an environment's own expert. Lengths are in metres."""

    axes: str = "xyz"  # the expert keeps the others
    within: float = 0.1  # of the goal, along those axes
    reach: float = 0.08  # a hand further than this from the object has lost it
    grip: float | None = None  # None leaves it to the expert
    offset: Vector = (0, 0, 0)  # from the observed goal to where `point` is when it is centred
    point: int = OBJECT
    stance: Vector | None = None  # from an object that is only pushed to where the hand stays, so as not to slip off
    rests: bool = False  # for an object that has met its stop
    pace: float = 1.0  # of the expert's moves, where it fumbles at full speed

    def steered(self, action: np.ndarray, observation: np.ndarray, goal: np.ndarray) -> np.ndarray:
        action = np.append(self.pace * action[:3], action[3])
        hand, point = observation[HAND : HAND + 3], observation[self.point : self.point + 3]
        is_steered = np.array([axis in self.axes for axis in "xyz"])
        gap = (goal + self.offset - point) * is_steered
        if np.linalg.norm(gap) > self.within or np.linalg.norm(hand - point) > self.reach:
            return action
        if self.rests:
            action[:3] = 0
        elif self.stance is None:
            action[:3] = np.where(is_steered, GAIN * gap, action[:3]).clip(-1, 1)
        else:
            action[:3] = (GAIN * (gap + point + self.stance - hand)).clip(-1, 1)
        if self.grip is not None:
            action[3] = self.grip
        return action


FINGERTIPS = Settling(point=HAND, offset=(0, 0, 0.045))  # success is judged below the hand's observed position
# The other environments' own experts bring the object to the goal, or as near as it can go, and leave it there.
SETTLING = {
    "basketball": Settling(grip=0.6, offset=(0, 0, 0.05)),
    "box-close": Settling(grip=1.0, reach=0.1),
    "coffee-button": Settling("y", reach=0.1),
    "coffee-push": Settling("xy", grip=0.5),
    "dial-turn": Settling("xy", within=0.065, reach=0.2, stance=(-0.02, -0.01, 0.09)),
    "door-close": Settling("xy", within=0.15, reach=0.25, stance=(-0.05, 0.06, 0.08)),
    "door-open": Settling("x"),
    "door-unlock": Settling("x", within=0.012, reach=0.2, rests=True),
    "faucet-close": Settling("y", within=0.06, reach=0.15, stance=(0, -0.035, 0.04)),
    "faucet-open": Settling("y", within=0.06, reach=0.15, stance=(0, -0.035, 0.04)),
    "hammer": Settling("y", within=0.008, reach=0.4, point=SECOND_OBJECT, rests=True),
    "handle-press": Settling("z", within=0.12, reach=0.15, stance=(0, -0.02, 0.04)),
    "handle-press-side": Settling("z"),
    "handle-pull-side": Settling("z", within=0.02, grip=0.6, pace=0.5),
    "lever-pull": Settling("yz"),
    "peg-insert-side": Settling(grip=0.6, offset=(0.13, 0, 0)),
    "peg-unplug-side": Settling(grip=0.3, pace=0.5),
    "pick-out-of-hole": Settling(grip=0.1),
    "pick-place": Settling(grip=1.0),
    "pick-place-wall": Settling(grip=0.9),
    "plate-slide-back": Settling("xy", reach=0.13),
    "plate-slide-back-side": Settling("xy"),
    "plate-slide-side": Settling(point=HAND, offset=(0.064, 0, 0.045)),
    "push": Settling("xy", grip=0.6),
    "push-back": Settling(grip=0.9),
    "push-wall": Settling("xy", within=0.07, grip=0.6),
    "reach": FINGERTIPS,
    "reach-wall": FINGERTIPS,
    "shelf-place": Settling(grip=0.7),
    "stick-pull": Settling(within=0.08, reach=0.12, grip=0.7, point=SECOND_OBJECT, offset=(0, 0, 0.112)),
    "stick-push": Settling(grip=0.7, point=HAND, offset=(-0.114, 0, 0)),
    "sweep-into": Settling(within=0.3, reach=0.045, grip=1.0, offset=(0, 0, 0.05)),
    "window-close": Settling("x", within=0.04, reach=0.15, stance=(0.03, -0.03, 0)),
    "window-open": Settling("x", within=0.06, reach=0.15, stance=(-0.038, -0.03, -0.02)),
}


class SettlingTeacher(ScriptedTeacher):
    """An action follows from the observation and the task alone, so an imitator has all that it needs."""

    def __init__(self) -> None:
        super().__init__()
        rules = {name: dataclasses.asdict(rule) for name, rule in SETTLING.items()}
        self.description |= {"gain": GAIN, "settling": rules}

    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        return lambda observations, noise: self.mean_actions(level, observations, told) + NOISE[level] * noise

    def _action(self, env_name: str, observation: np.ndarray, goal: np.ndarray) -> np.ndarray:
        action = super()._action(env_name, observation, goal)
        return SETTLING[env_name].steered(action, observation, goal) if env_name in SETTLING else action

    def _goal_of(self, env_name: str, layout: Sequence[float]) -> np.ndarray:
        return super()._goal_of(env_name, own_layout(env_name, list(layout)))
