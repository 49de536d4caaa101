"""Nothing that `build` cannot make again is destroyed, or advised to be; and no benchmark mixes two MuJoCos."""

import contextlib
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from logs import amend, contents, save

import contextual_envs
from contextual_envs import ContextualError, Split, UsageError, registry
from contextual_envs.__main__ import main
from contextual_envs.datasets import build, builder, storage
from contextual_envs.datasets.collect import collect
from contextual_envs.datasets.verification import verify
from contextual_envs.datasets.versions import DATA_VERSIONS
from contextual_envs.logs.importer import import_benchmark
from contextual_envs.teachers import catalogue
from contextual_envs.teachers.collector_recipe import CollectorRecipe

SMALL = {"episodes": 1, "max_tasks": 1, "namespace": "my/small", "workers": 1}
TASK = "my/small/val/task00-v0"
RELEASED = Path(__file__).parents[1] / "formats" / "v1" / "store"


@pytest.fixture(autouse=True)
def first_version(monkeypatch):
    """So that built datasets have the ids of imported ones, which can then stand in their way."""
    monkeypatch.delitem(DATA_VERSIONS, "point-robot")


def import_logs(reward=0.0, **keywords):
    Path("logs").mkdir(exist_ok=True)
    for task, goal in enumerate(
        contextual_envs.family("point-robot").tasks("train")[: 10 if "family" in keywords else 1]
    ):
        reward = -np.hypot(*goal.values()) if "family" in keywords else reward
        rows = {"observations": np.zeros((2, 2)), "actions": np.zeros((2, 2)), "rewards": np.full(2, reward)}
        np.savez(f"logs/{task}.npz", **rows, terminals=[0, 0], timeouts=[0, 1])
    return import_benchmark("logs", "my/small", report=lambda line: None, **keywords)


def other_teacher():
    teacher = catalogue.load_teacher(contextual_envs.family("point-robot"))
    teacher.arrays["log_sigma"] += 0.1
    teacher.save(path := Path("other.npz"))
    return path


def installed(monkeypatch, mujoco):
    monkeypatch.setattr(storage, "installed_mujoco", lambda: mujoco)


def complaint(capsys, namespace="my/small"):
    with pytest.raises(ContextualError) as refusal:
        main(["verify", namespace])
    return capsys.readouterr().out + str(refusal.value)


@pytest.mark.parametrize("choices", [{}, {"tier": "history", "labels": True, "train_tasks": 12}])
def test_following_the_advice_gives_the_same_dataset(choices, store, capsys):
    build("point-robot", **SMALL, **choices)
    before = contents(store / TASK)
    (store / TASK / "data" / storage.DATA_FILE).write_bytes(b"cut")
    (advice,) = (line for line in complaint(capsys).splitlines() if "delete" in line)
    assert f"delete {store / TASK} " in advice
    shutil.rmtree(store / TASK)
    main(shlex.split(advice.partition("run: python -m contextual_envs")[2]))
    assert contents(store / TASK) == before


@pytest.mark.parametrize("origin", ["own", "import", "other teacher", "other mujoco", "edited", "put in our place"])
def test_deleting_is_not_advised_for(origin, store, capsys, monkeypatch):
    name = "my/small/train/task00-v0"
    if origin == "import":
        import_logs()
    elif origin != "own":
        build("point-robot", **SMALL, teacher=other_teacher() if origin == "other teacher" else None)
    if origin in ("own", "put in our place"):
        shutil.rmtree(store / name, ignore_errors=True)
        save(name)
    if origin == "edited":
        amend(store / name / "data/metadata.json", lambda metadata: metadata.pop("sha256"))
    if origin == "other mujoco":
        installed(monkeypatch, "9.9.9")
    (store / name / "data" / storage.DATA_FILE).write_bytes(b"cut")
    said = complaint(capsys)
    assert "Keep it" in said and "delete" not in said.lower()


@pytest.mark.parametrize("how", ["listed by its owner", "put in our place", "linked in our place", "linked split"])
def test_not_even_overwrite_touches_other_peoples_datasets(how, store):
    name = "my/small/train/task00-v0"
    if how == "listed by its owner":
        save(name)
        amend(store / "my/small/namespace_metadata.json", tasks=[name])
    else:
        build("point-robot", **SMALL)
        shutil.rmtree(store / name)
        save(name if how == "put in our place" else "lab/logs/train/task00-v0")
    if how == "linked in our place":
        (store / name).symlink_to(store / "lab/logs/train/task00-v0")
    if how == "linked split":
        shutil.rmtree(store / "my/small/train")
        (store / "my/small/train").symlink_to(store / "lab/logs/train")
    before = contents(store / name), contents(store / "my")
    for write in (lambda: build("point-robot", "expert", **SMALL, overwrite=True), lambda: import_logs(overwrite=True)):
        with pytest.raises(UsageError, match="already holds other datasets"):
            write()
    assert (contents(store / name), contents(store / "my")) == before


@pytest.mark.parametrize("origin", ["import", "other teacher", "edited", "with notes"])
def test_overwrite_moves_aside_what_cannot_be_rebuilt(origin, store, capsys):
    name = "my/small/train/task00-v0"
    if origin == "import":
        import_logs()
    else:
        build("point-robot", **SMALL, teacher=other_teacher() if origin == "other teacher" else None)
    if origin == "edited":
        minari.load_dataset(name).storage.update_episode_metadata([{"rating": 5}], [0])
    if origin == "with notes":
        (store / name / "notes.txt").write_text("mine")
    before = contents(store / name)
    import_logs(1.0, overwrite=True)
    (shelf,) = (store / ".replaced").iterdir()
    assert contents(shelf / name) == before and str(shelf) in capsys.readouterr().err
    assert list(minari.list_local_datasets()) == [name] and minari.load_dataset(name)[0].rewards.tolist() == [1.0]


def test_overwrite_removes_what_can_be_rebuilt_and_keeps_the_namespaces_description(store):
    minari.namespace.create_namespace("my/small", "Mine.")
    build("point-robot", **SMALL)
    build("point-robot", "expert", **SMALL, overwrite=True)
    assert len(list(store.rglob("*.hdf5"))) == 3
    assert minari.namespace.get_namespace_metadata("my/small")["description"] == "Mine."


@pytest.fixture
def define(monkeypatch):
    """Registers a family of one's own, in place of its earlier form, as a new process would."""
    monkeypatch.setattr(registry, "_FAMILIES", dict(registry._families()))
    monkeypatch.setattr(gymnasium.envs.registration, "registry", dict(gymnasium.registry))
    robot = contextual_envs.family("point-robot")
    teacher = catalogue.load_teacher(robot)
    teacher.record["family"] = "mine"
    teacher.save(Path("teachers/mine.npz"))

    def defined(horizon=5, goal=1.0, simulation=robot.simulation):
        registry._FAMILIES.pop("mine", None), gymnasium.envs.registration.registry.pop("Mine-v0", None)
        builder._roller.cache_clear()
        splits = {"train": Split([{"goal_x": goal, "goal_y": y} for y in (0.0, 1.0)], None)}
        changes = {"horizon": horizon, "splits": splits, "simulation": simulation}
        return registry.register(replace(robot, name="mine", env_id="Mine-v0", **changes))

    return defined


def test_a_build_notices_a_changed_horizon(define, store, capsys):
    assert not define().built_in
    build("mine", "expert", episodes=1, namespace="my/own", workers=2, overwrite=True)
    build("mine", "expert", episodes=1, namespace="my/own", overwrite=True)
    assert capsys.readouterr().err.count("replaces nothing") == 1
    define(horizon=9)
    with pytest.raises(UsageError, match="horizon is 5, not 9"):
        build("mine", "expert", episodes=1, namespace="my/own")
    build("mine", "expert", episodes=1, namespace="my/own", overwrite=True)
    assert minari.load_dataset("my/own/train/task00-v0").total_steps == 9
    assert len(list(store.glob(".replaced/**/*.hdf5"))) == 2


def test_collecting_never_mixes_two_forms_of_a_family(define, store):
    recipe = CollectorRecipe("sac", 3, 2, 3, 1, width=4, batch=2)
    collect(define(), recipe, "my/own", 0, "cpu")
    with pytest.raises(UsageError, match="tasks_hash differs"):
        collect(define(goal=-1.0), recipe, "my/own", 1, "cpu")
    collect(define(), recipe, "my/own", 1, "cpu")
    assert len(storage.present("my/own")) == 2


def edited(what):
    def simulation(**options):
        robot = contextual_envs.family("point-robot").simulation(**options)
        step = robot.step
        robot.step = {
            "reward": lambda action: (1.01 * step(action)[0], False),
            "physics": lambda action: step(0.99 * action),
        }[what]
        return robot

    return simulation


@pytest.mark.parametrize("what", ["reward", "physics"])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_build_notices_an_edited_family(what, is_whole, define, store):
    define()
    build("mine", "expert", episodes=1, namespace="my/own")
    if not is_whole:
        shutil.rmtree(store / "my/own/train/task01-v0")
    before = contents(store / "my/own/train")
    define(simulation=edited(what))
    with pytest.raises(UsageError, match=r"reward or physics has changed.*--overwrite"):
        build("mine", "expert", episodes=1, namespace="my/own")
    assert all("Keep it" in advice for name, advice in verify("my/own").advice.items() if "00" in name)
    build("mine", "expert", episodes=1, namespace="my/own", overwrite=True)
    (shelf,) = (store / ".replaced").iterdir()
    assert contents(shelf / "my/own/train").items() <= before.items()
    assert len(list(shelf.rglob("*.hdf5"))) == 1 + is_whole
    assert not verify("my/own").faults


def test_an_edited_dataset_is_not_taken_for_an_edited_family(store):
    build("point-robot", **SMALL)
    with h5py.File(store / TASK / "data" / storage.DATA_FILE, "a") as file:
        file["episode_0/rewards"][:] = 1
    assert build("point-robot", **SMALL) == "my/small"


@pytest.mark.parametrize("what", ["reward", "physics"])
@pytest.mark.parametrize("stage", ["dataset", "checkpoint"])
def test_collecting_notices_an_edited_family(what, stage, define, store):
    def stop(line):
        raise KeyboardInterrupt

    recipe = CollectorRecipe("sac", 8, 2, 8, 1, width=4, batch=2)
    with contextlib.suppress(KeyboardInterrupt):
        collect(define(), recipe, "my/own", 0, "cpu", stop if stage == "checkpoint" else print)
    assert len(storage.present("my/own")) == (stage == "dataset")
    with pytest.raises(UsageError, match="reward or physics has changed"):
        collect(define(simulation=edited(what)), recipe, "my/own", None, "cpu")
    collect(define(), recipe, "my/own", None, "cpu")
    assert verify("my/own").replayed == 2


def test_a_resumed_build_never_mixes_two_mujocos(store, monkeypatch):
    installed(monkeypatch, "3.9.0")
    build("point-robot", **SMALL)
    assert minari.load_dataset(TASK).storage.metadata["recipe"]["mujoco"] == "3.9.0"
    installed(monkeypatch, "9.9.9")
    before = contents(store / "my")
    build("point-robot", **SMALL)
    assert contents(store / "my") == before  # a whole benchmark stays valid

    shutil.rmtree(store / TASK)
    with pytest.raises(UsageError, match=r"begun with mujoco 3\.9\.0, and this is 9\.9\.9.*mujoco==3\.9\.0"):
        build("point-robot", **SMALL)
    assert storage.missing([TASK])
    build("point-robot", **SMALL, overwrite=True)
    assert {each["recipe"]["mujoco"] for each in minari.list_local_datasets().values()} == {"9.9.9"}
    assert len(list((store / ".replaced").rglob("*.hdf5"))) == 2


def test_a_released_half_finished_build_is_finished_only_with_its_mujoco(store, monkeypatch):
    shutil.copytree(RELEASED, store)
    monkeypatch.setattr(catalogue, "teacher_file", lambda family: Path(__file__).with_name("released-point-robot.npz"))
    recipe = storage.namespace_metadata("fixture/points")["recipe"]
    choices = {"episodes": recipe["episodes"]["id"], "max_tasks": recipe["max_tasks"], "namespace": "fixture/points"}
    released = minari.load_dataset(name := "fixture/points/id/task01-v0")[1]
    shutil.rmtree(store / name)

    installed(monkeypatch, "9.9.9")
    with pytest.raises(UsageError, match=r"begun with mujoco 3\.3\.0"):
        build("point-robot", recipe["tier"], **choices)
    installed(monkeypatch, "3.3.0")
    build("point-robot", recipe["tier"], **choices)
    assert not verify("fixture/points").faults
    np.testing.assert_allclose(minari.load_dataset(name)[1].observations, released.observations, atol=1e-5)


def test_imported_data_is_not_said_to_come_from_our_mujoco(store):
    import_logs(family="point-robot")
    for file in (store / "my").rglob("*.json"):
        assert "mujoco" not in file.read_text()
