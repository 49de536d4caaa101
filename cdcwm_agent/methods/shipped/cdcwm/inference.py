"""C-DCWM's settings at test time."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.settings import Count, CountOrZero, Rate


@dataclass(frozen=True)
class WorldModelInference(Inference):
    in_suffix: ClassVar = ("model_fit", "planner")

    model_fit: bool = False
    """Infer z by how well the world model predicts the context. Our addition; reported as METHOD-fit."""
    planner: Literal["policy", "mppi"] = "policy"
    """Whether the policy acts, or MPPI plans each action in the world model."""
    plan_horizon: Count = 3
    """How many steps a plan has."""
    terminal_value: bool = False
    """End each plan with the learner's value."""
    plan_samples: Count = 512
    """How many plans are tried in each iteration."""
    plan_iterations: Count = 6
    """How often the plans are refined before acting."""
    plan_elites: Count = 64
    """How many of the best plans, the elites, shape the next iteration."""
    plan_policy_samples: CountOrZero = 24
    """How many of the tried plans come from the policy."""
    plan_sharpness: Rate = 0.5
    """Elites are weighted by exp(this × (value − best))."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.plan_elites, self.plan_policy_samples) > self.plan_samples:
            raise UsageError("plan-elites and plan-policy-samples are part of plan-samples. Give no more than that.")

    @property
    def suffix(self) -> str:
        return ("-fit" if self.model_fit else "") + ("-mppi" if self.planner == "mppi" else "")

    def unused(self) -> dict[str, str]:
        planning = [name for name in vars(self) if name.startswith("plan_") or name == "terminal_value"]
        return dict.fromkeys(planning if self.planner == "policy" else [], "without --inference.planner mppi")
