"""Time `make train`, from no data to scores, against that of another commit's checkout.

python perf/first_result.py CHECKOUT

Each has the whole machine for a few seconds in turn, so that a drift in its speed slows both alike. It needs POSIX.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 0.7
TURN_SECONDS = 3.0  # ours is shorter by TARGET, so that the two end at about the same time


def started(checkout: Path, folder: Path) -> subprocess.Popen[bytes]:
    """Paused, with an empty store of its own."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "MINARI_DATASETS_PATH": str(folder / "store")}
    command = sys.executable, "-m", "cdcwm_agent.train"
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, process_group=0)
    os.killpg(process.pid, signal.SIGSTOP)
    return process


def turn(process: subprocess.Popen[bytes], seconds: float) -> float:
    """The time that it used."""
    start = time.perf_counter()
    os.killpg(process.pid, signal.SIGCONT)
    try:
        if process.wait(seconds):
            raise SystemExit("One of the two runs failed.")
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGSTOP)
    return time.perf_counter() - start


def end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def main(checkout: Path) -> None:
    if not (checkout / "cdcwm_agent/train.py").exists():
        raise SystemExit(f"{checkout} is not a checkout of this project. Make one with `git worktree add`.")
    turns = {Path(__file__).resolve().parents[1]: TARGET * TURN_SECONDS, checkout.resolve(): TURN_SECONDS}
    if len(turns) == 1:
        raise SystemExit(f"{checkout} is this checkout. Give another.")
    with contextlib.ExitStack() as stack:
        runs = {each: started(each, Path(stack.enter_context(tempfile.TemporaryDirectory()))) for each in turns}
        for process in runs.values():
            stack.callback(end, process)
        used = dict.fromkeys(runs, 0.0)
        while running := [each for each in runs if runs[each].poll() is None]:
            for each in running:
                used[each] += turn(runs[each], turns[each])
    ours, theirs = used.values()
    print(
        f"Ours took {ours:.0f} s, and theirs {theirs:.0f} s. The ratio is {ours / theirs:.3f}; the target is {TARGET}."
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
