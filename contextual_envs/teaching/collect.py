"""Training one agent per task, and recording its episodes as a dataset."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from contextual_envs.datasets import storage, tiers
from contextual_envs.datasets.building import BUILT_IN_PREFIX, reference_returns, task_metadata
from contextual_envs.datasets.episodes import Episode, Plan, Roller
from contextual_envs.errors import UsageError
from contextual_envs.files import replacing
from contextual_envs.registry import Family
from contextual_envs.teaching.collector_recipe import CollectorRecipe, paper_recipe
from contextual_envs.teaching.soft_actor_critic import CurrentPolicy, SoftActorCritic

CHECKPOINT_SECONDS = 120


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
    devices = [
        "cpu",
        *["cuda"] * torch.cuda.is_available(),
        *(f"cuda:{index}" for index in range(torch.cuda.device_count())),
    ]
    if (device := device or devices[:2][-1]) not in devices:
        raise UsageError(f"The device {device!r} is not available. Choose from: {', '.join(devices)}.")

    record = {
        "source": "collect",
        "family": family.address,
        "tier": recipe.tier,
        "collector": dataclasses.asdict(recipe),
    }
    # The namespace is held only briefly, so that the jobs of a cluster can share it.
    with storage.claim(namespace, list(tasks), record, family.varies):
        wanted = storage.missing(tasks if task is None else [list(tasks)[task]])
    for name in wanted:
        checkpoint = storage.root() / ".collecting" / f"{storage.recipe_hash(record | {'dataset': name})}.pt"
        split, index = tasks[name]
        run = TaskRun(family, split, index, recipe, torch.device(device))
        run.train(checkpoint, lambda line, name=name: report(f"{name}: {line}"))  # type: ignore[misc]
        metadata = (
            task_metadata(family, split, index)
            | reference_returns(run.roller, run.context, run.policy.reference_episodes)
            | {"algorithm_name": recipe.algorithm}
        )
        with storage.claim(namespace, list(tasks), record, family.varies):
            spaces = run.env.observation_space, run.env.action_space
            storage.write_dataset(storage.root(), name, run.recorded, spaces, run.env.spec, record, metadata)
        checkpoint.unlink(missing_ok=True)
    return namespace


def planned_datasets(family: Family, recipe: CollectorRecipe, namespace: str) -> dict[str, tuple[str, int]]:
    """Each dataset's id, with its split and its task's place there."""
    standard = _standard_namespace(family, recipe)
    is_standard = (namespace, recipe) == (standard, paper_recipe(family, recipe.algorithm))
    if storage.checked_namespace(namespace).split("/")[0] == BUILT_IN_PREFIX and not is_standard:
        raise UsageError(f"{standard} always means the paper's recipe. Give other settings their own --namespace.")
    return {
        storage.dataset_id(namespace, split, index): (split, index)
        for split in family.splits
        for index in range(len(family.tasks(split)))
    }


def _standard_namespace(family: Family, recipe: CollectorRecipe) -> str:
    return f"{BUILT_IN_PREFIX}/{family.name}/{recipe.tier}"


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

    def train(self, checkpoint: Path, report: Callable[[str], None]) -> None:
        if checkpoint.exists():
            self._load(torch.load(checkpoint, map_location="cpu", weights_only=True))
            report(f"resuming after step {self.steps:,}")
        saved_at, saved_steps, returns = time.monotonic(), self.steps, []
        while self.steps < self.recipe.steps:
            returns.append(self._run_episode())
            is_due = (
                time.monotonic() - saved_at > CHECKPOINT_SECONDS or self.steps - saved_steps >= self.recipe.steps / 10
            )
            if is_due or self.steps == self.recipe.steps:
                with replacing(checkpoint) as file:
                    torch.save(self._state(), file)
                report(f"{self.steps:,} of {self.recipe.steps:,} steps, training return {np.mean(returns):.1f}")
                saved_at, saved_steps, returns = time.monotonic(), self.steps, []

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
                self.recorded += self.roller.run(
                    Plan(self.context, seed, 0, notes={"agent_steps": self.steps}) for seed in seeds
                )
            observation, total, ended = next_observation, total + float(reward), terminated or truncated
        return total

    def _seeds(self, count: int, purpose: str) -> list[int]:
        return tiers.episode_seeds(count, self.split, self.task, f"{self.recipe.seed} {purpose}")

    def _state(self) -> dict[str, Any]:
        return {
            "agent": self.agent.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "replay": self.replay[: self.steps].clone(),
            "recorded": [_converted(vars(episode), np.ndarray, torch.from_numpy) for episode in self.recorded],
        }

    def _load(self, state: dict[str, Any]) -> None:
        self.agent.load_state_dict(state["agent"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps = len(state["replay"])
        self.replay[: self.steps] = state["replay"]
        self.recorded = [
            Episode(**_converted(fields, torch.Tensor, torch.Tensor.numpy)) for fields in state["recorded"]
        ]


def _converted(value: Any, kind: type, convert: Callable) -> Any:
    """A safe checkpoint may hold tensors but not NumPy arrays."""
    if isinstance(value, dict):
        return {key: _converted(part, kind, convert) for key, part in value.items()}
    return convert(value) if isinstance(value, kind) else value
