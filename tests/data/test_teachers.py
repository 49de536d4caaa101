"""Teachers in a user's code, and what they add to a build: labels, two tiers, and drawn training tasks."""

import gymnasium
import minari
import numpy as np
import pytest

import contextual_envs
from contextual_envs import UsageError, teacher
from contextual_envs.__main__ import main
from contextual_envs.datasets import build, load, storage, tiers
from contextual_envs.datasets.verification import verify
from contextual_envs.teachers import catalogue
from contextual_envs.teachers.rollouts import Roller

POINT = contextual_envs.family("point-robot")
GOAL = {"goal_x": 0.5, "goal_y": -0.5}


def test_the_expert_reaches_the_goal_that_it_is_told_and_level_0_does_not():
    def final_distances(**level):
        envs = gymnasium.make_vec(POINT.env_id, 10, task=range(10))
        observations, info = envs.reset(seed=0)
        for _ in range(20):
            observations, rewards, *_, info = envs.step(expert.act(observations, info["context"], **level))
        return -rewards

    expert = teacher("point-robot")
    assert final_distances().max() < 0.1 and final_distances(level=0).mean() > 0.4


@pytest.mark.parametrize("name", ["cheetah-ls", "hopper-params"])
def test_a_batch_gives_what_its_rows_give(name):
    family, expert = contextual_envs.family(name), teacher(name)
    envs = gymnasium.make_vec(family.env_id, 3, task=[0, 4, 8])
    observations, info = envs.reset(seed=0)
    tasks = family.tasks("train")[0:9:4]
    rows = np.array([expert.act(row.tolist(), task) for row, task in zip(observations, tasks, strict=True)])
    assert rows.shape == envs.action_space.shape and rows in envs.action_space
    for contexts in (tasks, info["context"]):
        np.testing.assert_allclose(expert.act(observations, contexts), rows, atol=1e-5)
    told_the_first = expert.act(observations, tasks[0])
    assert np.allclose(told_the_first[0], rows[0], atol=1e-5) and not np.allclose(told_the_first, rows, atol=1e-3)
    assert np.array_equal(*(expert.act(observations, tasks, level) for level in ("medium", expert.medium_level)))
    assert expert.act(observations[:0], []).shape == (0, rows.shape[1])


@pytest.mark.parametrize(
    "obs, context, level, message",
    [
        ([0, 0, 0], GOAL, None, r"shape \(3,\). Give \(2,\)"),
        ([0, 1e60], GOAL, None, "NaN or infinity"),
        ({"x": 0}, GOAL, None, "not an array"),
        ([0, 0], {"goal_x": 0}, None, "lacks goal_y"),
        ([0, 0], [0.5, 0.5], None, "A context is a dict"),
        ([[0, 0]] * 3, [GOAL] * 2, None, "2 contexts for 3"),
        ([[0, 0]] * 3, {"goal_x": [0, 1], "goal_y": 0}, None, "2 contexts for 3"),
        ([0, 0], GOAL, 9, "Give 0 to 8"),
        ([0, 0], GOAL, "exprt", "Did you mean 'expert'"),
    ],
)
def test_bad_input_is_named(obs, context, level, message):
    with pytest.raises(UsageError, match=message):
        teacher("point-robot").act(obs, context, level)


@pytest.mark.parametrize("name, options", [("ml1-push", {}), ("ml10", {"goal_observable": True})])
def test_meta_worlds_scripted_experts_succeed(name, options):
    expert, env = teacher(name), contextual_envs.family(name).make(task=0, **options)
    observation, info = env.reset(seed=0)
    for _ in range(100):
        observation, *_, info = env.step(expert.act(observation, info["context"]))
        if info["success"]:
            break
    assert info["success"]
    if name == "ml10":
        with pytest.raises(UsageError, match="goal_observable=True"):
            expert.act(np.zeros(39), info["context"])


@pytest.mark.parametrize("name, tier", [("point-robot", "crossed"), ("hopper-mass", "mixed")])
def test_labels_are_the_experts_actions_in_the_true_task_and_change_nothing_else(name, tier, store):
    small = {"episodes": 4, "max_tasks": 1, "workers": 1}
    plain = load(build(name, tier, namespace="my/plain", **small), "id")
    data = load(build(name, tier, namespace="my/labelled", labels=True, **small), "id")
    for key in ("observations", "actions", "rewards", "terminations"):
        np.testing.assert_array_equal(getattr(data, key), getattr(plain, key))
    expert = teacher(name)
    np.testing.assert_allclose(
        data.privileged_expert_actions, expert.act(data.observations, data.contexts[0]), atol=1e-4
    )
    first = minari.load_dataset(data.dataset_ids[0])[0]
    last_label = first.infos["privileged_expert_action"][-1]
    np.testing.assert_allclose(last_label, expert.act(first.observations[-1], data.contexts[0]), atol=1e-4)
    training = load("my/labelled")  # whose expert never met a held-out task
    told = expert.act(training.observations, training.contexts[0])
    assert np.abs(training.privileged_expert_actions - told).max() > 0.01
    with pytest.raises(UsageError, match="privileged_labels"):
        build(name, tier, namespace="my/plain", labels=True, **small)


def test_meta_worlds_labels_are_its_experts_actions_without_the_noise():
    family = contextual_envs.family("ml10")
    roller = Roller(family, catalogue.load_teacher(family))
    (episode,) = roller.run(tiers.plans(family, roller.teacher, "expert", "train", 0, 1), labels=True)
    gaps = np.abs(episode.reports["privileged_expert_action"][:-1] - episode.actions)
    assert episode.reports["success"][-1] and 0.005 < gaps.mean() < 0.03 and gaps.max() < 0.15


def test_the_new_tiers_replay_and_record_their_behaviour(store):
    def recorded(tier, key):
        namespace = build("point-robot", tier, episodes=11, max_tasks=1, namespace=f"my/{tier}", workers=1)
        assert verify(namespace).replayed == 9
        dataset = minari.load_dataset(f"{namespace}/train/task00-v1")
        return [each[key] for each in dataset.storage.get_episode_metadata(range(11))]

    assert set(recorded("poor", "level")) == {"random", *map(str, range(teacher("point-robot").medium_level + 1))}
    epsilons = recorded("history", "epsilon")
    assert epsilons[0] == 1 and epsilons[-2:] == [0, 0] and (np.diff(epsilons[:-1]) < 0).all()


def test_drawn_training_tasks_leave_the_held_out_splits_alone(store):
    small = {"episodes": 4, "max_tasks": 2, "workers": 1}
    build("point-robot", "crossed", namespace="my/own", **small)
    build("point-robot", "crossed", namespace="my/drawn", train_tasks=50, **small)
    for split in ("val", "id"):
        own, drawn = load("my/own", split), load("my/drawn", split)
        np.testing.assert_equal(
            (own.contexts, own.actions, own.rewards), (drawn.contexts, drawn.actions, drawn.rewards)
        )
    data = load("my/drawn", "train")
    assert not any(task in POINT.tasks(split) for task in data.contexts for split in POINT.splits)
    assert minari.load_dataset(data.dataset_ids[1]).recover_environment().reset()[1]["context"] == data.contexts[1]
    assert not verify("my/drawn").faults
    for namespace, count in (("my/own", 50), ("my/drawn", None), ("my/drawn", 51)):
        with pytest.raises(UsageError, match="another recipe"):
            build("point-robot", "crossed", namespace=namespace, train_tasks=count, **small)


def test_drawn_tasks_and_labels_have_names_of_their_own(store, monkeypatch):
    monkeypatch.setattr(tiers, "default_episodes", lambda *_: 1)
    monkeypatch.setattr("contextual_envs.datasets.builder._run", lambda *_: None)
    assert build("point-robot", "poor", labels=True) == "contextual/point-robot/poor-labelled"
    assert build("point-robot", train_tasks=25) == "drawn/point-robot/mixed-25"
    assert len(storage.namespace_metadata("drawn/point-robot/mixed-25")["tasks"]) == 45
    for choices in ({"train_tasks": 25}, {"labels": True}):
        for other in ({"namespace": "contextual/point-robot/mixed"}, {"episodes": 1}):
            with pytest.raises(UsageError, match="own namespace"):
                build("point-robot", **choices, **other)


@pytest.mark.parametrize(
    "name, count, message",
    [("cheetah-dir", 3, "only 2 different"), ("point-robot", 0, "1 or more"), ("point-robot", 10**9, "fewer --train")],
)
def test_impossible_numbers_of_training_tasks_are_refused(name, count, message, store):
    with pytest.raises(UsageError, match=message):
        build(name, train_tasks=count)


def test_max_tasks_above_a_splits_size_says_so(store, capsys):
    main("build point-robot --episodes 1 --max-tasks 11 --namespace my/small --workers 1".split())
    assert "only 10 tasks in train, 10 tasks in val, 10 tasks in id. --train-tasks" in capsys.readouterr().err
