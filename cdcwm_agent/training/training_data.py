"""A benchmark's training split, loaded once for all the runs of a process that train on it."""

import dataclasses
import functools
import math
import sys
from collections.abc import Iterable
from typing import Any

import torch

from cdcwm_agent.data import built_in
from cdcwm_agent.data.annotations import EXPERT_ACTIONS
from cdcwm_agent.data.benchmark import Benchmark, refuse_absent_splits, split_names
from cdcwm_agent.data.columns import Columns
from cdcwm_agent.data.history import predictive_length
from cdcwm_agent.data.identity import identity, privileged_identity, subset_identity
from cdcwm_agent.data.leaks import refuse_overlap
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.rows import table_shape
from cdcwm_agent.data.store import Store
from cdcwm_agent.data.subsets import Subset
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.offline import confounding, logs
from cdcwm_agent.evaluation.scoring import curve_tasks
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Method
from cdcwm_agent.runs.code import code_of
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.freshness import Benchmarks
from cdcwm_agent.runs.met_tasks import training_marks
from cdcwm_agent.source_digest import is_ours
from cdcwm_agent.training import method_inputs
from contextual_envs.plumbing import room


class TrainingData:
    """`benchmark` is the whole, and `chosen` holds the part of its training split that `subset` chooses."""

    def __init__(self, benchmark: Benchmark, subset: Subset) -> None:
        self.benchmark, self.chosen, self._is_whole = benchmark, subset.of(benchmark), subset.is_whole
        self._raw: Store | None = None  # in the user's units
        self._shared: dict[str, Store] = {}

    def described(self, config: Config, history: int | None) -> Description:
        """A new run on this data. Without a `history`, the data decides."""
        (problem, columns, facts), benchmark, kind = self._measured, self.benchmark, METHODS.find(config.method)
        varies = benchmark.varies if config.varies == "auto" else config.varies
        problem = dataclasses.replace(problem, dynamics_vary=varies != "reward", dithers=self._dithers)
        problem = problem.with_recent(Recent.of(benchmark.spaces, self._usual_history if history is None else history))
        if kind.is_told_the_task:
            problem = method_inputs.with_task_parameters(problem, kind, self.chosen, benchmark, config.scoring)
        return Description.of(
            config,
            problem=problem,
            spaces=benchmark.spaces,
            columns=columns,
            data=facts | (privileged_identity(benchmark, kind.columns) if kind.privileged else {}),
            privileged=kind.privileged,
            code=code_of(config),
            curve_tasks=curve_tasks(benchmark, config.scoring),
            met_tasks=training_marks(facts, benchmark),
        )

    def for_method(self, method: Method) -> Store:
        """In its units and on its device. Our own methods share one copy, since none of them writes to it."""
        return self._in_units_of(method).with_recent(method.problem.recent)

    def _in_units_of(self, method: Method) -> Store:
        problem = method.problem.of_newest
        units = (problem.observation_mean, problem.observation_std, problem.observation_limits)
        key = repr([method.settings.standardise and units, method.privileged, method.columns])
        if key not in self._shared or not is_ours(type(method)):
            raw, self._raw = self._loaded(), None  # which is used up
            data = method_inputs.in_its_units(method, self.chosen, raw).to(method.device)
            if not is_ours(type(method)):
                return data
            self._shared[key] = data
            if method.device.type == "cuda":
                torch.cuda.synchronize()  # other runs read it from their own streams
        return self._shared[key].to(method.device)  # with tables of its own for drawing

    @property
    def _is_plant(self) -> bool:
        recipe = self.benchmark.metadata.get("recipe")
        return isinstance(recipe, dict) and recipe.get("tier") == "imported" and not recipe.get("family")

    @functools.cached_property
    def _dithers(self) -> list[float]:
        if not self._is_plant:
            return []
        variances = confounding.dithers(logs.openings(self.chosen.tasks("train"), self.benchmark.spaces))
        return [float(f"{math.sqrt(each):.2g}") for each in variances]  # which every processor rounds alike

    @functools.cached_property
    def _usual_history(self) -> int:
        """Logs of a family, and the papers' own, come from simulators that show their whole state."""
        if not self._is_plant:
            return 0
        length = predictive_length(self._loaded(), self.benchmark.spaces.plant.known)
        print(
            f"The history is {length} step{'s' * (length != 1)}, since more do not predict the training logs better. "
            "--data.history sets it.",
            file=sys.stderr,
        )
        return length

    @functools.cached_property
    def _measured(self) -> tuple[Problem, Columns, dict[str, Any]]:
        benchmark, raw = self.benchmark, self._loaded()
        problem = method_inputs.measured(self.chosen, raw, dynamics_vary=True)
        if self._is_whole:
            facts = identity(benchmark, raw)
        else:
            facts = identity(benchmark) | subset_identity(benchmark, self.chosen)
            problem = method_inputs.with_whole_horizon(problem, benchmark)
        return problem, Columns.measured(self.chosen, raw, problem), facts

    def _loaded(self) -> Store:
        if self._raw is None:
            tasks, spaces = self.chosen.tasks("train"), self.benchmark.spaces
            if lacking := room.shortfall(memory=4 * math.prod(table_shape(tasks, spaces))):
                raise UsageError(
                    f"Training on {self.benchmark.namespace} needs {lacking}. Use less data, as with --data.episodes."
                )
            refuse_overlap(self.benchmark, self.chosen, raw := Store.load(tasks, spaces))
            self._raw = raw
            if not self._is_whole:
                amount = f"{len(raw.lengths):,} episodes and {int(raw.lengths.sum()):,} transitions"
                whole = len(self.benchmark.tasks("train"))
                print(f"Training on {raw.tasks:,} of {whole:,} tasks, with {amount}.", file=sys.stderr)
        return self._raw


def refuse_unfit_data(
    config: Config, splits: Iterable[str], benchmarks: Benchmarks, collection: built_in.Collection | None = None
) -> None:
    """Before minutes go into a build, or into that `collection`."""
    namespace, subset = config.benchmark, config.data
    if EXPERT_ACTIONS in METHODS.find(config.method).columns:
        built_in.refuse_unlabelled(namespace, config.method)
    present = built_in.splits_of(collection.family) if collection else split_names(namespace)
    refuse_absent_splits(namespace, splits, present)
    if subset.is_whole:
        return
    if benchmark := benchmarks.get(namespace):
        subset.check(benchmark)
    else:
        subset.check_sizes(namespace, *collection.training_size if collection else built_in.training_size(namespace))
