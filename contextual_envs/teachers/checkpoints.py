"""The versioned checkpoints of a teacher or a collector, and stopping before a NaN reaches them."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from contextual_envs.errors import DivergedError
from contextual_envs.plumbing.checkpoints import Checkpoints
from contextual_envs.plumbing.errors import newer_format

FORMAT_VERSION = 1


def save_progress(checkpoints: Checkpoints, model: nn.Module, optimiser: torch.optim.Optimizer, **more: Any) -> None:
    save_state(checkpoints, model.state_dict(), optimiser.state_dict(), **more)


def save_state(checkpoints: Checkpoints, model: dict[str, Tensor], optimiser: dict[str, Any], **more: Any) -> None:
    refuse_divergence(**{name: values.abs().max() for name, values in model.items()})
    checkpoints.save({"format_version": FORMAT_VERSION, "model": model, "optimiser": optimiser} | more)


def load_progress(checkpoints: Checkpoints) -> dict[str, Any] | None:
    saved = checkpoints.load()
    if saved and (found := saved["format_version"]) > FORMAT_VERSION:
        raise newer_format(checkpoints.latest, "checkpoint", found, FORMAT_VERSION)
    return saved


def refuse_divergence(**terms: Tensor) -> None:
    if failed := [name for name, value in terms.items() if not math.isfinite(value.item())]:
        raise DivergedError(
            f"{', '.join(failed[:3])} stopped being finite. The last good checkpoint is kept. Try lower learning rates."
        )
