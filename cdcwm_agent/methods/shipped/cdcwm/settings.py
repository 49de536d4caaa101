"""C-DCWM's settings, in training and at test time."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.methods.context import ContextSettings
from cdcwm_agent.methods.shipped.cdcwm.latents import SIMNORM_GROUP, LatentKind
from cdcwm_agent.networks.context import Bound, SoftmaxOver
from cdcwm_agent.networks.mlp import Initialisation, LayerType
from cdcwm_agent.settings import Count, CountOrZero, Positive, Rate, Share, Weight, Widths


@dataclass(frozen=True)
class CDCWMSettings(ContextSettings):
    layers: LayerType = "norm-mish"
    initialisation: Initialisation = "small"
    z_size: Count = 10
    context_hidden: Widths = (256, 256, 256)
    z_bound: Bound = "tanh"
    """The function that bounds each transition's embedding (the paper's Table 4)."""
    objective: Literal["wm+infonce", "wm+focal", "wm", "infonce", "focal"] = "wm+infonce"
    """What trains the context encoder (Table 12). The world model itself always trains."""
    contrastive_weight: Weight = 1.0
    """The weight of the loss that tells tasks apart."""
    temperature: Positive = 100.0
    """The temperature of the InfoNCE loss. A lower one pushes tasks apart harder."""
    key_rate: Rate = 0.005
    """The share of the way that a task's key moves towards its z in an update of the world model."""
    latent: LatentKind = "fsq-ce"
    """The latent space and its consistency loss (Figure 5)."""
    latent_size: Count = 1024
    """How many numbers an encoded observation has."""
    levels: Widths = (5, 3)
    """How many values FSQ allows for each number of a code. They must be odd."""
    encoder_hidden: Widths = (512,)
    """Hidden widths of the observation encoder."""
    encoder_gain: Weight = 0.0
    """Above 0, the encoder's last layer starts this large, so that codes vary from the first update."""
    head_hidden: Widths = (512, 512)
    """Hidden widths of the dynamics and of the reward head."""
    horizon: Count = 5
    """How many steps the world model predicts in a row."""
    horizon_discount: Share = 0.99
    """The weight of a prediction's error is multiplied by this for each step ahead."""
    windows: Count = 64
    """How many windows of consecutive steps each task gives to an update."""
    consistency_weight: Weight = 1.0
    """The weight of the error in the next code."""
    reward_weight: Weight = 1.0
    """The weight of the error in the reward."""
    target_rate: Rate = 0.005
    """How fast the target encoder follows."""
    world_model_every: Count = 2
    """The world model trains once in this many updates."""
    contrast_between: bool = False
    """On the updates between the world model's, train the context encoder on its contrastive loss alone."""
    shared_windows: Literal["if-equal", "always", "never"] = "if-equal"
    """Whether the learner trains on the steps of the world model's windows, as in the authors' code, or draws its own.
    if-equal shares them where the learner's settings ask for that same batch, as the paper preset's do."""
    softmax_over: SoftmaxOver = "keys"
    """InfoNCE picks each z's key from all keys, or each key's z from all tasks' z."""
    regressed_share: Rate = 1.0
    """Every latent space but fsq-ce has this share of latent-size."""
    bounds_predictions: bool = True
    """In those spaces, a predicted state is quantised or normalised as an encoded one is."""

    @property
    def state_size(self) -> int:
        return self.latent_size if self.latent == "fsq-ce" else math.ceil(self.regressed_share * self.latent_size)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.levels or any(level < 3 or level % 2 == 0 for level in self.levels):
            raise UsageError(f"levels cannot be {self.levels}. Give odd numbers from 3, such as 5 3.")
        group = {"fsq": len(self.levels), "simnorm": SIMNORM_GROUP}.get(self.latent.split("-")[0], 1)
        if self.state_size % group:
            name = "latent-size" if self.state_size == self.latent_size else "latent-size × regressed-share"
            raise UsageError(f"{name} is {self.state_size}. Give a multiple of {group} for {self.latent}.")
        if self.z_bound == "fsq" and self.z_size % 2:
            raise UsageError(f"z-size is {self.z_size}. Give an even number for the z-bound fsq.")

    def unused(self) -> dict[str, str]:
        names = {
            "wm": ["contrastive_weight", "temperature", "softmax_over", "contrast_between"],
            "focal": ["temperature", "softmax_over"],
            "wm+focal": ["temperature", "softmax_over"],
        }
        unused = dict.fromkeys(names.get(self.objective, []), f"with the objective {self.objective}")
        of_others = {
            "levels": not self.latent.startswith("fsq"),
            "regressed_share": self.latent == "fsq-ce",
            "bounds_predictions": self.latent == "fsq-ce" or self.latent.startswith("continuous"),
        }
        return unused | {name: f"with the latent space {self.latent}" for name in of_others if of_others[name]}

    def unused_by_learner(self) -> dict[str, str]:
        names = ["batch", "td_steps", "favour_returns"] if self.shared_windows == "always" else []
        return dict.fromkeys(names, "with --model.shared-windows always")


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
