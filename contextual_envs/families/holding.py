"""A cheetah and a finger that must hold a speed: too fast is as bad as too slow."""

from typing import ClassVar

import mujoco
import numpy as np

from contextual_envs.families import cheetah, control_suite, finger
from contextual_envs.parameters import Context, Parameter
from contextual_envs.splits import Split, boxes, grid, linspace, standard_splits
from contextual_envs.task_family import Family

HORIZON = 250
FLYWHEEL = 0.15  # kg m², added to the spinner's own 0.015
FIRST_SPIN = 3.0  # rad/s, in every task
IN_RANGE_TASKS, OOD_TASKS_EACH_SIDE = 30, 5


class Holding(control_suite.ControlSuiteSimulation):
    tolerance: ClassVar[float]  # the error of speed that halves the reward

    def control_reward(self) -> float:
        error = (self._measured_speed[0] - self.context["speed"]) / self.tolerance
        return 1 / (1 + error * error)

    def hint(self) -> float:
        # Far from the target, the reward is too flat to show a teacher the way.
        return -abs(self._measured_speed[0] - self.context["speed"]) / (5 * self.tolerance)


class HoldingCheetah(Holding, cheetah.Cheetah):
    tolerance = 0.4

    @classmethod
    def edit_model(cls, model: mujoco.MjModel, context: Context) -> None:
        model.actuator_gear *= context["strength"]


class HoldingFinger(Holding, finger.Finger):
    tolerance = 1.0

    @classmethod
    def prepare_spec(cls, spec: mujoco.MjSpec) -> None:
        # dm_control's spinner loses most of its speed between two strokes, so no speed could be held.
        super().prepare_spec(spec)
        spec.body("spinner").joints[0].armature = FLYWHEEL

    def draw_start(self, rng: np.random.Generator) -> None:
        # At rest, some angles are so hard to start from that luck would decide an episode.
        super().draw_start(rng)
        self.qvel[2] = FIRST_SPIN


def _scattered(
    count: int, stride: int, speed: control_suite.Interval, strength: control_suite.Interval
) -> list[Context]:
    """Evenly spaced speeds, each with another of as many evenly spaced strengths. A grid would have few speeds."""
    speeds, strengths = linspace(*speed, count), linspace(*strength, count)
    return [{"speed": speeds[k], "strength": strengths[k * stride % count]} for k in range(count)]


def _cheetah_splits() -> dict[str, Split]:
    in_range = {"speed": (2, 6.5), "strength": (0.7, 1.1)}
    beyond = [{"speed": (1, 1.6), "strength": (0.5, 0.6)}, {"speed": (6.9, 7.5), "strength": (1.2, 1.3)}]
    return standard_splits(
        Split(_scattered(IN_RANGE_TASKS, 7, **in_range), boxes(in_range)),
        Split([task for box in beyond for task in _scattered(OOD_TASKS_EACH_SIDE, 2, **box)], boxes(*beyond)),
    )


def _finger_splits() -> dict[str, Split]:
    def split(tasks_each: int, *intervals: control_suite.Interval) -> Split:
        speeds = [speed for interval in intervals for speed in linspace(*interval, tasks_each)]
        return Split(grid(speed=speeds), boxes(*({"speed": interval} for interval in intervals)))

    return standard_splits(split(IN_RANGE_TASKS, (3.5, 13)), split(OOD_TASKS_EACH_SIDE, (2, 3), (13.5, 14.5)))


FAMILIES = (
    Family(
        name="cheetah-hold",
        env_id="ContextualCheetahHold-v0",
        summary="A cheetah with motors of varying strength holds a target speed.",
        simulation=HoldingCheetah,
        parameters=(
            Parameter("speed", "m/s", "target speed; too fast is as bad as too slow"),
            Parameter("strength", "factor", "on the torque of every motor", above=0),
        ),
        splits=_cheetah_splits(),
        varies="both",
        horizon=HORIZON,
        mixed_episodes=400,
    ),
    Family(
        name="finger-hold",
        env_id="ContextualFingerHold-v0",
        summary="A finger keeps a flywheel spinning at a target speed.",
        simulation=HoldingFinger,
        parameters=(Parameter("speed", "rad/s", "target speed of the spinner; too fast is as bad as too slow"),),
        splits=_finger_splits(),
        varies="reward",
        horizon=HORIZON,
        mixed_episodes=400,
    ),
)
