"""Starting a run from the weights of a finished one, which may have been trained on other tasks."""

import dataclasses
import functools
import warnings

import numpy as np
import torch
from torch import Tensor

from cdcwm_agent.data.columns import Columns, FarObservationWarning, listed
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.independence import acting, answers
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Method
from cdcwm_agent.methods.context import ContextMethod
from cdcwm_agent.networks.context import MovingKeys
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import RunFolder, lasting_weights
from cdcwm_agent.runs.freshness import Benchmarks, refuse_other_data
from cdcwm_agent.runs.met_tasks import training_marks
from cdcwm_agent.runtime.devices import ordinary_torch
from cdcwm_agent.source_digest import is_ours
from cdcwm_agent.training.declarations import following_the_tasks
from cdcwm_agent.training.method_inputs import USABLE_SIZES
from contextual_envs.datasets.plant import Plant
from contextual_envs.plumbing.parsing import flag

KEY_TRANSITIONS = 256
FAR_REWARDS = 30  # times larger or smaller


class Source:
    """The run that --init names."""

    def __init__(self, folder: RunFolder, wanted: Config) -> None:
        self.folder, self.run = folder, folder.description()
        own = self.run.config
        if (own.method, own.learner) != (wanted.method, wanted.learner):
            learner = f" --learner {own.learner}" if own.learner else ""
            raise UsageError(f"The weights of {folder.path} fit no other method. Give --method {own.method}{learner}.")
        if METHODS.find(own.method).is_told_the_task:
            raise UsageError(
                f"{own.method} scales task parameters by those of its training tasks, so its weights fit no others. "
                "Leave out --init."
            )
        self.history = self.run.problem.recent.length
        if wanted.data.history not in (None, self.history):
            raise UsageError(
                f"The weights of {folder.path} take {self.history} recent steps. Leave out --data.history, or --init."
            )
        with ordinary_torch():
            self._method = folder.trained_method(self.run, torch.device("cpu"))
        self.checksum = folder.weights_checksum()

    def continued(self, new: Description) -> Description:
        """`new` has its own data's statistics. It gets this run's, since the weights presume them."""
        before, after = self.run.columns, new.columns
        assert new.met_tasks is not None
        self._refuse_other_meanings(new, before, after)
        ends = np.array([after.low, after.high])
        problem = self._problem_for(new.problem, ends)
        if far := list(before.far_entries(ends, new.spaces).values()):
            words = f"The observations are far outside those that {self.folder.path} was trained on: {listed(far)}."
            if new.config.model.standardise and np.abs(_deviations(ends, problem)).max() > USABLE_SIZES[1]:
                raise UsageError(f"{words} Convert their units, or leave out --init.")
            warnings.warn(f"{words} Check their units.", FarObservationWarning, stacklevel=2)
        was, now = (np.hypot(each.reward_mean, each.reward_std) for each in (problem, new.problem))
        if not was / FAR_REWARDS <= now <= was * FAR_REWARDS:
            warnings.warn(
                f"The rewards have a size of about {now:.3g}, and those that {self.folder.path} was trained on had "
                f"{was:.3g}. Check their units.",
                stacklevel=2,
            )
        started_from = {
            "run": self.folder.path.as_posix(),
            "weights": self.checksum,
            "label": self.run.label,
            "preset_version": self.run.config.preset_version,
            "seed": self.run.config.seed,
            "benchmark": self.run.data["namespace"],
            "training_datasets": list(dict.fromkeys(each["dataset"] for each in self._met_tasks)),
        }
        met_tasks = new.met_tasks + [each for each in self._met_tasks if each not in new.met_tasks]
        return dataclasses.replace(new, problem=problem, met_tasks=met_tasks, started_from=started_from)

    def lend_weights(self, config: Config, method: Method, data: Store) -> None:
        """All but those that belong to single training tasks, even where there are as many tasks as before."""
        weights, of_tasks = lasting_weights(self._method), method.names_of_task_weights()
        if not is_ours(type(method)):  # which need not have declared them
            of_tasks |= following_the_tasks(config, method)
        shared = {name: value for name, value in lasting_weights(method).items() if name not in of_tasks}
        for name, value in shared.items():
            if name not in weights or weights[name].shape != value.shape:
                raise self._misfit(config, f"it has no {name} of the shape {tuple(value.shape)}", method.problem)
        before, now = self.run.problem, method.problem
        if self._changed_settings(config) or (before.horizon, before.dynamics_vary) != (now.horizon, now.dynamics_vary):
            shared = self._kept_under(config, now, shared)
        method.load_state_dict({name: weights[name] for name in shared}, strict=False)
        if isinstance(method, ContextMethod):
            _place_keys(method, data)

    def _kept_under(self, config: Config, problem: Problem, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
        """`fresh` without the learned numbers whose starting value is a setting, and has been changed.

        A change can also alter what weights mean, and leave their shapes alone. A twin with the earlier tasks shows it.
        """
        weights = lasting_weights(self._method)
        with torch.random.fork_rng(devices=[]):
            of_earlier_tasks = dataclasses.replace(problem, tasks=self.run.problem.tasks)
            twin, unchanged = (each.make_method(of_earlier_tasks) for each in (config, self.run.config))
        starts, earlier_starts = twin.state_dict(), unchanged.state_dict()
        not_random = (name for name, value in fresh.items() if torch.equal(value.cpu(), starts[name]))
        set_anew = {name for name in not_random if not torch.equal(starts[name], earlier_starts[name])}
        fitting = (name for name in weights.keys() & starts.keys() if weights[name].shape == starts[name].shape)
        twin.load_state_dict({name: weights[name] for name in fitting if name not in set_anew}, strict=False)
        ours, theirs = (answers(each, config.inference) for each in (twin, self._method))
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=1e-4):
            raise self._misfit(config, "they would act otherwise than they did", problem)
        return {name: value for name, value in fresh.items() if name not in set_anew}

    def _changed_settings(self, config: Config) -> list[str]:
        differences = self.run.config.differences(config).items()
        return [f"{flag(name)} is {was}" for name, (was, _) in differences if name.startswith(("model.", "policy."))]

    @functools.cached_property
    def _met_tasks(self) -> list[dict[str, str]]:
        if self.run.met_tasks is not None:
            return self.run.met_tasks
        if (benchmark := Benchmarks().of(self.run)) is None:
            raise UsageError(
                f"{self.folder.path} is too old to record which tasks it was trained on, so that has to be read from "
                f"{self.run.data['namespace']}. Build or import that benchmark again."
            )
        refuse_other_data(self.folder, self.run, benchmark)
        return training_marks(self.run.data, benchmark)

    def _refuse_other_meanings(self, new: Description, before: Columns, after: Columns) -> None:
        old = self.run
        unnamed = dataclasses.replace(before, observation_names=None)
        for what, was, now in (
            ("observations", unnamed.observation_labels(old.spaces), unnamed.observation_labels(new.spaces)),
            ("discrete observations", old.spaces.observation_coding.levels, new.spaces.observation_coding.levels),
            ("observations", before.observation_names, after.observation_names),
            ("actions", before.action_names, after.action_names),
            ("actions", old.spaces.action, new.spaces.action),
            ("discrete actions", old.spaces.plant.levels, new.spaces.plant.levels),
            ("known inputs", sorted(old.spaces.plant.known), sorted(new.spaces.plant.known)),
            ("limited actions", _limited(old.spaces.plant), _limited(new.spaces.plant)),
        ):
            if was is not None and now is not None and was != now:
                raise UsageError(
                    f"{self.folder.path} was trained with the {what} {was}, and {new.data['namespace']} has {now}. "
                    "Give the data the same columns, order and action bounds, and declare the same of them, or "
                    "leave out --init."
                )
        if old.config.model.standardise != new.config.model.standardise:
            raise self._misfit(new.config, "they would get observations in other units", new.problem)

    def _problem_for(self, new: Problem, ends: np.ndarray) -> Problem:
        """An entry that hardly moved before may move now, so its limits widen to hold the new data."""
        old, (low, high) = self.run.problem, _deviations(ends, self.run.problem).tolist()
        limits = [
            [entry, min(least, low[int(entry)]), max(most, high[int(entry)])]
            for entry, least, most in old.observation_limits
        ]
        return dataclasses.replace(
            old,
            tasks=new.tasks,
            horizon=new.horizon,
            first_horizon=old.time_scale,
            dynamics_vary=new.dynamics_vary,
            observation_limits=limits,
            recent=new.recent,
            dithers=new.dithers or old.dithers,
            first_dithers=old.dithers if old.first_dithers is None else old.first_dithers,
        )

    def _misfit(self, config: Config, cause: str, problem: Problem) -> UsageError:
        own, before = self.run.config, self.run.problem
        if own.preset_version != config.preset_version:
            remedy = f"Give --preset {own.preset_version}, and any settings that it changed"
        elif before.dynamics_vary != problem.dynamics_vary:
            remedy = f"Give --varies {'both' if before.dynamics_vary else 'reward'}"
        elif changed := self._changed_settings(config):
            remedy = f"Keep the settings of its networks. There, {', and '.join(changed)}"
        elif before.horizon != problem.horizon:
            remedy = f"Its longest episode had {before.horizon:,} steps, and this data's has {problem.horizon:,}"
        else:
            remedy = "If that belongs to single training tasks, name it in the method's `task_weights`"
        return UsageError(f"The weights of {self.folder.path} do not fit this run: {cause}. {remedy}.")


def _limited(plant: Plant) -> list[int]:
    return sorted(plant.max_change | plant.min_hold)


def _deviations(observations: np.ndarray, problem: Problem) -> np.ndarray:
    return (observations - problem.of_newest.observation_mean) / problem.of_newest.observation_std


def _place_keys(method: ContextMethod, data: Store) -> None:
    """Keys follow their tasks' z slowly, so from zero they would lag through a short run."""
    for module in method.modules():
        if isinstance(module, MovingKeys):
            with acting(method, 0):
                tasks = torch.arange(data.tasks, device=method.device).split(1)
                module.keys.copy_(torch.cat([method.z_of(data.transitions(task, KEY_TRANSITIONS)) for task in tasks]))
