"""Updates on a GPU: eagerly, as CUDA graphs, and as the graphs of many runs at once.

    python perf/graphs.py [METHOD ...]

The data is random, with Cheetah-LS's shapes. A round has the preset's own mix of updates in its last phase. Each figure
is a median over rounds, after the graphs have been captured, in milliseconds for one update of one run. The gain is
that of many runs over one, whose target is 5.
"""

import functools
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from updates import random_data

from cdcwm_agent.data.store import Store
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.cuda import WARM_UPS, EagerOnCuda, Graphs
from cdcwm_agent.runtime.lanes import Lane, give_each_lane_a_queue

ROUNDS, UPDATES, TOGETHER = 5, 60, 16
CUDA = torch.device("cuda")


def milliseconds(executor: Callable[..., EagerOnCuda], name: str, preset: str, data: Store, count: int = 1) -> float:
    runs = []
    for lane in (Lane(CUDA) for _ in range(count)):
        with lane.turn():
            method = configure(method=name, preset=preset).make_method(data.problem(True), "cuda").to(CUDA)
            runs.append((lane, executor(method, data.to(CUDA)), method.phases(UPDATES)[-1]))

    def one_round() -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for step in range(UPDATES):
            for lane, running, phase in runs:
                with lane.turn():
                    running.step(phase, step)
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - started) / UPDATES / count

    warm_ups = 1 if executor is EagerOnCuda else WARM_UPS + 1
    return float(np.median([one_round() for _ in range(warm_ups + ROUNDS)][warm_ups:]))


def main(names: list[str]) -> None:
    give_each_lane_a_queue()
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. Run this on a machine with one.")
    data = random_data().to(CUDA)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(f"| Method | Preset | Eager | As graphs | Compiled too | {TOGETHER} runs at once | Gain |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in names:
        for preset in ("cpu", "paper") if name == "cdcwm" else ("cpu",):
            timed = functools.partial(milliseconds, name=name, preset=preset, data=data)
            cells = [f"{timed(EagerOnCuda):.2f}", f"{(alone := timed(Graphs)):.2f}"]
            if preset == "paper":
                cells += [f"{timed(functools.partial(Graphs, compiles=True)):.2f}", "", ""]
            else:
                cells += ["", f"{(each := timed(Graphs, count=TOGETHER)):.3f}", f"{alone / each:.1f}"]
            print(f"| `{name}` | `{preset}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["cdcwm", "cdcwm-plus", "prompt-dt"])
