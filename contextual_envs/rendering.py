"""Pictures of MuJoCo models, and the window of `render_mode="human"`."""

import atexit
import os
import sys
import warnings
import weakref
from typing import Any

import mujoco
import numpy as np

from contextual_envs.errors import RenderingError
from contextual_envs.simulation import Framing

FREE_CAMERA = -1


class _Renderer(mujoco.Renderer):
    _mjr_context = None  # its destructor reads this even after a failed start, and would bury our error

    def close(self) -> None:
        # MuJoCo frees its buffers last, and so in whichever context is current: that of another environment.
        if self._mjr_context is not None and self._gl_context is not None:
            self._gl_context.make_current()
            self._mjr_context.free()
            self._mjr_context = None
        super().close()


_RENDERERS: weakref.WeakSet[_Renderer] = weakref.WeakSet()


def _close_renderers() -> None:
    for renderer in list(_RENDERERS):
        renderer.close()


def camera_names(model: mujoco.MjModel) -> dict[int, str]:
    return {FREE_CAMERA: "free"} | {index: model.camera(index).name for index in range(model.ncam)}


def opengl_advice() -> str:
    """What gives MuJoCo an OpenGL context on this system. Only Linux accepts `egl` and `osmesa`."""
    if sys.platform == "darwin":
        return "Start Python with MUJOCO_GL unset or MUJOCO_GL=cgl, which needs no display."
    if sys.platform == "win32":
        return "Start Python with MUJOCO_GL unset, in a desktop session whose graphics driver has OpenGL."
    if os.environ.get("MUJOCO_GL", "").lower() == "egl":
        return (
            "Install an EGL driver (on Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri), "
            "or start Python with MUJOCO_GL=osmesa (apt-get install libosmesa6)."
        )
    return (
        "Start Python with MUJOCO_GL=egl, which needs no display "
        "(on Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri)."
    )


class Camera:
    """An off-screen view of one model."""

    def __init__(self, model: mujoco.MjModel, framing: Framing = Framing()) -> None:  # noqa: B008  (frozen)
        self.model, self.data, self._chosen_view = model, mujoco.MjData(model), framing.camera
        visual = model.vis.global_
        visual.offwidth, visual.offheight = max(visual.offwidth, framing.width), max(visual.offheight, framing.height)
        try:
            with warnings.catch_warnings(action="ignore"):  # GLFW's own would bury the remedy below
                self._renderer = _Renderer(model, framing.height, framing.width)
        except Exception as error:  # each GL backend fails with its own types
            raise RenderingError(
                f"Cannot render: no OpenGL context (MUJOCO_GL={os.environ.get('MUJOCO_GL', 'unset')}; {error}). "
                + opengl_advice()
            ) from error
        # Exit handlers run last to first, and a renderer that outlives OpenGL's own handler prints a traceback.
        _RENDERERS.add(self._renderer)
        atexit.unregister(_close_renderers)
        atexit.register(_close_renderers)

    def picture(self, state: mujoco.MjData, view: str | int | mujoco.MjvCamera) -> np.ndarray:
        """The model posed as in `state`, which is left untouched. `view` holds unless the framing names a camera."""
        self.data.qpos[:], self.data.mocap_pos[:] = state.qpos, state.mocap_pos
        mujoco.mj_forward(self.model, self.data)
        self._renderer.update_scene(self.data, view if self._chosen_view is None else self._chosen_view)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()


class Window:
    """Shows frames at a steady rate. It opens on the first one."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._clock: Any = None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Window, (self._title,)

    def show(self, frame: np.ndarray, frames_per_second: int) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        screen = pygame.display.get_surface()
        if screen is None or self._clock is None:
            pygame.display.init()
            pygame.display.set_caption(self._title)
            screen = pygame.display.set_mode((frame.shape[1], frame.shape[0]))
            self._clock = pygame.time.Clock()
        screen.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        pygame.event.pump()
        self._clock.tick(frames_per_second)
        pygame.display.flip()

    def close(self) -> None:
        if self._clock is not None:
            import pygame

            pygame.display.quit()
            self._clock = None
