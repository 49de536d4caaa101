"""Gymnasium's ant, running in a given direction."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np

from contextual_envs.families import locomotion
from contextual_envs.parameters import Context, Parameter
from contextual_envs.splits import forty_task_splits, gentle_splits
from contextual_envs.task_family import Family

DIRECTION = Parameter("direction", "rad", "where to run, anticlockwise from the x axis")


class Ant(locomotion.LocomotionSimulation):
    model_file = locomotion.MODELS / "ant.xml"
    observation_size = 27
    frame_skip = 5

    def take_views(self) -> None:
        super().take_views()
        self._torso, self._contact_forces = self.data.body("torso").xpos, self.data.cfrc_ext.reshape(-1)

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        x_before, y_before, _ = self._torso.tolist()
        effort = self.advance(action)
        x, y, _ = self._torso.tolist()
        cosine, sine = heading(self.context)
        speed = ((x - x_before) * cosine + (y - y_before) * sine) / self.step_seconds

        mujoco.mj_rnePostConstraint(self.model, self.data)  # stepping alone leaves the contact forces at zero
        impact = float(np.minimum(np.square(self._contact_forces), 1.0).sum())
        return speed + 1 - 0.5 * effort - 5e-4 * impact, not 0.2 <= self.qpos.item(2) <= 1

    def observe(self, out: np.ndarray) -> None:
        out[:13] = self.qpos[2:]
        out[13:] = self.qvel

    def restore(self, observation: np.ndarray) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.set_state(np.append([0.0, 0.0], observation[:13]), observation[13:])

    def position(self) -> np.ndarray:
        return self.qpos[:2].copy()


class AntBatch(locomotion.LocomotionBatch):
    serves = (Ant,)

    def take_views(self) -> None:
        self._torso = self.rows(lambda data: data.body("torso").xpos)
        self._contact_forces = self.rows(lambda data: data.cfrc_ext)

    def task_numbers(self, context: Context) -> Sequence[float]:
        return heading(context)

    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = self._torso.read()
        effort = self.run_physics(copies, contact_forces=True)
        (dx, dy, _), (cosine, sine) = (self._torso.read() - before).T, self.task
        speed = (dx * cosine + dy * sine) / self.robot.step_seconds
        impact = np.minimum(np.square(self._contact_forces.read()), 1.0).sum(axis=1)
        qpos = self.qpos.read()
        out[:, :13], out[:, 13:] = qpos[:, 2:], self.qvel.read()
        return speed + 1 - 0.5 * effort - 5e-4 * impact, ~((qpos[:, 2] >= 0.2) & (qpos[:, 2] <= 1))


def heading(context: Context) -> list[float]:
    return [math.cos(context["direction"]), math.sin(context["direction"])]


FAMILIES = (
    Family(
        name="ant-dir",
        env_id="ContextualAntDir-v0",
        summary="An ant runs in one of forty evenly spaced directions.",
        simulation=Ant,
        parameters=(DIRECTION,),
        splits=forty_task_splits("direction", lambda k: 2 * math.pi * k / 40),
        varies="reward",
        horizon=locomotion.HORIZON,
        teacher_features=heading,
    ),
    Family(
        name="ant-dir-uniform",
        env_id="ContextualAntDirUniform-v0",
        summary="An ant runs in a direction drawn from the whole circle.",
        simulation=Ant,
        parameters=(DIRECTION,),
        splits=gentle_splits(lambda rng: {"direction": float(rng.uniform(0, 2 * math.pi))}),
        varies="reward",
        horizon=locomotion.HORIZON,
        teacher_features=heading,
    ),
)
