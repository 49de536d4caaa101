"""A job that trains many runs on one device, while other processes score those that have ended."""

import time
import traceback
from collections.abc import Callable, Sequence

from cdcwm_agent.errors import TrainingDivergedError, UsageError
from cdcwm_agent.experiments.jobs import Job
from cdcwm_agent.experiments.local import Local, LocalSettings
from cdcwm_agent.runtime import devices, lanes
from cdcwm_agent.training.packs import trained_together
from cdcwm_agent.training.run import Run


def train_then_score(
    runs: Sequence[Callable[[], Run]], scorings: Sequence[Job], device: str, threads: int, at_once: int
) -> None:
    """Each run has a job that scores it, in whose log a failed training is written."""
    lanes.give_each_lane_a_queue()
    scorers = Local(LocalSettings(device="cpu"), wants_gpus=False)
    try:
        with devices.using("cpu", device, threads) as torch_device:
            for place, error in trained_together(runs, torch_device, at_once, between_turns=scorers.poll):
                (job := scorings[place]).log.parent.mkdir(parents=True, exist_ok=True)
                if error is None:
                    scorers.submit([job])
                    continue
                is_worded = isinstance(error, UsageError | TrainingDivergedError)
                with job.log.open("a", encoding="utf-8") as log:
                    log.writelines([f"error: {error}\n"] if is_worded else traceback.format_exception(error))
        while scorers.poll():
            time.sleep(scorers.poll_seconds)
    finally:
        scorers.close()
