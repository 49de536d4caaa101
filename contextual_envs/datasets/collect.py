"""Training one agent per task, and recording its episodes as a dataset."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from contextual_envs.datasets import claims, storage, tiers, writer
from contextual_envs.datasets.descriptions import dataset_bytes, reference_returns, task_metadata
from contextual_envs.datasets.replays import STEPS_BEFORE_DRIFT, TOLERANCE
from contextual_envs.episodes import Episode
from contextual_envs.errors import UsageError
from contextual_envs.plumbing.checkpoints import Checkpoints
from contextual_envs.task_family import Family
from contextual_envs.teachers.checkpoints import load_progress, save_progress
from contextual_envs.teachers.collector_recipe import CollectorRecipe, paper_recipe
from contextual_envs.teachers.rollouts import Plan, Roller
from contextual_envs.teachers.soft_actor_critic import CurrentPolicy, SoftActorCritic


def collect(
    family: Family,
    recipe: CollectorRecipe,
    namespace: str | None = None,
    task: int | None = None,
    device: str | None = None,
    report: Callable[[str], None] = print,
) -> str:
    """Collect one task, counted across the splits in order, or else all that are missing. Returns the namespace."""
    namespace = storage.checked_namespace(namespace or _standard_namespace(family, recipe))
    tasks = planned_datasets(family, recipe, namespace)
    if task is not None and not 0 <= task < len(tasks):
        raise UsageError(
            f"{family.name} has no task {task}. Give 0 to {len(tasks) - 1}, counting through its splits in turn."
        )
    devices = ["cpu"]
    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (device := device or devices[:2][-1]) not in devices:
        raise UsageError(f"The device {device!r} is not available. Choose from: {', '.join(devices)}.")

    record = {
        "source": "collect",
        "family": family.address,
        "tier": recipe.tier,
        "collector": dataclasses.asdict(recipe),
    }
    wanted = list(tasks) if task is None else [list(tasks)[task]]
    if absent := storage.missing(wanted):
        size = dataset_bytes(family, recipe.episodes * len(recipe.recordings()))
        writer.refuse_without_room(namespace, [size] * len(absent), "Give fewer --episodes")
    # The namespace is held only briefly, so that the jobs of a cluster can share it.
    claim = functools.partial(claims.claim, namespace, list(tasks), record, family.varies, family=family)
    with claim():
        pass
    for name in wanted:
        split, index = tasks[name]
        checkpoints = Checkpoints(storage.root() / namespace / storage.CHECKPOINTS / f"{split}{index:02}.safetensors")
        with storage.exclusively(name):
            if storage.missing([name]):
                run = TaskRun(family, split, index, recipe, torch.device(device))
                run.train(checkpoints, lambda line, name=name: report(f"{name}: {line}"))  # type: ignore[misc]
                metadata = (
                    task_metadata(family, split, index)
                    | reference_returns(run.roller, run.context, run.policy.reference_episodes)
                    | {"algorithm_name": recipe.algorithm}
                )
                with claim():
                    spaces = run.env.observation_space, run.env.action_space
                    writer.write_dataset(storage.root(), name, run.recorded, spaces, run.env.spec, record, metadata)
            checkpoints.clear()
    return namespace


def planned_datasets(family: Family, recipe: CollectorRecipe, namespace: str) -> dict[str, tuple[str, int]]:
    """Each dataset's id, with its split and its task's place there."""
    standard = _standard_namespace(family, recipe)
    is_standard = (namespace, recipe) == (standard, paper_recipe(family, recipe.algorithm))
    if storage.is_built_in(storage.checked_namespace(namespace)) and not is_standard:
        raise UsageError(f"{standard} always means the paper's recipe. Give other settings their own --namespace.")
    return {
        storage.dataset_id(namespace, split, index): (split, index)
        for split in family.splits
        for index in range(len(family.tasks(split)))
    }


def _standard_namespace(family: Family, recipe: CollectorRecipe) -> str:
    return f"{storage.BUILT_IN_PREFIX}/{family.name}/{recipe.tier}"


class TaskRun:
    """One agent learning one task. Checkpoints fall between episodes, so a resumed run ends the same."""

    def __init__(self, family: Family, split: str, task: int, recipe: CollectorRecipe, device: torch.device) -> None:
        self.split, self.task, self.recipe, self.device = split, task, recipe, device
        self.context, self.env = family.tasks(split)[task], family.make(split=split, task=task)
        torch.manual_seed(self._seeds(1, "networks")[0])
        simulation = self.env.unwrapped.simulation  # type: ignore[attr-defined]
        self.agent = SoftActorCritic(simulation.observation_size, simulation.action_size, recipe).to(device)
        self.optimiser, self.policy = self.agent.make_optimiser(), CurrentPolicy(self.agent)
        self.roller = Roller(family, self.policy)
        self.replay = torch.empty(recipe.steps, sum(self.agent.columns), device=device)
        self.steps = 0
        self.recorded: list[Episode] = []

    def train(self, checkpoints: Checkpoints, report: Callable[[str], None]) -> None:
        if saved := load_progress(checkpoints):
            self._restore(saved)
            if not self._replays():
                raise UsageError(
                    f"The family's reward or physics has changed since {checkpoints.latest} was saved. Undo the "
                    "change, give another --namespace, or move this one's folder out of the store."
                )
            report(f"resuming after step {self.steps:,}")
        returns = []
        while (before := self.steps) < self.recipe.steps:
            returns.append(self._run_episode())
            if checkpoints.is_due(before, self.steps, self.recipe.steps):
                recorded = [vars(episode) for episode in self.recorded]
                save_progress(
                    checkpoints, self.agent, self.optimiser, replay=self.replay[: self.steps], recorded=recorded
                )
                report(f"{self.steps:,} of {self.recipe.steps:,} steps, training return {np.mean(returns):.1f}")
                returns.clear()

    def _run_episode(self) -> float:
        recipe, recordings = self.recipe, self.recipe.recordings()
        (seed,) = self._seeds(1, f"episode at {self.steps}")
        torch.manual_seed(seed)
        rng = np.random.default_rng([seed, 2])
        observation, _ = self.env.reset(seed=seed)
        total, ended = 0.0, False
        while not ended and self.steps < recipe.steps:
            if self.steps < recipe.random_steps:
                action = rng.uniform(-1, 1, self.agent.action_size).astype(np.float32)
            else:
                action = self.policy.act(observation, rng.standard_normal(self.agent.action_size))
            next_observation, reward, terminated, truncated, _ = self.env.step(action)
            self.replay[self.steps] = torch.from_numpy(
                np.hstack([observation, action, float(reward), next_observation, terminated])
            )
            self.steps += 1
            if self.steps > recipe.random_steps:
                self.agent.update(
                    self.replay[torch.randint(self.steps, (recipe.batch,), device=self.device)],
                    self.optimiser,
                )
            if self.steps in recordings:
                seeds = self._seeds(recipe.episodes, f"recording at {self.steps}")
                plans = (Plan(self.context, seed, 0, notes={"agent_steps": self.steps}) for seed in seeds)
                self.recorded = recipe.kept([*self.recorded, *self.roller.run(plans)])
            observation, total, ended = next_observation, total + float(reward), terminated or truncated
        return total

    def _replays(self) -> bool:
        """Whether the environment still gives the first episode, for as long as rounding leaves that comparable."""
        observation, _ = self.env.reset(seed=self._seeds(1, "episode at 0")[0])
        size = len(observation)
        for step, stored in enumerate(self.replay[: min(self.steps, self.roller.family.horizon)].cpu().numpy()):
            action = stored[size : size + self.agent.action_size]
            next_observation, reward, terminated, _, _ = self.env.step(action)
            row = np.hstack([observation, action, float(reward), next_observation, terminated])
            if not np.allclose(row, stored, TOLERANCE, TOLERANCE):
                return False
            observation = next_observation
            if terminated or (step >= STEPS_BEFORE_DRIFT and (observation != stored[-size - 1 : -1]).any()):
                break
        return True

    def _seeds(self, count: int, purpose: str) -> list[int]:
        return tiers.episode_seeds(count, self.split, self.task, f"{self.recipe.seed} {purpose}")

    def _restore(self, saved: dict[str, Any]) -> None:
        self.agent.load_state_dict(saved["model"])
        self.optimiser.load_state_dict(saved["optimiser"])
        self.steps = len(saved["replay"])
        self.replay[: self.steps] = saved["replay"]
        self.recorded = [Episode(**fields) for fields in saved["recorded"]]
