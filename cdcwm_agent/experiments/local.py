"""Running jobs on this machine, sharing out its cores and GPUs."""

import multiprocessing
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Annotated, Literal

import joblib
import threadpoolctl
import torch

from cdcwm_agent.errors import UsageError
from cdcwm_agent.experiments.jobs import Job, State
from cdcwm_agent.runtime.devices import MOST_THREADS
from cdcwm_agent.runtime.lanes import MOST_LANES
from cdcwm_agent.settings import Range, Settings
from contextual_envs.plumbing import exits, room

JOB_BYTES = 1_200_000_000  # about a `cpu` run on a built-in benchmark


@dataclass(frozen=True)
class LocalSettings(Settings):
    workers: Annotated[int, Range("a whole number from 0", 0, MOST_THREADS)] = 0
    """Jobs at a time on this machine. 0 is one per GPU in use, or else as many as the cores and memory hold."""
    threads: Annotated[int, Range("a whole number from 1", 1, MOST_THREADS)] = 1
    """Per job."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes GPUs for the paper preset and for collecting, and on Slurm whenever they are asked for."""
    runs_per_gpu: Annotated[int, Range("a whole number from 1", 1, MOST_LANES)] = 16
    """How many runs one job trains at once on a GPU, unless they have the paper preset."""


class Local:
    poll_seconds = 0.2

    def __init__(self, settings: LocalSettings, wants_gpus: bool) -> None:
        count = (
            torch.cuda.device_count() if settings.device == "cuda" or (settings.device == "auto" and wants_gpus) else 0
        )
        if settings.device == "cuda" and not count:
            raise UsageError(f'device is "cuda", but torch {torch.__version__} finds no GPU. Give "cpu".')
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = (visible.split(",") if visible else list(map(str, range(count))))[:count]
        workers = settings.workers or count or room.workers_that_fit(joblib.cpu_count() // settings.threads, JOB_BYTES)
        self.device, self.workers, self._threads = "cuda" if gpus else "cpu", workers, settings.threads
        self._free_slots = [gpus[slot % count] if gpus else None for slot in range(workers)]
        self._waiting: deque[Job] = deque()
        self._running: dict[str, tuple[BaseProcess, str | None]] = {}

    def submit(self, jobs: Sequence[Job]) -> None:
        self._waiting += jobs

    def poll(self) -> dict[str, State]:
        for name, (process, gpu) in list(self._running.items()):
            if not process.is_alive():
                del self._running[name]
                self._free_slots.append(gpu)
        while self._waiting and self._free_slots:
            job, gpu = self._waiting.popleft(), self._free_slots.pop(0)
            arguments = job, gpu, self._threads, os.getpid()
            process = multiprocessing.get_context("spawn").Process(target=_work, args=arguments)
            with exits.starting_workers():
                process.start()
            self._running[job.name] = process, gpu
        names = [*self._running, *(job.name for job in self._waiting)]
        return {name: "running" if name in self._running else "waiting" for name in names}

    def close(self) -> None:
        for process, _ in self._running.values():
            process.kill()  # every file is replaced whole, so no moment is a bad one
            process.join()


def _work(job: Job, gpu: str | None, threads: int, sweep: int) -> None:
    exits.end_with(sweep)
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    with threadpoolctl.threadpool_limits(threads):
        job()
