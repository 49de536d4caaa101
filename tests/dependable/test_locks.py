"""Locks on a filesystem without `flock`, as some clusters have. The lack, and the other host, are simulated."""

import contextlib
import errno
import subprocess
import sys
import time
from pathlib import Path

import pytest

import contextual_envs
from contextual_envs.plumbing import exits
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.teachers.trainer import teach

fcntl = pytest.importorskip("fcntl")

HOLDER = """
import fcntl, socket, sys
from pathlib import Path
from contextual_envs.plumbing import locks

def refuse(*_):
    raise OSError(int(sys.argv[2]), "No flock here")

fcntl.flock, socket.gethostname = refuse, lambda: "another-host"
with locks.held(Path(sys.argv[1]), "it"):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def holder(monkeypatch):
    @contextlib.contextmanager
    def start(file, number):
        def refuse(*_):
            raise OSError(number, "No flock here")

        monkeypatch.setattr(fcntl, "flock", refuse)
        command = [sys.executable, "-c", HOLDER, file, str(number)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"held\n"
            yield
            process.kill()

    return start


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_holder_is_respected_and_a_killed_ones_marker_is_named(holder):
    recipe = Recipe(steps=200, copies=1, rollout_steps=5, snapshots=1, width=4)
    arguments = contextual_envs.family("point-robot"), recipe, Path("t.npz")
    with holder(".t.npz.lock", errno.ENOSYS), pytest.raises(ValueError, match=r"Another process is using t\.npz"):
        teach(*arguments)
    with pytest.raises(ValueError, match=r"delete \.t\.npz\.lock"):
        teach(*arguments)
    Path(".t.npz.lock").unlink()
    teach(*arguments)
    assert Path("t.npz").exists()


def test_hdf5s_own_lock_gets_its_remedy():
    with pytest.raises(SystemExit, match="HDF5_USE_FILE_LOCKING=FALSE"), exits.short_errors():
        raise OSError(errno.ENOLCK, "Unable to synchronously open file")


ON_A_HOST = """
import errno, fcntl, socket, sys

def refuse(*_):
    raise OSError(errno.ENOSYS, "No flock here")

fcntl.flock, socket.gethostname = refuse, lambda: sys.argv[1]
from cdcwm_agent import train
train.main("--benchmark point-robot --method focal --preset smoke --steps 600 --out run".split())
"""


@pytest.mark.slow
def test_a_run_killed_on_one_host_carries_on_on_another(python):
    with subprocess.Popen([sys.executable, "-c", ON_A_HOST, "first"]) as first:
        while first.poll() is None and not Path("run/checkpoint.safetensors").exists():
            time.sleep(0.05)
        first.kill()
    assert "delete run/.lock" in python("-c", ON_A_HOST, "second", check=False).stderr
    Path("run/.lock").unlink()
    assert "Resuming after update" in python("-c", ON_A_HOST, "second").stderr
    assert Path("run/results.json").exists()
