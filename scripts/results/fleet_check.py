"""Compare trained agents' offline gains with their true ones in a fleet, for the table of docs/offline.md.

It needs the fleets' environment, with the extra `agent` added, and the project's folder on PYTHONPATH.
"""

import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import offline_check
import torch
import tyro
from offline_check import FLEET_ROWS, Row
from record_results import write_table

import cdcwm_agent
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.evaluation.offline.judge import Judge
from cdcwm_agent.evaluation.offline.rollouts import Candidate, Copies
from cdcwm_agent.methods.base import Method
from cdcwm_agent.networks.optimising import follow
from fleets.__main__ import Name, load
from fleets.fleet import SCORING_SEED, Controller, Fleet, Unit

SHARES = (0.0, 0.04, 0.1, 1.0)  # of the way from the weights that only imitate to the improved ones
EPISODES = 6  # of each unit, which are not the logged ones


def weakened(method: Method, share: float) -> Method:
    twin = copy.deepcopy(method)
    follow(twin.learner.policy, twin.improvement.imitation, 1 - share)
    return twin


def controller(agent: Copies, spaces: Spaces, method: Method) -> Controller:
    """For one episode."""
    seen = taken = None

    def act(observation: np.ndarray) -> np.ndarray:
        nonlocal seen, taken
        newest = torch.from_numpy(method.scaling.standardised(observation[None]))
        seen = agent.recent.first(newest) if seen is None else agent.recent.after(seen, taken, newest)
        return spaces.native_action((taken := agent.act(seen))[0].numpy())

    return act


def true_return(fleet: Fleet, unit: Unit, controllers: Iterator[Controller], dither: float = 0.0) -> float:
    """Without each episode's last step, which an imported log lacks too."""
    seeds = ([SCORING_SEED, unit.number, episode] for episode in range(EPISODES))
    episodes = (list(fleet.episode(unit, next(controllers), seed, dither)) for seed in seeds)
    return sum(step.reward for steps in episodes for step in steps[:-1]) / EPISODES


def measured(fleet: Fleet, runs: tuple[Path, ...]) -> Iterator[Row]:
    agents, benchmark = list(map(cdcwm_agent.load, runs)), open_benchmark(f"fleets/{fleet.name}")
    spaces = benchmark.spaces.scaled(agents[0].method.scaling)
    judge = Judge({"id": benchmark.tasks("id")}, benchmark.tasks("train"), spaces, None)
    nominal = iter(lambda: fleet.controller(fleet.nominal), None)
    logged = np.mean([true_return(fleet, unit, nominal, fleet.dither) for unit in fleet.held_out])

    def earned(agent: Candidate, unit: Unit) -> float:
        """As in the estimate, it adapts to part of the unit's log and is then frozen."""
        adapted = agent.adapted([next(each.context for each in judge.units if each.name == unit.name)])
        return true_return(fleet, unit, iter(lambda: controller(adapted, spaces, agent.method), None))

    for run, trained in zip(runs, agents, strict=True):
        for share in SHARES:
            agent = Candidate(weakened(trained.method, share), trained.method.inference_type())
            entry = judge.findings(agent, list(fleet.actions))["id"]
            with torch.no_grad():
                gain = np.mean([earned(agent, unit) for unit in fleet.held_out]) - logged
            numbers = {"true_logged": logged, "true_gain": gain, "gain": entry["gain"]}
            numbers |= zip(("low", "high"), entry["gain_interval"], strict=True)
            about = {"plant": fleet.name, "agent": f"{run.name} at {share:g}", "verdict": entry["verdict"]}
            yield about | {key: f"{value:.4g}" for key, value in numbers.items()}


def main(name: Name, runs: tuple[Path, ...], /) -> None:
    """Args:
    runs: Of `cdcwm-plus`, on the fleet's frozen logs. Their rows replace the fleet's earlier ones.
    """
    torch.set_num_threads(1)
    rows = list(measured(load(name), runs))
    write_table(FLEET_ROWS, [row for row in offline_check.recorded(FLEET_ROWS) if row["plant"] != name] + rows)
    offline_check.rewrite_page()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
