"""The train command, its run folder and the loaded agent."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import cdcwm_agent
import contextual_envs
from cdcwm_agent import UsageError, train
from cdcwm_agent.errors import TrainingDivergedError
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.shipped.focal import FOCAL
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import run
from contextual_envs.datasets import build

POINT = configure("point-robot", "focal", "smoke")


def test_one_command_goes_from_no_data_to_scores(python, store):
    printed = python("-m", "cdcwm_agent.train", "--preset", "smoke").stdout
    folder = Path("runs/cheetah-ls/cdcwm,smoke/seed0")
    expected = {
        "config.json",
        "metrics.jsonl",
        "checkpoint.safetensors",
        "agent.safetensors",
        "learning_curve.png",
        "results.json",
    }
    assert expected < {path.name for path in folder.iterdir()} and list(folder.glob("events.out.tfevents.*"))
    results = json.loads((folder / "results.json").read_text())
    assert (results["format_version"], results["versions"]["mujoco"], results["preset"]) == (3, "3.3.0", "smoke")
    for protocol in ("zero_shot", "few_shot"):
        for split in ("id", "ood"):
            entry = results[protocol][split]
            assert entry["return"] == pytest.approx(np.mean([task["return"] for task in entry["tasks"]]))  # 20
            assert all(f"{entry[key]:.1f}" in printed for key in ("return", "random_return", "expert_return"))
    assert json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["updates_per_second"] > 0

    modified = (folder / "agent.safetensors").stat().st_mtime_ns
    assert python("-m", "cdcwm_agent.train", "--preset", "smoke").stdout == printed
    assert (folder / "agent.safetensors").stat().st_mtime_ns == modified
    refusal = python("-m", "cdcwm_agent.train", "--method", "nothing", check=False)
    assert refusal.returncode == 1 and len(refusal.stderr.splitlines()) == 1


def test_different_commands_never_share_a_folder():
    commands = ["", "--seed 1", "--steps 5", "--learner cql", "--preset paper", "--varies reward", "--model.horizon 2"]
    commands += [
        "--policy.hidden 8 8",
        "--policy.hidden 88",
        "--scoring.splits val",
        "--benchmark contextual/cheetah-ls/expert",
    ]
    long = "--model.width-scale 2 --model.z-bound l2 --model.latent fsq-mse --model.layers relu --policy.expectile"
    folders = [
        train.parse(command.split())[1].default_folder() for command in [*commands, f"{long} 0.7", f"{long} 0.9"]
    ]
    assert folders[0] == Path("runs/cheetah-ls/cdcwm/seed0") and len(set(folders)) == len(folders)
    assert (
        train.parse(["--benchmark=contextual/cheetah-ls/mixed", "--threads", "2", "--method=cdcwm"])[1].default_folder()
        == folders[0]
    )


def test_a_folder_is_not_taken_over(no_pictures, store):
    small = {"max_tasks": 2, "namespace": "my/points", "workers": 1, "overwrite": True}
    config = POINT.but(benchmark=build("point-robot", episodes=2, **small))
    run.train(config, "run")
    with pytest.raises(UsageError, match="seed is 0, not 1"):
        run.train(config.but(seed=1), "run")
    Path("run/results.json").unlink()
    with RunFolder("run").claimed(), pytest.raises(UsageError, match="Another process"):
        run.train(config, "run")
    with pytest.raises(UsageError, match="holds other files"):
        run.train(config, ".")
    build("point-robot", episodes=3, **small)
    with pytest.raises(UsageError, match="has changed"):
        run.train(config, "run")


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_checkpoint(no_pictures, monkeypatch):
    factors, loss = iter([1.0] * 10), FOCAL.encoder_loss
    with monkeypatch.context() as patch, pytest.raises(TrainingDivergedError, match="encoder_loss"):
        patch.setattr(FOCAL, "encoder_loss", lambda *arguments: loss(*arguments) * next(factors, np.nan))
        run.train(POINT, "run")
    assert run.train(POINT, "run")["few_shot"] == run.train(POINT, "clean")["few_shot"]


def test_the_loaded_agent_is_the_one_that_was_scored(no_pictures):
    results = run.train(configure("point-robot", "cdcwm", "smoke"), "run")
    task, stream = results["zero_shot"]["id"]["tasks"][0], torch.get_rng_state()
    agent, env = cdcwm_agent.load("run"), contextual_envs.family("point-robot").make(context=task["context"])
    assert torch.equal(torch.get_rng_state(), stream)

    rng = np.random.default_rng([0, zlib.crc32(b"id")])
    observation, total = env.reset(seed=int(rng.integers(2**31, size=2)[1]))[0], 0
    agent.start_episode()
    for _ in range(20):
        action = agent.act(observation)
        following, reward, *_ = env.step(action)
        agent.observe(observation, action, reward, following)
        observation, total = following, total + reward
    assert total == pytest.approx(task["return"], abs=1e-3) and agent.z == pytest.approx(task["z"], abs=1e-4)

    assert not np.array_equal(agent.act(observation, sample=True), agent.act(observation))
    for call, message in (
        (lambda: agent.act([1, 2, 3]), "does not fit"),
        (lambda: agent.observe(observation, action, np.nan, following), "NaN"),
    ):
        with pytest.raises(UsageError, match=message):
            call()
    agent.freeze()
    agent.observe(observation, action, 50.0, following)
    assert agent.z == pytest.approx(task["z"], abs=1e-4)
    agent.reset()
    assert not agent.z.any()


def test_task_parameters_never_reach_training(no_pictures, store):  # 7
    config = POINT.but(benchmark=build("point-robot", episodes=2, max_tasks=2, namespace="my/points", workers=1))
    run.train(config, "told")
    for path in store.rglob("data/metadata.json"):
        path.write_text(
            json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "context"})
        )
    assert run.train(config, "untold")["few_shot"]["id"]["tasks"][0]["context"] is None
    assert Path("told/agent.safetensors").read_bytes() == Path("untold/agent.safetensors").read_bytes()


QUICK = ("ml1-door-open", "hopper-params")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in contextual_envs.family_names()],
)
def test_smoke_runs_on_every_benchmark(name, no_pictures):
    entry = run.train(configure(name, preset="smoke"), "run")["few_shot"]["id"]
    assert np.isfinite(entry["return"]) and (entry["success"] is not None) == name.startswith("ml")


@pytest.mark.parametrize("metric", ["loss", "error"])
def test_a_run_whose_metrics_have_other_names_is_finished(metric, monkeypatch):
    class Plain(FOCAL):
        def update(self, data, step, steps):
            return {metric: torch.zeros(())}

    monkeypatch.setitem(METHODS, "plain", Plain)
    assert run.train(configure("point-robot", "plain", "smoke", steps=1, scoring={"curve_points": 0}), "run")[
        "few_shot"
    ]
    assert Path("run/learning_curve.png").read_bytes().startswith(b"\x89PNG")
