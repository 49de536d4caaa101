"""A family of your own: dm_control's cheetah under varying gravity."""

import mujoco

from contextual_envs import Context, Family, Parameter, Split, boxes, grid, linspace, register, standard_splits
from contextual_envs.families.cheetah import Cheetah


class GravityCheetah(Cheetah):
    @classmethod
    def edit_spec(cls, spec: mujoco.MjSpec, context: Context) -> None:
        spec.option.gravity = [0, 0, -context["gravity"]]

    def control_reward(self) -> float:
        return min(max(self.qvel[0] / 10, 0.0), 1.0)


register(
    Family(
        name="cheetah-gravity",
        env_id="ContextualCheetahGravity-v0",
        module=__name__,
        summary="A cheetah runs as fast as it can under varying gravity.",
        simulation=GravityCheetah,
        parameters=[Parameter("gravity", "m/s²", "downward acceleration", above=0)],
        splits=standard_splits(
            in_range=Split(grid(gravity=linspace(6, 14, 30)), boxes({"gravity": (6, 14)})),
            ood=Split(grid(gravity=linspace(2, 4, 5)), boxes({"gravity": (2, 4)})),
        ),
        varies="dynamics",
        horizon=500,
    )
)
