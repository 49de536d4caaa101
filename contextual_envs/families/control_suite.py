"""What the cheetah, finger and walker share: dm_control's stepping, and the -LS and -speed task lists."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import mujoco
import numpy as np
from mujoco import mj_step, mj_step1, mj_step2

from contextual_envs.parameters import Context
from contextual_envs.physics import MujocoSimulation
from contextual_envs.physics_batch import MujocoBatch
from contextual_envs.splits import Split, boxes, grid, linspace, standard_splits

MODELS = Path(__file__).with_name("dm_control_models")
HORIZON = 500

Interval = tuple[float, float]


class ControlSuiteSimulation(MujocoSimulation):
    """One step holds the action for two of dm_control's control steps, and sums their rewards."""

    physics_steps: ClassVar[int]  # per control step
    speed_sensor: ClassVar[str]
    can_terminate = False

    def __init__(self) -> None:
        super().__init__()
        self.step_seconds = 2 * self.physics_steps * self.model.opt.timestep

    def take_views(self) -> None:
        super().take_views()
        # Indexing a memoryview gives a Python float, which is quicker to get and to compute with.
        self._measured_speed = memoryview(self.data.sensor(self.speed_sensor).data)

    def switch_context(self, context: Context) -> None:
        super().switch_context(context)
        mj_step1(self.model, self.data)  # `step` starts from this half, which the last task's model computed

    def move_reward(self) -> float:
        """0.1 at rest, and 1 at the target speed or beyond."""
        move = 0.1 + 0.9 * self._measured_speed[0] / self.context["speed"]
        return 1.0 if move > 1.0 else move if move > 0.0 else 0.0

    @abstractmethod
    def control_reward(self) -> float:
        """The reward of one control step."""

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        # mj_step is mj_step1, which computes sensors, then mj_step2, which integrates. As in dm_control the
        # halves run the other way round, so that rewards and observations see the state after a step.
        model, data, physics_steps = self.model, self.data, self.physics_steps
        self.ctrl[:] = action
        mj_step2(model, data)
        mj_step(model, data, physics_steps)  # its last sensors are those after the first control step
        reward = self.control_reward()
        if physics_steps > 1:
            mj_step(model, data, physics_steps - 1)
        mj_step1(model, data)
        self.check_stability()
        return reward + self.control_reward(), False

    def randomise_joints(self, rng: np.random.Generator) -> None:
        """Limited joints uniformly within their range, and unlimited hinges at any angle."""
        limited = self.model.jnt_limited.astype(bool)
        drawn = limited | (self.model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE)
        low, high = np.where(limited[:, None], self.model.jnt_range, (-math.pi, math.pi))[drawn].T
        self.qpos[drawn] = rng.uniform(low, high)


class ControlSuiteBatch(MujocoBatch):
    def __init__(self, simulations: Sequence[Any], threads: int) -> None:
        super().__init__(simulations, threads)
        self._gauges = self.rows(*self.gauges())
        by_copy = self._gauges.views_by_copy
        self._copies = [(*physics, views) for physics, views in zip(self.physics, by_copy, strict=True)]
        self._midway = [b"".join(views) for views in by_copy]

    def gauges(self) -> list[Callable[[mujoco.MjData], np.ndarray]]:
        """The numbers that the reward reads after each of the two control steps."""
        return [lambda data: data.sensor(self.robot.speed_sensor).data[:1]]

    def task_numbers(self, context: Context) -> Sequence[float]:
        return [context["speed"]]

    def control_reward(self, gauges: np.ndarray) -> np.ndarray:
        """`gauges` is (control step, copy, gauge), and its first gauge is the speed."""
        return np.minimum(np.maximum(0.1 + 0.9 * gauges[..., 0] / self.task[0], 0.0), 1.0)

    @abstractmethod
    def observe(self, out: np.ndarray) -> None: ...

    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        everything, midway, physics_steps, join = self._copies, self._midway, self.robot.physics_steps, b"".join

        def work(indices: Iterator[int]) -> None:
            for index in indices:
                model, data, gauges = everything[index]
                mj_step2(model, data)
                mj_step(model, data, physics_steps)
                midway[index] = join(gauges)
                if physics_steps > 1:
                    mj_step(model, data, physics_steps - 1)
                mj_step1(model, data)

        self.share(work, copies)
        self.observe(out)
        shape = 2, len(out), len(everything[0][2])
        rewards = self.control_reward(np.ndarray(shape, np.float64, join(midway + self._gauges.views)))
        return rewards[0] + rewards[1], np.zeros(len(out), bool)


def length_speed_splits(
    speed: Interval, length: Interval, ood_corners: Sequence[tuple[Interval, Interval]]
) -> dict[str, Split]:
    """Six speeds by five lengths in range; `ood` is the corners of a (speed, length) box below and one above."""
    in_range = grid(speed=linspace(*speed, 6), length=linspace(*length, 5))
    ood_boxes = [{"speed": speeds, "length": lengths} for speeds, lengths in ood_corners]
    return standard_splits(
        Split(in_range, boxes({"speed": speed, "length": length})),
        Split([task for box in ood_boxes for task in grid(**box)], boxes(*ood_boxes)),
    )


def speed_splits(slow: float, fast: Interval, ood: Interval) -> dict[str, Split]:
    """In range: `fast` backwards, ±`slow`, and `fast` forwards. `ood` lies in the two gaps."""

    def split(intervals: list[Interval], tasks_each: int) -> Split:
        speeds = [speed for interval in intervals for speed in linspace(*interval, tasks_each)]
        draw = boxes(*({"speed": interval} for interval in intervals))

        def sample(rng: np.random.Generator) -> Context:
            while (context := draw(rng))["speed"] == 0:
                pass
            return context

        return Split(grid(speed=speeds), sample)

    return standard_splits(split([(-fast[1], -fast[0]), (-slow, slow), fast], 10), split([(-ood[1], -ood[0]), ood], 5))


def speed_and_sign(context: Context) -> list[float]:
    """Targets of +0.2 and −0.2 are close as numbers but call for opposite gaits."""
    return [context["speed"], math.copysign(1.0, context["speed"])]
