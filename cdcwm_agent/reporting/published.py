"""The papers' own figures, which were measured on the papers' own data."""

import csv
import functools
from pathlib import Path
from typing import NamedTuple

from cdcwm_agent.data import built_in
from cdcwm_agent.reporting.rows import Record

NOTE = (
    "Figures marked “paper” are the authors' own, measured on other data, so they cannot be compared with these "
    "digit for digit. C-DCWM's have a 95% interval, and GENTLE's a standard deviation."
)
# Table 2's Train rows seem to score the few goals that were trained on, which no split of the families with pools of
# goals does. Its Test rows score the same unseen environments as their `ood`.
SAME_OOD = {"ml10-goals": "ml10", "ml45-goals": "ml45"}


class Figure(NamedTuple):
    source: str
    mean: float
    spread: float


@functools.cache
def figures() -> dict[tuple[str, ...], Figure]:
    """By family, label, protocol, split and metric."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    filed = {tuple(key): Figure(source, float(mean), float(spread)) for source, *key, mean, spread in rows}
    return filed | {
        (SAME_OOD[family], label, protocol, split, metric): each
        for (family, label, protocol, split, metric), each in filed.items()
        if family in SAME_OOD and split == "ood"
    }


def figure(record: Record, section: str, split: str, metric: str) -> Figure | None:
    """For the same family and method. Departures in length or in scoring still count as that method."""
    method = ",".join(part for part in record.label.split(",") if not part.startswith(("steps=", "scoring.")))
    return figures().get((built_in.family_of(record.namespace) or "", method, section, split, metric))
