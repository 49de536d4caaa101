"""What a method is: phases of training, and at test time a belief about each copy's task."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from cdcwm_agent.data import task_parameters
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.networks.mlp import Architecture, Initialisation, LayerType
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.base import Learner, LearnerSettings, Metrics, Shapes
from cdcwm_agent.presets import NEWEST, older_values, put_back
from cdcwm_agent.settings import Count, Positive, Range, Settings
from cdcwm_agent.source_digest import is_ours
from cdcwm_agent.updates import Chore, Schedule, Update

# A task's true model: observations and actions to next observations and rewards, all in the method's units.
Oracle = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
ACTING = {"belief", "act_with", "act_at", "make_learner"}  # through these, a method could get round its learner


@dataclass(frozen=True)
class MethodSettings(Settings):
    """The settings that every method has. Each field, and each of a subclass, is a `--model` flag."""

    layers: LayerType = "relu"
    """Hidden layers of every network: with LayerNorm and Mish or SiLU, or plain ReLU."""
    initialisation: Initialisation = "fan-in"
    """`small` is normal with σ = 0.02; `fan-in` is torch's default. `small` and `orthogonal` have zero biases."""
    width_scale: Positive = 1.0
    """Multiplies every hidden width, the learner's too."""
    standardise: bool = False
    """Standardise observations with the training data's statistics."""
    schedule: Literal["constant", "cosine"] = "constant"
    """Whether all learning rates stay constant, or fall to zero along a cosine."""
    tasks_per_batch: Count = 16
    """How many tasks an update draws."""
    arithmetic: Literal["fast", "plain"] = "fast"
    """`plain` is float32 with torch's own operations; `fast` computes the same, up to rounding."""

    def unused_by_learner(self) -> dict[str, str]:
        """As `unused`, for the learner's settings."""
        return {}


@dataclass(frozen=True)
class Preset:
    """A method's settings at one size, and its number of updates."""

    steps: int  # of the last phase
    settings: MethodSettings
    # Where the method's paper departs from the shared learner settings.
    learner_changes: Mapping[str, Any] | None = None
    # Further changes that hold only with the method's default learner, and so may name settings that others lack.
    default_learner_changes: Mapping[str, Any] | None = None
    # Every version of the preset of ours that this is, or derives from. The oldest comes first.
    history: tuple["Preset", ...] = field(default=(), compare=False, repr=False, kw_only=True)

    def at(self, version: int) -> "Preset":
        """One without a history stands for every version."""
        if version >= len(self.history):
            return self
        return put_back(self, self.history[-1], self.history[version - 1])

    def with_history(self, name: str, preset: str) -> "Preset":
        """From the table of older versions, if that has a row for this method."""
        older = [older_values(name, preset, version) for version in range(1, NEWEST[preset] + 1)]
        return replace(self, history=tuple(map(self._with, older))) if any(older) else self

    def _with(self, values: Mapping[str, Any]) -> "Preset":
        own = {name: value for name, value in values.items() if name in vars(self)}
        settings = self.settings.but(**{name: value for name, value in values.items() if name not in own})
        return replace(self, settings=settings, **own)


@dataclass(frozen=True)
class Inference(Settings):
    """How a trained method acts at test time. Subclass it to add settings, and name that as `inference_type`."""

    in_suffix: ClassVar[tuple[str, ...]] = ()  # the settings that `suffix` stands for

    window: Annotated[int, Range("a whole number from 0", 0, 10_000)] = 0
    """Infer z from only this many of the latest transitions, so that an earlier task is forgotten; 0 is all of them."""

    @property
    def suffix(self) -> str:
        """What results add to the method's name."""
        return ""

    @property
    def changes(self) -> dict[str, Any]:
        return self.changes_from(type(self)())

    def to_json(self) -> dict[str, Any]:
        """With the departures by which a report names the scores, since it may not have this class."""
        departures = {name: value for name, value in self.changes.items() if name not in self.in_suffix}
        return {"inference": vars(self), "inference_departures": departures}


@dataclass(init=False)
class Phase:
    """`update(data, step, steps)` runs for step = 0 … steps − 1. Whatever it learns lives in the method.

    Give a `Schedule`, or else any function, which becomes a schedule of chores.
    """

    name: str
    steps: int
    update: Schedule

    def __init__(self, name: str, steps: int, update: Callable[[Store, int, int], Metrics]) -> None:
        self.name, self.steps = name, steps
        as_chores = Schedule(lambda step, steps: [Chore(lambda data, batch: update(data, step, steps))])
        self.update = update if isinstance(update, Schedule) else as_chores


def declared(owner: Any, name: str, *about: str) -> Any:
    """What a class or an object says as `name`. None if a subclass has since replaced a member that it is about."""
    lineage = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    return next((vars(each).get(name) for each in lineage if vars(each).keys() & {name, *about}), None)


def takes_discrete_actions(kind: type["Method"] | type[Learner]) -> bool:
    """Our classes' word holds for a subclass only until that has its own way of choosing actions."""
    has_a_learner = issubclass(kind, Method) and kind.default_learner
    for each in kind.__mro__:
        if (said := vars(each).get("takes_discrete_actions")) is not None:
            return said
        functions = {name for name, member in vars(each).items() if inspect.isroutine(member)}
        if not is_ours(each) and (functions & ACTING if has_a_learner else functions):
            break
    return False


def is_replaced(owner: Any, base: type, name: str) -> bool:
    """Whether a subclass, or the object itself, has its own in place of that function of the base."""
    return getattr(getattr(owner, name), "__func__", None) is not getattr(base, name)


class Belief(ABC):
    """What a method has inferred about the tasks of several environment copies, and how it acts on that.

    Every tensor has the copy as its first axis. `which` marks the copies that a call concerns.
    """

    sequential: ClassVar[bool] = False
    """Whether transitions must arrive in the order of their episodes."""
    acts_on_z: ClassVar[bool] = False
    """Whether the mean action is the method's `act_with` on observation and z. Say it again if you replace `act`."""
    frozen = False

    @property
    def z(self) -> Tensor | None:
        """The task representation, (copy, z), if the method has one."""
        return None

    @abstractmethod
    def observe(self, transitions: Transitions, which: Tensor) -> None:
        """Learn from one transition of each copy."""

    @abstractmethod
    def act(self, observations: Tensor, sample: bool) -> Tensor:
        """Each copy's mean action, or with `sample` an exploring one."""

    def start_episode(self, which: Tensor) -> None:  # noqa: B027  (optional hook)
        """The same task begins a new episode."""

    def tell(self, parameters: Tensor) -> None:
        """The tasks' true parameters, (copy, feature). Only a method that `is_told_the_task` gets this call."""
        raise UsageError(f"{type(self).__name__} is to be told its task, but cannot listen. Give it a `tell`.")

    def freeze(self) -> None:
        """Hold z from here on. A recurrent belief keeps filtering."""
        self.frozen = True


class ZBelief(Belief):
    """Leaves acting to its method, which gets only the observation and z."""

    acts_on_z = True
    method: Any

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        return self.method.act_with(observations, observations[:, :0] if (z := self.z) is None else z, sample)


class Method(nn.Module, ABC):
    """Checkpoints hold every parameter, buffer and `Optimiser` of a method, so keep all state in those.

    Buffers under a submodule named `scratch` are checkpointed, but left out of the exported agent.
    """

    presets: ClassVar[Mapping[str, Preset]]
    """Its settings and number of updates, for `paper`, `cpu` and `smoke`."""
    inference_type: ClassVar[type[Inference]] = Inference
    """The class of its settings at test time, which `belief` gets. Each field is an `--inference` flag."""
    default_learner: ClassVar[str | None] = "iql"
    """The name of its learner, or None if it learns its own policy."""
    fixed_learner: ClassVar[bool] = False
    """Whether it refuses any learner but the default."""
    minds_what_varies: ClassVar[bool] = True
    """Whether `--varies` has an effect on it."""
    privileged: ClassVar[bool] = False
    """Whether it may see task parameters and expert labels."""
    is_told_the_task: ClassVar[bool] = False
    """Whether a privileged method gets task parameters: in `problem.task_parameters`, and through `tell`."""
    columns: ClassVar[tuple[str, ...]] = ()
    """The entries of the episodes' `infos` that a privileged method's batches hold."""
    takes_window: ClassVar[bool] = False
    """Whether `belief` obeys `inference.window`. Say it again if you replace `belief`."""
    takes_discrete_actions: ClassVar[bool] = True
    """Whether it handles `problem.action_levels`. Say it again if it does not leave acting to its learner."""
    task_weights: ClassVar[tuple[str, ...]]
    """The parameters, buffers and modules that belong to single training tasks, which `--init` makes anew."""
    problem: Problem
    """The sizes and statistics of its training data."""
    settings: Any
    """Those of its preset, with the user's changes."""
    architecture: Architecture
    """Builds networks in the style that the settings ask for."""
    learner: Learner
    _on_device: Tensor

    def __init__(
        self, problem: Problem, settings: Any, learner: type[Learner] | None, learner_settings: LearnerSettings | None
    ) -> None:
        super().__init__()
        self.problem, self.settings = problem, settings
        self.architecture = Architecture(
            settings.layers, settings.initialisation, settings.width_scale, fast=settings.arithmetic == "fast"
        )
        self._learner_recipe = learner, learner_settings
        self.oracles: list[Oracle] = []  # one per training task, if `needs_oracles`
        self.scaling = problem.scaling(settings.standardise)
        self.register_buffer("_on_device", torch.empty(0), persistent=False)
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the networks, the optimisers and the learner."""

    def schedule(self, step: int, steps: int) -> Sequence[Update]:
        """The updates of one step of the last phase."""
        raise UsageError(f"{type(self).__name__} says nothing of how it trains. Give it a `schedule`.")

    def prepare(self, data: Store) -> None:
        """Before the last phase starts or resumes, compute whatever follows from the data and the checkpoint."""

    def phases(self, steps: int) -> list[Phase]:
        """The last usually takes `steps` updates, and the others scale with that."""
        is_a_function = is_replaced(self, Method, "update")
        return [Phase("train", steps, self.update if is_a_function else Schedule(self.schedule, self.prepare))]

    def update(self, data: Store, step: int, steps: int) -> Metrics:
        """One step of the last phase, run eagerly. A method may replace this in place of giving a `schedule`."""
        return Schedule(self.schedule, self.prepare)(data, step, steps)

    @abstractmethod
    def belief(self, copies: int, inference: Any) -> Belief:
        """A belief that has seen nothing yet. `inference` is of the method's `inference_type`."""

    def act_with(self, observations: Tensor, z: Tensor, sample: bool) -> Tensor:
        """The actions for observations and z, if a belief `acts_on_z`. By default the learner's, on the two joined."""
        return self.learner.act(torch.cat([observations, z], -1), sample)

    def tell(self, belief: Belief, tasks: Mapping[str, Any]) -> None:
        """Pass on each copy's task parameters, if this method may know them. The keys name the copies in errors."""
        if self.is_told_the_task:
            belief.tell(torch.from_numpy(task_parameters.encoded(self.problem.task_parameters, tasks)).to(self.device))

    @classmethod
    def inference_with(cls, changes: Mapping[str, Any]) -> Inference:
        """Its settings at test time, with a user's changes."""
        inference = cls.inference_type().overridden(changes, "inference")
        if inference.window and not declared(cls, "takes_window", "belief"):
            raise UsageError(
                f"--inference.window has no effect on {cls.__name__}, since it is for beliefs that average over "
                "transitions. Leave it out."
            )
        return inference

    @property
    def needs_oracles(self) -> bool:
        return False

    @property
    def device(self) -> torch.device:
        return self._on_device.device

    def optimisers(self) -> list[Optimiser]:
        return [module for module in self.modules() if isinstance(module, Optimiser)]

    def paths_of_task_weights(self) -> list[str]:
        # Base classes and submodules add their own.
        return [
            f"{path}.{name}".lstrip(".")
            for path, module in self.named_modules()
            for owner in (module, *type(module).__mro__)
            if isinstance(names := vars(owner).get("task_weights"), tuple | list)
            for name in names
        ]

    def names_of_task_weights(self) -> set[str]:
        starts = tuple(f"{path}." for path in self.paths_of_task_weights())
        return {name for name in self.state_dict() if f"{name}.".startswith(starts)}

    def make_learner(self, state_size: int, trained_by_critic: Iterable[Tensor] = ()) -> Learner:
        """The learner that the run names, for states of this size. Its critic's loss also trains those parameters."""
        learner, settings = self._learner_recipe
        assert learner is not None and settings is not None
        problem = self.problem
        rewards = problem.reward_mean, problem.reward_std
        shapes = Shapes(state_size, problem.action_size, self.architecture, *rewards, problem.action_levels)
        return learner(shapes, settings, trained_by_critic)

    def standardise_(self, observations: Tensor) -> Tensor:
        """In place, for observations of your own. Those that a phase or a belief gets are standardised already."""
        return observations.copy_(torch.from_numpy(self.scaling.standardised(observations.cpu().numpy())))
