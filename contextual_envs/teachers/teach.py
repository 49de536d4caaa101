"""Training a family's teacher: PPO, with snapshots along the way and a checkpoint to resume from."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from contextual_envs.datasets import storage
from contextual_envs.errors import UsageError
from contextual_envs.plumbing import files, locks, room
from contextual_envs.plumbing.checkpoints import Checkpoints
from contextual_envs.plumbing.threads import torch_threads
from contextual_envs.registry import Family
from contextual_envs.teachers import ppo, progress
from contextual_envs.teachers.network import NetworkTeacher
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.teachers.rollouts import Level, Plan, Roller

RATING_EPISODES = 20
ITERATION_BYTES = 200  # of the plan
FURTHER_START = 0.4  # enough to learn new tasks, and little enough to keep the gait


def teach(family: Family, recipe: Recipe, out: Path, report: Callable[[str], None] = print) -> NetworkTeacher:
    """Train a teacher on one thread and write it to `out`, or do what remains of that."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder. Give --out a file, such as {out / family.name}.npz.")
    checkpoints = Checkpoints(out.with_name(f"{out.name}.checkpoint"))
    with locks.held(out.with_name(f".{out.name}.lock"), out):
        if out.exists():
            teacher = NetworkTeacher.load(family, out)
            _refuse_other_settings(out, teacher.record, family, recipe)
        else:
            with torch_threads(1):
                teacher = _train(family, recipe, checkpoints, report)
            files.remove_drafts(out)
            teacher.save(out)
        checkpoints.clear()
    returns = ", ".join(f"{each:.0f}" for each in teacher.record["returns"])
    report(f"The teacher is {out}. Returns by snapshot on `train`: {returns}")
    return teacher


def _settings(family: Family, recipe: Recipe) -> dict[str, Any]:
    return {"family": family.name, "recipe": dataclasses.asdict(recipe)}


def _refuse_other_settings(file: Path, saved: dict[str, Any], family: Family, recipe: Recipe) -> None:
    earlier = {"family": saved["family"], "recipe": dataclasses.asdict(Recipe.from_settings(saved["recipe"]))}
    if changed := storage.differences(earlier, _settings(family, recipe)):
        raise UsageError(f"{file} is from another family or recipe ({changed}). Give another --out.")


class Stage(NamedTuple):
    """A stretch of training on one set of tasks. Its rate, hint and floor of σ fall from `start` times the recipe's."""

    copies: ppo.Copies
    steps: int
    start: float
    snapshot_shares: np.ndarray


class Iteration(NamedTuple):
    copies: ppo.Copies
    remaining: float
    snapshots: int  # to take after it
    steps: int  # in all, by its end


def _stages(family: Family, recipe: Recipe, seed: int) -> list[Stage]:
    first = ppo.Copies(family, recipe, seed, ["train"] if recipe.further_steps else [])
    stages = [Stage(first, recipe.steps, 1.0, np.geomspace(1, recipe.first_snapshot, recipe.snapshots))]
    if recipe.further_steps:
        stages.append(Stage(ppo.Copies(family, recipe, seed + 1), recipe.further_steps, FURTHER_START, np.ones(1)))
    return stages


def _iterations(stages: list[Stage], recipe: Recipe) -> list[Iteration]:
    count = sum(stage.steps // (stage.copies.count * recipe.rollout_steps) for stage in stages)
    if lacking := room.shortfall(memory=ITERATION_BYTES * count):
        raise UsageError(f"Planning {count:,} rollouts needs {lacking}. Lower the recipe's steps.")
    iterations: list[Iteration] = []
    for stage in stages:
        before, each = iterations[-1].steps if iterations else 0, stage.copies.count * recipe.rollout_steps
        count = math.ceil(stage.steps / each)
        snapshot_at = np.ceil(stage.snapshot_shares * count).astype(int).tolist()
        iterations += [
            Iteration(
                stage.copies, stage.start * (1 - done / count), snapshot_at.count(done + 1), before + (done + 1) * each
            )
            for done in range(count)
        ]
    return iterations


def _train(family: Family, recipe: Recipe, checkpoints: Checkpoints, report: Callable[[str], None]) -> NetworkTeacher:
    if saved := progress.load(checkpoints):
        _refuse_other_settings(checkpoints.latest, saved, family, recipe)
    seed = int(np.random.SeedSequence([recipe.seed, 0]).generate_state(1)[0])
    torch.manual_seed(seed)
    iterations = _iterations(_stages(family, recipe, seed), recipe)
    copies = iterations[0].copies
    if lacking := room.shortfall(memory=copies.count * recipe.rollout_steps * 32 * (sum(copies.sizes) + recipe.width)):
        raise UsageError(f"A rollout needs {lacking}. Lower the recipe's copies or rollout_steps.")
    model = ppo.ActorCritic(*copies.sizes, recipe)
    optimiser = torch.optim.Adam(model.parameters(), recipe.learning_rate, eps=1e-5, fused=True)
    done, snapshots, started = 0, [], time.process_time()
    if saved:
        done, snapshots, started = saved["iteration"], saved["snapshots"], started - saved["seconds"]
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        iterations[done - 1].copies.restore(saved["copies"])
        torch.set_rng_state(saved["rng"])
        report(f"Resuming from {checkpoints.latest}")
    else:
        model.track_inputs(copies.collect(model, recipe.rollout_steps).inputs.flatten(0, 1))

    for iteration, (copies, remaining, new_snapshots, steps) in enumerate(iterations[done:], start=done + 1):
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * remaining
        if recipe.sigma_floor:
            model.log_sigma.data.clamp_(min=math.log(recipe.sigma_floor * remaining))
        rollout = copies.collect(model, recipe.rollout_steps, recipe.hint_weight * remaining)
        ppo.improve(model, optimiser, rollout, recipe)
        snapshots += [model.snapshot()] * new_snapshots
        if checkpoints.is_due(iteration - 1, iteration, len(iterations)):
            seconds = time.process_time() - started
            place = {"iteration": iteration, "seconds": seconds, "snapshots": snapshots, "rng": torch.get_rng_state()}
            progress.save(checkpoints, model, optimiser, copies=copies.state(), **place, **_settings(family, recipe))
            recent = f"{np.mean(copies.finished_returns):.1f}" if copies.finished_returns else "-"
            copies.finished_returns.clear()
            report(
                f"{family.name}: {steps:,} of {recipe.steps + recipe.further_steps:,} steps, "
                f"{seconds / 60:.1f} min, return {recent}, sigma {model.log_sigma.exp().mean():.2f}"
            )

    arrays = {name: np.stack([snapshot[name].numpy() for snapshot in snapshots]) for name in snapshots[0]}
    record = _settings(family, recipe) | {"steps": [each.steps for each in iterations for _ in range(each.snapshots)]}
    teacher = NetworkTeacher(family, arrays, record)
    _rate(teacher)
    record["minutes"] = round((time.process_time() - started) / 60, 1)
    return teacher


def _rate(teacher: NetworkTeacher) -> None:
    """Record each level's return on the training tasks; the `medium` tier is chosen by it."""
    roller, tasks = Roller(teacher.family, teacher.for_split("train")), teacher.family.tasks("train")

    def mean_return(level: Level) -> float:
        return roller.mean_return(Plan(tasks[seed % len(tasks)], seed, level) for seed in range(RATING_EPISODES))

    teacher.record["random_return"] = mean_return("random")
    teacher.record["returns"] = [mean_return(level) for level in range(teacher.levels)]
