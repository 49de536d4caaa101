"""A new version of a family's data stands beside the stored one."""

import shutil
from pathlib import Path

import pytest
from logs import contents

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import open_benchmark, reopen_benchmark, stored_benchmark
from cdcwm_agent.data.identity import changes, identity
from cdcwm_agent.data.tasks import ScoredTasks, task_record
from cdcwm_agent.reporting import records
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training.run import train
from contextual_envs import UsageError
from contextual_envs.datasets import build, load, orders, storage
from contextual_envs.datasets.verification import verify

TINY = "smoke/point-robot/mixed"
SMALL = {"episodes": 1, "max_tasks": 1, "namespace": "my/small", "workers": 1}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def version(store, monkeypatch):
    def set_to(number):
        monkeypatch.setitem(orders.DATA_VERSIONS, "point-robot", number)

    set_to(0)
    return set_to


def datasets(folder):
    return {path: data for path, data in contents(folder).items() if "data" in path.parts}


def test_a_build_adds_the_new_version_and_touches_no_older_one(version, store):
    for number in range(3):
        before = datasets(store)
        version(number)
        build("point-robot", **SMALL, overwrite=number == 2)
        assert load("my/small").dataset_ids == [f"my/small/train/task00-v{number}"]
        assert before.items() < datasets(store).items()
    assert (verify("my/small").datasets, verify("my/small").faults) == (9, {})
    before = {path: data for path, data in datasets(store).items() if "-v2" not in str(path)}
    build("point-robot", "expert", **SMALL, overwrite=True)
    assert before.items() < datasets(store).items() and not (store / ".replaced").exists()

    shutil.rmtree(store / "my/small/id/task00-v0")
    (store / "my/small/id/task00-v1/data" / storage.DATA_FILE).write_bytes(b"cut")
    ((name, advice),) = verify("my/small").advice.items()
    assert name == "my/small/id/task00-v1" and "Keep it" in advice


def test_another_recipe_is_not_a_new_version(version):
    build("point-robot", **SMALL)
    version(1)
    with pytest.raises(UsageError, match="another recipe"):
        build("point-robot", "expert", **SMALL)


def test_a_run_keeps_the_version_that_it_recorded(version, store):
    def held_out(benchmark):
        return ScoredTasks.of([task_record(task, benchmark.spaces) for task in benchmark.tasks("id")], 0)

    recorded = identity(old := open_benchmark(built_in.ensure(TINY)))
    version(1)
    assert not built_in.is_whole(TINY) and stored_benchmark(TINY) is None
    assert not any(changes(recorded, reopen_benchmark(recorded))) and len(storage.present(TINY)) == 6

    new = open_benchmark(built_in.ensure(TINY))
    assert new.tasks("train")[0].id == stored_benchmark(TINY).tasks("train")[0].id == f"{TINY}/train/task00-v1"
    assert identity(reopen_benchmark(recorded)) == recorded == identity(stored_benchmark(TINY, 0))
    assert held_out(reopen_benchmark(recorded)).matches(held_out(old)) and not held_out(new).matches(held_out(old))

    shutil.rmtree(store / TINY)
    built_in.ensure(TINY)
    assert stored_benchmark(TINY, 0) is None
    with pytest.raises(UsageError, match=r"-v0 datasets.*earlier release"):
        reopen_benchmark(recorded)


def test_a_run_on_earlier_data_resumes_is_scored_on_it_and_is_never_pooled(version, no_pictures):
    def versions_in_run(seed):
        config = configure("point-robot", "focal", "smoke", steps=2, seed=seed, scoring={"protocols": ["zero_shot"]})
        results = train(config, f"runs/{seed}")
        scored = [task["dataset"] for task in results["zero_shot"]["id"]["tasks"]]
        return {name[-2:] for name in results["training_datasets"] + scored}

    assert versions_in_run(0) == {"v0"}
    version(1)
    assert versions_in_run(1) == {"v1"}
    for lost in (["results.json"], ["results.json", "agent.safetensors"]):
        for name in lost:
            Path("runs/0", name).unlink()
        assert versions_in_run(0) == {"v0"}
    assert len({record.benchmark for record in records.find(Path("runs"), None).records}) == 2
