"""Choosing a device and a number of threads."""

import torch

from cdcwm_agent.errors import UsageError

MOST_THREADS = 1024


def set_up(preset: str, device: str | None, threads: int | None) -> torch.device:
    """The `paper` preset takes CUDA and all cores where it can; the others are too small to gain from either."""
    if threads is not None and not 1 <= threads <= MOST_THREADS:
        raise UsageError(f"--threads is {threads}. Give 1 to {MOST_THREADS}.")
    if threads or preset != "paper":
        torch.set_num_threads(threads or 1)
    return checked_device(device or ("cuda" if preset == "paper" and torch.cuda.is_available() else "cpu"))


def checked_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count()
    valid = ["cpu"] + ["cuda"] * bool(gpus) + [f"cuda:{index}" for index in range(gpus)]
    if name not in valid:
        raise UsageError(
            f"The device {name!r} is not available to torch {torch.__version__}. Choose from: {', '.join(valid)}."
        )
    return torch.device(name)
