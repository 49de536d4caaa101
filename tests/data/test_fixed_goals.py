"""ML10 and ML45 with one goal per task: their splits, their experts, and where the paper's figures stand."""

import collections
from pathlib import Path

import metaworld
import numpy as np
import pytest

import contextual_envs
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.reporting import published
from contextual_envs.datasets.orders import Order
from contextual_envs.teachers import catalogue, settled
from contextual_envs.teachers.rollouts import Plan, Roller

ML10 = contextual_envs.family("ml10-goals")


def task_of(env_name):
    return next(task for task in ML10.tasks("train") if task["env_name"] == env_name)


@pytest.mark.parametrize("name, goals", [("ML10", 4), ("ML45", 2)])
def test_the_splits_are_seen_goals_unseen_goals_and_unseen_environments(name, goals):
    family, theirs = contextual_envs.family(f"{name.lower()}-goals"), getattr(metaworld.env_dict, f"{name}_V3")
    counts = {
        split: collections.Counter(task["env_name"] + "-v3" for task in family.tasks(split)) for split in family.splits
    }
    assert counts["train"] == counts["id"] == dict.fromkeys(theirs["train"], goals)
    assert counts["val"].keys() == theirs["train"].keys() and counts["ood"].keys() == theirs["test"].keys()
    assert min(each.total() for each in counts.values()) >= 40


@pytest.mark.parametrize("env_name, size", [("push", 6), ("door-open", 3)])
def test_a_task_is_ml1s_with_that_layout_whatever_the_seed(env_name, size):
    task = task_of(env_name)
    ours = ML10.make(context=task, goal_observable=True)
    single = contextual_envs.family(f"ml1-{env_name}").make(
        context={"layout": task["layout"][:size]}, goal_observable=True
    )
    for seed in (1, 2):
        np.testing.assert_array_equal(ours.reset(seed=seed)[0], single.reset(seed=0)[0])
        np.testing.assert_equal(ours.step(np.ones(4))[:2], single.step(np.ones(4))[:2])


def test_the_expert_ends_on_the_centre_where_ml1s_stops_at_the_edge():
    def final_distance(family, task):
        roller = Roller(family, catalogue.load_teacher(family), goal_observable=True)
        (episode,) = roller.run([Plan(task, 0, roller.teacher.levels - 1)])
        assert episode.reports["success"][-1]
        return np.linalg.norm(episode.observations[-1, 4:7] - task["layout"][3:])

    task = task_of("pick-place")
    assert final_distance(ML10, task) < 0.01
    assert final_distance(contextual_envs.family("ml1-pick-place"), {"layout": task["layout"]}) > 0.04


def test_labels_follow_from_the_observation_and_the_true_task_alone():
    roller = Roller(ML10, catalogue.load_teacher(ML10))
    reach, door = task_of("reach"), task_of("door-open")
    honest, misled = roller.run([Plan(reach, 0, 6, sampled=False), Plan(reach, 0, 6, told=door)], labels=True)
    assert honest.reports["success"][-1] and not misled.reports["success"][-1]
    expert = contextual_envs.teacher("ml10-goals")
    np.testing.assert_allclose(expert.act(honest.observations[:-1], reach), honest.actions, atol=1e-6)
    np.testing.assert_allclose(
        expert.act(misled.observations, reach), misled.reports["privileged_expert_action"], atol=1e-6
    )


def test_steering_closes_the_gap_and_leaves_a_far_or_lost_object_to_the_expert():
    rng, rule, own = np.random.default_rng(0), settled.Settling(), np.array([0.3, -0.2, 0.1, 0.5])
    for goal, gap in rng.uniform(-0.05, 0.05, (50, 2, 3)):
        observation = np.zeros(39)
        observation[:3] = observation[4:7] = goal - gap
        action = rule.steered(own, observation, goal)
        assert np.allclose(np.cross(action[:3], gap), 0) and action[:3] @ gap > 0 and action[3] == own[3]
        np.testing.assert_array_equal(rule.steered(own, observation, goal + 0.2), own)
        observation[2] += 0.2
        np.testing.assert_array_equal(rule.steered(own, observation, goal), own)


def test_every_rule_names_an_environment_and_is_part_of_the_recipe(monkeypatch):
    assert {f"{name}-v3" for name in settled.SETTLING} <= set(metaworld.ALL_V3_ENVIRONMENTS)
    before = {name: Order(name).recipe() for name in ("ml10", "ml10-goals")}
    monkeypatch.setitem(settled.SETTLING, "reach", settled.Settling())
    assert Order("ml10").recipe() == before["ml10"] and Order("ml10-goals").recipe() != before["ml10-goals"]


def test_table_2s_train_rows_are_seen_goals_and_its_sweep_scores_them():
    means = {
        (family, split): figure.mean
        for (family, label, _, split, _), figure in published.figures().items()
        if figure.source == "C-DCWM, Table 2" and label == "cdcwm"
    }
    assert means == {
        ("ml10-goals", "train"): 83.5,
        ("ml45-goals", "train"): 58.7,
        **{(family, "ood"): 15.0 for family in ("ml10", "ml10-goals")},
        **{(family, "ood"): 24.0 for family in ("ml45", "ml45-goals")},
    }
    entries = sweep_file.read(Path("c-dcwm-table-2-goals"), {"seeds": [0]}).entries
    assert {entry.scoring.splits for entry in entries} == {("train", "id", "ood")}
