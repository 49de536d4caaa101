"""Training a family's teacher: PPO, with snapshots along the way and a checkpoint to resume from."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from contextual_envs.differences import differences
from contextual_envs.errors import UsageError
from contextual_envs.plumbing import files, locks
from contextual_envs.plumbing.checkpoints import Checkpoints
from contextual_envs.plumbing.threads import torch_threads
from contextual_envs.task_family import Family
from contextual_envs.teachers import ppo
from contextual_envs.teachers.catalogue import refuse_to_train_if_solved
from contextual_envs.teachers.checkpoints import load_progress, save_progress
from contextual_envs.teachers.network import NetworkTeacher
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.teachers.rollouts import Level, Plan, Roller

RATING_EPISODES = 20
FURTHER_START = 0.4  # enough to learn new tasks, and little enough to keep the gait


def teach(family: Family, recipe: Recipe, out: Path, report: Callable[[str], None] = print) -> NetworkTeacher:
    """Train a teacher on one thread and write it to `out`, or do what remains of that."""
    refuse_to_train_if_solved(family)
    if out.is_dir():
        raise UsageError(f"{out} is a folder. Give --out a file, such as {out / family.name}.npz.")
    checkpoints = Checkpoints(out.with_name(f"{out.name}.checkpoint"))
    with locks.held(out.with_name(f".{out.name}.lock"), out):
        if out.exists():
            teacher = NetworkTeacher.load(family, out)
            _as_begun(out, teacher.record, family, recipe)
        else:
            with torch_threads(1):
                teacher = _train(family, recipe, checkpoints, report)
            files.remove_drafts(out)
            teacher.save(out)
        checkpoints.clear()
    returns = ", ".join(f"{each:.0f}" for each in teacher.record["returns"])
    if len(family.splits) > 1 and not teacher.record["recipe"].get("further_steps"):
        report("All of its levels met the held-out tasks. To avoid that, train another with `further_steps` above 0.")
    report(f"The teacher is {out}. Returns by snapshot on `train`: {returns}")
    return teacher


def _settings(family: Family, recipe: Recipe) -> dict[str, Any]:
    return {"family": family.name, "recipe": dataclasses.asdict(recipe)}


def _as_begun(file: Path, saved: dict[str, Any], family: Family, recipe: Recipe) -> Recipe:
    begun = Recipe.recorded(saved["recipe"])
    earlier = {"family": saved["family"], "recipe": dataclasses.asdict(begun)}
    if changed := differences(earlier, _settings(family, recipe.or_further(begun.further_steps))):
        raise UsageError(f"{file} is from another family or recipe ({changed}). Give another --out.")
    return begun


class Stage(NamedTuple):
    """A stretch of training on one set of tasks. Its rate, hint and floor of σ fall from `start` times the recipe's."""

    copies: ppo.Copies
    iterations: range  # counted from 1, through all stages
    start: float
    snapshot_after: list[int]  # these iterations


def _stages(family: Family, recipe: Recipe, seed: int) -> list[Stage]:
    def stage(copies: ppo.Copies, first: int, steps: int, start: float, snapshot_shares: np.ndarray) -> Stage:
        count = math.ceil(steps / copies.rollout_size)
        snapshot_after = [first - 1 + math.ceil(share * count) for share in snapshot_shares]
        return Stage(copies, range(first, first + count), start, snapshot_after)

    copies = ppo.Copies(family, recipe, seed, ["train"] if recipe.further_steps else [])
    stages = [stage(copies, 1, recipe.steps, 1.0, np.geomspace(1, recipe.first_snapshot, recipe.snapshots))]
    if recipe.further_steps:
        copies = ppo.Copies(family, recipe, seed + 1)
        stages.append(stage(copies, stages[0].iterations.stop, recipe.further_steps, FURTHER_START, np.ones(1)))
    return stages


def _stage_of(stages: list[Stage], iteration: int) -> Stage:
    return next(stage for stage in stages if iteration in stage.iterations)


def _steps_after(stages: list[Stage], iteration: int) -> int:
    done = (range(stage.iterations.start, min(stage.iterations.stop, iteration + 1)) for stage in stages)
    return sum(len(iterations) * stage.copies.rollout_size for iterations, stage in zip(done, stages, strict=True))


def _train(family: Family, recipe: Recipe, checkpoints: Checkpoints, report: Callable[[str], None]) -> NetworkTeacher:
    if saved := load_progress(checkpoints):
        recipe = _as_begun(checkpoints.latest, saved, family, recipe)
    recipe = recipe.or_further(math.ceil(recipe.steps / 4) if len(family.splits) > 1 else 0)
    seed = int(np.random.SeedSequence([recipe.seed, 0]).generate_state(1)[0])
    torch.manual_seed(seed)
    stages, total = _stages(family, recipe, seed), recipe.steps + (recipe.further_steps or 0)
    copies, last = stages[0].copies, stages[-1].iterations[-1]
    model = ppo.ActorCritic(*copies.sizes, recipe)
    optimiser = torch.optim.Adam(model.parameters(), recipe.learning_rate, eps=1e-5, fused=True)
    done, snapshots, started = 0, [], time.process_time()
    if saved:
        done, snapshots, started = saved["iteration"], saved["snapshots"], started - saved["seconds"]
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        _stage_of(stages, done).copies.restore(saved["copies"])
        torch.set_rng_state(saved["rng"])
        report(f"Resuming from {checkpoints.latest}")
    else:
        model.track_inputs(copies.collect(model, recipe.rollout_steps).inputs.flatten(0, 1))

    for iteration in range(done + 1, last + 1):
        copies, iterations, start, snapshot_after = _stage_of(stages, iteration)
        remaining = start * (1 - iterations.index(iteration) / len(iterations))
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * remaining
        if recipe.sigma_floor:
            model.log_sigma.data.clamp_(min=math.log(recipe.sigma_floor * remaining))
        rollout = copies.collect(model, recipe.rollout_steps, recipe.hint_weight * remaining)
        ppo.improve(model, optimiser, rollout, recipe)
        snapshots += [model.snapshot()] * snapshot_after.count(iteration)
        if checkpoints.is_due(iteration - 1, iteration, last):
            seconds = time.process_time() - started
            place = {"iteration": iteration, "seconds": seconds, "snapshots": snapshots, "rng": torch.get_rng_state()}
            save_progress(checkpoints, model, optimiser, copies=copies.state(), **place, **_settings(family, recipe))
            recent = f"{np.mean(copies.finished_returns):.1f}" if copies.finished_returns else "-"
            copies.finished_returns.clear()
            report(
                f"{family.name}: {_steps_after(stages, iteration):,} of {total:,} steps, "
                f"{seconds / 60:.1f} min, return {recent}, sigma {model.log_sigma.exp().mean():.2f}"
            )

    arrays = {name: np.stack([snapshot[name].numpy() for snapshot in snapshots]) for name in snapshots[0]}
    steps = sorted(_steps_after(stages, iteration) for stage in stages for iteration in stage.snapshot_after)
    record = _settings(family, recipe) | {"steps": steps}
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
