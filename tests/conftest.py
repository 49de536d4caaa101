import os
import subprocess
import sys
from pathlib import Path

# Before MuJoCo, NumPy and torch are imported.
if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    import ctypes.util

    if ctypes.util.find_library("EGL"):
        os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.update(SDL_VIDEODRIVER="dummy", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", LP_NUM_THREADS="1")

import pytest

import contextual_envs

TESTS = Path(__file__).parent


@pytest.fixture(scope="session", autouse=True)
def shared_store(tmp_path_factory):
    """Tests never touch the user's own Minari datasets."""
    os.environ["MINARI_DATASETS_PATH"] = str(tmp_path_factory.mktemp("minari"))


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty Minari store for this test alone."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def python():
    """Runs a fresh interpreter; unless `check=False`, it must succeed."""

    def run(*arguments, check=True, **environment):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def opengl():
    with contextual_envs.family("finger-speed").make(render_mode="rgb_array") as env:
        try:
            env.reset(seed=0)
            env.render()
        except contextual_envs.RenderingError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing the learning curve takes longer than the rest of a smoke run."""
    monkeypatch.setattr("cdcwm_agent.training.metrics_log.MetricsLog.draw", lambda self, title: None)
