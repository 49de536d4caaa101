"""The papers' own recipes for data: one agent per task."""

from dataclasses import dataclass
from typing import Literal

from contextual_envs.datasets.storage import MOST_EPISODES
from contextual_envs.errors import UsageError, unknown
from contextual_envs.registry import Family

Algorithm = Literal["droq", "sac"]
GENTLE_FAMILIES = ("point-robot", "cheetah-dir", "cheetah-vel", "ant-dir-uniform", "hopper-params", "walker-params")


@dataclass(frozen=True)
class CollectorRecipe:
    algorithm: Algorithm
    steps: int
    random_steps: int  # before the first update
    record_every: int
    episodes: int  # per recording
    width: int
    batch: int = 1024
    actor_rate: float = 1e-4
    critic_rate: float = 1e-4  # and that of the entropy weight
    dropout: float = 0.0  # on the critics' first layer; above 0 they also get LayerNorm
    discount: float = 0.99
    target_rate: float = 0.005
    initial_alpha: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = 1 if name in ("discount", "target_rate") else 10**9
            if name not in ("algorithm", "dropout", "seed") and not 0 < value <= most:
                raise UsageError(f"--{name.replace('_', '-')} is {value}. Give a number above 0 and at most {most:,}.")
        if not 0 <= self.dropout < 1:
            raise UsageError(f"dropout is {self.dropout}. Give a number from 0, and below 1.")
        recordings = 1 if self.algorithm == "sac" else 1 + len(range(self.random_steps, self.steps, self.record_every))
        if (episodes := recordings * self.episodes) > MOST_EPISODES:
            raise UsageError(f"That records {episodes:,} episodes, above {MOST_EPISODES:,}. Lower --episodes.")
        if self.seed < 0:
            raise UsageError(f"--seed is {self.seed}. Give 0 or more.")
        if self.random_steps >= self.steps:
            raise UsageError(
                f"{self.random_steps} random steps leave none of {self.steps} for learning. Lower --random-steps."
            )

    @property
    def tier(self) -> str:
        return {"droq": "droq", "sac": "sac-expert"}[self.algorithm]

    def recordings(self) -> list[int]:
        """The steps after which episodes are recorded: SAC's at the end, DroQ's from before its first update."""
        if self.algorithm == "sac":
            return [self.steps]
        return [*range(self.random_steps, self.steps, self.record_every), self.steps]


def paper_recipe(family: Family, algorithm: Algorithm | None = None) -> CollectorRecipe:
    algorithm = algorithm or ("sac" if family.name in GENTLE_FAMILIES else "droq")
    if algorithm == "droq":
        return CollectorRecipe("droq", 1_000_000, 50_000, 50_000, 50, width=512, actor_rate=3e-4, dropout=0.1)
    if algorithm == "sac":
        steps = 100_000 if family.name == "point-robot" else 1_000_000
        return CollectorRecipe("sac", steps, 5_000, steps, family.plain_episodes, width=1024)
    raise unknown("algorithm", algorithm, ("droq", "sac"))
