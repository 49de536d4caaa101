"""The package as users get it. Those marked `install` need a package index, and `make test-install`."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PACKAGES = ("contextual_envs", "cdcwm_agent")
MODELS_LICENCE = "contextual_envs/families/dm_control_models/LICENSE"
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
from contextual_envs.teaching.recipe import family_recipe
print(contextual_envs.__file__, family_recipe(contextual_envs.family("point-robot")).steps)
"""
    place, steps = python("-c", program, PYTHONPATH=str(site)).stdout.rsplit(maxsplit=1)
    assert place.startswith(str(site)) and f"{int(steps):_}" in (ROOT / "datasets/point-robot/recipe.toml").read_text()


@pytest.mark.install
@pytest.mark.parametrize("source, version", [("wheel", "3.11"), ("git", "3.11"), ("wheel", "3.12"), ("git", "3.12")])
def test_a_fresh_install(source, version, wheel, store):
    interpreter = shutil.which(f"python{version}")
    if interpreter is None or subprocess.run([interpreter, "-V"], capture_output=True).returncode:
        pytest.skip(f"python{version} is not on the PATH")
    venv, here = Path("größere umgebung").absolute(), Path("an empty folder")
    subprocess.run([interpreter, "-m", "venv", venv], check=True)
    here.mkdir()

    def run(*arguments, succeeds=True):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        program = venv / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        done = subprocess.run([program, *arguments], cwd=here, env=environment, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stdout + done.stderr

    def install(extras):
        repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
        url = wheel.as_uri() if source == "wheel" else repository
        run("-m", "pip", "install", "--no-compile", f"contextual-envs{extras} @ {url}")

    install("")
    run("-c", "import torch", succeeds=False)
    assert run("-c", "import contextual_envs") == "" and not list(here.iterdir())
    run(*"-m contextual_envs build walker-ls --episodes 1 --max-tasks 1 --namespace my/small".split())
    assert "All 4 datasets are sound" in run(*"-m contextual_envs verify my/small".split())
    for command, extra in (
        ("cdcwm_agent.train", "agent"),
        ("contextual_envs teach point-robot", "agent"),
        ("contextual_envs build ml10", "metaworld"),
    ):
        (line,) = run("-m", *command.split(), succeeds=False).splitlines()
        assert f"the extra [{extra}]" in line

    install("[metaworld]")
    assert run("-c", THREE_SUITES).splitlines()[-3:] == ["(17,)", "(27,)", "(39,)"]
    if version == "3.11":
        run("-m", "pip", "install", "--no-compile", "--constraint", (ROOT / "constraints.txt").as_uri(), "torch")
        install("[agent]")
        assert run("-c", "import cdcwm_agent") == "" and not list(here.iterdir())
        assert "few_shot" in run(*"-m cdcwm_agent.train --benchmark my/small --preset smoke".split())
        run(*"-m cdcwm_agent.sweep gentle-main --benchmarks my/small --methods focal --seeds 0 --preset smoke".split())
        assert "index.html" in run(*"-m cdcwm_agent.report runs".split())
        assert "The teacher is" in run(*"-m contextual_envs teach point-robot --steps 2000".split())
    shutil.rmtree(venv)
