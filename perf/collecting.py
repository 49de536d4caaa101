"""Agent steps per CPU second in `collect`, against those of another commit's checkout.

    git worktree add ../released COMMIT
    python perf/collecting.py ../released [ALGORITHM:BATCH ...]

This checkout trains all of Finger-speed's agents at width 64, and the other trains one. They take turns on one thread,
from one checkpoint to the next. The ratio is the median over those rounds.
"""

import contextlib
import io
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from contextual_envs.__main__ import main as run_command

TARGET, ROUNDS, WIDTH = 4, 3, 64
CASES = ("droq:128", "sac:128", "droq:1024")


class Stopwatch(io.StringIO):
    """In place of the command's output. At each line of progress it prints the rate, and waits to be given a line."""

    done, started = 0, 0.0

    def write(self, text: str) -> int:
        for others, step in re.findall(r"(?:and (\d+) more)?: ([\d,]+) of [\d,]+ steps", text):
            before, self.done = self.done, (1 + int(others or 0)) * int(step.replace(",", ""))
            print((self.done - before) / (time.process_time() - self.started), file=sys.__stdout__, flush=True)
            if not sys.stdin.readline():
                sys.exit()
            self.started = time.process_time()
        return len(text)


def serve(case: str, is_alone: bool) -> None:
    torch.set_num_threads(1)
    algorithm, batch = case.split(":")
    length = "--task 0 --steps 10000" if is_alone else "--steps 4000"  # a twentieth of either takes seconds
    sizes = f"--random-steps 1 --episodes 1 --width {WIDTH} --batch {batch}"
    command = f"collect finger-speed --algorithm {algorithm} --namespace perf/collected --device cpu {length} {sizes}"
    with contextlib.redirect_stdout(Stopwatch()):
        run_command(command.split())


def rates(other: Path, case: str) -> list[list[float]]:
    """Ours and theirs, in each round but the first, which sets things up."""
    with tempfile.TemporaryDirectory() as folder:
        workers = {}
        for checkout, mode in ((Path(__file__).parents[1], "--together"), (other, "--alone")):
            environment = {"PYTHONPATH": str(checkout.resolve()), "MINARI_DATASETS_PATH": f"{folder}/{mode}"}
            command, pipe = [sys.executable, __file__, mode, case], subprocess.PIPE
            workers[mode] = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment)
            _next_rate(workers[mode], is_first=True)
        rounds = [[_next_rate(worker) for worker in workers.values()] for _ in range(ROUNDS)]
        for worker in workers.values():
            worker.communicate()
    return rounds


def _next_rate(worker: subprocess.Popen[str], is_first: bool = False) -> float:
    assert worker.stdin and worker.stdout
    if not is_first:
        print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline() or sys.exit("One of the two runs failed."))


def main(other: Path, cases: list[str]) -> None:
    if not (other / "contextual_envs").is_dir():
        sys.exit(f"{other} has no folder contextual_envs. Give a checkout of this project.")
    print("| Algorithm | Batch | Ours | Theirs | Ratio |\n|---|--:|--:|--:|--:|")
    for case in cases or CASES:
        rounds = rates(other, case)
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(own / others for own, others in rounds)
        print(f"| {case.replace(':', ' | ')} | {ours:,.0f} | {theirs:,.0f} | {ratio:.2f} |", flush=True)
    print(f"The target is {TARGET}.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] in ("--together", "--alone"):
        serve(sys.argv[2], sys.argv[1] == "--alone")
    else:
        main(Path(sys.argv[1]), sys.argv[2:])
