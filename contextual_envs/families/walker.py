"""dm_control's planar walker, with a target speed and a torso of varying length."""

from collections.abc import Callable

import mujoco
import numpy as np

from contextual_envs.families import control_suite
from contextual_envs.parameters import Context, Parameter
from contextual_envs.task_family import Family

SPEED = Parameter("speed", "m/s", "target speed; negative is backwards", nonzero=True)
LENGTH = Parameter("length", "m", "half-length of the torso (stock: 0.3)", above=0)
STAND_HEIGHT = 1.2  # m


class Walker(control_suite.ControlSuiteSimulation):
    model_file = control_suite.MODELS / "walker.xml"
    observation_size = 24
    physics_steps = 10
    speed_sensor = "torso_subtreelinvel"

    def draw_start(self, rng: np.random.Generator) -> None:
        self.randomise_joints(rng)

    def take_views(self) -> None:
        super().take_views()
        torso = self.data.body("torso")
        self._torso_position, self._torso_rotation = memoryview(torso.xpos), memoryview(torso.xmat)
        self._orientations = self.data.xmat[1:, 0:3:2]  # the xx and xz entries of each body's rotation

    def control_reward(self) -> float:
        # A Gaussian in the missing height that is 0.1 at half the standing height.
        shortfall = max(STAND_HEIGHT - self._torso_position[2], 0.0) / (STAND_HEIGHT / 2)
        standing = 0.1 ** (shortfall * shortfall)
        upright = (1 + self._torso_rotation[8]) / 2
        return (3 * standing + upright) / 4 * (5 * self.move_reward() + 1) / 6

    def hint(self) -> float:
        # Crawling at full speed pays more than standing still, so an unaided teacher never gets up.
        return min(self._torso_position[2] / STAND_HEIGHT, 1.0) ** 2 * (3 + self._torso_rotation[8]) / 4

    def observe(self, out: np.ndarray) -> None:
        out[:14] = self._orientations.ravel()
        out[14] = self._torso_position[2]
        out[15:] = self.qvel

    def position(self) -> np.ndarray:
        return np.array([self._torso_position[0]])


class ResizableWalker(Walker):
    @classmethod
    def edit_spec(cls, spec: mujoco.MjSpec, context: Context) -> None:
        # The legs stay attached where they were.
        spec.body("torso").geoms[0].size[1] = context["length"]


class WalkerBatch(control_suite.ControlSuiteBatch):
    serves = (Walker, ResizableWalker)

    def take_views(self) -> None:
        self._height = self.rows(lambda data: data.body("torso").xpos[2:])
        self._rotations = self.rows(lambda data: data.xmat[1:])

    def gauges(self) -> list[Callable[[mujoco.MjData], np.ndarray]]:
        return [*super().gauges(), lambda data: data.body("torso").xpos[2:], lambda data: data.body("torso").xmat[8:]]

    def control_reward(self, gauges: np.ndarray) -> np.ndarray:
        shortfall = np.maximum(STAND_HEIGHT - gauges[..., 1], 0.0) / (STAND_HEIGHT / 2)
        standing = np.array([[0.1**square for square in row] for row in (shortfall * shortfall).tolist()])
        upright = (1 + gauges[..., 2]) / 2
        return (3 * standing + upright) / 4 * (5 * super().control_reward(gauges) + 1) / 6

    def observe(self, out: np.ndarray) -> None:
        out[:, :14] = self._rotations.read().reshape(len(out), -1, 9)[..., 0:3:2].reshape(len(out), -1)
        out[:, 14:15], out[:, 15:] = self._height.read(), self.qvel.read()


FAMILIES = (
    Family(
        name="walker-ls",
        env_id="ContextualWalkerLS-v0",
        summary="A walker of varying length gets up and runs at a target speed.",
        simulation=ResizableWalker,
        parameters=(SPEED, LENGTH),
        splits=control_suite.length_speed_splits(
            speed=(2, 4.5), length=(0.2, 0.4), ood_corners=[((1, 1.5), (0.1, 0.15)), ((5, 5.5), (0.45, 0.5))]
        ),
        varies="both",
        horizon=control_suite.HORIZON,
    ),
    Family(
        name="walker-speed",
        env_id="ContextualWalkerSpeed-v0",
        summary="A walker gets up and runs forwards or backwards at a target speed.",
        simulation=Walker,
        parameters=(SPEED,),
        splits=control_suite.speed_splits(slow=1, fast=(3, 5), ood=(1.5, 2.5)),
        varies="reward",
        horizon=control_suite.HORIZON,
        teacher_features=control_suite.speed_and_sign,
    ),
)
