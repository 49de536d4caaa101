"""Tiers: which behaviour runs each of a task's episodes."""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from contextual_envs.env import ContextualEnv
from contextual_envs.parameters import Context
from contextual_envs.task_family import Family
from contextual_envs.teachers.catalogue import has_scripted_expert
from contextual_envs.teachers.q_learning import QLearner, QLearning
from contextual_envs.teachers.rollouts import Level, Plan
from contextual_envs.teachers.teacher import Teacher

Tier = Literal["random", "medium", "expert", "mixed", "crossed", "poor", "history"]
TIERS: tuple[Tier, ...] = get_args(Tier)

MIXED_TRANSITIONS = 200_000
CROSSED_SHARE = 0.3
LARGE_TIERS = ("mixed", "crossed", "poor", "history")
HISTORY_EXPERT_SHARE = 0.1  # of a history's episodes, at its end
HISTORY_SCHEDULES = Path(__file__).with_name("history_schedules.json")  # by scripts/benchmarks/history_schedules.py
META_WORLD_SCHEDULE = "ml10"  # the scripted experts are alike, so all of their families share it


def default_episodes(family: Family, tier: str, split: str) -> int:
    """Episodes per task. Held-out tasks only supply contexts, so the large tiers give them few."""
    if tier not in LARGE_TIERS:
        return family.plain_episodes
    training = family.mixed_episodes or max(MIXED_TRANSITIONS // family.horizon, 1)
    return training if split == "train" else min(max(training // 20, 10), training)


def episode_seeds(count: int, split: str, task: int, purpose: str) -> list[int]:
    entropy = [zlib.crc32(split.encode()), task, zlib.crc32(purpose.encode())]
    return np.random.SeedSequence(entropy).generate_state(count).tolist()


def levels(teacher: Teacher, tier: str, count: int) -> list[Level]:
    expert = teacher.levels - 1
    single: dict[str, Level] = {"random": "random", "medium": teacher.medium_level, "expert": expert, "history": expert}
    if tier in single:
        return [single[tier]] * count
    # Equal shares for random actions and for each level. A handful of episodes still spans both ends.
    best = teacher.medium_level if tier == "poor" else expert
    ladder: list[Level] = ["random", *range(best + 1)]
    rungs = np.linspace(len(ladder) - 1e-6, 0, count).astype(int)[::-1]
    return [ladder[rung] for rung in rungs]


def history_schedule(family: Family) -> dict[str, Any]:
    """ε at evenly spaced points of the climb. It falls linearly, unless a better fall was measured for the family."""
    if family.solution:
        return {"q_learning": dataclasses.asdict(QLearning())}
    measured = json.loads(HISTORY_SCHEDULES.read_bytes())
    name = META_WORLD_SCHEDULE if has_scripted_expert(family) else family.address
    return {"knots": measured.get(name, [1.0, 0.0]), "expert_share": HISTORY_EXPERT_SHARE}


def epsilons(count: int, knots: list[float], expert_share: float) -> list[float]:
    """The weight of random actions in each episode of a history, from 1 down to 0."""
    return np.interp(np.linspace(1, 0, count)[::-1], np.linspace(0, 1 - expert_share, len(knots)), knots).tolist()


def plans(
    family: Family,
    teacher: Teacher,
    tier: str,
    split: str,
    task: int,
    count: int,
    drawn: Sequence[Context] | None = None,
) -> Iterator[Plan]:
    """`drawn` are training tasks in place of the family's own."""
    context, training_tasks = (drawn or family.tasks(split))[task], drawn or family.tasks("train")
    episode_levels = levels(teacher, tier, count)
    # `crossed` shares `mixed`'s seeds, so that the two differ in the crossed episodes alone.
    seeds = episode_seeds(count, split, task, "mixed" if tier == "crossed" else tier)
    if tier == "history" and family.solution:
        yield from _learners_plans(family, context, seeds)
        return
    if tier == "history":
        for seed, level, epsilon in zip(
            seeds, episode_levels, epsilons(count, **history_schedule(family)), strict=True
        ):
            yield Plan(context, seed, level, epsilon=epsilon)
        return

    donors = {}
    others = [index for index, other in enumerate(training_tasks) if other != context]
    if tier == "crossed" and others:
        rng = np.random.default_rng(episode_seeds(1, split, task, "donors"))
        taught = [episode for episode, level in enumerate(episode_levels) if level != "random"]
        chosen = rng.choice(taught, round(CROSSED_SHARE * count), replace=False).tolist()
        donors = dict(zip(chosen, rng.choice(others, len(chosen)).tolist(), strict=True))

    for episode, (seed, level) in enumerate(zip(seeds, episode_levels, strict=True)):
        if episode in donors:
            yield Plan(context, seed, level, training_tasks[donors[episode]], notes={"told_task": donors[episode]})
        else:
            yield Plan(context, seed, level)


def _learners_plans(family: Family, context: Context, seeds: Sequence[int]) -> Iterator[Plan]:
    """Independent learners take turns, so that the episodes as a whole are still in the order of learning."""
    settings, env = QLearning(), ContextualEnv(family.address, context=context)
    learners = [QLearner(env, settings) for _ in range(max(len(seeds) // settings.episodes, 1))]
    falling = epsilons(-(-len(seeds) // len(learners)), [1.0, 0.0], settings.greedy_share)
    for episode, seed in enumerate(seeds):
        age, learner = divmod(episode, len(learners))
        actions = learners[learner].play(seed, falling[age])
        yield Plan(context, seed, "learner", notes={"learner": learner}, epsilon=falling[age], actions=actions)
