"""Compare offline gains with true ones, and write docs/results/offline.csv and the table of docs/offline.md.

Repeating the command carries on. Fleets that the CSV file has are not taken again, so delete those that should be.
"""

import csv
import itertools
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import minari
import numpy as np
import torch
import tyro
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from page_tables import with_tables
from record_results import write_table
from tariff_plants import HOURS, MAX_CHANGE, MIN_HOLD, PLANTS, UNSEEN, Fleet, Law, scripted, true_gains
from torch import Tensor

from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.evaluation.offline.evidence import BETTER, UNTRUSTED, WORSE
from cdcwm_agent.evaluation.offline.judge import Judge
from cdcwm_agent.evaluation.offline.logs import SAW_ONLY_THESE
from cdcwm_agent.evaluation.offline.rollouts import Candidate
from cdcwm_agent.methods.base import Belief, Inference
from contextual_envs.datasets import plant as declared
from contextual_envs.plumbing import files

ROOT = Path(__file__).parents[2]
ROWS, PAGE = ROOT / "docs/results/offline.csv", ROOT / "docs/offline.md"
FLEET_ROWS = ROWS.with_name("offline-fleets.csv")  # from fleet_check.py
UNITS, HELD_OUT, DAYS, TRUE_DAYS = 8, 4, 40, 500
ACTIONS = ["drive", "relay"]
METADATA = {
    SAW_ONLY_THESE: True,
    declared.KEY: declared.Plant({1: (0.0, 1.0)}, (0, 1), {0: MAX_CHANGE}, {1: MIN_HOLD}).to_json(),
}

Row = dict[str, Any]


class Scripted(torch.nn.Module, Belief):
    """Stands in for a method and its belief. It leaves the limits to the estimate."""

    device = torch.device("cpu")

    def __init__(self, law: Law, spaces: Spaces) -> None:
        super().__init__()
        self.law, self.spaces, self.problem = law, spaces, SimpleNamespace(recent=Recent.of(spaces, 0))

    def belief(self, copies: int, inference: Inference) -> Belief:
        return self

    def observe(self, *_: Any) -> None:
        pass

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        wishes = self.law.wishes(self.problem.recent.newest(observations).numpy())
        return torch.from_numpy(self.spaces.unit_actions_of(np.stack(wishes, -1)))


def units_of(name: str, seed: int) -> np.ndarray:
    """The held-out ones come first."""
    return np.random.default_rng([seed, *name.encode()]).uniform(-1, 1, (UNITS, 2))


def judge_of(name: str, seed: int, advice: Row | None = None, updates: int | None = None, days: int = DAYS) -> Judge:
    """Writes a fleet's logs into Minari's store, with the further days that `advice` asks for, and learns its model."""
    rng, namespace = np.random.default_rng([seed, 3]), f"check/{name.replace(' ', '-')}-{seed}{'-more' * bool(advice)}"
    fleet = Fleet.warm(PLANTS[name], units_of(name, seed), 1, rng)
    logged = [fleet.day(None, rng) for _ in range(days)]
    if advice:
        more = tuple(advice["dither"] * (action == advice["action"]) for action in ACTIONS)
        logged += [fleet.day(None, rng, more) for _ in range(advice["episodes"])]
    flags = {"terminations": np.zeros(HOURS, bool), "truncations": np.arange(HOURS) == HOURS - 1}
    spaces = {"observation_space": Box(-np.inf, np.inf, (3,)), "action_space": Box(0, 1, (2,))}
    for unit in range(UNITS):
        parts = ([np.float32(part[:, unit, 0]) for part in day] for day in logged)
        buffers = [EpisodeBuffer(observations=seen, actions=done, rewards=paid, **flags) for seen, done, paid in parts]
        with warnings.catch_warnings(action="ignore"):  # about the optional author, description and so on
            dataset = f"{namespace}/{'id' if unit < HELD_OUT else 'train'}/unit{unit}-v0"
            minari.create_dataset_from_buffers(dataset, buffers, **spaces).storage.update_metadata(METADATA)
    benchmark = open_benchmark(namespace)
    return Judge({"id": benchmark.tasks("id")}, benchmark.tasks("train"), benchmark.spaces, updates)


def judged(judge: Judge, law: Law) -> Row:
    return judge.findings(Candidate(Scripted(law, judge.spaces), Inference()), ACTIONS)["id"]  # type: ignore[arg-type]


def measured(name: str, seed: int, judge: Judge) -> Iterator[Row]:
    """A row for each scripted agent. Its truth comes from other days than those that chose it, or that were logged."""
    plant, units = PLANTS[name], units_of(name, seed)[:HELD_OUT]
    laws = scripted(plant, units, seed)
    logged, gains, lasting = true_gains(plant, units, list(laws.values()), TRUE_DAYS, seed + 1000)
    for (agent, law), gain, for_good in zip(laws.items(), gains.mean(1), lasting.mean(1), strict=True):
        entry = judged(judge, law)
        numbers = {"true_logged": logged.mean(), "true_gain": gain, "true_lasting_gain": for_good}
        numbers |= {key: entry[key] for key in ("gain", "left_behind", "unfamiliar_steps")}
        keys = "low", "high", "lasting_low", "lasting_high"
        numbers |= zip(keys, [*entry["gain_interval"], *entry["lasting_gain_interval"]], strict=True)
        about = {"plant": name, "seed": str(seed), "agent": agent, "verdict": entry["verdict"]}
        yield about | {key: f"{value:.4g}" for key, value in numbers.items()}


def recorded(file: Path = ROWS) -> list[Row]:
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines())) if file.exists() else []


def facts(rows: Sequence[Row]) -> dict[str, str]:
    """A fleet's episodes start afresh, so its rows have no lasting gain of their own."""

    def column(key: str) -> np.ndarray:
        return np.array(
            [row.get(key) or row[key.replace("lasting_", "")] for row in rows],
            str if key in ("verdict", "agent") else float,
        )

    def count(events: np.ndarray) -> str:
        return f"{events.sum()} of {len(events)}" if len(events) else "–"

    verdicts, gains, lasting = map(column, ("verdict", "true_gain", "true_lasting_gain"))
    shares, reaches = (each / abs(column("true_logged")) for each in (gains, (column("high") - column("low")) / 2))
    return {
        "The gain's interval held the truth": count((column("low") <= gains) & (gains <= column("high"))),
        "`better` was wrong": count(np.minimum(gains, lasting)[verdicts == BETTER] <= 0),
        "`worse` was wrong": count(np.maximum(gains, lasting)[verdicts == WORSE] >= 0),
        "A true gain of 4% to 6% was called `better`": count(
            verdicts[(abs(shares - 0.05) <= 0.01) & (lasting > 0)] == BETTER
        ),
        "A gain that does not last was called `better`": count(
            verdicts[(column("agent") == "draining") & (gains > 0) & (lasting <= 0)] == BETTER
        ),
        "The verdict was `do not trust`": count(verdicts == UNTRUSTED),
        "Median interval, as a share of the logged return": f"±{np.median(reaches):.1%}",
    }


def refreshed(page: str) -> str:
    trained, written = (facts(recorded(file)) for file in (FLEET_ROWS, ROWS))
    counts = [(name, trained[name], written[name]) for name in written]
    return with_tables(page, lambda _: [("All units together", "Trained agents", "Scripted agents"), *counts])


def rewrite_page() -> None:
    files.write_whole(PAGE, refreshed(PAGE.read_text(encoding="utf-8")).encode())


def follow_advice(name: str, seed: int) -> None:
    """For the agent that gains 5%, in the same units."""
    law = scripted(PLANTS[name], units_of(name, seed)[:HELD_OUT], seed)["5%"]
    before = judged(judge_of(name, seed), law)
    print(f"{name}, seed {seed}: {before['verdict']}, with the advice {before['next_logs']}")
    if before["next_logs"]:
        after = judged(judge_of(name, seed, before["next_logs"]), law)
        reaches = (np.ptp(each["gain_interval"]) / 2 for each in (before, after))
        print("The interval went from ±{:.2g} to ±{:.2g}.".format(*reaches), f"The verdict is {after['verdict']}.")


def main(seeds: tuple[int, ...] = (10, 11), plants: tuple[str, ...] = tuple(UNSEEN), advice: bool = False) -> None:
    """Args:
    seeds: Each gives every plant another fleet. The estimator was designed on 0 and 1.
    plants: Their names.
    advice: Record nothing, but log what the estimate advises, and print how far that narrows the interval.
    """
    torch.set_num_threads(1)
    rows = recorded()
    with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        for seed, name in itertools.product(seeds, plants):
            if advice:
                follow_advice(name, seed)
            elif not any((row["plant"], row["seed"]) == (name, str(seed)) for row in rows):
                rows += measured(name, seed, judge_of(name, seed))
                write_table(ROWS, rows)
                print(f"{name}, seed {seed}", flush=True)
    rewrite_page()


if __name__ == "__main__":
    tyro.cli(main)
