"""The processor time of every command and public call, on a small and a large input.

    python perf/interfaces.py [--rows WORD ...] [--release CHECKOUT]

Only the comparison of `train` uses your own store, where it builds Cheetah-Hold if that is missing. It needs POSIX.
"""

import contextlib
import io
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import tyro

HERE = Path(__file__).resolve().parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
TURN_SECONDS = 0.25
MOST_GROWTH = {"import, by columns": 12, "report": 12}

# Each program prints, last, the seconds that do not count. Loops time their updates by the clock that they are given.
TRAINING = """
import json, runpy, sys, time
time.perf_counter, sys.argv[1:] = time.process_time, "--benchmark cheetah-hold --steps 400 --out run".split()
runpy.run_module("cdcwm_agent.train", run_name="__main__")
print(json.loads(open("run/metrics.jsonl").readlines()[-1])["seconds"])
"""
TIMING = """
import os, time
from interface_rows import *
work = {}
print(time.process_time(), flush=True)
work()
os._exit(0)
"""
COMPARED = {
    "train, outside its 400 updates on Cheetah-Hold": (TRAINING, 0.55),
    "act and observe of `cdcwm-plus`, 3,000 times": (TIMING.format("acting(3000, 'cheetah-hold')"), 0.5),
    "step of Meta-World, 10,000 times": (
        TIMING.format("stepping(contextual_envs.family('ml1-reach').make(), 10_000)"),
        0.67,
    ),
}


def processor_seconds() -> float:
    """Of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def measured(name: str) -> tuple[float, float]:
    """On the small input and the large one, after a first go that imports and compiles what it needs."""
    from interface_rows import ROWS

    row, seconds = ROWS[name], []
    for size in (row.small, row.small, row.large) if row.unit else (row.small, row.small):
        with quietly():
            work, started = row.prepared(size), processor_seconds()
            work()
        seconds.append(processor_seconds() - started)
    return seconds[1], seconds[-1]


def print_growth(words: tuple[str, ...]) -> None:
    from interface_rows import ROWS

    print("| Work | Input | Small, s | Large, s | The input grows by | The time grows by |\n|---|---|--:|--:|--:|--:|")
    for name, row in ROWS.items():
        if is_chosen(name, words):
            small, large = measured(name)
            cells = [f"{row.small:,} and {row.large:,} {row.unit}", f"{small:.3f}", f"{large:.3f}"]
            limit = f" (target: {MOST_GROWTH[name]})" if name in MOST_GROWTH else ""
            cells += [f"{row.large / row.small:.0f}", f"{large / small:.1f}{limit}"]
            print("|", " | ".join([name, *(cells if row.unit else ["", f"{small:.3f}", "", "", ""])]), "|", flush=True)


def side_by_side(program: str, checkouts: list[Path]) -> list[float]:
    """The seconds that count in each. They take turns, so that a drift in the machine's speed slows all alike."""
    with contextlib.ExitStack() as stack:
        running, seconds = {}, {}
        for place, checkout in enumerate(checkouts):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            output = stack.enter_context((folder / "output").open("w+"))
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (checkout, HERE)))}
            process = subprocess.Popen(
                [sys.executable, "-W", "ignore", "-c", program],
                cwd=folder,
                env=environment,
                stdout=output,
                stderr=output,
            )
            stack.callback(process.kill)
            process.send_signal(signal.SIGSTOP)
            running[place] = process, output
        while running:
            for place, (process, output) in list(running.items()):
                before = processor_seconds() - time.process_time()
                process.send_signal(signal.SIGCONT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(TURN_SECONDS)
                process.send_signal(signal.SIGSTOP)
                if process.returncode is not None:
                    said = Path(output.name).read_text()
                    if process.returncode:
                        raise SystemExit(f"It failed in {checkouts[place]}:\n{said}")
                    seconds[place] = processor_seconds() - time.process_time() - before - json.loads(said.split()[-1])
                    del running[place]
        return [seconds[place] for place in range(len(checkouts))]


def print_comparison(release: Path, words: tuple[str, ...]) -> None:
    import contextual_envs.datasets

    print("\n| Work | Here, s | The release, s | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for name, (program, target) in COMPARED.items():
        if is_chosen(name, words):
            if program is TRAINING:
                contextual_envs.datasets.build("cheetah-hold")
            ours, theirs = side_by_side(program, [HERE.parent, release.resolve()])
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | {target} |", flush=True)


def is_chosen(name: str, words: tuple[str, ...]) -> bool:
    return not words or any(word in name for word in words)


def main(rows: tuple[str, ...] = (), release: Path | None = None) -> None:
    """Args:
    rows: Only the rows whose names hold one of these.
    release: A checkout to compare with, as from `git worktree add`.
    """
    if release and not (release / "cdcwm_agent/train.py").exists():
        raise SystemExit(f"{release} is not a checkout of this project. Make one with `git worktree add`.")
    os.environ.update(ONE_THREAD)  # before NumPy and torch are imported
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, MINARI_DATASETS_PATH=f"{folder}/store"),
    ):
        print_growth(rows)
    if release:
        print_comparison(release, rows)


if __name__ == "__main__":
    tyro.cli(main)
