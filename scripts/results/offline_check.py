"""Compare offline estimates with true returns, and write docs/results/offline.csv and the tables of docs/offline.md.

Repeating the command carries on. Rows that the CSV file has are not taken again, so delete those that should be.
"""

import contextlib
import csv
import itertools
import os
import runpy
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from page_tables import with_tables
from record_results import write_table
from scipy.stats import spearmanr

from cdcwm_agent.data.benchmark import Benchmark, open_benchmark
from cdcwm_agent.evaluation import scoring
from cdcwm_agent.evaluation.independence import acting
from cdcwm_agent.evaluation.offline.evidence import BETTER, UNTRUSTED, WORSE
from cdcwm_agent.evaluation.offline.judge import Judge
from cdcwm_agent.evaluation.offline.logs import Unit
from cdcwm_agent.evaluation.offline.rollouts import Candidate
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import run
from contextual_envs.plumbing import files

ROOT = Path(__file__).parents[2]
ROWS, PAGE = ROOT / "docs/results/offline.csv", ROOT / "docs/offline.md"
PLANT = runpy.run_path(str(ROOT / "examples/heating_plant.py"))
fitted_q = runpy.run_path(str(ROOT / "scripts/results/fitted_q.py"))["estimate"]

# Logged episodes, and episodes for the true return, in each unit.
BENCHMARKS = {
    "plant": (60, 200),
    "point-robot/poor": (100, 50),
    "point-wind/poor": (40, 20),
    "semi-circle/mixed": (40, 20),
    "finger-hold/mixed": (20, 5),
}
# The estimator was designed on "develop", and "final" was run once afterwards. An agent is METHOD,UPDATES[,LEARNER].
ROUNDS: dict[str, dict[str, Any]] = {
    "develop": {
        "split": "val",
        "seed": 0,
        "buildings": "museum nursery office school",
        "agents": "unicorn-sup,10 unicorn-sup,150 unicorn-sup,1200 bc,200 blind,400 cdcwm,400",
    },
    "final": {
        "split": "id",
        "seed": 1,
        "buildings": "bakery clinic foundry gallery",
        "agents": "focal,10 focal,100 bc,200 blind,300 cdcwm,400 unicorn-sup,1000 unicorn-sup,1000,td3bc",
    },
}
ALL = "all"

Row = dict[str, Any]


def made(name: str, stage: str, out: Path) -> str:
    """The benchmark's namespace."""
    namespace, plan = f"offline-check/{name.replace('/', '-')}", ROUNDS[stage]
    if name == "plant":
        namespace, logs = f"{namespace}-{stage}", out / f"logs-{stage}"
        PLANT["write_logs"](logs, BENCHMARKS[name][0], plan["seed"])
        for file in list(logs.glob("*.csv")):
            (folder := logs / (plan["split"] if file.stem in plan["buildings"].split() else "train")).mkdir(
                exist_ok=True
            )
            file.replace(folder / file.name)
        flags = "--observations hour t_in t_out --actions kw:0:60 --reward reward --episode day"
        command = ["import", str(logs), *flags.split(), "--controller-saw-only-these"]
    else:
        family, tier = name.split("/")
        command = ["build", family, "--tier", tier, "--episodes", str(BENCHMARKS[name][0]), "--workers", "1"]
    subprocess.run([sys.executable, "-m", "contextual_envs", *command, "--namespace", namespace], check=True)
    return namespace


def trained(namespace: str, agent: str, seed: int, path: Path) -> Candidate:
    (method, steps, *learner), folder = agent.split(","), RunFolder(path)
    if not folder.weights.exists():
        unscored = {"protocols": (), "curve_points": 0}
        run.train(configure(namespace, method, "cpu-1", *learner or [None], seed, int(steps), scoring=unscored), path)
    loaded = folder.trained_method(folder.description(), torch.device("cpu"))
    return Candidate(loaded, loaded.inference_type())


def true_returns(name: str, agent: Candidate, benchmark: Benchmark, split: str, units: Sequence[Unit]) -> list[float]:
    """By unit, after the same context as in the estimate. Nothing else in this file steps a simulator."""
    method, episodes = agent.method, BENCHMARKS[name][1]
    if name == "plant":
        spaces, returns = benchmark.spaces.scaled(method.scaling), []
        for unit in units:
            with acting(method, 0):
                copies = agent.adapted([unit.context] * episodes)
                assert not copies.belief.sequential, "The plant's controllers are told no rewards."

                def control(seen: np.ndarray, act: Callable = copies.act) -> np.ndarray:
                    return spaces.native_action(act(torch.from_numpy(spaces.flat_observations(seen, episodes))).numpy())

                returns.append(PLANT["true_return"](unit.name, control, episodes, seed=100))
        return returns
    with (
        contextlib.closing(scoring.Scoring().environments(method, benchmark, split)) as tasks,
        scoring.trials(method, agent.inference, tasks, 0, split) as new_trial,
    ):
        trial = new_trial()
        trial.belief = agent.adapted([unit.context for unit in units]).belief
        return trial.score(episodes).returns.mean(0).tolist()


def measured(name: str, stage: str, wanted: list[str], out: Path, only_train: bool) -> Iterator[list[Row]]:
    """Each agent's rows. The model depends on the logs alone, so one is fitted for all of them."""
    plan, namespace = ROUNDS[stage], made(name, stage, out)
    agents = {each: trained(namespace, each, plan["seed"], out / stage / name / each) for each in wanted}
    if only_train:
        return
    benchmark, split = open_benchmark(namespace), plan["split"]
    assert len({each.method.settings.standardise for each in agents.values()}) == 1, "They share the model's units."
    spaces = benchmark.spaces.scaled(agents[wanted[0]].method.scaling)
    judge = Judge({split: benchmark.tasks(split)}, benchmark.tasks("train"), spaces, None)
    for label, agent in agents.items():
        entry, truths = judge.findings(agent)[split], true_returns(name, agent, benchmark, split, judge.units)
        rows = [
            {"round": stage, "benchmark": name, "agent": label, "unit": each.get("unit", ALL), "true": truth}
            | {key: each[key] for key in ("logged", "estimate", "verdict", "unfamiliar_steps")}
            | {"low": each["interval"][0], "high": each["interval"][1], "fitted_q": ""}
            for each, truth in zip([entry, *entry["units"]], [float(np.mean(truths)), *truths], strict=True)
        ]
        if stage == "develop":
            torch.manual_seed(0)
            rows[0]["fitted_q"] = fitted_q(Candidate(agent.method.eval(), agent.inference), judge.units)
        yield [
            {key: f"{value:.5g}" if isinstance(value, float) else value for key, value in row.items()} for row in rows
        ]


def recorded() -> list[Row]:
    return list(csv.DictReader(ROWS.read_text(encoding="utf-8").splitlines())) if ROWS.exists() else []


def chosen(rows: Sequence[Row], stage: str, name: str | None = None, overall: bool = True) -> list[Row]:
    return [
        row
        for row in rows
        if row["round"] == stage and name in (None, row["benchmark"]) and (row["unit"] == ALL) == overall
    ]


def column(rows: Sequence[Row], key: str) -> np.ndarray:
    return np.array([float(row[key]) for row in rows])


def rank_correlation(rows: Sequence[Row], key: str = "estimate") -> float:
    return float(spearmanr(column(rows, "true"), column(rows, key)).statistic)


def wrong_claims(rows: Sequence[Row], verdict: str, sign: int) -> str:
    claims = [row for row in rows if row["verdict"] == verdict]
    return count(sign * (column(claims, "true") - column(claims, "logged")) <= 0)


def held(rows: Sequence[Row]) -> str:
    return count((column(rows, "low") <= column(rows, "true")) & (column(rows, "true") <= column(rows, "high")))


def count(events: np.ndarray) -> str:
    return f"{events.sum()} of {len(events)}"


def number(value: float) -> str:
    return f"{value:z,.{0 if abs(value) >= 100 else 1}f}"


def accuracy(rows: Sequence[Row]) -> Iterator[list[str]]:
    yield ["Benchmark", "Logged", "Agents' true returns", "Rank correlation", "Median error", "Interval held the truth"]
    for name in BENCHMARKS:
        own = chosen(rows, "final", name)
        true, error = column(own, "true"), np.median(abs(column(own, "estimate") - column(own, "true")))
        span = f"{number(true.min())} to {number(true.max())}"
        yield [name, number(column(own, "logged")[0]), span, f"{rank_correlation(own):.2f}", number(error), held(own)]


def claims(rows: Sequence[Row]) -> Iterator[list[str]]:
    def facts(own: list[Row]) -> dict[str, str]:
        above = [row | {"verdict": BETTER} for row in own if float(row["estimate"]) > float(row["logged"])]
        return {
            "`better` was wrong": wrong_claims(own, BETTER, 1),
            "`worse` was wrong": wrong_claims(own, WORSE, -1),
            "An estimate above the logged return was wrong, whatever the verdict": wrong_claims(above, BETTER, 1),
            "The interval held the truth": held(own),
            "It did so where the verdict was `do not trust`": held([r for r in own if r["verdict"] == UNTRUSTED]),
        }

    overall, by_unit = (facts(chosen(rows, "final", overall=each)) for each in (True, False))
    yield ["", "All units together", "Single units"]
    yield from ([key, overall[key], by_unit[key]] for key in overall)


def plant(rows: Sequence[Row]) -> Iterator[list[str]]:
    yield ["Method, updates", "True gain", "Estimated gain", "Off by", "Verdict"]
    for row in sorted(chosen(rows, "final", "plant"), key=lambda row: float(row["true"])):
        true, estimate = (float(row[key]) - float(row["logged"]) for key in ("true", "estimate"))
        yield [
            row["agent"].replace(",", ", "),
            number(true),
            number(estimate),
            f"{abs(estimate / true - 1):.0%}",
            row["verdict"],
        ]


def estimators(rows: Sequence[Row]) -> Iterator[list[str]]:
    yield ["Benchmark", "Rank correlation: model", "fitted Q", "Median error: model", "fitted Q"]
    for name in BENCHMARKS:
        own, keys = chosen(rows, "develop", name), ("estimate", "fitted_q")
        errors = (np.median(abs(column(own, key) - column(own, "true"))) for key in keys)
        yield [name, *(f"{rank_correlation(own, key):.2f}" for key in keys), *map(number, errors)]


def refreshed(page: str, rows: Sequence[Row]) -> str:
    tables = {table.__name__: table for table in (accuracy, claims, plant, estimators)}
    return with_tables(page, lambda name: tables[name](rows))


def main(
    out: Path = Path("runs/offline-check"),
    rounds: tuple[Literal["develop", "final"], ...] = ("develop", "final"),
    only_train: bool = False,
) -> None:
    """Args:
    out: Where the data and the agents are kept.
    rounds: Which to work on.
    only_train: Make the data and the agents, and estimate nothing.
    """
    os.environ["MINARI_DATASETS_PATH"] = str(out.resolve() / "store")
    torch.set_num_threads(1)
    rows = recorded()

    def missing(stage: str, name: str) -> list[str]:
        done = {row["agent"] for row in chosen(rows, stage, name)}
        return [agent for agent in ROUNDS[stage]["agents"].split() if agent not in done]

    for stage, name in itertools.product(rounds, BENCHMARKS):
        for new in measured(name, stage, wanted, out, only_train) if (wanted := missing(stage, name)) else ():
            rows += new
            write_table(ROWS, rows)
            print(*new[0].values(), flush=True)
    if not any(itertools.starmap(missing, itertools.product(ROUNDS, BENCHMARKS))):
        files.write_whole(PAGE, refreshed(PAGE.read_text(encoding="utf-8"), rows).encode())


if __name__ == "__main__":
    tyro.cli(main)
