"""All that a method's next update depends on: its weights, its optimisers and the random streams."""

import warnings
from typing import Any

import torch

from cdcwm_agent.methods.base import Method


def take(method: Method) -> dict[str, Any]:
    return {
        "hardware": _hardware(method),
        "method": method.state_dict(),
        "optimisers": [optimiser.memory for optimiser in method.optimisers()],
        "rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state(method.device) if method.device.type == "cuda" else None,
    }


def restore(method: Method, state: dict[str, Any]) -> None:
    if state["hardware"] != _hardware(method):
        warnings.warn(
            f"This run used {state['hardware']}, and now has {_hardware(method)}. Its weights may round otherwise.",
            stacklevel=2,
        )
    method.load_state_dict(state["method"])
    for optimiser, saved in zip(method.optimisers(), state["optimisers"], strict=True):
        optimiser.restore(saved)
    torch.set_rng_state(state["rng"])
    if method.device.type == "cuda" and state["cuda_rng"] is not None:
        torch.cuda.set_rng_state(state["cuda_rng"], method.device)


def _hardware(method: Method) -> str:
    return f"{method.device.type} with --threads {torch.get_num_threads()}"
