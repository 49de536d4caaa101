"""The protocol `shifted_context`: another task's behaviour, this task's consequences, and then a frozen belief."""

import dials
import lab
import numpy as np
import pytest
import torch
from dials import HORIZON, scored, scripted

import contextual_envs
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.evaluation.scoring import Scoring, unscorable
from contextual_envs.datasets import build
from contextual_envs.teachers import catalogue

pytestmark = pytest.mark.usefixtures("store")
PROTOCOLS = ("shifted_context",)


def contexts(beliefs):
    """Observations, actions, rewards and next observations, each (episode, task, step, …)."""
    by_belief = [[torch.stack(part, 1) for part in zip(*each.seen, strict=True)] for each in beliefs if each.seen]
    return [torch.stack(part).numpy() for part in zip(*by_belief, strict=True)]


@pytest.mark.parametrize("lasts", [None, 15])
def test_a_users_benchmark_replays_the_logged_actions_of_other_tasks(lasts):
    targets = [0.5, -0.8]  # the first is also the second training task
    dials.make(targets, lasts=lasts)
    results, beliefs = scored(dials.lagging(1), PROTOCOLS, episodes=6)
    entry, (_, actions, rewards, _) = results["shifted_context"]["id"], contexts(beliefs)
    assert "logs" in entry["context"]["source"] and entry["context"]["transitions"] == HORIZON and "levels" not in entry
    assert [set(each) for each in zip(*entry["donors"], strict=True)] == [{0}, {0, 1}]

    logs = np.array([np.resize(task[0].actions, HORIZON) for task in open_benchmark(lab.NAMESPACE).tasks("train")])
    np.testing.assert_array_equal(actions[..., 0], logs[entry["donors"]])
    np.testing.assert_allclose(rewards, 1 - np.abs(actions[..., 0] - np.array(targets)[:, None]), atol=1e-6)
    assert entry["return"] == pytest.approx(lasts or HORIZON)


def test_an_agent_that_reads_its_task_from_behaviour_is_found_out():
    """It walks to where its context ended, which for an expert is the goal that the expert was told."""
    namespace = build("point-robot", "expert", episodes=3, max_tasks=4, namespace="lab/points", workers=1)

    class Imitator(dials.Scripted):
        def act(self, observations, sample):
            return (10 * (self.z - observations)).clamp(-1, 1)

    results, beliefs = scored(
        lambda method, copies: Imitator(None, copies), (*PROTOCOLS, "given_context"), namespace, episodes=12
    )
    entry, (states, actions, rewards, following) = results["shifted_context"]["id"], contexts(beliefs[:-1])
    assert "teachers" in entry["context"]["source"]
    assert entry["return"] < 1.5 * results["given_context"]["id"]["return"] < 0

    family, teacher = contextual_envs.family("point-robot"), contextual_envs.teacher("point-robot")
    goals = np.array([list(task.values()) for task in family.tasks("id")[:4]])
    np.testing.assert_allclose(rewards, -np.linalg.norm(following - goals[:, None], axis=-1), atol=1e-5)
    levels, donors = np.array(entry["levels"]), np.array(entry["donors"])
    assert np.ptp(np.bincount(levels.ravel(), minlength=teacher.levels)) <= 1
    experts = levels == teacher.levels - 1
    told = np.array([list(task.values()) for task in family.tasks("train")])[donors[experts]]
    assert np.linalg.norm(following[experts][:, -1] - told, axis=-1).max() < 0.2
    noise = [
        np.std(
            [
                actions[where] - teacher.act(states[where], family.tasks("train")[donors[where]], level)
                for where in zip(*np.nonzero(levels == level), strict=True)
            ]
        )
        for level in (0, teacher.levels - 1)
    ]
    assert noise[0] > noise[1] > 0


def test_a_missing_teacher_or_a_lack_of_other_tasks_is_a_reason_and_not_a_fallback(monkeypatch, tmp_path):
    namespace = build("point-robot", episodes=1, max_tasks=1, namespace="lab/points", workers=1)
    monkeypatch.setattr(catalogue, "SHIPPED", tmp_path)
    assert "cannot be loaded" in unscorable(open_benchmark(namespace), Scoring(PROTOCOLS))["id under shifted_context"]
    dials.log("train/only", 0.5)
    results, _ = scored(scripted(lambda belief: belief.z), (*PROTOCOLS, "zero_shot"), splits=("train",))
    assert "No training task differs" in results["not_scored"]["train under shifted_context"] and results["zero_shot"]
