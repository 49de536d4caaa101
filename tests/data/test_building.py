"""Built benchmarks, read with plain Minari. The numbers are those of docs/pitfalls.md."""

import json
import multiprocessing
import shutil
import tracemalloc

import h5py
import minari
import numpy as np
import pytest

import contextual_envs
from contextual_envs import UsageError
from contextual_envs.datasets import build, storage, tiers, writer
from contextual_envs.datasets.verification import verify
from contextual_envs.teachers import catalogue
from contextual_envs.teachers.rollouts import Plan, Roller


def arrays(namespace):
    datasets = (minari.load_dataset(name) for name in storage.present(namespace))
    return [[(each.observations, each.actions, each.rewards) for each in dataset] for dataset in datasets]


def episode_metadata(dataset):
    return list(dataset.storage.get_episode_metadata(range(len(dataset))))


@pytest.mark.parametrize("name", ["cheetah-ls", "hopper-params", "ml10"])
def test_plain_minari_replays_an_episode_exactly_in_a_fresh_process(name, python, store):  # 15
    build(name, episodes=2, max_tasks=1, namespace="my/small", workers=1)
    program = """
import minari, numpy as np
(name,) = minari.list_local_datasets(prefix="my/small/id")
data = minari.load_dataset(name)
env, episode = data.recover_environment(), data[1]
(metadata,) = data.storage.get_episode_metadata([1])
observation, info = env.reset(seed=metadata["seed"])
assert info["context"] == data.storage.metadata["context"]
steps = [env.step(action) for action in episode.actions]
assert np.array_equal([observation] + [step[0] for step in steps], episode.observations)
assert np.array_equal(np.float32([step[1] for step in steps]), episode.rewards)
assert [step[2] or step[3] for step in steps] == list(episode.terminations | episode.truncations)
print(len(steps))
"""
    assert int(python("-W", "error::UserWarning", "-c", program).stdout) > 20


def test_a_dataset_is_well_formed_and_says_where_it_came_from(store):  # 8, 13, 14, 16 and 17
    build("hopper-mass", episodes=10, max_tasks=2, namespace="my/small", workers=1)
    dataset = minari.load_dataset("my/small/ood/task01-v1")
    metadata = dataset.storage.metadata
    assert metadata["context"] == contextual_envs.family("hopper-mass").tasks("ood")[1]
    assert (metadata["tier"], metadata["format_version"], metadata["versions"]["mujoco"]) == ("mixed", 1, "3.3.0")
    assert metadata["recipe"]["teacher"]["kind"] == "ppo" and metadata["recipe"]["env_id"] == "ContextualHopperMass-v0"
    assert [each["level"] for each in episode_metadata(dataset)] == ["random", *map(str, range(9))]
    poorest, best = minari.get_normalized_score(dataset, np.array([dataset[0].rewards.sum(), dataset[9].rewards.sum()]))
    assert poorest < 0.2 and best > 0.8

    for episode in dataset:
        assert len(episode.observations) == len(episode.actions) + 1
        assert episode.observations.dtype == episode.actions.dtype == np.float32 and np.abs(episode.actions).max() <= 1
        assert (episode.terminations.sum() + episode.truncations.sum()) == 1
        assert episode.terminations[-1] or len(episode) == 200
    assert dataset[0].terminations[-1] and any(episode.truncations[-1] for episode in dataset)
    declared = minari.namespace.get_namespace_metadata("my/small")
    assert declared["varies"] == "dynamics" and sorted(declared["tasks"]) == sorted(minari.list_local_datasets())


def test_arrays_do_not_depend_on_the_number_of_workers(store):  # 18
    for workers in (1, 2):
        build("finger-ls", episodes=3, max_tasks=2, namespace=f"my/by{workers}", workers=workers)
    assert len(arrays("my/by1")) == 8
    np.testing.assert_equal(arrays("my/by1"), arrays("my/by2"))


@pytest.mark.slow
def test_memory_does_not_grow_with_episodes(store):
    def peak(episodes):
        tracemalloc.start()
        build("point-robot", "expert", episodes=episodes, max_tasks=1, namespace=f"my/n{episodes}", workers=1)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # imports and caches
    assert peak(800) < 1.3 * peak(200)


def test_tiers_rise_from_random_to_expert(store):
    def mean_return(tier):
        datasets = arrays(build("point-robot", tier, episodes=10, max_tasks=3, namespace=f"my/{tier}", workers=1))
        return np.mean([rewards.sum() for dataset in datasets for *_, rewards in dataset])

    random, medium, expert, mixed = map(mean_return, ("random", "medium", "expert", "mixed"))
    assert random + 3 < medium < expert - 3 and random + 3 < mixed < expert - 3


def test_crossed_is_mixed_with_three_tenths_run_for_another_task(store):
    for tier in ("mixed", "crossed"):
        build("point-robot", tier, episodes=40, max_tasks=1, namespace=f"my/{tier}", workers=1)
    mixed, crossed = (minari.load_dataset(f"my/{tier}/train/task00-v1") for tier in ("mixed", "crossed"))
    told = [each.get("told_task") for each in episode_metadata(crossed)]
    assert sum(task is not None for task in told) == 12 and 0 not in told
    assert [not np.array_equal(a.actions, b.actions) for a, b in zip(mixed, crossed, strict=True)] == [
        task is not None for task in told
    ]

    goals = np.array([list(task.values()) for task in contextual_envs.family("point-robot").tasks("train")])
    last = max(index for index, task in enumerate(told) if task is not None)
    final = crossed[last].observations[-1]
    assert np.linalg.norm(final - goals[told[last]]) < 0.15
    assert crossed[last].rewards[-1] == pytest.approx(-np.linalg.norm(final - goals[0]), abs=1e-5)


def test_a_crossed_meta_world_expert_goes_for_the_other_goal():
    family = contextual_envs.family("ml1-reach")
    teacher, (own, other) = catalogue.load_teacher(family), family.tasks("train")[:2]
    honest, crossed = Roller(family, teacher).run(Plan(own, 0, teacher.levels - 1, told) for told in (None, other))
    assert honest.reports["success"][-1] == 1 and not honest.observations[:, -3:].any()
    assert np.linalg.norm(crossed.observations[-1, :3] - other["layout"][3:]) < 0.03


def test_default_sizes():
    def sizes(name, tier):
        return [tiers.default_episodes(contextual_envs.family(name), tier, split) for split in ("train", "id")]

    assert sizes("cheetah-ls", "mixed") == [400, 20] and sizes("ant-dir", "crossed") == [1000, 50]
    assert sizes("cheetah-vel", "expert") == [50, 50] and sizes("point-robot", "expert") == [100, 100]


def test_an_interrupted_build_leaves_no_dataset_and_is_finished_by_repeating_it(store, monkeypatch):
    small = {"episodes": 150, "max_tasks": 1, "workers": 1}
    write_buffer, written = writer._buffer, []

    def failing(episode):
        written.append(episode)
        if len(written) == 270:  # part of the way through the second dataset
            raise KeyboardInterrupt
        return write_buffer(episode)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "_buffer", failing)
        build("point-robot", namespace="my/cut", **small)
    assert list(minari.list_local_datasets()) == ["my/cut/train/task00-v1"]
    assert verify("my/cut").faults == {"my/cut/val/task00-v1": "missing", "my/cut/id/task00-v1": "missing"}
    np.testing.assert_equal(*(arrays(build("point-robot", namespace=name, **small)) for name in ("my/cut", "my/whole")))


def test_another_recipe_never_replaces_data_unasked(store):
    small = {"max_tasks": 1, "namespace": "my/small", "workers": 1}
    build("point-robot", episodes=2, **small)
    with pytest.raises(UsageError, match=r"episodes.train is 2, not 3.*--overwrite"):
        build("point-robot", episodes=3, **small)
    assert len(minari.load_dataset("my/small/train/task00-v1")) == 2
    build("point-robot", episodes=3, overwrite=True, **small)
    assert len(minari.load_dataset("my/small/train/task00-v1")) == 3
    with pytest.raises(UsageError, match="already holds other datasets"):
        build("point-robot", episodes=3, overwrite=True, **small | {"namespace": "my"})


def edit(path, change):
    with h5py.File(path / "data" / "main_data.hdf5", "a") as file:
        change(file["episode_1"])
    forge(path, sha256=storage.checksum(path / "data"))


def forge(path, **changes):
    file = path / "data" / "metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def replace(episode, key, change):
    values = change(episode[key][()])
    del episode[key]
    episode[key] = values


@pytest.mark.parametrize(
    "damage, message",
    [
        (shutil.rmtree, "missing"),
        (lambda path: (path / "data" / "main_data.hdf5").write_bytes(b"cut"), "cannot be read"),
        (lambda path: forge(path, sha256="0"), "checksum"),  # 12
        (lambda path: forge(path, total_steps=7), "metadata says 7"),
        (lambda path: forge(path, recipe_hash="old"), "another recipe"),
        (
            lambda path: edit(path, lambda e: replace(e, "observations", lambda x: x[:-1])),
            "episode 1: observations have shape",
        ),
        (lambda path: edit(path, lambda e: replace(e, "actions", lambda x: x + 2)), "leave the bounds"),
        (lambda path: edit(path, lambda e: replace(e, "rewards", lambda x: x * np.nan)), "NaN"),
        (lambda path: edit(path, lambda e: replace(e, "truncations", np.zeros_like)), "last step"),
        (lambda path: edit(path, lambda e: replace(e, "rewards", lambda x: x + 0.01)), "replaying"),
        (lambda path: edit(path, lambda e: e.attrs.modify("seed", 1)), "replaying"),
    ],
)
def test_verify_names_the_bad_dataset_and_no_other(damage, message, store):
    build("point-robot", episodes=2, max_tasks=1, namespace="my/small", workers=1)
    assert (verify("my/small").faults, verify("my/small").replayed) == ({}, 6)
    damage(store / "my/small/val/task00-v1")
    ((name, fault),) = verify("my/small").faults.items()
    assert name == "my/small/val/task00-v1" and message in fault


def test_no_worker_outlives_a_build(store):
    """A process of multiprocessing's, such as a sweep's job, cannot end before its children."""
    build("point-robot", episodes=2, max_tasks=1, namespace="my/small", workers=2)
    assert not multiprocessing.active_children()
