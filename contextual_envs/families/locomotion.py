"""What the families on Gymnasium's v5 models share: stepping, start states and task lists."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import gymnasium
import mujoco
import numpy as np

from contextual_envs.parameters import Context, Parameter, flattened
from contextual_envs.physics import MujocoSimulation
from contextual_envs.physics_batch import MujocoBatch
from contextual_envs.splits import Split, forty_task_splits, gentle_splits

MODELS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
HORIZON = 200


class LocomotionSimulation(MujocoSimulation):
    frame_skip: ClassVar[int]
    camera = "track"

    def __init__(self) -> None:
        super().__init__()
        self.step_seconds = self.frame_skip * self.model.opt.timestep

    def advance(self, action: np.ndarray) -> float:
        """Hold the action for one step; return ‖action‖²."""
        self.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, self.frame_skip)
        self.check_stability()
        return float(self.ctrl @ self.ctrl)

    def draw_start(self, rng: np.random.Generator) -> None:
        self.qpos += rng.uniform(-0.1, 0.1, self.model.nq)
        self.qvel += 0.1 * rng.standard_normal(self.model.nv)

    def position(self) -> np.ndarray:
        return self.qpos[:1].copy()


class UprightRunner(LocomotionSimulation):
    """The hopper and the walker: paid for speed and for every step, until they fall."""

    frame_skip = 4

    @abstractmethod
    def is_healthy(self) -> bool: ...

    def draw_start(self, rng: np.random.Generator) -> None:
        self.qpos += rng.uniform(-0.005, 0.005, self.model.nq)
        self.qvel += rng.uniform(-0.005, 0.005, self.model.nv)

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        before = self.qpos.item(0)
        effort = self.advance(action)
        speed = (self.qpos.item(0) - before) / self.step_seconds
        return speed + 1 - 1e-3 * effort, not self.is_healthy()

    def hint(self) -> float:
        # Paying more for every step alive keeps a teacher from settling on one dive forwards.
        return 1.0

    def observe(self, out: np.ndarray) -> None:
        pose_size = len(self.qpos) - 1
        out[:pose_size] = self.qpos[1:]
        out[pose_size:] = np.maximum(np.minimum(self.qvel, 10.0), -10.0)

    def restore(self, observation: np.ndarray) -> None:
        # Exact unless the observation clipped a velocity.
        pose_size = len(self.qpos) - 1
        mujoco.mj_resetData(self.model, self.data)
        self.set_state(np.append(0.0, observation[:pose_size]), observation[pose_size:])


class LocomotionBatch(MujocoBatch):
    def run_physics(self, copies: Sequence[int], contact_forces: bool = False) -> np.ndarray:
        """Hold the controls for one step; return each copy's ‖action‖²."""
        physics, frame_skip = self.physics, self.robot.frame_skip

        def work(indices: Iterator[int]) -> None:
            for index in indices:
                model, data = physics[index]
                mujoco.mj_step(model, data, frame_skip)
                if contact_forces:
                    mujoco.mj_rnePostConstraint(model, data)

        self.share(work, copies)
        controls = self.ctrl.read()
        return np.vecdot(controls, controls)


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


def scale_splits(name: str) -> dict[str, Split]:
    """Factors 1.5^u, with u evenly spaced over [−2, 2]."""
    return forty_task_splits(name, lambda k: 1.5 ** (-2 + 4 * k / 39))


def log_factors(context: Context) -> list[float]:
    return [math.log(factor) for factor in flattened(context)]


class RandomisedRunner(UprightRunner):
    """GENTLE's robots: a coarser timestep, and a factor for every entry of four of the model's arrays."""

    # Context key: the array that it scales, and the base b of its factors b^u, with u uniform on [−3, 3].
    SCALED: ClassVar = {
        "mass_scale": ("body_mass", 1.5),
        "inertia_scale": ("body_inertia", 1.5),
        "damping_scale": ("dof_damping", 1.3),
        "friction_scale": ("geom_friction", 1.5),
    }

    @classmethod
    def prepare_spec(cls, spec: mujoco.MjSpec) -> None:
        spec.option.timestep = 0.004

    @classmethod
    def edit_model(cls, model: mujoco.MjModel, context: Context) -> None:
        # After compilation, because the compiler rejects inertias whose axes were scaled independently.
        for key, (field, _) in cls.SCALED.items():
            array = getattr(model, field)
            array *= np.reshape(context[key], array.shape)

    @classmethod
    def parameters_and_splits(cls, bodies: int, joints: int, geoms: int) -> tuple[list[Parameter], dict[str, Split]]:
        """The counts include the world body and the floor, as GENTLE's draws do."""
        sizes = dict(zip(cls.SCALED, (bodies, 3 * bodies, joints, 3 * geoms), strict=True))
        parameters = [
            Parameter(key, "factors", f"on each entry of the model's {field}", above=0, size=sizes[key])
            for key, (field, _) in cls.SCALED.items()
        ]
        return parameters, gentle_splits(
            lambda rng: {
                key: (base ** rng.uniform(-3, 3, sizes[key])).tolist() for key, (_, base) in cls.SCALED.items()
            }
        )
