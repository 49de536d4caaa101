"""A film of an agent meeting one task under the few_shot protocol."""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import gymnasium
import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw

from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.environments import TaskEnvironments, recovered
from cdcwm_agent.evaluation.fidelity import check_tasks
from cdcwm_agent.evaluation.scoring import Scoring, trials
from cdcwm_agent.methods.base import Inference, Method

FRAMES_PER_SECOND = 25  # about; quicker environments have frames dropped


class Reel:
    """An MP4 file that plays at an environment's own speed, given a picture after every `stride` steps."""

    def __init__(self, file: Path, env: gymnasium.Env) -> None:
        rate = env.metadata.get("render_fps") or FRAMES_PER_SECOND
        self.stride = max(round(rate / FRAMES_PER_SECOND), 1)
        self._file, self._rate = file, rate / self.stride
        self._writer: Generator[None, bytes | None, None] | None = None

    def add(self, picture: Image.Image) -> None:
        if self._writer is None:
            self._writer = imageio_ffmpeg.write_frames(
                str(self._file), picture.size, fps=self._rate, macro_block_size=2, ffmpeg_log_level="error"
            )
            next(self._writer)
        self._writer.send(picture.tobytes())

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def captioned(picture: Image.Image, words: str) -> Image.Image:
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, picture.width, 28), fill="black")
    pen.text((8, 5), words, fill="white", font_size=16)
    return picture


class Filmed(gymnasium.Wrapper):
    """Writes captioned frames to a file as it steps."""

    def __init__(self, env: gymnasium.Env, file: Path, scoring: Scoring) -> None:
        super().__init__(env)
        self._reel, self._scoring = Reel(file, env), scoring
        self._episodes, self._steps, self._return = 0, 0, 0.0
        self.is_adapted = False

    def reset(self, **options: Any) -> Any:
        self._episodes, self._return = self._episodes + 1, 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._return += float(outcome[1])
        if self._steps % self._reel.stride == 0:
            self._write_frame()
        self._steps += 1
        return outcome

    def _write_frame(self) -> None:
        try:
            picture = Image.fromarray(np.ascontiguousarray(self.env.render()))
        except Exception as error:  # it runs the environment's own code, which may raise anything
            raise UsageError(
                f"The environment gives no pictures, so leave out --video or mend this: {error}"
            ) from error
        stage = "exploring" if self._steps >= self._scoring.random_steps else "random actions"
        stage = "adapted" if self.is_adapted else stage
        self._reel.add(captioned(picture, f"Episode {self._episodes}, {stage}. Return {self._return:,.1f}"))

    def close(self) -> None:
        self._reel.close()
        super().close()


def film(
    method: Method, benchmark: Benchmark, scoring: Scoring, inference: Inference, seed: int, task: int, folder: Path
) -> Path:
    """The context and one scored episode, in a task of the first split that `scoring` names."""
    split = (*scoring.splits_of(benchmark), "train")[0]
    datasets = benchmark.tasks(split)
    if not 0 <= task < len(datasets):
        raise UsageError(f"The split {split} has no task {task}. Give --video-task from 0 to {len(datasets) - 1}.")
    check_tasks([datasets[task]], benchmark.spaces)
    file = folder / f"video{inference.suffix}-{split}-task{task:02}.mp4"
    draft = file.with_name(f".{file.name}")
    env = Filmed(recovered(datasets[task], benchmark.spaces, render_mode="rgb_array"), draft, scoring)
    tasks = TaskEnvironments([datasets[task]], benchmark.spaces, method.problem.horizon, [env])
    with contextlib.closing(tasks), trials(method, inference, tasks, seed, split) as new_trial:
        trial = new_trial()
        trial.gather(scoring.budget)
        env.is_adapted = True
        trial.score_frozen(1)
    return draft.replace(file)
