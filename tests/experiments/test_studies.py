"""Training on a subset is training on a benchmark that holds nothing else, and scoring on the whole one."""

import dataclasses
import shutil
from pathlib import Path
from unittest import mock

import h5py
import minari
import numpy as np
import pytest
from lab import NAMESPACE, cells, contents, counting_trainings, episode, goal, log, robot, swept, trained

from cdcwm_agent import UsageError, train
from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.subsets import Subset
from cdcwm_agent.data.tasks import reset_options
from cdcwm_agent.methods import METHODS
from cdcwm_agent.reporting import records
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import run, training_data
from cdcwm_agent.training.loop import Loop

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.filterwarnings("ignore::UserWarning")]

GOALS = {"a": 1, "b": -1, "c": 0.5, "d": 0, "e": -0.5}
LESS = "--data.train-tasks 2 --data.episodes 3"
# The middle goal and the last of its neighbours; the ends of five episodes, and three back from the last.
CHOSEN_TASKS, CHOSEN_EPISODES = "de", (0, 1, 4)


def log_task(name, seeds, split="train", **keywords):
    env = robot(GOALS.get(name, 0.25))
    episodes = [episode(env, 10 * ord(name) + seed) for seed in seeds]
    episodes = [dataclasses.replace(each, infos={"hint": each.observations + 1}) for each in episodes]
    dataset = log(f"{split}/{name}-v0", env, episodes, **keywords)
    dataset.storage.update_metadata({"context": goal(GOALS.get(name, 0.25))})
    return dataset


@pytest.fixture(autouse=True)
def lab(store):
    for name in GOALS:
        log_task(name, range(5))
    log_task("h", range(4), "id")
    return store / NAMESPACE


def weights(folder):
    return Path(folder, "agent.safetensors").read_bytes()


@pytest.mark.parametrize(
    "method", ["focal", "oracle", pytest.param("gentle --model.models oracle", marks=pytest.mark.slow)]
)
def test_a_subset_trains_as_a_benchmark_that_holds_nothing_else(method, lab):
    flags = f"--method {method} --model.standardise"
    part = trained(f"{flags} {LESS}", "part")
    assert part["training_datasets"] == [f"{NAMESPACE}/train/{name}-v0" for name in CHOSEN_TASKS]
    assert part["training_transitions"] == 2 * 3 * 20
    shutil.rmtree(lab / "train")
    for name in CHOSEN_TASKS:
        log_task(name, CHOSEN_EPISODES)
    small = trained(flags, "small")
    assert weights("part") == weights("small")
    for key in ("few_shot", "scored_tasks", "training_contexts", "training_datasets", "training_transitions"):
        assert part[key] == small[key]


def test_labels_metadata_and_the_estimate_of_memory_follow_the_subset(monkeypatch):
    monkeypatch.setattr(METHODS["focal"], "privileged", True)
    monkeypatch.setattr(METHODS["focal"], "columns", ("hint",))
    with counting_trainings() as loops, mock.patch.object(training_data.room, "shortfall", return_value=None) as asked:
        trained(f"{LESS} --model.no-standardise")
    data = loops.call_args.args[0]._executor.data
    assert [each["seed"] for each in data.metadata] == [10 * ord(a) + b for a in CHOSEN_TASKS for b in CHOSEN_EPISODES]
    np.testing.assert_allclose(data.columns["hint"], data.observations + 1, atol=1e-6)
    assert mock.call(memory=data.table.nbytes) in asked.call_args_list


def test_scores_keep_their_tasks_and_their_horizon_and_say_what_train_means():
    env = robot(1)
    log("train/a-v0", env, [episode(robot(1, max_episode_steps=30), 0)] * 5).storage.update_metadata(
        {"context": goal(1)}
    )
    flags = "--scoring.splits id --scoring.max-tasks 0"
    whole, part = trained(flags, "whole"), trained(f"{flags} {LESS}", "part")
    assert part["scored_tasks"] == whole["scored_tasks"] and part["training_data"] == whole["training_data"]
    assert RunFolder("part").description().problem.horizon == 30

    log_task("a", range(5))
    with pytest.warns(UserWarning, match="3 of the 5 scored train tasks"):
        assert len(trained(f"{flags} {LESS} --scoring.splits train", "seen")["few_shot"]["train"]["tasks"]) == 5
    assert "3 of the 5 scored train tasks" in records.find(Path("seen")).problems[0]


def test_a_sweep_puts_every_amount_in_one_row_and_pools_only_seeds():
    grid = "data.episodes = 0\n[grid]\ndata.train-tasks = [2, 5, 0]\n"
    swept(more=grid)
    assert [(each["benchmark"], each["method"], each["seeds"]) for each in cells("out")] == [
        (NAMESPACE, name, 2) for name in ("focal,data.train_tasks=2", "focal,data.train_tasks=5", "focal")
    ]
    two, five, every = (
        f"out/{NAMESPACE}/focal,smoke,steps=2{end}/seed0" for end in (",data.train_tasks=2", ",data.train_tasks=5", "")
    )
    assert weights(two) != weights(five) == weights(every)
    before = contents("out")
    swept(more=grid)
    assert contents("out") == before
    with pytest.raises(UsageError, match=r"data\.episodes is 0, not 3"):
        trained(LESS, two)


@pytest.mark.slow
def test_other_data_is_another_experiment_even_outside_the_subset():
    trained(LESS, "runs/first")
    minari.load_dataset(f"{NAMESPACE}/train/d-v0").storage.update_metadata({"context": goal(9)})
    with pytest.raises(UsageError, match="would choose other ones"):
        trained(LESS, "runs/first")
    trained(f"{LESS} --seed 1", "runs/second")
    assert [(each["seeds"], "chosen=" in each["method"]) for each in cells("runs")] == [(1, True)] * 2
    log_task("a", range(1, 6))
    with pytest.raises(UsageError, match="a-v0 holds other numbers"):
        trained(f"{LESS} --seed 1", "runs/second")


def test_a_stopped_run_resumes_exactly(capsys):
    config = configure(NAMESPACE, "focal", "smoke", steps=6, data={"train_tasks": 2, "episodes": 3})
    run.train(config, "whole")
    update = Loop._update

    def stopping(loop, phase, step):
        if step == 5:
            raise KeyboardInterrupt
        update(loop, phase, step)

    with mock.patch.object(Loop, "_update", stopping), pytest.raises(KeyboardInterrupt):
        run.train(config, "stopped")
    run.train(config, "stopped")
    assert "Resuming after" in capsys.readouterr().err and weights("stopped") == weights("whole")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_empty_episodes_do_not_count_and_a_task_keeps_its_reset_options(data_format, lab):
    shutil.rmtree(lab / "train")
    episodes = [episode(robot(), seed, {"context": goal(seed / 10)}) for seed in range(4)]
    dataset = log("train/a-v0", robot(), episodes, data_format=data_format)
    if data_format == "hdf5":  # Minari reads an episode without steps, though it writes none
        with h5py.File(dataset.storage.data_path / "main_data.hdf5", "a") as file:
            file.create_group("episode_4").attrs.update(id=4, total_steps=0)
            for name in ("observations", "actions", "rewards", "terminations", "truncations"):
                file["episode_4"][name] = file["episode_0"][name][: int(name == "observations")]
        dataset.storage.update_metadata({"total_episodes": 5})
    benchmark = open_benchmark(NAMESPACE)
    (thinned,) = Subset(episodes=2).of(benchmark).tasks("train")
    np.testing.assert_array_equal([each.actions for each in thinned], [episodes[0].actions, episodes[3].actions])
    assert thinned.total_steps == 40 and len(reset_options(thinned)) == 4
    with pytest.raises(UsageError, match="a-v0 has only 4"):
        Subset(episodes=5).of(benchmark)


@pytest.mark.parametrize(
    "benchmark, setting, count, message",
    [
        (NAMESPACE, "train_tasks", 6, r"lab/robots has only 5\..*build.*--train-tasks 6"),
        (NAMESPACE, "episodes", 6, r"a-v0 has only 5\..*build.*--episodes 6"),
        ("point-robot", "train_tasks", 11, "has only 10"),
        ("cheetah-ls", "episodes", 401, "has only 400"),
    ],
)
def test_too_much_is_refused_before_any_work(benchmark, setting, count, message, monkeypatch):
    monkeypatch.setattr(built_in, "ensure", mock.Mock(side_effect=AssertionError("A build was started.")))
    before = contents(".")
    with pytest.raises(UsageError, match=message):
        trained(f"--benchmark {benchmark} --data.{setting.replace('_', '-')}={count}")
    assert contents(".") == before
    with pytest.raises(UsageError, match=message):
        swept(f"--benchmarks {benchmark} --dry-run", f"[grid]\ndata.{setting} = [1, {count}]\n")


def test_a_collection_is_measured_before_it_is_made():
    collect = '[collect."my/points"]\nfamily = "point-robot"\nalgorithm = "droq"\n'
    collect += "steps = 40\nrandom_steps = 20\nrecord_every = 10\nepisodes = 2\n"
    swept("--benchmarks my/points --dry-run", f"data.episodes = 6\ndata.train_tasks = 10\n{collect}")
    with pytest.raises(UsageError, match="has only 6"):
        swept("--benchmarks my/points --dry-run", f"data.episodes = 7\n{collect}")


def test_settings_name_their_run_and_pointless_ones_are_refused():
    _, config = train.parse(LESS.split())
    assert config == configure(data={"train_tasks": 2, "episodes": 3})
    assert config.default_folder() == Path("runs/cheetah-ls/cdcwm,data.train_tasks=2,data.episodes=3/seed0")
    with pytest.raises(UsageError, match="2 or more"):
        configure(method="oracle", data={"train_tasks": 1})
    with pytest.raises(UsageError, match="train_tasks"):
        configure(data={"tasks": 1})
    with pytest.raises(UsageError, match="cannot be -1"):
        configure(data={"episodes": -1})
