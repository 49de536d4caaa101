"""Gymnasium's half cheetah, running in a given direction or at a given velocity."""

from abc import abstractmethod
from collections.abc import Sequence

import mujoco
import numpy as np

from contextual_envs.families import locomotion
from contextual_envs.parameters import Context, Parameter
from contextual_envs.splits import Split, gentle_splits, grid
from contextual_envs.task_family import Family


class HalfCheetah(locomotion.LocomotionSimulation):
    model_file = locomotion.MODELS / "half_cheetah.xml"
    observation_size = 20
    frame_skip = 5
    can_terminate = False

    @abstractmethod
    def running_reward(self, velocity: float) -> float: ...

    def take_views(self) -> None:
        super().take_views()
        self._torso = self.data.body("torso").xpos

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        before = self.qpos.item(0)
        effort = self.advance(action)
        return self.running_reward((self.qpos.item(0) - before) / self.step_seconds) - 0.05 * effort, False

    def observe(self, out: np.ndarray) -> None:
        out[:8] = self.qpos[1:]
        out[8:17] = self.qvel
        out[17:] = self._torso

    def restore(self, observation: np.ndarray) -> None:
        # The observed torso position is one physics step old.
        x = observation[17] + observation[8] * self.model.opt.timestep
        mujoco.mj_resetData(self.model, self.data)
        self.set_state(np.append(x, observation[:8]), observation[8:17])


class DirectedHalfCheetah(HalfCheetah):
    def running_reward(self, velocity: float) -> float:
        return velocity if self.context["direction"] > 0 else -velocity


class PacedHalfCheetah(HalfCheetah):
    def running_reward(self, velocity: float) -> float:
        return -abs(velocity - self.context["velocity"])

    def hint(self) -> float:
        # Unaided, a teacher often settles on a slow gait with its nose to the ground.
        return -abs(self.qpos.item(2))


class HalfCheetahBatch(locomotion.LocomotionBatch):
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
    serves = (DirectedHalfCheetah,)

    def task_numbers(self, context: Context) -> Sequence[float]:
        return [context["direction"]]

    def running_reward(self, velocity: np.ndarray) -> np.ndarray:
        return np.where(self.task[0] > 0, velocity, -velocity)


class PacedHalfCheetahBatch(HalfCheetahBatch):
    serves = (PacedHalfCheetah,)

    def task_numbers(self, context: Context) -> Sequence[float]:
        return [context["velocity"]]

    def running_reward(self, velocity: np.ndarray) -> np.ndarray:
        return -np.abs(velocity - self.task[0])


_both_ways = Split(grid(direction=[-1, 1]), lambda rng: {"direction": float(rng.choice([-1, 1]))})
FAMILIES = (
    Family(
        name="cheetah-dir",
        env_id="ContextualCheetahDir-v0",
        summary="A half cheetah runs forwards or backwards as fast as it can.",
        simulation=DirectedHalfCheetah,
        parameters=(Parameter("direction", "sign", "+1 is forwards, -1 backwards", nonzero=True),),
        splits={"train": _both_ways, "id": _both_ways},
        varies="reward",
        horizon=locomotion.HORIZON,
        plain_episodes=100,
    ),
    Family(
        name="cheetah-vel",
        env_id="ContextualCheetahVel-v0",
        summary="A half cheetah holds a target velocity.",
        simulation=PacedHalfCheetah,
        parameters=(Parameter("velocity", "m/s", "target velocity; too fast costs as much as too slow"),),
        splits=gentle_splits(lambda rng: {"velocity": float(rng.uniform(0, 6))}),
        varies="reward",
        horizon=locomotion.HORIZON,
    ),
)
