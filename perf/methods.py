"""Every method's updates and test steps per second on one core, at the `cpu` preset (the C-DCWM paper's Figure 7).

    python perf/methods.py [METHOD ...]

The data is random, with Cheetah-LS's shapes. Each method runs a hundredth of its preset, every phase included, in
rounds that it shares with the others, and then again on episodes as short as Point-Robot's.
A test step is one `act` and one `observe`, without an environment.
Some methods do more work at some steps, so a slow step, the 98th percentile, stands beside the mean.
"""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import gymnasium
import numpy as np
import torch
from updates import ACTION, OBSERVATION, random_data, seconds, updater

from cdcwm_agent import Agent
from cdcwm_agent.data.columns import Columns
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Store
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.runs.config import Config, configure

SHORTENING, ROUNDS, SHORT_EPISODE = 100, 30, 20
EARLY, LATE, TIMED_STEPS = 1_000, 10_000, 320


def sampled_steps(phase: Phase, data: Store) -> list[tuple[int, float]]:
    """A hundredth of each kind of step, with how many each stands for. So a rare, slow step counts as it should."""
    kinds = defaultdict(list)
    for step in range(phase.steps):
        updates = phase.update.updates(data, step, phase.steps)
        kinds[tuple(update.name for update in updates)].append(step)
    samples = [(steps[::SHORTENING], len(steps)) for steps in kinds.values()]
    return sorted((step, count / len(sample)) for sample, count in samples for step in sample)


def shortened_run(method: Method, data: Store, steps: int) -> Iterator[float]:
    """Makes its updates in order, and gives the seconds of a whole run that each round stands for."""
    updates = [(phase, *sampled) for phase in method.phases(steps) for sampled in sampled_steps(phase, data)]
    for part in range(ROUNDS):
        turn = updates[len(updates) * part // ROUNDS : len(updates) * (part + 1) // ROUNDS]
        yield sum(count * seconds(partial(phase.update, data, step, phase.steps)) for phase, step, count in turn)


def test_step_seconds(method: Method) -> np.ndarray:
    """(step, agent): of two agents, one past its 1,000th step and one past its 10,000th, stepped in turn."""
    spaces = Spaces.checked(*(gymnasium.spaces.Box(-1, 1, (size,)) for size in (OBSERVATION, ACTION)), "perf")
    reach = [[size] * method.problem.observation_size for size in (-1e3, 1e3, 0.0)]
    columns = Columns(None, None, *reach)
    agents = [Agent(method, spaces, method.inference_type(), columns) for _ in range(2)]
    observation, task = spaces.observation.sample(), {"goal": 0} if method.is_told_the_task else None

    def step(agent: Agent) -> None:
        agent.observe(observation, agent.act(observation), 0.5, observation)

    for agent, age in zip(agents, (EARLY, LATE), strict=True):
        agent.reset(task)
        for _ in range(age):
            step(agent)
    return np.array([[seconds(lambda agent=agent: step(agent)) for agent in agents] for _ in range(TIMED_STEPS)])


def trained(configs: list[Config], data: Store) -> tuple[list[Method], np.ndarray]:
    """Each method after its shortened run, and the seconds that a whole run would take."""
    problem = data.problem(True)
    problem = dataclasses.replace(problem, task_parameters={"goal": list(range(problem.tasks))})
    methods = [config.make_method(problem) for config in configs]
    runs = [shortened_run(method, data, config.steps) for method, config in zip(methods, configs, strict=True)]
    updater(data, "cpu", "fast", 2)()  # compiles the kernels
    data.rewards_to_go(1.0), data.rewards_to_go(configure(method="macaw").model.discount)  # made once in a whole run
    return methods, np.sum(list(zip(*runs, strict=True)), axis=0)


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    configs = [configure(method=name) for name in names]
    yardstick = configure(method="cdcwm", preset="cpu-1")
    (*methods, _), (*times_long, first_version) = trained([*configs, yardstick], random_data())
    _, (*times_short, first_version_short) = trained([*configs, yardstick], random_data(SHORT_EPISODE))
    print(
        "| Method | Updates | Minutes | Share of C-DCWM's time at `cpu-1` | On short episodes "
        "| Test step, ms | Slow step, ms | Step 10,000 ÷ step 1,000 |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for config, method, long, short in zip(configs, methods, times_long, times_short, strict=True):
        updates, times = sum(phase.steps for phase in method.phases(config.steps)), 1000 * test_step_seconds(method)
        (early, late), slow = times.mean(0), np.quantile(times[:, 1], 0.98)
        print(
            f"| `{config.method}` | {updates:,} | {long / 60:.1f} | {long / first_version:.0%} "
            f"| {short / first_version_short:.0%} | {late:.2f} | {slow:.2f} | {late / early:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(METHODS))
