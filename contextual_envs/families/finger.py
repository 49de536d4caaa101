"""dm_control's finger, spinning a body at a target speed with a last link of varying length."""

import math

import mujoco
import numpy as np

from contextual_envs.errors import UsageError
from contextual_envs.families import control_suite
from contextual_envs.parameters import Context, Parameter
from contextual_envs.task_family import Family

SPEED = Parameter("speed", "rad/s", "target speed of the spinner's hinge, with its sign", nonzero=True)
# At 0.07 the spinner's caps shrink to nothing.
LENGTH = Parameter("length", "m", "length of the last link; the spinner grows with it (stock: 0.16)", above=0.07)
START_ATTEMPTS = 1000
TOP_SPEED = 15.0  # rad/s


class Finger(control_suite.ControlSuiteSimulation):
    model_file = control_suite.MODELS / "finger.xml"
    observation_size = 9
    physics_steps = 2
    speed_sensor = "hinge_velocity"

    control_reward = control_suite.ControlSuiteSimulation.move_reward

    @classmethod
    def prepare_spec(cls, spec: mujoco.MjSpec) -> None:
        # What dm_control's finger-spin does at every reset.
        hinge = spec.body("spinner").joints[0]
        hinge.damping = [0.03, 0, 0] if np.ndim(hinge.damping) else 0.03  # a polynomial in newer MuJoCo
        for site in spec.sites:
            if site.name in ("target", "tip"):
                site.rgba[3] = 0

    def draw_start(self, rng: np.random.Generator) -> None:
        for _ in range(START_ATTEMPTS):
            self.randomise_joints(rng)
            mujoco.mj_forward(self.model, self.data)
            if self.data.ncon == 0:
                return
        raise UsageError(f"Every start pose collides in the context {self.context}. Give a shorter length.")

    def take_views(self) -> None:
        super().take_views()
        self._tip, self._spinner, self._touch_top, self._touch_bottom = (
            memoryview(self.data.sensor(name).data) for name in ("tip", "spinner", "touchtop", "touchbottom")
        )

    def observe(self, out: np.ndarray) -> None:
        out[:2] = self.qpos[:2]
        out[2], out[3] = self._tip[0] - self._spinner[0], self._tip[2] - self._spinner[2]
        out[4:7] = self.qvel
        out[7], out[8] = math.log1p(self._touch_top[0]), math.log1p(self._touch_bottom[0])

    def hint(self) -> float:
        # Slow targets never ask for the fastest stroke; this lets them practise it too.
        return math.copysign(1.0, self.context["speed"]) * self._measured_speed[0] / TOP_SPEED

    def position(self) -> np.ndarray:
        return self.qpos[2:].copy()


class ResizableFinger(Finger):
    @classmethod
    def edit_spec(cls, spec: mujoco.MjSpec, context: Context) -> None:
        length, geoms = context["length"], {geom.name: geom for geom in spec.geoms}
        geoms["distal"].fromto = [0, 0, 0, 0, 0, -length]
        geoms["fingertip"].fromto = [0, 0, -(length - 0.03), 0, 0, -(length + 0.001)]
        geoms["cap1"].size[1] = geoms["cap2"].size[1] = length - 0.07
        spec.body("spinner").pos = [length + 0.04, 0, 0.4]


class FingerBatch(control_suite.ControlSuiteBatch):
    serves = (Finger, ResizableFinger)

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


FAMILIES = (
    Family(
        name="finger-ls",
        env_id="ContextualFingerLS-v0",
        summary="A finger of varying length spins a body at a target speed.",
        simulation=ResizableFinger,
        parameters=(SPEED, LENGTH),
        splits=control_suite.length_speed_splits(
            speed=(5, 10), length=(0.15, 0.25), ood_corners=[((3, 4), (0.1, 0.125)), ((11, 12), (0.275, 0.3))]
        ),
        varies="both",
        horizon=control_suite.HORIZON,
    ),
    Family(
        name="finger-speed",
        env_id="ContextualFingerSpeed-v0",
        summary="A finger spins a body either way at a target speed.",
        simulation=Finger,
        parameters=(SPEED,),
        splits=control_suite.speed_splits(slow=3, fast=(9, 15), ood=(4, 8)),
        varies="reward",
        horizon=control_suite.HORIZON,
        teacher_features=control_suite.speed_and_sign,
    ),
)
