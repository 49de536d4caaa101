"""dm_control's cheetah, with a target speed and a torso of varying length."""

import mujoco
import numpy as np

from contextual_envs.families import control_suite
from contextual_envs.parameters import Context, Parameter
from contextual_envs.task_family import Family

SPEED = Parameter("speed", "m/s", "target speed; negative is backwards", nonzero=True)
LENGTH = Parameter("length", "m", "half-length of the torso (stock: 0.5)", above=0)
SETTLING_STEPS = 200
IDLE_WHILE_SETTLING = mujoco.mjtDisableBit.mjDSBL_SENSOR.value | mujoco.mjtDisableBit.mjDSBL_ACTUATION.value


class Cheetah(control_suite.ControlSuiteSimulation):
    """dm_control's cheetah, paid for running at a target speed."""

    model_file = control_suite.MODELS / "cheetah.xml"
    observation_size = 17
    physics_steps = 1
    speed_sensor = "torso_subtreelinvel"

    control_reward = control_suite.ControlSuiteSimulation.move_reward

    @classmethod
    def prepare_spec(cls, spec: mujoco.MjSpec) -> None:
        # With at most two geoms to a body, this pruning costs more than it saves. The contacts are the same.
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value

    def draw_start(self, rng: np.random.Generator) -> None:
        # dm_control's first settling step takes its forces from the default pose, so ours does too.
        mujoco.mj_forward(self.model, self.data)
        limited = self.model.jnt_limited.astype(bool)
        self.qpos[limited] = rng.uniform(*self.model.jnt_range[limited].T)
        mujoco.mj_step2(self.model, self.data)
        flags = self.model.opt.disableflags
        self.model.opt.disableflags = flags | IDLE_WHILE_SETTLING
        mujoco.mj_step(self.model, self.data, SETTLING_STEPS - 1)
        self.model.opt.disableflags = flags
        self.data.time = 0

    def take_views(self) -> None:
        super().take_views()
        self._pose = self.qpos[1:]

    def observe(self, out: np.ndarray) -> None:
        out[:8] = self._pose
        out[8:] = self.qvel

    def restore(self, observation: np.ndarray) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.set_state(np.append(0.0, observation[:8]), observation[8:])

    def position(self) -> np.ndarray:
        return self.qpos[:1].copy()


class ResizableCheetah(Cheetah):
    @classmethod
    def edit_spec(cls, spec: mujoco.MjSpec, context: Context) -> None:
        # The model file rescales all masses to a total of 14 kg, whatever the length.
        length, torso = context["length"], spec.body("torso")
        geoms = {geom.name: geom for geom in torso.geoms}
        geoms["torso"].fromto = [-length, 0, 0, length, 0, 0]
        geoms["head"].pos = [length + 0.1, 0, 0.1]
        spec.body("bthigh").pos = [-length, 0, 0]
        spec.body("fthigh").pos = [length, 0, 0]


class CheetahBatch(control_suite.ControlSuiteBatch):
    serves = (Cheetah, ResizableCheetah)

    def take_views(self) -> None:
        self._observed = self.rows(lambda data: data.qpos[1:], lambda data: data.qvel)

    def observe(self, out: np.ndarray) -> None:
        out[:] = self._observed.read()


FAMILIES = (
    Family(
        name="cheetah-ls",
        env_id="ContextualCheetahLS-v0",
        summary="A cheetah of varying length runs at a target speed.",
        simulation=ResizableCheetah,
        parameters=(SPEED, LENGTH),
        splits=control_suite.length_speed_splits(
            speed=(3, 8), length=(0.4, 0.6), ood_corners=[((1, 2), (0.3, 0.35)), ((9, 10), (0.65, 0.7))]
        ),
        varies="both",
        horizon=control_suite.HORIZON,
    ),
    Family(
        name="cheetah-speed",
        env_id="ContextualCheetahSpeed-v0",
        summary="A cheetah runs forwards or backwards at a target speed.",
        simulation=Cheetah,
        parameters=(SPEED,),
        splits=control_suite.speed_splits(slow=2, fast=(6, 10), ood=(3, 5)),
        varies="reward",
        horizon=control_suite.HORIZON,
        teacher_features=control_suite.speed_and_sign,
    ),
)
