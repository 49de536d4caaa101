"""Stop the long commands at random moments, repeat them, and compare the outcome with an undisturbed one. POSIX only.

After each blow, whatever looks finished must equal its undisturbed twin, a run's checkpoint must be within a tenth of
its log, no process may survive, and no traceback may show. Any fault ends this script with a non-zero status.
"""

import contextlib
import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cdcwm_agent.methods import METHODS
from contextual_envs.plumbing import checkpoints

TRAIN = "cdcwm_agent.train --benchmark point-robot --preset smoke --out run"
COMMANDS = {
    "build": "contextual_envs build hopper-mass --episodes 20 --max-tasks 3 --namespace my/built --workers 2",
    "import": "contextual_envs import ../logged --namespace my/imported",
    "teach": "contextual_envs teach hopper-mass --recipe ../recipe.toml",
    "collect": "contextual_envs collect cheetah-dir --algorithm droq --namespace my/collected --device cpu "
    "--steps 500 --random-steps 300 --record-every 100 --episodes 1 --width 16 --batch 16",
    "sweep": "cdcwm_agent.sweep ../sweep.toml",
    "tune": "cdcwm_agent.tune ../search.toml",
    "export": "cdcwm_agent.export run",
    "report": "cdcwm_agent.report run",
} | {method: f"{TRAIN} --method {method} --steps 200" for method in METHODS}
COMMANDS["dpt"] += " --benchmark contextual/point-robot/mixed-labelled"
SWEEP = """
benchmarks = ["point-robot"]
methods = ["cdcwm"]
seeds = [0, 1]
preset = "smoke"
steps = 400
out = "swept"
workers = 2
[variants.fit]
inference.model_fit = true
"""
SEARCH = """
benchmarks = ["point-robot"]
method = "focal"
seeds = [0]
preset = "smoke"
steps = 200
out = "tuned"
workers = 2
trials = 3
[search]
model.learning_rate = { low = 1e-4, high = 1e-2, log = true }
"""
NEED_A_RUN = {"export", "report"}
EXACT = (".onnx", ".html", ".csv", ".md", ".tex")  # the endings of files that come out the same, byte for byte
SIGNALS = {
    "kill -9": (os.kill, signal.SIGKILL),
    "kill -9 of the group": (os.killpg, signal.SIGKILL),
    "SIGTERM": (os.kill, signal.SIGTERM),
    "SIGTERM to the group": (os.killpg, signal.SIGTERM),
    "Ctrl-C": (os.killpg, signal.SIGINT),
}
FULL_DISK = "a full disk"
LARGEST_DISK_TO_FILL = 2**30
PATIENCE = 600  # seconds


@dataclass(frozen=True)
class Reference:
    outcome: dict[str, Any]
    start_up: float  # seconds before the first file
    working: float


class Attempt:
    """One start of a command, in a folder that also holds its Minari store."""

    def __init__(self, name: str, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        if name in NEED_A_RUN and not (folder / "run").exists():
            shutil.copytree(folder.with_name("finished"), folder, dirs_exist_ok=True)
        self._folder, self._before = folder, _modified(folder)
        self.process = subprocess.Popen(
            [sys.executable, "-m", *COMMANDS[name].split()],
            cwd=folder,
            env=os.environ | {"MINARI_DATASETS_PATH": str(folder / "store"), "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def wait_for_work(self) -> None:
        while self.process.poll() is None and _modified(self._folder) == self._before:
            time.sleep(0.05)

    def end(self) -> str:
        """Workers share the pipe, so it closes only when all of them are gone."""
        try:
            output = self.process.communicate(timeout=PATIENCE)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise
        logs = "".join(path.read_text(errors="replace") for path in self._folder.rglob("*.log"))
        # Until its imports are done, a command answers Ctrl-C as Python does.
        was_importing = self.process.returncode == -signal.SIGINT and _modified(self._folder) == self._before
        require(was_importing or "Traceback" not in output + logs, f"A traceback was shown:\n{output}\n{logs}")
        return output

    def finish(self) -> None:
        output = self.end()
        require(self.process.returncode == 0, f"The command failed:\n{output}")


def require(condition: Any, fault: str) -> None:
    if not condition:
        sys.exit(f"FAULT: {fault}")


def _modified(folder: Path) -> dict[str, int]:
    times = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                times[f"{parent}/{name}"] = Path(parent, name).stat().st_mtime_ns
    return times


def _timeless(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if "second" not in key and key != "minutes"}


def _log(file: Path) -> list[dict[str, Any]]:
    """A kill may tear the last line, which the next start rewrites."""
    return [_timeless(json.loads(line)) for line in file.read_bytes().split(b"\n")[:-1]]


def finished_things(folder: Path) -> dict[str, Any]:
    """All that a reader would take for whole, without its timings."""
    things: dict[str, Any] = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if "/." in f"/{name}":
            continue
        if path.name == "data":
            things[name] = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in path.iterdir()}
        elif path.suffix == ".npz":
            things[name] = {key: array.tobytes() for key, array in np.load(path).items() if key != "record"}
        elif path.suffix == ".json":
            things[name] = _timeless(json.loads(path.read_bytes()))
            if path.name == "config.json" and not path.with_name("agent.safetensors").exists():
                del things[name]["weights"]  # their checksum is added just before they are saved
        elif path.name in ("agent.safetensors", "learning_curve.png") or path.suffix in EXACT:
            things[name] = path.read_bytes()
        if path.name == "results.json":
            board = EventAccumulator(str(path.parent), purge_orphaned_data=False).Reload()
            tags = _timeless(dict.fromkeys(board.Tags()["scalars"]))
            events = {tag: [(event.step, event.value) for event in board.Scalars(tag)] for tag in tags}
            things[f"{name}'s logs"] = _log(path.with_name("metrics.jsonl")), events
    return things


def check_remains(folder: Path, reference: Reference) -> None:
    for name, thing in finished_things(folder).items():
        expected = reference.outcome.get(name)
        if name.endswith("config.json") and "weights" not in thing:
            expected = {key: value for key, value in expected.items() if key != "weights"}
        is_progress = name.endswith("searches/search.json")  # which holds the trials so far
        require(is_progress or thing == expected, f"{folder / name} looks whole, but differs.")
    for file in folder.rglob("*"):
        if file.suffix in (".safetensors", ".checkpoint"):
            checkpoints.read(file)
    for file in folder.rglob("metrics.jsonl"):
        whole, _ = reference.outcome[f"{file.relative_to(folder).with_name('results.json')}'s logs"]
        log = _log(file)
        require(log == whole[: len(log)], f"{file} has repeated, missing or other lines.")
        saved = [checkpoints.read(each)["progress"]["updates"] for each in file.parent.glob("checkpoint*.safetensors")]
        lost = (log[-1]["update"] if log else 0) - max(saved, default=0)
        require(lost <= whole[-1]["update"] / 10, f"{file.parent} lost {lost} updates.")


def undisturbed(name: str, folder: Path) -> Reference:
    started, attempt = time.monotonic(), Attempt(name, folder)
    attempt.wait_for_work()
    start_up = time.monotonic() - started
    attempt.finish()
    last_written = time.time() - max(_modified(folder).values()) / 1e9
    working = max(time.monotonic() - started - start_up - last_written, 0)
    reference = Reference(finished_things(folder), start_up, working)
    require(reference.outcome, f"{name} made nothing to compare.")
    shutil.rmtree(folder)
    return reference


def strike(attempt: Attempt, kind: str, ballast: Path) -> None:
    if kind == FULL_DISK:
        with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
    else:
        send, number = SIGNALS[kind]
        with contextlib.suppress(ProcessLookupError):
            send(attempt.process.pid, number)
    attempt.end()
    ballast.unlink(missing_ok=True)


def disturbed(name: str, folder: Path, reference: Reference, kinds: list[str], rng: random.Random) -> list[str]:
    """Returns the blows that landed. One that comes after the command has finished is not among them."""
    landed = []
    for kind in kinds:
        attempt = Attempt(name, folder)
        if rng.random() < (0.5 if name in NEED_A_RUN else 0.1):  # those write nothing until their end
            time.sleep(rng.uniform(0.5, 1) * reference.start_up)
        else:
            attempt.wait_for_work()
            time.sleep(rng.uniform(0, min(1.8 / len(kinds), 0.9) * reference.working))
        strike(attempt, kind, folder.with_name("ballast"))
        check_remains(folder, reference)
        if attempt.process.returncode == 0:
            break
        landed.append(kind)
    Attempt(name, folder).finish()
    check_remains(folder, reference)
    require(finished_things(folder) == reference.outcome, f"{folder} lacks some of its files, or ended otherwise.")
    litter = [path for path in folder.rglob("*.partial") if path.is_dir() or path.stat().st_size > 10_000]
    require(not litter, f"Drafts were left behind: {litter}")
    shutil.rmtree(folder)
    return landed


def write_inputs(root: Path) -> None:
    (root / "sweep.toml").write_text(SWEEP)
    (root / "search.toml").write_text(SEARCH)
    (root / "recipe.toml").write_text("steps = 20_000\ncopies = 50\nrollout_steps = 10\nwidth = 16\nsnapshots = 2\n")
    (root / "logged").mkdir()
    rng, rows = np.random.default_rng(0), 4000
    for task in range(6):
        np.savez(
            root / "logged" / f"task{task}.npz",
            observations=rng.normal(size=(rows, 3)),
            actions=rng.uniform(-1, 1, (rows, 2)),
            rewards=rng.normal(size=rows),
            terminals=np.zeros(rows),
            timeouts=np.arange(rows) % 20 == 19,
        )


def main(blows: int = 50, seed: int = 0, only: tuple[str, ...] = (), small_disk: Path | None = None) -> None:
    """Args:
    blows: How many must land.
    seed: Of their kinds and moments. Where a moment falls also depends on the machine's speed.
    only: Some of build, import, teach, collect, sweep, tune, export, report and the methods' names.
    small_disk: An empty filesystem of 100 MB to 1 GB, to work in. Filling it becomes a kind of blow.
    """
    if small_disk:
        require(shutil.disk_usage(small_disk).total <= LARGEST_DISK_TO_FILL, f"{small_disk} is too large to fill.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would inherit deafness
    rng, references, landed = random.Random(seed), {}, Counter[tuple[str, str]]()
    names, kinds = only or tuple(COMMANDS), list(SIGNALS)
    if small_disk:
        kinds += [FULL_DISK, FULL_DISK]
    draws = (kind for _ in itertools.count() for kind in rng.sample(kinds, len(kinds)))
    with tempfile.TemporaryDirectory(prefix="größe und ", dir=small_disk) as temporary:
        write_inputs(root := Path(temporary))
        if NEED_A_RUN & set(names):
            Attempt("cdcwm-plus", root / "finished").finish()
        for name in itertools.cycle(names):
            if landed.total() >= blows:
                break
            if name not in references:
                references[name] = undisturbed(name, root / "undisturbed")
            share = max(round(blows / len(names) * (0.6 if name in METHODS else 1.8)), 1)
            chosen = list(itertools.islice(draws, min(share, blows - landed.total())))
            struck = disturbed(name, root / name, references[name], chosen, rng)
            landed.update((name, kind) for kind in struck)
            print(f"{name}: identical after {', '.join(struck) or 'no blow'}", flush=True)
    for axis in (0, 1):
        print(", ".join(f"{key} {count}" for key, count in Counter(each[axis] for each in landed.elements()).items()))
    print(f"{landed.total()} blows landed. Nothing was lost, and every outcome was identical.")


if __name__ == "__main__":
    tyro.cli(main)
