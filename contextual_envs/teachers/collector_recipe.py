"""The papers' own recipes for data: one agent per task."""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from contextual_envs.episodes import MOST_EPISODES, Episode
from contextual_envs.errors import UsageError
from contextual_envs.plumbing import ranges
from contextual_envs.plumbing.errors import not_one_of
from contextual_envs.plumbing.ranges import Count, Positive, Range, Rate
from contextual_envs.suites import SUITES
from contextual_envs.task_family import Family

Algorithm = Literal["droq", "droq-ring", "sac"]
RING = 200_000  # the transitions that the C-DCWM authors' collector keeps


@dataclass(frozen=True)
class CollectorRecipe:
    algorithm: Algorithm
    steps: Count
    random_steps: Count  # before the first update
    record_every: Count
    episodes: Count  # per recording
    width: Count
    batch: Count = 1024
    actor_rate: Positive = 1e-4
    critic_rate: Positive = 1e-4  # and that of the entropy weight
    # On the critics' first layer; above 0 they also get LayerNorm.
    dropout: Annotated[float, Range("a number from 0, and below 1", 0, 1, open_high=True)] = 0.0
    discount: Rate = 0.99
    target_rate: Rate = 0.005
    initial_alpha: Positive = 0.1
    seed: Annotated[int, Range("a whole number from 0", 0, math.inf)] = 0

    def __post_init__(self) -> None:
        # Values stay as they were given, since the recipe's hash tells 1 from 1.0.
        for name, hint in ranges.hints(CollectorRecipe).items():
            ranges.checked(name.replace("_", "-"), getattr(self, name), hint)
        recordings = 1 if self.algorithm == "sac" else 1 + len(range(self.random_steps, self.steps, self.record_every))
        if (episodes := recordings * self.episodes) > MOST_EPISODES:
            raise UsageError(f"That records {episodes:,} episodes, above {MOST_EPISODES:,}. Lower --episodes.")
        if self.random_steps >= self.steps:
            raise UsageError(
                f"{self.random_steps} random steps leave none of {self.steps} for learning. Lower --random-steps."
            )

    @property
    def tier(self) -> str:
        return "sac-expert" if self.algorithm == "sac" else self.algorithm

    def kept(self, episodes: list[Episode]) -> list[Episode]:
        """All of them, or for droq-ring the latest that fit whole in the ring."""
        if self.algorithm != "droq-ring":
            return episodes
        totals = itertools.accumulate(len(episode.rewards) for episode in reversed(episodes))
        return episodes[-max(sum(total <= RING for total in totals), 1) :]

    def episodes_kept(self, horizon: int) -> int:
        """As if none ended early."""
        recorded = self.episodes * len(self.recordings())
        return min(recorded, max(RING // horizon, 1)) if self.algorithm == "droq-ring" else recorded

    def recordings(self) -> list[int]:
        """The steps after which episodes are recorded: SAC's at the end, DroQ's from before its first update."""
        if self.algorithm == "sac":
            return [self.steps]
        return [*range(self.random_steps, self.steps, self.record_every), self.steps]


def paper_recipe(family: Family, algorithm: Algorithm | None = None) -> CollectorRecipe:
    algorithm = algorithm or ("sac" if family.name in SUITES["gentle"] else "droq")
    if algorithm in ("droq", "droq-ring"):
        return CollectorRecipe(algorithm, 1_000_000, 50_000, 50_000, 50, width=512, actor_rate=3e-4, dropout=0.1)
    if algorithm == "sac":
        steps = 100_000 if family.name == "point-robot" else 1_000_000
        return CollectorRecipe("sac", steps, 5_000, steps, family.plain_episodes, width=1024)
    raise not_one_of("algorithm", algorithm, get_args(Algorithm))
