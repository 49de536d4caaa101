"""Kills, full disks, damage and rivals for one folder. `make test-kills` is the long form."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cdcwm_agent
import contextual_envs
from cdcwm_agent import UsageError
from cdcwm_agent.errors import TrainingDivergedError
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import loop, run
from contextual_envs.datasets import build, storage
from contextual_envs.datasets.collect import collect
from contextual_envs.datasets.verification import verify
from contextual_envs.plumbing import checkpoints
from contextual_envs.teachers.collector_recipe import CollectorRecipe
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.teachers.trainer import teach

KILL_TRIALS = Path(__file__).parents[2] / "scripts/checks/kill_trials.py"
POINT = contextual_envs.family("point-robot")
SMALL = {"episodes": 2, "max_tasks": 2, "workers": 1}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def config(store, no_pictures):
    return configure(build("point-robot", namespace="my/points", **SMALL), "focal", "smoke")


def stopped_after(updates, config, out, monkeypatch):
    update = loop.Loop._update

    def stopping(self, *arguments):
        if self.updates == updates:
            raise KeyboardInterrupt
        update(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Loop, "_update", stopping)
        run.train(config, out)
    return RunFolder(out)


def flip_a_bit(file, place=-5):
    contents = bytearray(file.read_bytes())
    contents[place] ^= 1
    file.write_bytes(contents)


def interrupt(_line):
    raise KeyboardInterrupt


@posix
@pytest.mark.slow
def test_a_few_real_kills(python):
    printed = python(KILL_TRIALS, *"--blows 6 --seed 1 --only build gentle sweep".split()).stdout
    assert "6 blows landed" in printed and all(f"{name}: identical" in printed for name in ("build", "gentle", "sweep"))


@posix
def test_the_kill_trials_notice_what_is_wrong(config):
    trials = runpy.run_path(str(KILL_TRIALS))
    run.train(config, "run")
    reference = trials["Reference"](trials["finished_things"](Path()), 0, 0)
    trials["check_remains"](Path(), reference)
    for name, spoil in (
        ("run/metrics.jsonl", lambda contents: contents + contents.splitlines(keepends=True)[-1]),
        ("run/agent.safetensors", lambda contents: contents[:-1]),
        ("store/my/points/id/task00-v1/data/main_data.hdf5", lambda contents: contents[:-1]),
    ):
        Path(name).write_bytes(spoil(sound := Path(name).read_bytes()))
        with pytest.raises(SystemExit, match="FAULT"):
            trials["check_remains"](Path(), reference)
        Path(name).write_bytes(sound)


@posix
@pytest.mark.parametrize(
    "command",
    [
        "contextual_envs build point-robot --episodes 20 --max-tasks 1 --namespace my/large --workers 1",
        "cdcwm_agent.train --benchmark my/points --method focal --preset smoke",
    ],
)
def test_a_write_that_fails_is_one_line_and_the_command_carries_on(command, config, python):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    failed = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, text=True, preexec_fn=limit)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert "Free some space" in failed.stderr.splitlines()[-1] and not list(Path().rglob("*.partial"))
    assert not storage.present("my/large") and not list(Path().rglob("*.safetensors"))
    python("-m", *command.split())


def test_two_builds_at_once_both_succeed(store):
    command = "-m contextual_envs build point-robot --episodes 40 --max-tasks 3 --namespace my/twice --workers 1"
    builds = [subprocess.Popen([sys.executable, *command.split()], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert all("9 of 9 datasets" in each.communicate()[0] and each.returncode == 0 for each in builds)
    assert not verify("my/twice").faults


def test_finding_a_benchmark_whole_writes_nothing(config, store):
    shutil.rmtree(store / ".locks")
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    build("point-robot", namespace="my/points", **SMALL)
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_to_a_checkpoint_goes_unnoticed(data):
    state = {"a": [torch.arange(3.0), {7: np.array([True])}], "b": 2**100, "c": None, "d": torch.tensor(1)}
    sound, file = checkpoints.encoded(state), Path("state")
    file.write_bytes(sound)
    assert repr(checkpoints.read(file)) == repr(state)
    place = data.draw(st.integers(0, len(sound) - 1))
    rest = data.draw(st.sampled_from([b"", sound[place + 1 :]]))
    file.write_bytes(sound[:place] + bytes([sound[place] ^ data.draw(st.sampled_from([1, 4, 128]))]) + rest)
    with pytest.raises(checkpoints.DamagedError):
        checkpoints.read(file)


@pytest.mark.parametrize("damaged, resumed_after", [(1, "Resuming after update 20"), (2, "")])
def test_a_damaged_checkpoint_falls_back_and_says_so(damaged, resumed_after, config, monkeypatch, capsys):
    run.train(config, "whole")
    folder = stopped_after(23, config, "run", monkeypatch)
    for file in (folder.checkpoints.latest, folder.checkpoints.previous)[:damaged]:
        flip_a_bit(file)
    folder.metrics.write_text('{"torn')
    with pytest.warns(UserWarning, match="is damaged.*Falling back to") as said:
        run.train(config, "run")
    assert len(said) == damaged and resumed_after in capsys.readouterr().err
    assert folder.weights.read_bytes() == Path("whole/agent.safetensors").read_bytes()
    assert [json.loads(line)["update"] for line in folder.metrics.read_text().splitlines()] == list(range(4, 41, 4))
    flip_a_bit(folder.weights)
    with pytest.raises(UsageError, match="damaged"):
        cdcwm_agent.load("run")


def test_slow_updates_are_saved_by_the_clock(config, monkeypatch):
    monkeypatch.setattr(checkpoints, "LONGEST_SECONDS", 0)
    folder = stopped_after(7, config.but(steps=100_000), "run", monkeypatch)
    assert folder.checkpoints.load()["progress"]["updates"] == 7


def test_a_checkpoint_runs_no_code_and_belongs_to_its_run(config, monkeypatch):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    folder, other = (stopped_after(3, config.but(seed=seed), f"run{seed}", monkeypatch) for seed in (0, 1))
    shutil.copy(other.checkpoints.latest, folder.checkpoints.latest)
    with pytest.raises(UsageError, match="from another run"):
        run.train(config, folder.path)
    torch.save(Trap(), folder.checkpoints.latest)
    with pytest.warns(UserWarning, match="damaged"):
        run.train(config, folder.path)
    assert not Path("sprung").exists()


def test_weights_that_turn_nan_under_a_finite_loss_are_not_saved(config, monkeypatch):
    folder, step = stopped_after(9, config, "run", monkeypatch), Optimiser._step
    good = folder.checkpoints.latest.read_bytes()
    monkeypatch.setattr(checkpoints, "LONGEST_SECONDS", 0)
    monkeypatch.setattr(Optimiser, "_step", lambda self, gradients: step(self, [each * np.nan for each in gradients]))
    with pytest.raises(TrainingDivergedError, match="stopped being finite at step 9 "):
        run.train(config, "run")
    assert folder.checkpoints.latest.read_bytes() == good


def test_changed_data_is_named_and_repacked_data_is_not_changed(config, store, monkeypatch):
    stopped_after(9, config, "run", monkeypatch)
    data = store / "my/points/train/task01-v1/data"

    def edit(change):
        with h5py.File(data / "main_data.hdf5", "a") as file:
            change(file)
        metadata = json.loads((data / "metadata.json").read_text())
        (data / "metadata.json").write_text(json.dumps(metadata | {"sha256": storage.checksum(data)}))

    edit(lambda file: file.attrs.create("note", "the same numbers"))
    run.train(config, "run")
    edit(lambda file: file["episode_0/rewards"].write_direct(np.zeros(20, np.float32)))
    with pytest.raises(UsageError, match="task01-v1 holds other numbers"):
        run.train(config, "run")
    with pytest.raises(UsageError, match=r"steps is 40, not 80.*cannot be extended"):
        run.train(config.but(steps=80), "run")

    with h5py.File(data / "main_data.hdf5", "a") as file:
        file["episode_0/rewards"][3] = 1
    with pytest.raises(UsageError, match="task01-v1 does not match its checksum"):
        run.train(config, "other")


@pytest.mark.parametrize("name", ["hopper-mass", "finger-speed"])
def test_a_teacher_stopped_at_every_checkpoint_ends_the_same(name):
    family, recipe = contextual_envs.family(name), Recipe(2400, copies=1, rollout_steps=12, width=8, episode_steps=30)
    recipe = Recipe(**vars(recipe) | {"snapshots": 1})
    whole, stops = teach(family, recipe, Path("whole.npz"), lambda line: None), 0
    while not Path("cut.npz").exists():
        with pytest.raises(KeyboardInterrupt):
            teach(family, recipe, Path("cut.npz"), lambda line: "Resuming" in line or interrupt(line))
        stops += 1
    assert stops > 3
    np.testing.assert_equal(teach(family, recipe, Path("cut.npz")).arrays, whole.arrays)
    with pytest.raises(ValueError, match="steps is 2400, not 9"):
        teach(family, Recipe(steps=9), Path("cut.npz"))


def test_teachers_and_collectors_stop_at_nan_and_refuse_other_settings(store):
    with pytest.raises(contextual_envs.DivergedError, match="value_loss stopped being finite"):
        teach(POINT, Recipe(steps=9000, copies=1, width=4, learning_rate=1e12, reward_scale=1e12), Path("t.npz"))
    small = {"algorithm": "sac", "steps": 80, "random_steps": 30, "record_every": 80, "episodes": 1, "width": 4}
    with pytest.raises(KeyboardInterrupt):
        collect(POINT, CollectorRecipe(**small), "my/agents", 0, "cpu", interrupt)
    with pytest.raises(ValueError, match=r"collector\.seed is 0, not 1"):
        collect(POINT, CollectorRecipe(**small, seed=1), "my/agents", 0, "cpu")
    with pytest.raises(contextual_envs.DivergedError, match="stopped being finite"):
        collect(POINT, CollectorRecipe(**small, critic_rate=1e9), "my/wild", 0, "cpu")
