"""`make test-gpu`. These fail where there is no GPU, so that a pass always means that they ran."""

import dataclasses

import minari
import numpy as np
import pytest
import torch

import contextual_envs
from contextual_envs.datasets import storage
from contextual_envs.datasets.collect import collect
from contextual_envs.plumbing import graphs
from contextual_envs.teachers.collector_recipe import paper_recipe

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("algorithm", ["droq", "sac"])]

DEVICE, POINT = "cuda", contextual_envs.family("point-robot")


@pytest.fixture(autouse=True)
def gpu(store):
    assert torch.cuda.is_available(), f"torch {torch.__version__} finds no GPU."


def collected(namespace, recipe, tasks=(0, 1, 2), report=lambda line: None):
    """Each task's recorded episodes."""
    collect(POINT, recipe, namespace, tasks, DEVICE, report)
    return [list(minari.load_dataset(name)) for name in storage.present(namespace)]


def actions(tasks):
    return np.array([[episode.actions for episode in episodes] for episodes in tasks])


def short(algorithm):
    """At the papers' width and batch, whose products need cuBLAS's workspace."""
    return dataclasses.replace(paper_recipe(POINT, algorithm), steps=140, random_steps=40, episodes=2)


def test_a_graph_trains_as_eager_updates_do(algorithm, monkeypatch):
    captures, captured = [], graphs.captured
    monkeypatch.setattr(graphs, "captured", lambda step: captures.append(step) or captured(step))
    as_graph = actions(collected("gpu/graph", short(algorithm)))
    monkeypatch.setattr(graphs, "graphed", lambda step: step)
    eager = actions(collected("gpu/eager", short(algorithm)))
    idle = dataclasses.replace(short(algorithm), random_steps=139)  # its last episodes have the same seeds
    learned = np.abs(actions(collected("gpu/idle", idle))[:, -1] - eager[:, -1]).max()
    print(f"The graph's actions differ by {np.abs(as_graph - eager).max()}; learning moved them by {learned}.")
    assert len(captures) == 1 and learned > 1e-3
    np.testing.assert_allclose(as_graph, eager, atol=1e-4)


def test_a_resumed_graph_ends_the_same(algorithm):
    def interrupt(line):
        if ": 91 of" in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collected("gpu/cut", short(algorithm), report=interrupt)
    lines = []
    resumed = actions(collected("gpu/cut", short(algorithm), report=lines.append))
    whole = actions(collected("gpu/whole", short(algorithm)))
    print(f"The resumed agents' actions differ by {np.abs(resumed - whole).max()}.")
    assert "resuming after step 91" in lines[0]
    np.testing.assert_allclose(resumed, whole, atol=1e-4)


def test_a_whole_family_learns(algorithm):
    sizes = {"steps": 2000, "random_steps": 300, "episodes": 5, "width": 64, "batch": 128}
    rates = {"actor_rate": 3e-3, "critic_rate": 3e-3, "discount": 0.9, "target_rate": 0.03}
    tasks = collected("gpu/all", dataclasses.replace(paper_recipe(POINT, algorithm), **sizes | rates), None, print)
    returns = [np.mean([episode.rewards.sum() for episode in episodes[-5:]]) for episodes in tasks]
    random = [storage.dataset_metadata(name)["ref_min_score"] for name in storage.present("gpu/all")]
    print(f"The agents earn {np.mean(returns):.1f}, and random actions {np.mean(random):.1f}.")
    assert len(tasks) == 30 and np.mean(returns) > np.mean(random) / 2
