"""`make test-gpu`. These fail where there is no GPU, so that a pass always means that they ran."""

import functools
from pathlib import Path

import numpy as np
import panels
import pytest
import torch
from packed import differing, together
from toys import point_robot, random_store, told

import cdcwm_agent
from cdcwm_agent import evaluate, sweep
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.methods import METHODS
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime.cuda import EagerOnCuda, Graphs
from cdcwm_agent.runtime.lanes import Lane
from cdcwm_agent.training import run
from contextual_envs.datasets import build
from contextual_envs.plumbing import checkpoints

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_pictures")]

DEVICE = "cuda"
CASES = [*((name, None) for name in METHODS), *(("focal", learner) for learner in LEARNERS if learner != "iql")]


@pytest.fixture(autouse=True)
def gpu():
    assert torch.cuda.is_available(), f"torch {torch.__version__} finds no GPU."


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_is_scored_and_acts_alike_on_a_cpu(name):
    protocols = ("zero_shot", "few_shot", "given_context")
    config = configure(point_robot(name), name, "smoke", scoring={"protocols": protocols})
    results = run.train(config, "run", DEVICE)
    assert all(np.isfinite(entry["return"]) for each in protocols for entry in results[each].values())
    if name != "dreamer":  # which samples its latent states, from each device's own stream
        agents = [cdcwm_agent.load("run", device) for device in (DEVICE, "cpu")]
        for agent in agents:
            agent.reset({"goal_x": 0.0, "goal_y": 0.5} if name == "oracle" else None)
            agent.observe([0.0, 0.1], [0.1, 0.0], -1.0, [0.1, 0.1])
        np.testing.assert_allclose(*(agent.act([0.1, 0.1]) for agent in agents), atol=1e-2)


def test_every_protocol_and_way_of_inference():
    results = run.train(
        configure("point-robot", preset="smoke", scoring={"protocols": tuple(PROTOCOLS)}), "run", DEVICE
    )
    assert set(PROTOCOLS) <= set(results)
    for flags in ("--inference.model-fit", "--inference.planner mppi"):
        evaluate.main(f"run --device {DEVICE} --scoring.protocols zero_shot {flags}".split())
    assert len(list(RunFolder("run").path.glob("results*.json"))) == 3


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("name", ["cdcwm", "gentle"])
def test_resuming(name, graphs, monkeypatch):
    config, saves, save = configure("point-robot", name, "smoke"), [], RunFolder.save_checkpoint

    def save_then_stop(*arguments):
        saves.append(save(*arguments))
        if len(saves) == 11:
            raise KeyboardInterrupt

    run.train(config, "whole", DEVICE, graphs=graphs)
    monkeypatch.setattr(RunFolder, "save_checkpoint", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        run.train(config, "resumed", DEVICE, graphs=graphs)
    run.train(config, "resumed", DEVICE, graphs=graphs)
    whole, resumed = (checkpoints.read(RunFolder(each).weights) for each in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole, atol=1e-4, rtol=1e-3)  # CUDA's sums have no fixed order


@pytest.mark.parametrize("name, learner", CASES)
def test_graphs_train_as_eager_updates_do(name, learner):
    config = configure(method=name, learner=learner, preset="smoke", model={"arithmetic": "plain"})
    (_, eager), (graphs, replayed) = (updated(config, executor) for executor in (EagerOnCuda, Graphs))
    assert graphs.replays and not graphs.obstacle
    torch.testing.assert_close(replayed, eager, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("actions", [(0, [4]), (1, [3, 2])], ids=["discrete", "mixed"])
@pytest.mark.parametrize("name, learner", panels.CASES)
def test_graphs_train_on_discrete_actions_as_eager_updates_do(name, learner, actions):
    config = configure(method=name, learner=learner, preset="smoke", model={"arithmetic": "plain"})
    (_, eager), (graphs, replayed) = (updated(config, each, actions=actions) for each in (EagerOnCuda, Graphs))
    assert graphs.replays and not graphs.obstacle
    torch.testing.assert_close(replayed, eager, atol=1e-4, rtol=1e-3)


def updated(config, executor, steps=20, actions=None):
    """The executor, and its metrics and weights."""
    with Lane(device := torch.device(DEVICE)).turn():
        data, problem = panels.store_and_problem(*actions) if actions else (random_store(), None)
        method = config.make_method(problem or told(data.problem(True)), DEVICE).to(device)
        running = executor(method, data.to(device))
        metrics = [running.step(phase, step) for phase in method.phases(steps) for step in range(phase.steps)]
        torch.cuda.synchronize()
    return running, (metrics, method.state_dict())


@pytest.mark.parametrize(
    "factor", [lambda z: float(z.detach().sum()), lambda z: z[z > 0].sum(), lambda z: torch.rand(1).to(z.device)[0]]
)
def test_a_method_that_cannot_be_a_graph_runs_eagerly(factor, monkeypatch, capsys):
    class Faulty(METHODS["focal"]):
        def encoder_loss(self, context, embeddings, tasks):
            return factor(embeddings) * embeddings.mean()

    monkeypatch.setitem(METHODS, "faulty", Faulty)
    (_, eager), (graphs, fallen_back) = (
        updated(configure(method="faulty", preset="smoke"), each) for each in (EagerOnCuda, Graphs)
    )
    assert not graphs.replays and capsys.readouterr().err.count("runs without CUDA graphs") == 1
    torch.testing.assert_close(fallen_back, eager, atol=1e-4, rtol=1e-3)


def test_compiled_losses_follow_the_plain_ones():
    config, compiled = configure(preset="paper", model={"width_scale": 0.25}), torch._dynamo.utils.counters["stats"]
    (_, (plain, _)), (graphs, (quick, _)) = (
        updated(config, functools.partial(Graphs, compiles=each), 200) for each in (False, True)
    )
    assert graphs.replays and compiled["unique_graphs"] >= 3
    for name in ("consistency_loss", "reward_loss", "critic_loss", "policy_loss"):
        ours, theirs = (np.mean([float(each[name]) for each in run[-40:] if name in each]) for run in (quick, plain))
        first = float(plain[0][name])
        print(name, first, ours, theirs)
        assert abs(ours - theirs) < 0.25 * abs(first - theirs), name


def test_runs_at_once_get_the_weights_that_they_get_alone():
    """At the `cpu` size, whose products need cuBLAS's workspace. Later runs take the lanes of earlier ones."""
    names, quick = ["cdcwm", "cdcwm-plus", "prompt-dt"], {"max_tasks": 1, "episodes": 1, "curve_points": 2}
    build("point-robot", episodes=20, max_tasks=4, namespace="gpu/points", workers=1)
    configs = [
        configure("gpu/points", name, seed=seed, steps=150, scoring=quick) for seed in range(6) for name in names
    ]
    assert not any(together(configs, DEVICE, at_once=16)) and not differing(configs, DEVICE)


def test_a_sweep_trains_its_runs_at_once_and_scores_them_elsewhere():
    keys = 'benchmarks = ["point-robot"]\nmethods = ["focal", "cdcwm"]\nseeds = [0, 1]\npreset = "smoke"\nout = "out"'
    Path("s.toml").write_text(f'{keys}\ndevice = "cuda"\nruns_per_gpu = 3')
    sweep.main(["s.toml"])
    assert len(list(Path("out").rglob("results.json"))) == 4 and len(list(Path("out/logs/packs").iterdir())) == 1
