"""Gymnasium's walker, with varying friction or with all of its dynamics randomised."""

import mujoco
import numpy as np

from contextual_envs.families import locomotion
from contextual_envs.parameters import Context, Parameter
from contextual_envs.task_family import Family


class Walker2d(locomotion.UprightRunner):
    model_file = locomotion.MODELS / "walker2d_v5.xml"
    observation_size = 17

    def is_healthy(self) -> bool:
        return 0.8 < self.qpos.item(1) < 2 and abs(self.qpos.item(2)) < 1


class SlipperyWalker2d(Walker2d):
    @classmethod
    def edit_model(cls, model: mujoco.MjModel, context: Context) -> None:
        model.geom_friction *= context["friction_scale"]


class RandomisedWalker2d(locomotion.RandomisedRunner, Walker2d):
    pass


class Walker2dBatch(locomotion.UprightRunnerBatch):
    serves = (Walker2d, SlipperyWalker2d, RandomisedWalker2d)

    def is_healthy(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        return (qpos[:, 1] > 0.8) & (qpos[:, 1] < 2) & (np.abs(qpos[:, 2]) < 1)


_parameters, _splits = RandomisedWalker2d.parameters_and_splits(bodies=8, joints=9, geoms=8)
FAMILIES = (
    Family(
        name="walker-friction",
        env_id="ContextualWalkerFriction-v0",
        summary="A walker with varying friction runs as fast as it can.",
        simulation=SlipperyWalker2d,
        parameters=(Parameter("friction_scale", "factor", "on every geom's three friction entries", above=0),),
        splits=locomotion.scale_splits("friction_scale"),
        varies="dynamics",
        horizon=locomotion.HORIZON,
        teacher_features=locomotion.log_factors,
    ),
    Family(
        name="walker-params",
        env_id="ContextualWalkerParams-v0",
        summary="A walker with random masses, inertias, damping and friction runs as fast as it can.",
        simulation=RandomisedWalker2d,
        parameters=_parameters,
        splits=_splits,
        varies="dynamics",
        horizon=locomotion.HORIZON,
        teacher_features=locomotion.log_factors,
    ),
)
