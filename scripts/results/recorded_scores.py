"""Read docs/results/scores.csv, for the scripts that write the docs' tables and figures."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from record_results import SCORES

from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.tables import number

SEEDS = 3

Rows = list[list[str]]


class Scores:
    """The rows of one version of a preset."""

    def __init__(self, file: Path = SCORES, preset: str = "cpu-1") -> None:
        self._file = file
        self._values: dict[tuple[str, ...], dict[int, float]] = defaultdict(dict)
        with file.open(encoding="utf-8", newline="") as lines:
            for row in csv.DictReader(lines):
                for metric, factor in (("return", 1), ("success", 100), ("adaptation", 1)):
                    if row[metric] and row["preset"] == preset:
                        key = row["benchmark"], row["method"], row["protocol"], row["split"], metric
                        self._values[key][int(row["seed"])] = factor * float(row[metric])

    def at(self, preset: str) -> "Scores":
        return Scores(self._file, preset)

    def by_seed(
        self, benchmark: str, method: str, protocol: str = "few_shot", split: str = "id", metric: str = "return"
    ) -> dict[int, float]:
        return self._values[benchmark, method, protocol, split, metric]


def shared_means(parts: list[dict[int, float]]) -> dict[int, float]:
    """The mean over the parts, for each seed that all of them have."""
    return {seed: np.mean([each[seed] for each in parts]) for seed in set.intersection(*map(set, parts))}


def cell(by_seed: dict[int, float], theirs: float | None = None, digits: int = 0, seeds: int = SEEDS) -> str:
    values = list(by_seed.values())
    text = number(np.mean(values), digits) if values else "not run"
    if (half := statistics.half_interval(values)) is not None:
        text += f" ± {number(half, digits)}"
    if values and len(values) != seeds:
        text += f", {len(values)} of {seeds} seeds"
    return text if theirs is None else f"{text} (*{number(theirs, digits)}*)"
