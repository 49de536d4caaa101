"""`load_dataset` builds one task, and nothing takes that part of a benchmark for the whole."""

import re
import shutil
from pathlib import Path

import minari
import pytest
from logs import contents

from cdcwm_agent import train
from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import open_benchmark, stored_benchmark
from contextual_envs import UsageError, load_dataset
from contextual_envs.datasets import build, load, orders, storage, tiers

EXPERT = "contextual/point-robot/expert"


@pytest.fixture(autouse=True)
def version(store, monkeypatch):
    def set_to(number):
        monkeypatch.setitem(orders.DATA_VERSIONS, "point-robot", number)

    monkeypatch.setattr(tiers, "default_episodes", lambda family, tier, split: 1)
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    set_to(1)
    return set_to


def test_one_task_is_built_as_a_whole_build_makes_it_and_training_adds_the_rest(store):
    dataset = load_dataset(f"{EXPERT}/train/task03")
    assert storage.present(EXPERT) == [dataset.id] == [f"{EXPERT}/train/task03-v1"]
    build("point-robot", "expert", max_tasks=4, namespace="my/whole")
    assert (dataset[0].actions == minari.load_dataset("my/whole/train/task03-v1")[0].actions).all()

    assert stored_benchmark(EXPERT) is None
    for read in (load, open_benchmark):
        with pytest.raises(UsageError, match=r"incomplete.*build point-robot --tier expert"):
            read(EXPERT)
    before = contents(store / dataset.id)
    assert len(open_benchmark(built_in.ensure(EXPERT)).tasks("train")) == 10
    assert contents(store / load_dataset(dataset.id).id) == before


def test_an_id_without_a_version_is_the_newest(version):
    task = f"{EXPERT}/id/task00"
    for number in (1, 2, 10):
        version(number)
        assert load_dataset(task).id == f"{task}-v{number}"
    version(1)  # as in an earlier release
    assert (load_dataset(task).id, load_dataset(f"{task}-v2").id) == (f"{task}-v10", f"{task}-v2")


def test_other_namespaces_are_read_and_never_built(store):
    build("point-robot", episodes=1, max_tasks=1, namespace="my/own")
    assert load_dataset("my/own/id/task00").id == "my/own/id/task00-v1"
    shutil.rmtree(store / "my/own/id/task00-v1")
    with pytest.raises(UsageError, match=r"is missing.*--max-tasks 1 --namespace my/own"):
        load_dataset("my/own/id/task00")
    with pytest.raises(UsageError, match="Did you mean 'my/own/train/task00-v1'"):
        load_dataset("my/own/train/task0")


@pytest.mark.parametrize(
    "name, message",
    [
        (f"{EXPERT}/train/task00-v0", f"only -v1 of it. Give {EXPERT}/train/task00 for the newest"),
        (f"{EXPERT}/train/task10", "has train/task00 to task09, "),
        (f"{EXPERT}/test/task00", "There is no task"),
        ("contextual/point-robto/expert/train/task00", "Did you mean 'point-robot'"),
        ("contextual/point-robot/exprt/train/task00", "Did you mean 'expert'"),
        (EXPERT, "such as contextual/"),
        ("point-robot", "such as contextual/"),
        ("../up/train/task00-v0", "not a dataset's id"),
        (None, "not a dataset's id"),
    ],
)
def test_a_bad_id_is_refused_before_anything_is_written(name, message, store):
    with pytest.raises(UsageError, match=message):
        load_dataset(name)
    assert not list(store.glob("*"))


def test_make_train_takes_cheetah_speed_unless_its_arguments_name_another():
    makefile = (Path(__file__).parents[2] / "Makefile").read_text()
    flags = re.search(r"cdcwm_agent\.train (.*) \$\(ARGS\)", makefile)[1].split()
    chosen = [train.parse(each)[0].benchmark for each in ([], flags, [*flags, "--benchmark", "point-robot"])]
    assert chosen == ["cheetah-ls", "cheetah-speed", "point-robot"]
