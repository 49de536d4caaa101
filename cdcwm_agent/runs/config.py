"""A run's configuration: a preset's values, the user's changes to them, and the folder that they name."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from cdcwm_agent import presets
from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import checked_namespace, well_formed
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.subsets import Subset
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.scoring import CONTEXT_LIMITS, SCORING_PRESETS, Scoring
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference, Method, MethodSettings, takes_discrete_actions
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.policies.base import LearnerSettings
from cdcwm_agent.runs import upgrade
from cdcwm_agent.runtime import devices
from cdcwm_agent.settings import Count, CountOrZero, Settings
from cdcwm_agent.source_digest import is_ours

GROUPS = ("model", "policy", "scoring", "data")
SAVED_AS = {"data": "subset"}  # in config.json, `data` identifies the benchmark
LONGEST_SUFFIX = 80

Varies = Literal["auto", "reward", "dynamics", "both"]


@dataclass(frozen=True)
class Config(Settings):
    """Everything that decides a run's result. Make one with `configure`."""

    benchmark: str
    method: str
    learner: str | None
    preset: str
    seed: CountOrZero
    steps: Count
    varies: Varies
    model: MethodSettings
    policy: LearnerSettings | None
    scoring: Scoring
    version: Count = 1  # of the preset
    is_pinned: bool = field(default=False, compare=False)  # whether that version was asked for by its number
    data: Subset = field(default_factory=Subset)
    init: str | None = None  # the checksum of the weights that training starts from; `train` fills it in

    @property
    def preset_version(self) -> str:
        return f"{self.preset}-{self.version}"

    @property
    def tiny_will_do(self) -> bool:
        """Whether a tiny benchmark may stand in for one that is not built. It has too little to take a part of."""
        return self.preset == "smoke" and self.data.is_whole

    @property
    def inference(self) -> Inference:
        """The method's defaults at test time."""
        return METHODS.find(self.method).inference_type()

    def make_method(self, problem: Problem, device: str = "cpu") -> Method:
        """On the CPU. It gets the CPU's kernels only if that is the `device` where it will run."""
        if problem.action_levels:
            self._refuse_continuous_parts()
        learner = LEARNERS.find(self.learner) if self.learner else None
        method = METHODS.find(self.method)(problem, self.model, learner, self.policy)
        return devices.accelerated(method) if device == "cpu" else method

    def _refuse_continuous_parts(self) -> None:
        for flag, name, kinds, other in (
            ("method", self.method, METHODS, "cdcwm"),
            ("learner", self.learner, LEARNERS, "iql"),
        ):
            if name and not takes_discrete_actions(kind := kinds.find(name)):
                own = "" if is_ours(kind) else " If your class handles them, say `takes_discrete_actions = True` in it."
                raise UsageError(
                    f"{self.benchmark} has discrete actions, and the {flag} {name} takes only continuous ones. "
                    f"Give --{flag} {other}.{own}"
                )

    def to_json(self) -> dict[str, Any]:
        saved = json.loads(json.dumps(dataclasses.asdict(self)))
        del saved["version"], saved["is_pinned"]
        saved["subset"] = saved.pop("data")
        if self.init is None:
            del saved["init"]
        return saved | {"preset_version": self.preset_version}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Config":
        preset, version = presets.recorded(saved)
        if version > presets.NEWEST[preset]:
            raise UsageError(f"This run has the preset {preset}-{version}, which is too new. Upgrade contextual-envs.")
        method, learner = saved["method"], saved["learner"]
        if bool(learner) != bool((kind := METHODS.find(method)).default_learner):
            raise ValueError(f"{method} cannot have the learner {learner!r}.")
        model = presets.pick(kind.presets, preset, version, method).settings
        policy = learner and presets.pick(LEARNERS.find(learner).presets, preset, version, learner)
        return cls(
            **{key: saved[key] for key in ("method", "learner", "seed", "steps", "varies")},
            benchmark=well_formed(saved["benchmark"]),
            preset=preset,
            model=upgrade.settings(type(model), saved["model"]),
            policy=policy and upgrade.settings(type(policy), saved["policy"]),
            scoring=upgrade.settings(Scoring, saved["scoring"]),
            version=version,
            is_pinned=True,
            data=upgrade.settings(Subset, saved["subset"]),
            init=saved.get("init"),
        )

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Dotted names of settings, each with its value here and there."""
        ours, theirs = flat(self.to_json()), flat(other.to_json())
        ours.setdefault("init", None)
        return {name: (value, theirs.get(name)) for name, value in ours.items() if value != theirs.get(name)}

    def other_learner(self) -> list[str]:
        """The learner's name, if it is not the method's own choice."""
        return [self.learner] if self.learner and self.learner != METHODS.find(self.method).default_learner else []

    def departures(self) -> dict[str, Any]:
        """The settings that differ from the preset's, by their dotted names."""
        preset = configure(self.benchmark, self.method, self.preset_version, self.learner, self.seed)
        return {name: value for name, (value, _) in self.differences(preset).items()}

    def resuming(self, earlier: "Config") -> "Config":
        """What this command means for a run that it began under an older version of the preset."""
        is_same_command = (self.preset, self.method, self.learner) == (earlier.preset, earlier.method, earlier.learner)
        if self.is_pinned or self.version == earlier.version or not is_same_command:
            return self
        ours, changes = flat(self.to_json()), dict[str, Any]()
        names = (self.departures() | earlier.departures()).keys() - {"init"}
        limits = {f"scoring.{name}" for name in CONTEXT_LIMITS}
        for name in names | limits if names & limits else names:
            group, _, setting = name.partition(".")
            changes[group] = changes.get(group, {}) | {setting: ours[name]} if setting else ours[name]
        resumed = configure(self.benchmark, self.method, earlier.preset_version, self.learner, self.seed, **changes)
        return resumed.but(init=self.init)

    def default_folder(self) -> Path:
        """runs/BENCHMARK/METHOD/seedN, where METHOD has a suffix for whatever is not the default."""
        return self.folder_with(presets.shown(self.preset, self.version))

    def folder_with(self, preset_name: str) -> Path:
        parts = [path_text(learner) for learner in self.other_learner()]
        parts += [preset_name] if preset_name != "cpu" else []
        parts += [setting_text(name, value) for name, value in self.departures().items()]
        suffix = "".join(f",{part}" for part in parts)
        safe = path_text(suffix)
        if len(suffix) > LONGEST_SUFFIX or safe != suffix:  # the digest keeps different settings apart
            safe = f"{safe[: LONGEST_SUFFIX - 11]},{hashlib.sha256(suffix.encode()).hexdigest()[:10]}"
        return Path("runs", built_in.short_name(self.benchmark), path_text(self.method) + safe, f"seed{self.seed}")


def configure(
    benchmark: str = "cheetah-ls",
    method: str = "cdcwm",
    preset: str = "cpu",
    learner: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    varies: Varies = "auto",
    model: Mapping[str, Any] | None = None,
    policy: Mapping[str, Any] | None = None,
    scoring: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
) -> Config:
    """A preset with changes. `model`, `policy`, `scoring` and `data` map names of settings to new values."""
    name, version = presets.parsed(preset)
    if learner is not None:
        LEARNERS.find(learner)
    kind = METHODS.find(method)
    chosen = presets.pick(kind.presets, name, version, method).at(version)

    if varies != "auto" and not kind.minds_what_varies:
        raise UsageError(f"--varies has no effect on {method}, which treats both alike. Leave it out.")

    if kind.fixed_learner and learner not in (None, kind.default_learner):
        raise UsageError(f"{method} works only with the learner {kind.default_learner}. Leave out --learner.")

    subset = Subset().overridden(data or {}, "data")
    if kind.is_told_the_task and subset.train_tasks == 1:
        raise UsageError(
            f"{method} learns what task parameters mean from several tasks. Give --data.train-tasks 2 or more."
        )

    settings, learner_settings = chosen.settings.overridden(model or {}, "model"), None
    if kind.default_learner is not None:
        learner = learner or kind.default_learner
        learner_settings = preset_learner(learner, name, version).but(**chosen.learner_changes or {})
        if learner == kind.default_learner:
            learner_settings = learner_settings.but(**chosen.default_learner_changes or {})
        learner_settings = learner_settings.overridden(policy or {}, "policy", settings.unused_by_learner())
    elif learner or policy:
        raise UsageError(f"{method} learns its own policy. Leave out --learner and the --policy settings.")
    return Config(
        benchmark=checked_namespace(benchmark),
        method=method,
        learner=learner,
        preset=name,
        seed=seed,
        steps=chosen.steps if steps is None else steps,
        varies=varies,
        model=settings,
        policy=learner_settings,
        scoring=preset_scoring(name, version).overridden(scoring or {}, "scoring"),
        version=version,
        is_pinned=preset != name,
        data=subset,
    )


def preset_learner(learner: str, preset: str, version: int) -> LearnerSettings:
    """A subclass of one of ours has that one's older versions."""
    kind = LEARNERS.find(learner)
    chosen = presets.pick(kind.presets, preset, version, learner)
    for name, ours in LEARNERS.items():
        if issubclass(kind, ours) and (older := presets.older_values(name, preset, version)):
            chosen = presets.put_back(chosen, ours.presets[preset], ours.presets[preset].but(**older))
    return chosen


def preset_scoring(preset: str, version: int) -> Scoring:
    return presets.pick(SCORING_PRESETS, preset, version, "Scoring")


def setting_text(name: str, value: Any) -> str:
    return f"{name}={'x'.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def path_text(text: str) -> str:
    """As part of a file's name, on any system."""
    return re.sub(r"[^\w.,=+-]", "_", text.replace(":", "-"))


def flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration's JSON, by dotted names."""
    groups = {SAVED_AS.get(group, group): group for group in GROUPS}
    single = {name: value for name, value in settings.items() if name not in groups}
    return single | {
        f"{group}.{name}": value for key, group in groups.items() for name, value in (settings[key] or {}).items()
    }
