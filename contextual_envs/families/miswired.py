"""dm_control's cheetah, with the wires of its back and front legs mixed up."""

import functools
import math

import numpy as np

from contextual_envs.families import cheetah
from contextual_envs.parameters import Context, Parameter
from contextual_envs.splits import forty_task_splits
from contextual_envs.task_family import Family

TARGET_SPEED = 6.0  # m/s


@functools.lru_cache(maxsize=1024)
def wiring(angle: float) -> np.ndarray:
    """From an action to the motors' controls. It turns each pair of a back and a front motor by the angle."""
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.kron([[cosine, -sine], [sine, cosine]], np.eye(3))


class MiswiredCheetah(cheetah.Cheetah):
    def control_reward(self) -> float:
        return min(max(self._measured_speed[0] / TARGET_SPEED, 0.0), 1.0)

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        return super().step(wiring(self.context["angle"]) @ action)  # MuJoCo holds each control within ±1

    def hint(self) -> float:
        # The reward is flat while the cheetah stands or goes backwards.
        return min(self._measured_speed[0] / TARGET_SPEED, 1.0)


def _corner_features(context: Context) -> list[float]:
    """With the wiring undone, only how much of the motors' range is within reach differs, by quarter turns."""
    return [math.cos(4 * context["angle"])]


FAMILIES = (
    Family(
        name="cheetah-miswired",
        env_id="ContextualCheetahMiswired-v0",
        summary="A cheetah runs although the commands for its back and front legs are mixed.",
        simulation=MiswiredCheetah,
        parameters=(Parameter("angle", "rad", "0 is the true wiring, ±π/2 swaps the legs, and ±π reverses them"),),
        splits=forty_task_splits("angle", lambda k: 2 * math.pi * (k - 19.5) / 40),
        varies="dynamics",
        horizon=250,
        teacher_features=_corner_features,
        teacher_wiring=lambda context: wiring(context["angle"]).T,
        mixed_episodes=400,
    ),
)
