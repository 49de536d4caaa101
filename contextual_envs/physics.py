"""Simulations on a MuJoCo model that the context edits."""

import functools
import inspect
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import mujoco
import numpy as np

from contextual_envs import model_edits
from contextual_envs.errors import DivergedError, UsageError
from contextual_envs.model_edits import Field, fields, read, write
from contextual_envs.parameters import Context
from contextual_envs.rendering import Camera, camera_names
from contextual_envs.simulation import Simulation


class MujocoSimulation(Simulation):
    """Subclasses name a model file and say, in `edit_spec` or `edit_model`, what a context does to it.

    Every context is compiled afresh, so nothing derived goes stale. The result is copied into `model`, which
    like `data` stays the same object for the simulation's life.
    """

    model_file: ClassVar[Path]
    camera: ClassVar[str | int] = 0

    def __init__(self) -> None:
        self.model = _unedited(type(self)).__copy__()
        self.data = mujoco.MjData(self.model)
        self.action_size = self.model.nu
        self._edited: dict[Field, Any] = {}
        self._camera: Camera | None = None
        self.take_views()

    @classmethod
    def prepare_spec(cls, spec: mujoco.MjSpec) -> None:
        """Changes to the model file that hold for every task."""

    @classmethod
    def edit_spec(cls, spec: mujoco.MjSpec, context: Context) -> None:
        """Apply a context before compilation. It may change numbers, but not add or remove parts."""

    @classmethod
    def edit_model(cls, model: mujoco.MjModel, context: Context) -> None:
        """Apply a context after compilation. Derived constants are recomputed afterwards.

        Masses, inertias, friction, damping, gains and the like may change. What only the compiler can apply in
        full, such as a colliding geom's size or a centre of mass, is refused: change it in `edit_spec`.
        """

    @abstractmethod
    def draw_start(self, rng: np.random.Generator) -> None:
        """Write a start state into `data`, which has just been cleared."""

    def take_views(self) -> None:
        """Keep arrays of `data` that a step needs: looking one up costs as much as a reward does."""
        self.qpos, self.qvel, self.ctrl = self.data.qpos, self.data.qvel, self.data.ctrl
        self._instabilities = instability_counters(self.data)

    def set_context(self, context: Context) -> None:
        frozen = tuple((key, tuple(value) if type(value) is list else value) for key, value in context.items())
        edited = _edited_fields(type(self), frozen)
        unedited = _unedited(type(self))
        for field in self._edited.keys() - edited.keys():
            write(self.model, field, read(unedited, field))
        for field, value in edited.items():
            write(self.model, field, value)
        if edited or self._edited:
            self.close()  # the camera holds a model of the last task
        self._edited = edited
        super().set_context(context)

    def switch_context(self, context: Context) -> None:
        """`data` is left alone, since `mj_step` begins by computing all that follows from the model."""
        self.set_context(context)

    def reset(self, rng: np.random.Generator) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.draw_start(rng)
        mujoco.mj_forward(self.model, self.data)
        self.check_stability()

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        if np.shape(qpos) != self.qpos.shape or np.shape(qvel) != self.qvel.shape:
            raise UsageError(
                f"The state has shapes {np.shape(qpos)} and {np.shape(qvel)}. "
                f"Give qpos {self.qpos.shape} and qvel {self.qvel.shape}."
            )
        self.qpos[:], self.qvel[:] = qpos, qvel
        mujoco.mj_forward(self.model, self.data)

    def check_stability(self) -> None:
        refuse_instability(self._instabilities, self.context)

    def camera_names(self) -> dict[int, str]:
        return camera_names(self.model)

    def render(self) -> np.ndarray:
        self._camera = self._camera or Camera(_compiled(type(self), self.context, textured=True), self.framing)
        return self._camera.picture(self.data, self.camera)

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
            self._camera = None

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if not isinstance(value, memoryview)}
        return state | {"_camera": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.take_views()


def instability_counters(data: mujoco.MjData) -> np.ndarray:
    """A live view. MuJoCo answers a blow-up by restarting from its default pose, and only these tell."""
    return data.warning.number[mujoco.mjtWarning.mjWARN_BADQPOS : mujoco.mjtWarning.mjWARN_BADQACC + 1]


def refuse_instability(counters: np.ndarray, context: Context) -> None:
    if counters.tolist() != [0, 0, 0]:
        raise DivergedError(
            f"The simulation diverged (NaN or huge values) in the context {context}. "
            "Reset it, with a less extreme context or state."
        )


def _compiled(robot: type[MujocoSimulation], context: Context | None, textured: bool = False) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(robot.model_file))
    if not textured:
        for texture in spec.textures:  # otherwise nearly all of a model's memory and compile time
            if not texture.file:
                texture.width = texture.height = 2
    robot.prepare_spec(spec)
    if context is None:
        return _model_of(spec)
    robot.edit_spec(spec, context)
    try:
        model = _model_of(spec)
    except ValueError as error:
        reason = " ".join(str(error).split())
        raise UsageError(f"MuJoCo rejects the context {context} ({reason}). Give less extreme values.") from error
    if _overrides(robot, "edit_model"):
        model_edits.apply(model, lambda model: robot.edit_model(model, context), f"{robot.__name__}.edit_model")
    return model


def _model_of(spec: mujoco.MjSpec) -> mujoco.MjModel:
    # MuJoCo 4 warns against the compiler's own way to set a total mass, which dm_control's cheetah uses.
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        model_edits.refresh_constants(model)
    return model


def _overrides(robot: type[MujocoSimulation], hook: str) -> bool:
    return inspect.getattr_static(robot, hook) is not inspect.getattr_static(MujocoSimulation, hook)


@functools.cache
def _unedited(robot: type[MujocoSimulation]) -> mujoco.MjModel:
    return _compiled(robot, None)


@functools.lru_cache(maxsize=1024)
def _edited_fields(robot: type[MujocoSimulation], frozen: tuple[tuple[str, Any], ...]) -> dict[Field, Any]:
    """The fields in which this context's model differs from the unedited one."""
    if not (_overrides(robot, "edit_spec") or _overrides(robot, "edit_model")):
        return {}
    context = {key: list(value) if type(value) is tuple else value for key, value in frozen}
    unedited, edited = _unedited(robot), {}
    for field, value in fields(_compiled(robot, context)):
        original = read(unedited, field)
        if np.array_equal(value, original):
            continue
        is_size = field[0] == "" and np.ndim(value) == 0
        if is_size or np.shape(value) != np.shape(original):
            raise UsageError(
                f"The context {context} changes the model's structure ({field[1]}). "
                "Add or remove parts in `prepare_spec`, and change only numbers per task. If a number switches a "
                "feature on, as a gravcomp or an off-centre mass does, give it such a value in `prepare_spec` too."
            )
        edited[field] = np.copy(value) if np.ndim(value) else value
    return edited
