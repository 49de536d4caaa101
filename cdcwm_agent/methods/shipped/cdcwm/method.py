"""C-DCWM: a context encoder trained through a task-conditioned discrete latent world model."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor

from cdcwm_agent.data.batches import Batch, InnerWindows, OnwardWindows
from cdcwm_agent.data.store import Windows
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Preset
from cdcwm_agent.methods.budgets import SMOKE_STEPS
from cdcwm_agent.methods.context import CPU_CONTEXT, SMOKE_CONTEXT, ContextMethod, ContextSettings
from cdcwm_agent.methods.shipped.cdcwm.inference import WorldModelInference
from cdcwm_agent.methods.shipped.cdcwm.latents import SIMNORM_GROUP, LatentKind, latent_space
from cdcwm_agent.methods.shipped.cdcwm.model_fit import ModelFit
from cdcwm_agent.methods.shipped.cdcwm.mppi import Planner
from cdcwm_agent.methods.shipped.cdcwm.world_model import WorldModel
from cdcwm_agent.networks.context import Bound, MovingKeys, SoftmaxOver, focal_loss
from cdcwm_agent.networks.mlp import Initialisation, LayerType
from cdcwm_agent.networks.optimising import Optimiser, follow
from cdcwm_agent.settings import Count, Positive, Rate, Share, Weight, Widths
from cdcwm_agent.updates import Metrics, Update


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


class CDCWM(ContextMethod):
    presets: ClassVar = {
        "paper": Preset(500_000, CDCWMSettings(softmax_over="queries", regressed_share=0.5, bounds_predictions=False)),
        "cpu": Preset(
            18_000,
            CDCWMSettings(**CPU_CONTEXT).but(
                learning_rate=2.13e-3,
                context_episodes=2,
                poor_contexts=0.362,
                reward_gain=3.83,
                temperature=0.268,
                key_rate=0.03,
                latent_size=128,
                encoder_hidden=(128,),
                encoder_gain=2.0,
                head_hidden=(128, 128),
                horizon=3,
                windows=16,
                target_rate=0.03,
                world_model_every=3,
                contrast_between=True,
            ),
        ),
        "smoke": Preset(
            SMOKE_STEPS,
            CDCWMSettings(
                **SMOKE_CONTEXT,
                temperature=1.0,
                key_rate=0.03,
                latent_size=16,
                encoder_hidden=(32,),
                encoder_gain=2.0,
                head_hidden=(32,),
                horizon=3,
                windows=8,
            ),
        ),
    }
    inference_type = WorldModelInference
    takes_window = True
    settings: CDCWMSettings

    def build(self) -> None:
        problem, settings, architecture = self.problem, self.settings, self.architecture
        self.context_encoder = self.make_context_encoder(settings.z_bound)
        self.keys = MovingKeys(
            problem.tasks, settings.z_size, settings.temperature, settings.key_rate, settings.softmax_over
        )
        self.world_model = WorldModel(
            problem,
            architecture,
            latent_space(
                settings.latent, settings.state_size, settings.levels, architecture.fast, settings.bounds_predictions
            ),
            settings.state_size,
            settings.z_size,
            settings.encoder_hidden,
            settings.head_hidden,
            settings.encoder_gain,
        )
        trained = [*self.context_encoder.parameters(), *(p for p in self.world_model.parameters() if p.requires_grad)]
        self.optimiser = Optimiser(trained, settings.learning_rate, weight_decay=0.01, span=settings.encoder_until)
        self.contrast_optimiser = Optimiser(
            self.context_encoder.parameters(), settings.learning_rate, span=settings.encoder_until
        )
        self.learner = self.make_learner(settings.state_size + settings.z_size)
        self.model_windows = InnerWindows(settings.windows, settings.horizon)
        is_equal = self.learner.wanted_windows() == OnwardWindows(settings.horizon * settings.windows, 1)
        self.shares_windows = {"always": True, "never": False, "if-equal": is_equal}[settings.shared_windows]

    def features(self, observations: Tensor) -> Tensor:
        return self.world_model.encode(observations)

    def belief(self, copies: int, inference: WorldModelInference) -> Belief:
        belief = super().belief(copies, inference)
        if inference.model_fit:
            belief = ModelFit(self, self.world_model, self.keys.keys, copies, inference.window)
        if inference.planner == "mppi":
            belief = Planner(belief, self.world_model, self.learner, self.problem.action_size, inference)
        return belief

    def losses(self, windows: Windows, z: Tensor, tasks: Tensor) -> Metrics:
        """Eq. 11 and Eq. 13, for (step, task, window) windows and z of (task, z)."""
        model_z = z if self.settings.objective.startswith("wm") else z.detach()
        consistency, reward = self.world_model.losses(windows, model_z, self.settings.horizon_discount)
        return {"consistency_loss": consistency, "reward_loss": reward} | self.contrastive_losses(z, tasks)

    def contrastive_losses(self, z: Tensor, tasks: Tensor) -> Metrics:
        loss = {"infonce": self.keys.loss, "focal": focal_loss}.get(self.settings.objective.removeprefix("wm+"))
        return {"contrastive_loss": loss(z, tasks)} if loss else {}

    def schedule(self, step: int, steps: int) -> list[Update]:
        """The paper's three stages: infer each task, fit the world model to it, and learn a policy on codes and z."""
        fit = self.model_updates(step) if step < self.settings.encoder_until * steps else []
        infer = Update(self.infer_tasks if fit else self.infer_frozen, **self.tasks_and_contexts(bool(fit)))
        return [infer, *fit, *self.policy_updates(step)]

    def model_updates(self, step: int) -> list[Update]:
        settings = self.settings
        if step % settings.world_model_every == 0:
            return [Update(self.fit_world_model, windows=self.model_windows)]
        return [Update(self.contrast)] if settings.contrast_between and settings.objective != "wm" else []

    def policy_updates(self, step: int) -> list[Update]:
        if self.shares_windows:
            return [Update(self.reuse_windows, windows=self.model_windows), *self.learner.updates(step)]
        return super().policy_updates(step)

    def infer_tasks(self, batch: Batch) -> None:
        batch.z = self.z_of(batch.context)

    def fit_world_model(self, batch: Batch) -> Metrics:
        """Trains the context encoder too, through z."""
        with self.keys.moving(batch.z, batch.tasks):
            settings, losses = self.settings, self.losses(batch.windows, batch.z, batch.tasks)
        self.optimiser.minimise(
            settings.consistency_weight * losses["consistency_loss"]
            + settings.reward_weight * losses["reward_loss"]
            + settings.contrastive_weight * losses.get("contrastive_loss", 0.0)
        )
        follow(self.world_model.target_encoder, self.world_model.encoder, settings.target_rate)
        return losses

    def contrast(self, batch: Batch) -> Metrics:
        losses = self.contrastive_losses(batch.z, batch.tasks)
        self.contrast_optimiser.minimise(self.settings.contrastive_weight * losses["contrastive_loss"])
        return losses

    def reuse_windows(self, batch: Batch) -> None:
        batch.experience = self.learner.experience(batch.windows.single_steps(), batch.z.detach(), self.features)
