"""C-DCWM: a context encoder trained through a task-conditioned discrete latent world model."""

from typing import ClassVar

from torch import Tensor

from cdcwm_agent.data.batches import Batch, InnerWindows, OnwardWindows
from cdcwm_agent.data.store import Windows
from cdcwm_agent.methods.base import Belief, Preset
from cdcwm_agent.methods.budgets import SMOKE_STEPS
from cdcwm_agent.methods.context import CPU_CONTEXT, SMOKE_CONTEXT, ContextMethod
from cdcwm_agent.methods.shipped.cdcwm.model_fit import ModelFit
from cdcwm_agent.methods.shipped.cdcwm.mppi import Planner
from cdcwm_agent.methods.shipped.cdcwm.settings import CDCWMSettings, WorldModelInference
from cdcwm_agent.methods.shipped.cdcwm.world_model import WorldModel
from cdcwm_agent.networks.context import MovingKeys, focal_loss
from cdcwm_agent.networks.optimising import Optimiser, follow
from cdcwm_agent.updates import Metrics, Update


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
        problem, settings = self.problem, self.settings
        self.context_encoder = self.make_context_encoder(settings.z_bound)
        self.keys = MovingKeys(
            problem.tasks, settings.z_size, settings.temperature, settings.key_rate, settings.softmax_over
        )
        self.world_model = WorldModel(problem, self.architecture, settings)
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
