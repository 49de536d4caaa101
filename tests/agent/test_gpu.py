"""`make test-gpu`. These fail where there is no GPU, so that a pass always means that they ran."""

import dataclasses

import minari
import numpy as np
import pytest
import torch
from toys import point_robot, random_store, told

import cdcwm_agent
import contextual_envs
from cdcwm_agent import evaluate
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.methods import METHODS
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime.cuda import EagerOnCuda, Graphs
from cdcwm_agent.training import run
from contextual_envs.datasets.collect import collect, planned_datasets
from contextual_envs.plumbing import checkpoints
from contextual_envs.teachers.collector_recipe import paper_recipe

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
    outcomes = []
    for executor in (EagerOnCuda, Graphs):
        data = random_store()
        config = configure(method=name, learner=learner, preset="smoke", model={"arithmetic": "plain"})
        method = config.make_method(told(data.problem(True))).to(DEVICE)
        running = executor(method, data.to(torch.device(DEVICE)))
        metrics = [running.step(phase, step) for phase in method.phases(20) for step in range(phase.steps)]
        outcomes.append((metrics, method.state_dict()))
    assert running.replays
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("algorithm", ["droq", "sac"])
def test_collecting(algorithm):
    family, namespace = contextual_envs.family("point-robot"), f"gpu/{algorithm}"
    recipe = dataclasses.replace(paper_recipe(family, algorithm), steps=120, random_steps=100, episodes=1)
    collect(family, recipe, namespace, 0, DEVICE, print)
    dataset = minari.load_dataset(next(iter(planned_datasets(family, recipe, namespace))))
    assert dataset.total_episodes == len(recipe.recordings())
