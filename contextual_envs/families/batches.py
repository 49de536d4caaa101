"""The built-in robots' rewards and observations, computed once for many copies.

Each formula repeats its robot's own, operation for operation, and a test holds the two to the same bits. That is why
powers and logarithms go through Python: NumPy's round differently on some processors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco import mj_step, mj_step1, mj_step2

from contextual_envs.batch import Batch, Rows
from contextual_envs.families import ant, cheetah, finger, half_cheetah, hopper, point_robot, walker, walker2d
from contextual_envs.parameters import Context
from contextual_envs.physics import instability_counters


class MujocoBatch(Batch, ABC):
    def __init__(self, simulations: Sequence[Any], threads: int) -> None:
        super().__init__(simulations, threads)
        self.robot = simulations[0]
        self.physics = [(simulation.model, simulation.data) for simulation in simulations]
        self.qpos, self.qvel = self.rows(lambda data: data.qpos), self.rows(lambda data: data.qvel)
        self.ctrl = self.rows(lambda data: data.ctrl)
        self._warnings = [_warning_records(data).data for _, data in self.physics]
        self._no_warnings = bytes(sum(view.nbytes for view in self._warnings))
        self._contexts: list[Context] = []
        self.take_views()

    def rows(self, *parts: Callable[[mujoco.MjData], np.ndarray]) -> Rows:
        return Rows([part(data) for part in parts] for _, data in self.physics)

    def take_views(self) -> None:
        """Keep the `rows` that the formulas need."""

    def task_numbers(self, context: Context) -> Sequence[float]:
        """What the reward needs of a task. `self.task` has them as (number, copy)."""
        return ()

    @abstractmethod
    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `step`, once the controls are set."""

    def step(self, actions: np.ndarray, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (contexts := [simulation.context for simulation in self.simulations]) != self._contexts:
            self._contexts, self.task = contexts, np.array([self.task_numbers(context) for context in contexts]).T
        self.ctrl.write(actions)
        outcome = self.advance(copies, out)
        if b"".join(self._warnings) != self._no_warnings:
            for index in copies:
                self.simulations[index].check_stability()
        return outcome


def _warning_records(data: mujoco.MjData) -> np.ndarray:
    """The instability counters are strided. This is the contiguous memory from the first to the last."""
    counters = instability_counters(data)
    span = (len(counters) - 1) * counters.strides[0] // counters.itemsize + 1
    return np.lib.stride_tricks.as_strided(counters, (span,), (counters.itemsize,))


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


class CheetahBatch(ControlSuiteBatch):
    serves = (cheetah.Cheetah, cheetah.ResizableCheetah)

    def take_views(self) -> None:
        self._observed = self.rows(lambda data: data.qpos[1:], lambda data: data.qvel)

    def observe(self, out: np.ndarray) -> None:
        out[:] = self._observed.read()


class FingerBatch(ControlSuiteBatch):
    serves = (finger.Finger, finger.ResizableFinger)

    def take_views(self) -> None:
        self._sensors = self.rows(lambda data: data.sensordata)
        self._tip, self._spinner, *self._touches = (
            self.robot.model.sensor(name).adr.item() for name in ("tip", "spinner", "touchtop", "touchbottom")
        )

    def observe(self, out: np.ndarray) -> None:
        sensors, tip, spinner = self._sensors.read(), self._tip, self._spinner
        out[:, :2] = self.qpos.read()[:, :2]
        out[:, 2:4] = sensors[:, tip : tip + 3 : 2] - sensors[:, spinner : spinner + 3 : 2]
        out[:, 4:7] = self.qvel.read()
        out[:, 7], out[:, 8] = (list(map(math.log1p, sensors[:, touch].tolist())) for touch in self._touches)


class WalkerBatch(ControlSuiteBatch):
    serves = (walker.Walker, walker.ResizableWalker)

    def take_views(self) -> None:
        self._height = self.rows(lambda data: data.body("torso").xpos[2:])
        self._rotations = self.rows(lambda data: data.xmat[1:])

    def gauges(self) -> list[Callable[[mujoco.MjData], np.ndarray]]:
        return [*super().gauges(), lambda data: data.body("torso").xpos[2:], lambda data: data.body("torso").xmat[8:]]

    def control_reward(self, gauges: np.ndarray) -> np.ndarray:
        shortfall = np.maximum(walker.STAND_HEIGHT - gauges[..., 1], 0.0) / (walker.STAND_HEIGHT / 2)
        standing = np.array([[0.1**square for square in row] for row in (shortfall * shortfall).tolist()])
        upright = (1 + gauges[..., 2]) / 2
        return (3 * standing + upright) / 4 * (5 * super().control_reward(gauges) + 1) / 6

    def observe(self, out: np.ndarray) -> None:
        out[:, :14] = self._rotations.read().reshape(len(out), -1, 9)[..., 0:3:2].reshape(len(out), -1)
        out[:, 14:15], out[:, 15:] = self._height.read(), self.qvel.read()


class LocomotionBatch(MujocoBatch):
    def run_physics(self, copies: Sequence[int], contact_forces: bool = False) -> np.ndarray:
        """Hold the controls for one step; return each copy's ‖action‖²."""
        physics, frame_skip = self.physics, self.robot.frame_skip

        def work(indices: Iterator[int]) -> None:
            for index in indices:
                model, data = physics[index]
                mj_step(model, data, frame_skip)
                if contact_forces:
                    mujoco.mj_rnePostConstraint(model, data)

        self.share(work, copies)
        controls = self.ctrl.read()
        return np.vecdot(controls, controls)


class AntBatch(LocomotionBatch):
    serves = (ant.Ant,)

    def take_views(self) -> None:
        self._torso = self.rows(lambda data: data.body("torso").xpos)
        self._contact_forces = self.rows(lambda data: data.cfrc_ext)

    def task_numbers(self, context: Context) -> Sequence[float]:
        return ant.heading(context)

    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = self._torso.read()
        effort = self.run_physics(copies, contact_forces=True)
        (dx, dy, _), (cosine, sine) = (self._torso.read() - before).T, self.task
        speed = (dx * cosine + dy * sine) / self.robot.step_seconds
        impact = np.minimum(np.square(self._contact_forces.read()), 1.0).sum(axis=1)
        qpos = self.qpos.read()
        out[:, :13], out[:, 13:] = qpos[:, 2:], self.qvel.read()
        return speed + 1 - 0.5 * effort - 5e-4 * impact, ~((qpos[:, 2] >= 0.2) & (qpos[:, 2] <= 1))


class HalfCheetahBatch(LocomotionBatch):
    def take_views(self) -> None:
        self._torso = self.rows(lambda data: data.body("torso").xpos)

    @abstractmethod
    def running_reward(self, velocity: np.ndarray) -> np.ndarray: ...

    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = self.qpos.read()[:, 0]
        effort = self.run_physics(copies)
        qpos = self.qpos.read()
        out[:, :8], out[:, 8:17], out[:, 17:] = qpos[:, 1:], self.qvel.read(), self._torso.read()
        velocity = (qpos[:, 0] - before) / self.robot.step_seconds
        return self.running_reward(velocity) - 0.05 * effort, np.zeros(len(out), bool)


class DirectedHalfCheetahBatch(HalfCheetahBatch):
    serves = (half_cheetah.DirectedHalfCheetah,)

    def task_numbers(self, context: Context) -> Sequence[float]:
        return [context["direction"]]

    def running_reward(self, velocity: np.ndarray) -> np.ndarray:
        return np.where(self.task[0] > 0, velocity, -velocity)


class PacedHalfCheetahBatch(HalfCheetahBatch):
    serves = (half_cheetah.PacedHalfCheetah,)

    def task_numbers(self, context: Context) -> Sequence[float]:
        return [context["velocity"]]

    def running_reward(self, velocity: np.ndarray) -> np.ndarray:
        return -np.abs(velocity - self.task[0])


class UprightRunnerBatch(LocomotionBatch):
    @abstractmethod
    def is_healthy(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray: ...

    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = self.qpos.read()[:, 0]
        effort = self.run_physics(copies)
        qpos, qvel = self.qpos.read(), self.qvel.read()
        pose_size = qpos.shape[1] - 1
        out[:, :pose_size], out[:, pose_size:] = qpos[:, 1:], qvel.clip(-10.0, 10.0)
        speed = (qpos[:, 0] - before) / self.robot.step_seconds
        return speed + 1 - 1e-3 * effort, ~self.is_healthy(qpos, qvel)


class HopperBatch(UprightRunnerBatch):
    serves = (hopper.Hopper, hopper.HeavyHopper, hopper.RandomisedHopper)

    def is_healthy(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        largest = np.abs(np.concatenate([qpos[:, 3:], qvel], axis=1)).max(axis=1)
        return (qpos[:, 1] > 0.7) & (np.abs(qpos[:, 2]) < 0.2) & (largest < 100)


class Walker2dBatch(UprightRunnerBatch):
    serves = (walker2d.Walker2d, walker2d.SlipperyWalker2d, walker2d.RandomisedWalker2d)

    def is_healthy(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        return (qpos[:, 1] > 0.8) & (qpos[:, 1] < 2) & (np.abs(qpos[:, 2]) < 1)


class PointRobotBatch(Batch):
    """There is no physics to share between threads, so this uses one."""

    serves = (point_robot.PointRobot,)

    def step(self, actions: np.ndarray, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moves, rewards = (point_robot.STRIDE * actions.astype(np.float64)).tolist(), [0.0] * len(out)
        for index in copies:
            robot, (dx, dy) = self.simulations[index], moves[index]
            robot.x, robot.y = x, y = robot.x + dx, robot.y + dy
            rewards[index] = -math.hypot(x - robot.context["goal_x"], y - robot.context["goal_y"])
        out[:, 0], out[:, 1] = [robot.x for robot in self.simulations], [robot.y for robot in self.simulations]
        return np.array(rewards), np.zeros(len(out), bool)
