"""What both packages share: ranges, complaints about arguments, and leaving the caller's process as it was."""

import ctypes
import errno
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

import cdcwm_agent
import contextual_envs
from cdcwm_agent import UsageError, sweep, train
from contextual_envs.__main__ import main
from contextual_envs.plumbing import checkpoints, exits, files, locks, ranges
from contextual_envs.teachers.collector_recipe import CollectorRecipe
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.teachers.trainer import teach

linux = pytest.mark.skipif(sys.platform != "linux", reason="the process's limits are read on Linux only")


@pytest.mark.parametrize(
    "hint, inside, outside",
    [
        (ranges.Count, [1, 2**32 - 1, np.int64(3)], [0, 2**32, 1.0, True, "1", None]),
        (ranges.Share, [0, 1, 0.5, np.float32(0.25)], [-1e-9, 1.0001, math.nan, False, 10**400]),
        (ranges.Rate, [1e-9, 1], [0, math.inf]),
        (ranges.hints(CollectorRecipe)["dropout"], [0, 0.999], [1, -0.1]),
    ],
)
def test_a_range_ends_where_it_says(hint, inside, outside):
    for value in inside:
        assert (taken := ranges.checked("it", value, hint)) == value and type(taken) is hint.__origin__
    for value in outside:
        with pytest.raises(UsageError, match=r"it cannot be .*\. Give a"):
            ranges.checked("it", value, hint)


@pytest.mark.parametrize(
    "command, arguments, message",
    [
        (main, "build point-robot --tier exprt", "exprt.*expert"),
        (main, "build", "equired"),
        (main, "build point-robot --episodes", "--episodes"),
        (main, "build point-robot --episodes many", "--episodes.*many"),
        (train.main, "--seed 1.5", r"--seed.*1\.5"),
        (train.main, "--model.horizon 0", "horizon cannot be 0"),
        (sweep.main, "", "equired"),
    ],
)
def test_a_bad_argument_is_named(command, arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command(arguments.split())
    assert re.search(message, capsys.readouterr().err, re.DOTALL)


@pytest.mark.parametrize(
    "command, arguments, meant",
    [(main, "build point-robot --episdes 3", "--episodes"), (train.main, "--model.z-sise 3", "z-size")],
)
def test_a_misspelt_flag_gets_the_nearest(command, arguments, meant):
    with pytest.raises(UsageError, match=f"Unknown flag .* Did you mean '{meant}'"):
        command(arguments.split())


@pytest.mark.parametrize(
    "error", [MemoryError(), torch.OutOfMemoryError("Full."), OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))]
)
def test_running_out_of_memory_is_one_line(error):
    with pytest.raises(SystemExit, match="Out of memory"), exits.short_errors():
        raise error


def test_a_library_that_does_not_load_is_not_blamed_on_permissions():
    with pytest.raises(SystemExit, match=r"libabsent.* Install that library"), exits.short_errors():
        ctypes.CDLL("libabsent.so")


def test_an_error_that_only_speaks_of_allocating_keeps_its_traceback():
    with pytest.raises(RuntimeError), exits.short_errors():
        raise RuntimeError("Cannot allocate the tasks to the copies.")


@pytest.mark.parametrize("wrappers", [[ImportError], [OSError], [ImportError, UsageError]])
def test_an_interrupt_that_a_library_wrapped_in_its_own_error_is_an_interrupt(wrappers, capsys):
    error = KeyboardInterrupt(15)
    for wrapper in wrappers:
        error, cause = wrapper("initialization failed"), error
        error.__cause__ = cause
    with pytest.raises(SystemExit, match="143"), exits.short_errors(UsageError):
        raise error
    assert capsys.readouterr().err == "Interrupted. Repeat the command to carry on.\n"


def test_a_safetensors_file_without_our_checksum_is_not_ours():
    safetensors.torch.save_file({"a": torch.ones(2)}, "theirs")
    with pytest.raises(checkpoints.DamagedError):
        checkpoints.read(Path("theirs"))


def test_a_teacher_that_is_being_trained_is_refused():
    with locks.held(Path(".t.npz.lock"), "it"), pytest.raises(UsageError, match=r"Another process is using t\.npz"):
        teach(contextual_envs.family("point-robot"), Recipe(), Path("t.npz"))


def test_files_that_belong_together_are_all_replaced_or_none():
    paths = [Path("a"), Path("sub/b")]
    files.write_together(dict.fromkeys(paths, b"old"))
    with (
        mock.patch.object(files, "sync", side_effect=[None, OSError(errno.ENOSPC, "Full")]),
        pytest.raises(OSError, match="b'"),
    ):
        files.write_together(dict.fromkeys(paths, b"new"))
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == dict.fromkeys(paths, b"old")
    files.write_together(dict.fromkeys(paths, b"new"))
    assert [path.read_bytes() for path in paths] == [b"new"] * 2


CALLS = """
import os, resource, signal, sys, threading, warnings
from pathlib import Path

def state():
    limits = {name: resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")}
    handlers = {number.name: signal.getsignal(number) for number in signal.Signals}
    return limits | handlers | {"hooks": (sys.unraisablehook, sys.excepthook, warnings.formatwarning)}

at_the_start = state()
import cdcwm_agent, contextual_envs, threadpoolctl, torch
from cdcwm_agent import evaluate, report, sweep, train
from contextual_envs.__main__ import main

def state_in_use():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return state() | dict(os.environ) | {"torch": torch.get_num_threads(), "threads": threading.enumerate()}, pools

assert state() == at_the_start
torch.optim.Adam([torch.ones(1)])  # torch itself sets a variable on making its first optimiser
torch.set_num_threads(3)
Path("r.toml").write_text("steps = 200\\ncopies = 1\\nrollout_steps = 5\\nsnapshots = 1\\nwidth = 4")
for call, arguments in (
    (main, "build point-robot --episodes 2 --max-tasks 1 --namespace my/points --workers 2"),
    (main, "verify my/points"),
    (main, "teach point-robot --recipe r.toml"),
    (main, "collect point-robot --task 0 --steps 30 --random-steps 25 --episodes 1 --width 4 --namespace my/agents"),
    (train.main, "--benchmark my/points --method focal --preset smoke --out run"),
    (evaluate.main, "run --scoring.splits val"),
    (lambda run: cdcwm_agent.load(*run).act([0, 0]), "run"),
    (report.main, "run"),
):
    before, pools_before = state_in_use()
    call(arguments.split())
    after, pools_after = state_in_use()
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    changed += [pool for pool in pools_before if pools_before[pool] != pools_after[pool]]
    for key in changed:
        print("CHANGED by", arguments, ":", key, before.get(key), after.get(key))
"""


@linux
@pytest.mark.slow
def test_no_library_call_leaves_the_process_changed(python, store):
    Path("calls.py").write_text(CALLS)
    printed = python("calls.py", OPENBLAS_NUM_THREADS="2").stdout
    assert Path("run/report/index.html").exists()
    assert not [line for line in printed.splitlines() if line.startswith("CHANGED")]


def test_an_agent_loads_and_acts_without_simulators_clusters_or_logs(python):
    shutil.copytree(Path(__file__).parents[1] / "formats/v1/runs/focal", "run")
    program = """
import sys
sys.modules.update(dict.fromkeys(["mujoco", "numba", "dm_control", "metaworld", "submitit", "tensorboard"]))
import cdcwm_agent
cdcwm_agent.pretrained("point-wind").act([0, 0])
agent = cdcwm_agent.load("run")
agent.observe([0, 0], [0.1, 0], -1.0, [0.1, 0])
print(agent.act([0.1, 0]).tolist())
"""
    agent = cdcwm_agent.load("run")
    agent.observe([0, 0], [0.1, 0], -1.0, [0.1, 0])
    assert python("-c", program).stdout.strip() == str(agent.act([0.1, 0]).tolist())


def test_a_signal_that_falls_in_a_finaliser_still_ends_the_command():
    program = """
import signal, time
from contextual_envs.plumbing import exits
class Signalled:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
exits.become_a_command()
with exits.short_errors():
    Signalled()
    for _ in range(500):
        time.sleep(0.01)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (143, "Interrupted. Repeat the command to carry on.\n")
