import os
import shutil

import h5py
import minari
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from known_logs import episodes_in, write

import contextual_envs
from contextual_envs import UsageError
from contextual_envs.__main__ import main
from contextual_envs.datasets.verification import verify
from contextual_envs.logs.importer import import_benchmark


def log(episodes, observation_size=2, action_size=2, seed=0):
    """D4RL's arrays for episodes given as (length, terminated)."""
    rng, rows = np.random.default_rng(seed), []
    for length, terminated in episodes:
        seen = rng.normal(size=(length + 1, observation_size))
        for t in range(length):
            last = t == length - 1
            rows.append(
                (seen[t], rng.uniform(-1, 1, action_size), rng.normal(), seen[t + 1], last and terminated, last)
            )
    keys = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def without(arrays, *keys):
    return {key: value for key, value in arrays.items() if key not in keys}


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=6), st.booleans())
def test_episodes_are_rebuilt_from_flags_or_from_jumps(store, episodes, has_timeouts):
    arrays = log(episodes)
    shutil.rmtree(store, ignore_errors=True)
    found, _ = episodes_in(write("a.npz", without(arrays, *["timeouts"] * (not has_timeouts))))
    assert [(len(each.rewards), each.terminations[-1]) for each in found] == episodes  # a termination wins a tie
    following = np.concatenate([each.observations[1:] for each in found])
    np.testing.assert_array_equal(following, np.float32(arrays["next_observations"]))


def test_without_next_observations_nothing_is_made_up_that_a_target_would_use(store):
    arrays = without(log([(4, False), (3, True), (4, False), (1, False)]), "next_observations", "timeouts")
    found, said = episodes_in(write("a.npz", arrays), horizon=4)
    assert [(len(each.rewards), each.terminations[-1]) for each in found] == [(3, False), (3, True), (3, False)]
    np.testing.assert_array_equal(found[0].observations, np.float32(arrays["observations"][:4]))
    assert "3 episodes lose their last" in said and "1 episodes terminate" in said


def test_npz_and_hdf5_files_become_a_benchmark(store, tmp_path, capsys):
    folder = tmp_path / "my logs é"
    for split in ("train", "id"):
        (folder / split).mkdir(parents=True)
    tasks = {
        name: log([(5, False), (2, True)], seed=seed) for seed, name in enumerate(["train/t2", "train/t10", "id/t1"])
    }
    np.savez(folder / "train/t2.npz", **tasks["train/t2"])
    np.savez_compressed(
        folder / "train/t10.npz", **tasks["train/t10"] | {"rewards": tasks["train/t10"]["rewards"][:, None]}
    )
    with h5py.File(folder / "id/t1.hdf5", "w") as file:
        file.update(tasks["id/t1"] | {"infos/goal": np.zeros(7)})
    main(["import", str(folder), "--namespace", "my/logs"])

    said = capsys.readouterr().out
    assert "3 episodes terminate" in said and "t10.npz is my/logs/train/task01-v0" in said
    for name, arrays in zip(["train/task00", "train/task01", "id/task00"], tasks.values(), strict=True):
        first, second = minari.load_dataset(f"my/logs/{name}-v0")
        np.testing.assert_allclose(np.concatenate([first.rewards, second.rewards]), arrays["rewards"], rtol=1e-6)
        assert first.truncations[-1] and second.terminations[-1] and not second.truncations[-1]
    assert verify("my/logs").faults == {}


def write_authors_files(folder, count, observation_size, action_size):
    for k in range(count):
        arrays = log([(3, False), (2, True)], observation_size, action_size) | {"rewards": np.full(5, k)}
        (folder / f"goal_idx{k}").mkdir(parents=True)
        torch.save(
            torch.tensor(np.column_stack(list(without(arrays, "timeouts").values()))).float(),
            folder / f"goal_idx{k}/dataset.pth",
        )


@pytest.mark.parametrize(
    "name, count, sizes, numbers",
    [
        ("cheetah-ls", 38, (17, 6), {"train/task01": 2, "id/task09": 28, "ood/task00": 30}),
        ("hopper-mass", 40, (11, 3), {"train/task00": 5, "id/task00": 6, "ood/task04": 4, "ood/task05": 35}),
    ],
)
def test_the_authors_files_land_on_the_right_tasks(name, count, sizes, numbers, store, tmp_path):
    write_authors_files(tmp_path / "released", count, *sizes)
    assert import_benchmark(tmp_path / "released", family=name) == f"contextual/{name}/authors"
    for task, k in numbers.items():
        dataset = minari.load_dataset(f"contextual/{name}/authors/{task}-v0")
        assert [episode.rewards.tolist() for episode in dataset] == [[k] * 3, [k] * 2]
        split, index = task.split("/task")
        assert (
            dataset.recover_environment().reset()[1]["context"] == contextual_envs.family(name).tasks(split)[int(index)]
        )


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_files_are_never_unpickled(store, tmp_path):
    write_authors_files(tmp_path / "released", 38, 17, 6)
    torch.save(MakesAFolder(), tmp_path / "released/goal_idx9/dataset.pth")
    with pytest.raises(UsageError, match=r"goal_idx9.*more than tensors"):
        import_benchmark(tmp_path / "released", family="cheetah-ls")
    np.savez(tmp_path / "task.npz", **log([(1, True)]) | {"rewards": np.array([MakesAFolder()])})
    with pytest.raises(UsageError, match="never loaded"):
        import_benchmark(tmp_path / "task.npz", "my/logs")
    assert not (tmp_path / "unpickled").exists() and not minari.list_local_datasets()


def test_missing_tasks_are_named(store, tmp_path):
    write_authors_files(tmp_path / "released", 36, 17, 6)
    with pytest.raises(UsageError, match="goal_idx36, goal_idx37"):
        import_benchmark(tmp_path / "released", family="cheetah-ls")


GOOD = log([(4, False)])


@pytest.mark.parametrize(
    "arrays, message",
    [
        (without(GOOD, "terminals"), "lacks terminals"),
        (without(GOOD, "timeouts", "next_observations"), "Give --horizon"),
        (GOOD | {"actions": GOOD["actions"][:3]}, "one row per transition"),
        (GOOD | {"rewards": np.array([0, 0, np.inf, 0])}, "rewards has no finite number in row 2"),
        (GOOD | {"terminals": np.full(4, 0.99)}, "terminals has 0.99 in row 0, which is not a flag"),
        (log([(4, False)], observation_size=3), r"sizes \(3, 2\)"),
    ],
)
def test_one_bad_file_is_named_and_nothing_is_written(arrays, message, store, tmp_path):
    (tmp_path / "logs").mkdir()
    np.savez(tmp_path / "logs/a.npz", **GOOD)
    np.savez(tmp_path / "logs/b.npz", **arrays)
    with pytest.raises(UsageError, match=rf"b\.npz.*{message}"):
        import_benchmark(tmp_path / "logs", "my/logs")
    assert not (store / "my").exists()
