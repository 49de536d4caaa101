"""Choosing a device and a number of threads."""

import contextlib
from collections.abc import Iterator

import torch

from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Method

MOST_THREADS = 1024


@contextlib.contextmanager
def using(preset: str, device: str | torch.device | None, threads: int | None) -> Iterator[torch.device]:
    """`set_up` and `ordinary_torch` for a while. The caller gets its threads and its random stream back."""
    before = torch.get_num_threads()
    try:
        chosen = set_up(preset, device, threads)
        gpus = [chosen] if chosen.type == "cuda" else []
        with ordinary_torch(), torch.random.fork_rng(devices=gpus), torch.cuda.device(chosen if gpus else -1):
            yield chosen
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def ordinary_torch() -> Iterator[None]:
    """Methods assume float32, working gradients and new tensors on the CPU, whatever the calling program has chosen."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), contextlib.ExitStack() as undoing:  # which also turns gradients on
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                undoing.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":
                undoing.enter_context(torch.device("cpu"))
            yield
    finally:
        torch.set_default_dtype(before)


def set_up(preset: str, device: str | torch.device | None, threads: int | None) -> torch.device:
    """The `paper` preset takes CUDA and all cores where it can; the others are too small to gain from either."""
    if threads is not None and not 1 <= threads <= MOST_THREADS:
        raise UsageError(f"--threads is {threads}. Give 1 to {MOST_THREADS}.")
    is_large = preset.partition("-")[0] == "paper"
    if threads or not is_large:
        torch.set_num_threads(threads or 1)
    return checked_device(device or ("cuda" if is_large and torch.cuda.is_available() else "cpu"))


def accelerated(method: Method) -> Method:
    """With the CPU's kernels, if it was built for `fast` arithmetic."""
    if not method.architecture.fast:
        return method
    from cdcwm_agent.runtime import cpu  # Numba takes long to import

    return cpu.accelerated(method)


def checked_device(name: str | torch.device) -> torch.device:
    gpus = torch.cuda.device_count()
    valid = ["cpu", "cuda", *(f"cuda:{index}" for index in range(gpus))] if gpus else ["cpu"]
    if str(name) not in valid:
        raise UsageError(
            f"The device {str(name)!r} is not available to torch {torch.__version__}. Choose from: {', '.join(valid)}."
        )
    return torch.device(name)
