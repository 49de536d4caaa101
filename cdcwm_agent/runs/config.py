"""A run's configuration: a preset's values, the user's changes to them, and the folder that they name."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import checked_namespace
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.errors import UsageError, not_one_of
from cdcwm_agent.evaluation.scoring import SCORING_PRESETS, Scoring
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Method, MethodSettings
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.policies.base import LearnerSettings
from cdcwm_agent.settings import Count, CountOrZero, Settings

PRESETS = ("cpu", "paper", "smoke")
GROUPS = ("model", "policy", "scoring")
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

    def make_method(self, problem: Problem) -> Method:
        learner = LEARNERS.find(self.learner) if self.learner else None
        return METHODS.find(self.method)(problem, self.model, learner, self.policy)

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Config":
        defaults = configure(saved["benchmark"], saved["method"], saved["preset"], saved["learner"])
        groups = {group: getattr(defaults, group).but(**saved[group]) for group in GROUPS if saved[group]}
        return defaults.but(seed=saved["seed"], steps=saved["steps"], varies=saved["varies"], **groups)

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Dotted names of settings, each with its value here and there."""
        ours, theirs = _flat(self.to_json()), _flat(other.to_json())
        return {name: (value, theirs.get(name)) for name, value in ours.items() if value != theirs.get(name)}

    def other_learner(self) -> list[str]:
        """The learner's name, if it is not the method's own choice."""
        return [self.learner] if self.learner and self.learner != METHODS.find(self.method).default_learner else []

    def departures(self) -> dict[str, Any]:
        """The settings that differ from the preset's, by their dotted names."""
        preset = configure(self.benchmark, self.method, self.preset, self.learner, self.seed)
        return {name: value for name, (value, _) in self.differences(preset).items()}

    def default_folder(self) -> Path:
        """runs/BENCHMARK/METHOD/seedN, where METHOD has a suffix for whatever is not the default."""
        parts = self.other_learner()
        parts += [self.preset] if self.preset != "cpu" else []
        parts += [setting_text(name, value) for name, value in self.departures().items()]
        suffix = "".join(f",{part}" for part in parts)
        if len(suffix) > LONGEST_SUFFIX:
            suffix = f"{suffix[: LONGEST_SUFFIX - 11]},{hashlib.sha256(suffix.encode()).hexdigest()[:10]}"
        return Path("runs", built_in.short_name(self.benchmark), self.method + suffix, f"seed{self.seed}")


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
) -> Config:
    """A preset with changes. `model`, `policy` and `scoring` map names of settings to new values."""
    if preset not in PRESETS:
        raise not_one_of("preset", preset, PRESETS)
    if learner is not None:
        LEARNERS.find(learner)
    chosen, default_learner = METHODS.find(method).presets[preset], METHODS.find(method).default_learner

    if varies != "auto" and not METHODS.find(method).minds_what_varies:
        raise UsageError(f"--varies has no effect on {method}, which always models both. Leave it out.")

    learner_settings = None
    if default_learner is not None:
        learner = learner or default_learner
        learner_settings = LEARNERS.find(learner).presets[preset].but(**chosen.learner_changes or {})
        learner_settings = learner_settings.overridden(policy or {}, "policy")
    elif learner or policy:
        raise UsageError(f"{method} learns its own policy. Leave out --learner and the --policy settings.")
    return Config(
        benchmark=checked_namespace(benchmark),
        method=method,
        learner=learner,
        preset=preset,
        seed=seed,
        steps=chosen.steps if steps is None else steps,
        varies=varies,
        model=chosen.settings.overridden(model or {}, "model"),
        policy=learner_settings,
        scoring=SCORING_PRESETS[preset].overridden(scoring or {}, "scoring"),
    )


def setting_text(name: str, value: Any) -> str:
    return f"{name}={'x'.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in settings.items() if name not in GROUPS}
    return flat | {f"{group}.{name}": value for group in GROUPS for name, value in (settings[group] or {}).items()}
