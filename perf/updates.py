"""The time of C-DCWM's update on one core, with fast and with plain arithmetic.

    python perf/updates.py [PRESET ...]

The data is random, with Cheetah-LS's shapes. A round has the preset's own mix of updates with and without the world
model. Each figure is a median over rounds, with ratios taken within a round.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from cdcwm_agent.data.annotations import EXPERT_ACTIONS
from cdcwm_agent.data.store import Store
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.cpu.products import has_bfloat16

ROUNDS_AND_UPDATES = {"cpu": (21, 15), "paper": (7, 2)}
TASKS, EPISODES, STEPS, OBSERVATION, ACTION = 20, 100, 500, 17, 6
MATRIX = 2048


def random_data(steps: int = STEPS) -> Store:
    tasks = torch.arange(TASKS).repeat_interleave(EPISODES)
    table = 2 * torch.rand(len(tasks) * (steps + 1), OBSERVATION + ACTION + 1) - 1
    data = Store.of_rows(table, OBSERVATION, torch.full_like(tasks, steps), torch.zeros_like(tasks).bool(), tasks)
    data.columns = {EXPERT_ACTIONS: table[:, :ACTION].clone()}
    return data


def updater(data: Store, preset: str, arithmetic: str, updates: int) -> Callable[[], object]:
    method = configure(preset=preset, model={"arithmetic": arithmetic}).make_method(data.problem(True))
    return lambda: [method.update(data, step, updates) for step in range(updates)]


def seconds(run: Callable[[], object]) -> float:
    started = time.process_time()
    run()
    return time.process_time() - started


def gigaflops(dtype: torch.dtype) -> float:
    matrix = torch.randn(MATRIX, MATRIX, dtype=dtype)
    return 2 * MATRIX**3 / 1e9 / float(np.median([seconds(lambda: matrix @ matrix) for _ in range(7)]))


def main(presets: list[str]) -> None:
    torch.set_num_threads(1)
    data, float32_rate = random_data(), gigaflops(torch.float32)
    fast_rate = gigaflops(torch.bfloat16) if has_bfloat16() else float32_rate
    print(f"Large matrix products: {float32_rate:.0f} GFLOPS plain, {fast_rate:.0f} fast.\n")
    print(
        "| Preset | Plain, ms | Fast, ms | Ratio | Fast, as float32 GFLOP | Share of the product rate: plain | Fast |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for preset in presets:
        rounds, updates = ROUNDS_AND_UPDATES[preset]
        runs = [updater(data, preset, arithmetic, updates) for arithmetic in ("plain", "fast")]
        with FlopCounterMode(display=False) as counter:
            runs[0]()
        work = counter.get_total_flops() / 1e9 / updates
        times = np.array([[seconds(run) / updates for run in runs] for _ in range(rounds)])
        plain, fast = np.median(times, axis=0)
        print(
            f"| `{preset}` | {1000 * plain:,.1f} | {1000 * fast:,.1f} | {np.median(times[:, 0] / times[:, 1]):.2f} "
            f"| {fast * float32_rate:.1f} | {work / plain / float32_rate:.0%} | {work / fast / fast_rate:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(ROUNDS_AND_UPDATES))
