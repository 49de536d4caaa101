"""Training a family's teacher: PPO, with snapshots along the way and a checkpoint to resume from."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from contextual_envs.datasets.episodes import Level, Plan, Roller
from contextual_envs.datasets.teacher import NetworkTeacher
from contextual_envs.errors import UsageError
from contextual_envs.files import replacing
from contextual_envs.registry import Family
from contextual_envs.teaching import ppo
from contextual_envs.teaching.recipe import Recipe

REPORTS = 25  # progress lines, and checkpoints, per run
RATING_EPISODES = 20


def teach(family: Family, recipe: Recipe, out: Path, report: Callable[[str], None] = print) -> NetworkTeacher:
    """Train a teacher on one thread and write it to `out`. A resumed run starts new episodes."""
    torch.set_num_threads(1)
    checkpoint, settings = out.with_suffix(".checkpoint"), dataclasses.asdict(recipe)
    state: dict[str, Any] = {"family": family.name, "recipe": settings, "iteration": 0, "seconds": 0.0, "snapshots": []}
    saved = torch.load(checkpoint, weights_only=True) if checkpoint.exists() else state
    if (saved["family"], saved["recipe"]) != (family.name, settings):
        raise UsageError(f"{checkpoint} is from another family or recipe. Delete it, or give another --out.")
    done, snapshots, started = saved["iteration"], saved["snapshots"], time.process_time() - saved["seconds"]

    seed = int(np.random.SeedSequence([recipe.seed, done]).generate_state(1)[0])
    torch.manual_seed(seed)
    copies = ppo.Copies(family, recipe, seed)
    model = ppo.ActorCritic(*copies.sizes, recipe)
    optimiser = torch.optim.Adam(model.parameters(), recipe.learning_rate, eps=1e-5, fused=True)
    if done:
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        report(f"Resuming from {checkpoint}")
    else:
        model.track_inputs(copies.collect(model, recipe.rollout_steps).inputs.flatten(0, 1))

    steps_per_iteration = copies.count * recipe.rollout_steps
    iterations = math.ceil(recipe.steps / steps_per_iteration)
    shares = np.geomspace(1, recipe.first_snapshot, recipe.snapshots)[::-1]
    snapshot_at = np.ceil(shares * iterations).astype(int).tolist()
    for iteration in range(done + 1, iterations + 1):
        remaining = 1 - (iteration - 1) / iterations
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * remaining
        if recipe.sigma_floor:
            model.log_sigma.data.clamp_(min=math.log(recipe.sigma_floor * remaining))
        ppo.improve(
            model,
            optimiser,
            copies.collect(model, recipe.rollout_steps, recipe.hint_weight * remaining),
            recipe,
        )
        snapshots += [model.snapshot()] * snapshot_at.count(iteration)
        if iteration % math.ceil(iterations / REPORTS) == 0:
            seconds = time.process_time() - started
            progress = {"iteration": iteration, "seconds": seconds, "snapshots": snapshots}
            with replacing(checkpoint) as file:
                torch.save(
                    state | progress | {"model": model.state_dict(), "optimiser": optimiser.state_dict()},
                    file,
                )
            recent = f"{np.mean(copies.finished_returns):.1f}" if copies.finished_returns else "-"
            copies.finished_returns.clear()
            report(
                f"{family.name}: {iteration * steps_per_iteration:,} of {recipe.steps:,} steps, "
                f"{seconds / 60:.1f} min, return {recent}, sigma {model.log_sigma.exp().mean():.2f}"
            )

    arrays = {name: np.stack([snapshot[name].numpy() for snapshot in snapshots]) for name in snapshots[0]}
    record: dict[str, Any] = {
        "family": family.name,
        "recipe": settings,
        "steps": [at * steps_per_iteration for at in snapshot_at],
    }
    teacher = NetworkTeacher(family, arrays, record)
    _rate(teacher)
    record["minutes"] = round((time.process_time() - started) / 60, 1)
    teacher.save(out)
    checkpoint.unlink(missing_ok=True)
    report(f"Wrote {out}. Returns by snapshot on `train`: {', '.join(f'{r:.0f}' for r in teacher.record['returns'])}")
    return teacher


def _rate(teacher: NetworkTeacher) -> None:
    """Record each level's return on the training tasks; the `medium` tier is chosen by it."""
    roller, tasks = Roller(teacher.family, teacher), teacher.family.tasks("train")

    def mean_return(level: Level) -> float:
        return roller.mean_return(Plan(tasks[seed % len(tasks)], seed, level) for seed in range(RATING_EPISODES))

    teacher.record["random_return"] = mean_return("random")
    teacher.record["returns"] = [mean_return(level) for level in range(teacher.levels)]
