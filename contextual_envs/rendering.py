"""Pictures of MuJoCo models, and the window of `render_mode="human"`."""

import os
import warnings
from typing import Any

import mujoco
import numpy as np

from contextual_envs.errors import RenderingError

FRAME_SIZE = 480


class _Renderer(mujoco.Renderer):
    _mjr_context = None  # its destructor reads this even after a failed start, and would bury our error


class Camera:
    """An off-screen view of one model."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        visual = model.vis.global_
        visual.offwidth, visual.offheight = max(visual.offwidth, FRAME_SIZE), max(visual.offheight, FRAME_SIZE)
        try:
            with warnings.catch_warnings(action="ignore"):  # GLFW's own would bury the remedy below
                self._renderer = _Renderer(model, FRAME_SIZE, FRAME_SIZE)
        except Exception as error:  # each GL backend fails with its own types
            raise RenderingError(
                f"Cannot render: no OpenGL context (MUJOCO_GL={os.environ.get('MUJOCO_GL', 'unset')}; {error}). "
                "Without a display, start Python with MUJOCO_GL=egl "
                "(on Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri)."
            ) from error

    def picture(self, state: mujoco.MjData, view: str | int | mujoco.MjvCamera) -> np.ndarray:
        """The model posed as in `state`, which is left untouched."""
        self.data.qpos[:], self.data.mocap_pos[:] = state.qpos, state.mocap_pos
        mujoco.mj_forward(self.model, self.data)
        self._renderer.update_scene(self.data, view)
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
