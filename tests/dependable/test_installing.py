"""The package as users get it. Those marked `install` need a package index, and `make test-install`."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from contextual_envs.datasets.verification import verify

ROOT = Path(__file__).parents[2]
PACKAGES = ("contextual_envs", "cdcwm_agent")
MODELS_LICENCE = "contextual_envs/families/dm_control_models/LICENSE"
INSTALL = ("-m", "pip", "install")
OLDEST = ("mujoco==3.3.0", "minari==0.5.4")
REFERENCE_ROLLOUTS = """
import json, sys, gymnasium, numpy as np
rollouts = json.load(open(sys.argv[1]))
for rollout in rollouts:
    env = gymnasium.make("contextual_envs:" + rollout["env_id"], context=rollout["context"])
    env.reset(seed=0)
    env.unwrapped.set_state(rollout["qpos"], rollout["qvel"])
    observations, rewards, *_ = zip(*map(env.step, rollout["actions"]))
    np.testing.assert_allclose(rewards, rollout["rewards"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(observations[-1], rollout["last_observation"], rtol=0, atol=1e-4)
print(len(rollouts))
"""
PLAIN_MINARI = """
import sys
sys.path.append(sys.argv[1])
import contextual_envs, logs
for name in ("hdf5", "arrow", "parquet"):
    logs.save(f"plain/{name}/train/a-v0", data_format=name)
    assert len(contextual_envs.datasets.load(f"plain/{name}")) == 24
"""
THREE_SUITES = """
import gymnasium
for name in ("CheetahLS", "AntDir", "ML10"):
    env = gymnasium.make(f"contextual_envs:Contextual{name}-v0")
    env.reset(seed=0)
    print(env.step(env.action_space.sample())[0].shape)
"""


@pytest.fixture
def wheel(tmp_path):
    return Path(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])))


def test_the_wheel_holds_all_that_the_packages_do_and_works_alone(wheel, python, store):
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*")]
    files = [file for file in files if file.is_file() and "__pycache__" not in file.parts]
    with zipfile.ZipFile(wheel) as archive:
        inside = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/licenses/" + MODELS_LICENCE) for name in archive.namelist())
        archive.extractall(site := Path("größer site").absolute())
    assert inside == {file.relative_to(ROOT).as_posix() for file in files} and MODELS_LICENCE in inside
    program = """
import contextual_envs
from contextual_envs.teachers.recipe import family_recipe
print(contextual_envs.__file__, family_recipe(contextual_envs.family("point-robot")).steps)
"""
    place, steps = python("-c", program, PYTHONPATH=str(site)).stdout.rsplit(maxsplit=1)
    assert place.startswith(str(site)) and f"{int(steps):_}" in (ROOT / "datasets/point-robot/recipe.toml").read_text()


def interpreter(version):
    """From the PATH, or else from pyenv, whose shims refuse the versions that are not selected."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for program in (shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")):
        if program and subprocess.run([program, "-V"], capture_output=True).returncode == 0:
            return program
    pytest.fail(f"Python {version} is neither on the PATH nor in pyenv. Install it, or deselect this case with -k.")


def plain_environment():
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {"PIP_COMPILE": "false"}


@pytest.fixture
def fresh():
    """Makes a new environment, and gives a function that runs its Python in an empty folder."""
    venv, here = Path("größere umgebung").absolute(), Path("an empty folder")
    here.mkdir()

    def run(*arguments, succeeds=True):
        program = venv / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        done = subprocess.run([program, *arguments], cwd=here, env=plain_environment(), capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stdout + done.stderr

    def make(version):
        subprocess.run([interpreter(version), "-m", "venv", venv], check=True)
        return run

    yield make
    shutil.rmtree(venv, ignore_errors=True)


def follow_advice(message):
    """It must end with a shell command, which is run as it stands."""
    command = message.splitlines()[-1].partition(", run: ")[2]
    assert command, message
    subprocess.run(command, shell=True, check=True, capture_output=True, env=plain_environment())


def add_extra(run, command, extra):
    """The command must fail for want of the extra, and end by saying how to install it."""
    *_, line = run("-m", *command.split(), succeeds=False).splitlines()
    assert f"the extra [{extra}], run: " in line
    follow_advice(line)


@pytest.mark.install
@pytest.mark.parametrize(
    "source, python_version, stack",
    [("wheel", "3.11", OLDEST), ("git", "3.12", ()), ("wheel", "3.13", ())],
    ids=["oldest", "git", "newest"],
)
def test_a_fresh_install(source, python_version, stack, wheel, store, fresh):
    run = fresh(python_version)
    repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
    run(*INSTALL, f"contextual-envs @ {wheel.as_uri() if source == 'wheel' else repository}", *stack)
    for module in ("torch", "dm_control"):
        run("-c", f"import {module}", succeeds=False)
    versions = run("-c", "import minari, mujoco; print(f'mujoco=={mujoco.__version__} minari=={minari.__version__}')")
    print(f"Python {python_version}", versions)
    assert set(OLDEST) & set(versions.split()) == set(stack)
    assert run("-c", "import contextual_envs") == ""
    assert run("-c", REFERENCE_ROLLOUTS, ROOT / "tests/reference/control_suite_steps.json") == "6\n"
    run(*"-m contextual_envs build walker-ls --episodes 1 --max-tasks 1 --namespace my/small".split())
    assert "All 4 datasets are sound" in run(*"-m contextual_envs verify my/small".split())

    # Data crosses between that stack and this one, and the first release's is still sound.
    run(*INSTALL, "pyarrow")
    run("-c", PLAIN_MINARI, ROOT / "tests/data")
    shutil.copytree(ROOT / "tests/formats/v1/store/fixture/points", store / "fixture/points")
    assert "datasets are sound" in run(*"-m contextual_envs verify fixture/points".split())
    assert not verify("my/small").faults
    assert (verdict := verify("plain")).replayed == 6 and not verdict.faults

    assert "the extra [agent]" in run(*"-m contextual_envs teach point-robot".split(), succeeds=False)
    assert not list(Path("an empty folder").iterdir())

    if source == "wheel":
        run(*INSTALL, "--constraint", (ROOT / "constraints.txt").as_uri(), "torch")
        add_extra(run, "cdcwm_agent.train", "agent")
        assert run("-c", "import cdcwm_agent") == "" and not list(Path("an empty folder").iterdir())
        assert "few_shot" in run(*"-m cdcwm_agent.train --benchmark my/small --preset smoke".split())
        run(*"-m cdcwm_agent.sweep gentle-main --benchmarks my/small --methods focal --seeds 0 --preset smoke".split())
        assert "index.html" in run(*"-m cdcwm_agent.report runs".split())
        assert "The teacher is" in run(*"-m contextual_envs teach point-robot --steps 2000".split())

    # Last, since Meta-World takes MuJoCo back to 3.3.0.
    run("-m", "pip", "uninstall", "--yes", "mujoco-core", "mujoco-studio", "mujoco-studio-wasm", "mujoco")
    run(*INSTALL, "mujoco==3.3.0")
    add_extra(run, "contextual_envs build ml10", "metaworld")
    assert run("-c", THREE_SUITES).splitlines()[-3:] == ["(17,)", "(27,)", "(39,)"]
