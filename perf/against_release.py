"""How fast every method and learner is beside another commit's, and whether it computes the same, bit for bit.

    git worktree add ../released COMMIT
    python perf/against_release.py ../released [METHOD ...] [--quick] [--model.arithmetic plain]

Each checkout trains in a process of its own, on the same random data with episodes of several lengths. A case runs
all of `smoke`, and 240 updates of `cpu` with every phase scaled to that. `cpu` is the other checkout's newest
version of it. The two take turns in rounds, after a run that warms them up. The speed-up is the other checkout's
processor time over this one's, for all rounds together.

--quick times only each method's default learner. With no method named, it takes the four of the geometric mean.
The exit status says whether all cases were identical, unless --quick is given.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from cdcwm_agent.data.store import Store
from cdcwm_agent.methods import METHODS
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import configure

UPDATES, WARM_UP, ROUNDS = 240, 12, 20
HEADLINE = "cdcwm", "cdcwm-plus", "prompt-dt", "blind"
TASKS, EPISODES, OBSERVATION, ACTION = 20, 8, 17, 6


def random_data() -> Store:
    tasks = torch.arange(TASKS).repeat_interleave(EPISODES)
    lengths = torch.randint(20, 60, tasks.shape)
    table = 2 * torch.rand(int((lengths + 1).sum()), OBSERVATION + ACTION + 1) - 1
    make: Any = getattr(Store, "of_rows", Store)  # in a checkout whose store has no named columns
    return make(table, OBSERVATION, lengths, lengths < 40, tasks)


def rounds(case: dict[str, Any]) -> Iterator[tuple[float, str]]:
    """Each round's seconds. The last also has a digest of the weights, the optimisers and the random stream."""
    torch.manual_seed(0)
    data, config = random_data(), configure(**case)
    problem, kind = data.problem(True), METHODS[config.method]
    if kind.privileged:
        problem = dataclasses.replace(problem, task_parameters={"goal": list(range(TASKS))})
        data.columns = {name: torch.rand(len(data.observations), ACTION) for name in kind.columns}
    method = config.make_method(problem)
    updates = [(phase, step) for phase in method.phases(config.steps) for step in range(phase.steps)]
    optimisers = method.optimisers() if config.model.schedule == "cosine" else []
    for part in range(ROUNDS):
        started = time.process_time()
        for phase, step in updates[len(updates) * part // ROUNDS : len(updates) * (part + 1) // ROUNDS]:
            for optimiser in optimisers:
                optimiser.decay_rate(step / phase.steps)
            phase.update(data, step, phase.steps)
        seconds, digest = time.process_time() - started, hashlib.sha256()
        if part == ROUNDS - 1:
            groups = [group for optimiser in method.optimisers() for group in optimiser.memory.items()]
            memories = [(name, each) for name, group in groups for each in group]
            for name, values in [*method.state_dict().items(), *memories, ("stream", torch.get_rng_state())]:
                digest.update(name.encode() + values.numpy().tobytes())
        yield seconds, digest.hexdigest()


def serve() -> None:
    """Says first what this checkout has. Then each line of input names a case, and runs its next round."""
    torch.set_num_threads(1)
    print(json.dumps({"methods": list(METHODS), "preset": configure().preset_version}), flush=True)
    running: dict[str, Iterator[tuple[float, str]]] = {}
    for line in sys.stdin:
        print(json.dumps(next(running.setdefault(line, rounds(json.loads(line))))), flush=True)


def compare(workers: list[subprocess.Popen[str]], case: dict[str, Any]) -> tuple[bool, float]:
    """Whether both end with the same state, and the speed-up."""
    seconds, digests = dict.fromkeys(workers, 0.0), {}
    for part in range(ROUNDS):
        for worker in workers[:: 1 if part % 2 else -1]:
            assert worker.stdin and worker.stdout
            print(json.dumps(case), file=worker.stdin, flush=True)
            taken, digests[worker] = json.loads(worker.stdout.readline())
            seconds[worker] += taken
    ours, theirs = workers
    return digests[ours] == digests[theirs], seconds[theirs] / seconds[ours]


def start(checkout: Path) -> subprocess.Popen[str]:
    command, environment = [sys.executable, __file__, "--serve"], os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def main(other: Path, names: list[str], quick: bool, arithmetic: str) -> None:
    if not (other / "cdcwm_agent").is_dir():
        sys.exit(f"{other} has no folder cdcwm_agent. Give a checkout of this project.")
    workers, all_same = [start(Path(__file__).parents[1]), start(other)], True
    _, theirs = (json.loads(worker.stdout.readline()) for worker in workers)
    shared = [name for name in METHODS if name in theirs["methods"]]
    if absent := set(names) - set(shared):
        sys.exit(f"The two checkouts do not share {', '.join(sorted(absent))}. Choose from: {', '.join(shared)}.")
    print("| Method | Learner | `smoke` | `cpu` | Speed-up |\n|---|---|---|---|--:|")
    speed_ups = {}
    for name in names or (HEADLINE if quick else shared):
        kind = METHODS[name]
        has_a_choice = kind.default_learner and not kind.fixed_learner and not quick
        for learner in LEARNERS if has_a_choice else [kind.default_learner]:
            case = {"method": name, "learner": learner, "model": {"arithmetic": arithmetic}}
            smoke, _ = compare(workers, case | {"preset": "smoke"})
            compare(workers, case | {"preset": theirs["preset"], "steps": WARM_UP})
            cpu, speed_ups[name, learner] = compare(workers, case | {"preset": theirs["preset"], "steps": UPDATES})
            verdicts = " | ".join("identical" if same else "different" for same in (smoke, cpu))
            print(f"| {name} | {learner or ''} | {verdicts} | {speed_ups[name, learner]:.2f} |", flush=True)
            all_same &= smoke and cpu
    if all(four := [speed_ups.get((name, METHODS[name].default_learner), 0.0) for name in HEADLINE]):
        print(f"\nThe geometric mean over {', '.join(HEADLINE)} is {statistics.geometric_mean(four):.2f}.")
    for worker in workers:
        worker.communicate()
    sys.exit(not (all_same or quick))


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        sys.exit(serve())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--model.arithmetic", dest="arithmetic", choices=["fast", "plain"], default="fast")
    main(**vars(parser.parse_intermixed_args()))
