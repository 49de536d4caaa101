"""Tiers: which behaviour runs each of a task's episodes."""

import zlib
from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np

from contextual_envs.datasets.episodes import Level, Plan
from contextual_envs.datasets.teacher import Teacher
from contextual_envs.registry import Family

Tier = Literal["random", "medium", "expert", "mixed", "crossed"]
TIERS: tuple[Tier, ...] = get_args(Tier)

MIXED_TRANSITIONS = 200_000
CROSSED_SHARE = 0.3


def default_episodes(family: Family, tier: str, split: str) -> int:
    """Episodes per task. Held-out tasks only supply contexts, so the two large tiers give them few."""
    if tier not in ("mixed", "crossed"):
        return family.plain_episodes
    training = family.mixed_episodes or max(MIXED_TRANSITIONS // family.horizon, 1)
    return training if split == "train" else min(max(training // 20, 10), training)


def episode_seeds(count: int, split: str, task: int, purpose: str) -> list[int]:
    entropy = [zlib.crc32(split.encode()), task, zlib.crc32(purpose.encode())]
    return np.random.SeedSequence(entropy).generate_state(count).tolist()


def levels(teacher: Teacher, tier: str, count: int) -> list[Level]:
    single: dict[str, Level] = {"random": "random", "medium": teacher.medium_level, "expert": teacher.levels - 1}
    if tier in single:
        return [single[tier]] * count
    # Equal shares for random actions and for each level. A handful of episodes still spans both ends.
    ladder: list[Level] = ["random", *range(teacher.levels)]
    rungs = np.linspace(len(ladder) - 1e-6, 0, count).astype(int)[::-1]
    return [ladder[rung] for rung in rungs]


def plans(family: Family, teacher: Teacher, tier: str, split: str, task: int, count: int) -> Iterator[Plan]:
    context, training_tasks = family.tasks(split)[task], family.tasks("train")
    episode_levels = levels(teacher, tier, count)
    # `crossed` shares `mixed`'s seeds, so that the two differ in the crossed episodes alone.
    seeds = episode_seeds(count, split, task, "mixed" if tier == "crossed" else tier)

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
