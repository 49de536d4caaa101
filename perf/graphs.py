"""Updates on a GPU, eagerly and as CUDA graphs, side by side.

    python perf/graphs.py [METHOD ...]

The data is random, with Cheetah-LS's shapes. A round has the preset's own mix of updates in its last phase. Each figure
is a median over rounds, after the graphs have been captured, with ratios taken within a round.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from updates import random_data

from cdcwm_agent.data.store import Store
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.cuda import WARM_UPS, EagerOnCuda, Graphs

TARGETS = {"paper": 3, "cpu": 8}
ROUNDS, UPDATES = 5, 30


def timer(executor: type[EagerOnCuda], name: str, preset: str, data: Store) -> Callable[[], float]:
    """Each call runs a round, and gives the seconds of one update."""
    method = configure(method=name, preset=preset).make_method(data.problem(True)).to("cuda")
    running, phase = executor(method, data.to(method.device)), method.phases(UPDATES)[-1]

    def run_round() -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for step in range(UPDATES):
            running.step(phase, step)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / UPDATES

    for _ in range(WARM_UPS + 1):
        run_round()
    return run_round


def main(names: list[str]) -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. Run this on a machine with one.")
    data = random_data()
    print(f"{torch.cuda.get_device_name()}\n\n| Method | Preset | Eager, ms | Graphs, ms | Ratio | Target |")
    print("|---|---|--:|--:|--:|--:|")
    for name in names:
        for preset, target in TARGETS.items():
            timers = [timer(executor, name, preset, data) for executor in (EagerOnCuda, Graphs)]
            times = np.array([[each() for each in timers] for _ in range(ROUNDS)])
            (eager, graphs), ratio = 1000 * np.median(times, axis=0), np.median(times[:, 0] / times[:, 1])
            print(f"| `{name}` | `{preset}` | {eager:.2f} | {graphs:.2f} | {ratio:.1f} | {target} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["cdcwm", "focal"])
