"""Gymnasium's hopper, with varying mass or with all of its dynamics randomised."""

import mujoco
import numpy as np

from contextual_envs.families import locomotion
from contextual_envs.parameters import Context, Parameter
from contextual_envs.task_family import Family


class Hopper(locomotion.UprightRunner):
    model_file = locomotion.MODELS / "hopper.xml"
    observation_size = 11

    def is_healthy(self) -> bool:
        _, height, angle, *joints = self.qpos.tolist()
        return height > 0.7 and abs(angle) < 0.2 and max(map(abs, joints + self.qvel.tolist())) < 100


class HeavyHopper(Hopper):
    @classmethod
    def edit_model(cls, model: mujoco.MjModel, context: Context) -> None:
        model.body_mass *= context["mass_scale"]
        model.body_inertia *= context["mass_scale"]


class RandomisedHopper(locomotion.RandomisedRunner, Hopper):
    pass


class HopperBatch(locomotion.UprightRunnerBatch):
    serves = (Hopper, HeavyHopper, RandomisedHopper)

    def is_healthy(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        largest = np.abs(np.concatenate([qpos[:, 3:], qvel], axis=1)).max(axis=1)
        return (qpos[:, 1] > 0.7) & (np.abs(qpos[:, 2]) < 0.2) & (largest < 100)


def telling_factors(context: Context) -> list[float]:
    """The logarithms of the few factors that decide the gait: masses, motors' damping and the foot's grip."""
    mass, damping, friction = (np.array(context[f"{key}_scale"]) for key in ("mass", "damping", "friction"))
    grip = max(friction[0] / 2, friction[12])  # a contact takes the larger of the floor's 1 and the foot's 2
    return np.log([*mass[1:], *damping[3:], grip]).tolist()


_parameters, _splits = RandomisedHopper.parameters_and_splits(bodies=5, joints=6, geoms=5)
FAMILIES = (
    Family(
        name="hopper-mass",
        env_id="ContextualHopperMass-v0",
        summary="A hopper of varying mass runs as fast as it can.",
        simulation=HeavyHopper,
        parameters=(Parameter("mass_scale", "factor", "on every body's mass and inertia", above=0),),
        splits=locomotion.scale_splits("mass_scale"),
        varies="dynamics",
        horizon=locomotion.HORIZON,
        teacher_features=locomotion.log_factors,
    ),
    Family(
        name="hopper-params",
        env_id="ContextualHopperParams-v0",
        summary="A hopper with random masses, inertias, damping and friction runs as fast as it can.",
        simulation=RandomisedHopper,
        parameters=_parameters,
        splits=_splits,
        varies="dynamics",
        horizon=locomotion.HORIZON,
        teacher_features=telling_factors,
    ),
)
