"""The adaptation score, in cases that can be worked out by hand."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import episode, log, read, robot, trained

import contextual_envs
from cdcwm_agent import evaluate, report
from cdcwm_agent.evaluation import adaptation, table
from cdcwm_agent.evaluation.adaptation import Scale
from cdcwm_agent.reporting import archive, records
from cdcwm_agent.reporting.adaptation import doubts
from cdcwm_agent.reporting.figures import Painter, Picture
from cdcwm_agent.runs.upgrade import upgrade
from contextual_envs.datasets import build, floors

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.filterwarnings("ignore::UserWarning")]

RECORDED = Path(__file__).parents[2] / "results"
POINT = contextual_envs.family("point-robot")


def shipped_floor(split, tasks):
    returns = floors.shipped()["point-robot"]["splits"][split]
    return max(np.mean(returns[name][tasks]) for name in floors.REFERENCES if name in returns)


@pytest.mark.parametrize(
    "random, floor, ceiling, earned, score, note",
    [
        (0, 200, 1000, 600, 0.5, None),
        (-700, -300, -100, -400, -0.5, None),
        (0, 800, 1000, 1100, 1.5, None),
        (0, 801, 1000, 900, None, "80.1% of the way from random actions to the ceiling, so this does not measure"),
        (500, 850, 1000, 925, 0.5, None),
        (5, 5, 5, 5, None, "does not measure adaptation"),
        (10, 10, 0, 5, None, "does not measure adaptation"),
        (None, 990, 1000, 995, 0.5, "could not be made"),
        (None, 1000, 990, 995, None, "does not measure adaptation"),
        (0, None, 1000, 600, None, "`blind`"),
        (0, 200, None, 600, None, "`oracle`"),
    ],
)
def test_the_score_and_its_absence(random, floor, ceiling, earned, score, note):
    scale = Scale(floor=floor, ceiling=ceiling, random=random)
    assert scale.score(earned) == score and (note in scale.note if note else scale.note is None)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(-100, 100), min_size=4, max_size=4), st.integers(1, 50), st.integers(-999, 999))
def test_the_units_of_reward_change_nothing(numbers, factor, offset):
    def score(random, other, ceiling, earned):
        return Scale(ceiling=ceiling, random=random).floored({"random": random, "other": other}).score(earned)

    assert score(*numbers) == pytest.approx(score(*(factor * each + offset for each in numbers)))


def test_one_run_on_a_family_has_its_score(store, capsys, monkeypatch):
    monkeypatch.setitem(floors.shipped()["point-robot"], "spreads", {"id": 9 * np.sqrt(3 * 20)})  # tasks and episodes
    namespace = build("point-robot", "poor", episodes=5, max_tasks=4, train_tasks=3, labels=True, namespace="lab/own")
    results = trained(f"--benchmark {namespace} --scoring.splits id train --scoring.max-tasks 3")
    entry, floor = results["few_shot"]["id"], shipped_floor("id", slice(3))
    score = (entry["return"] - floor) / (entry["expert_return"] - floor)
    assert entry["adaptation_score"] == pytest.approx(score) and floor != shipped_floor("id", slice(None))
    assert entry["adaptation_scale"]["floor_source"] in floors.REFERENCES
    assert entry["adaptation_scale"]["ceiling"] == entry["expert_return"]
    assert results["few_shot"]["train"]["adaptation_score"] is None  # those tasks were drawn
    printed = capsys.readouterr().out
    assert f"{floor:.1f}" in printed and f"{score:.2f}" in printed and "on train: No floor" in printed

    recorded = [minari.load_dataset(task["dataset"]).storage.metadata for task in entry["tasks"]]
    for name, end in (("random_return", "min"), ("expert_return", "max")):
        first, second = np.mean([each[f"ref_{end}_returns"] for each in recorded], 0)
        assert entry[name] == pytest.approx((first + second) / 2) and first != second
        assert f" {entry[name]:.1f} ± {abs(first - second) / 2:.1f} " in printed
    assert f" {floor:.1f} ± 9.0 " in printed

    # As the first format wrote it, which leaves only the recipe to go by.
    for entries in (results["few_shot"], results["zero_shot"]):
        for each in entries.values():
            del each["adaptation_score"], each["adaptation_scale"]
    del results["family_tasks"], results["scored_tasks"], results["reference_errors"]
    Path("run/results.json").write_text(json.dumps(results))
    trained(f"--benchmark {namespace} --scoring.splits id train --scoring.max-tasks 3")
    printed = capsys.readouterr().out
    assert f"{score:.2f}" in printed and read("run/results.json") == results
    assert f" {entry['expert_return']:.1f} ± ? " in printed
    (record,) = records.find(Path("run")).records
    assert [record.entry("few_shot", split)["adaptation_score"] for split in ("id", "train")] == [
        pytest.approx(score),
        None,
    ]
    recipe = read("run/config.json")["data"]["recipe"]
    for other in (None, recipe | {"tier": "mixed"}):
        assert adaptation.scored(upgrade("results", results, other))["few_shot"]["id"]["adaptation_score"] is None
    evaluate.main(["run"])
    assert read("run/results.json")["few_shot"]["id"]["adaptation_score"] == pytest.approx(score)
    assert not Path("run/superseded").exists()


def third_task(**keywords):
    return robot(split="id", task=2, **keywords)


def with_options():
    env = third_task()
    return env, [episode(env, 0, {"task": 3})]


@pytest.mark.parametrize(
    "made, has_floor",
    [
        (lambda: (third_task(),), True),
        (lambda: (robot(context=POINT.tasks("id")[2]),), True),
        (lambda: (robot(0.5),), False),
        (lambda: (third_task(max_episode_steps=10),), False),
        (lambda: (gymnasium.wrappers.ClipReward(third_task(), -0.1, 0),), False),
        (with_options, False),
    ],
    ids=["by number", "by parameters", "another task", "another limit", "a wrapper", "reset options"],
)
def test_a_floor_needs_the_familys_own_environment(store, made, has_floor):
    log("train/a-v0", robot(-1))
    dataset = log("id/task02-v0", *made())
    dataset.storage.update_metadata({"context": POINT.tasks("id")[2], "ref_max_score": -1.0})
    scale = trained("--method blind")["few_shot"]["id"]["adaptation_scale"]
    assert scale["floor"] == (pytest.approx(shipped_floor("id", slice(2, 3))) if has_floor else None)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """One run of each method on a user's own two tasks."""
    folder = tmp_path_factory.mktemp("originals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(folder / "store"))
        patch.setattr("cdcwm_agent.training.metrics_log.MetricsLog.draw", lambda self, title: None)
        for name, x in (("train/a-v0", -1), ("train/b-v0", 1), ("id/h-v0", 0.5), ("id/i-v0", -0.5)):
            log(name, robot(x)).storage.update_metadata({"context": {"x": x}})
        for method in ("blind", "oracle", "focal"):
            trained(f"--method {method}", folder / method)
    return folder


@pytest.fixture
def plant(originals, store, monkeypatch):
    for name, member in vars(Painter).items():
        if "Picture" in str(getattr(member, "__annotations__", {}).get("return")):  # drawing is slow
            monkeypatch.setattr(Painter, name, lambda *_, **__: Picture("", "", b""))

    def planted(method, returns, seed=0, random=None, ceiling=None, data=None, tasks=None, protocol="few_shot"):
        folder = Path(shutil.copytree(originals / method, f"runs/{method}-{seed}-{len(returns)}"))
        config, results = read(folder / "config.json") | {"seed": seed}, read(folder / "results.json")
        config["data"]["fingerprint"] = data or config["data"]["fingerprint"]
        entry = results.pop("few_shot")["id"] | {"return": np.mean(returns)}
        entry["tasks"] = [task | {"return": each} for task, each in zip(entry["tasks"], returns, strict=False)]
        results[protocol] = {"id": entry | {"random_return": random, "expert_return": ceiling}}
        del results["zero_shot"], results["scored_tasks"]["id"][len(returns) :]
        for scoring in (config["scoring"], results["scoring"]):
            scoring.update(max_tasks=1 if len(returns) == 1 else 0, protocols=[protocol])
        if tasks:
            results["scored_tasks"]["id"][0]["fingerprint"] = tasks
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "results.json").write_text(json.dumps(results))

    return planted


def reported(name="few_shot-id-adaptation"):
    report.main(["runs"])
    file = Path(f"runs/report/tables/smoke-{name}.csv")
    return list(csv.DictReader(file.read_text("utf-8").splitlines())) if file.exists() else []


def scores(name="few_shot-id-adaptation"):
    return {line["method"]: line["mean"] and pytest.approx(float(line["mean"])) for line in reported(name)}


def page():
    return Path("runs/report/index.html").read_text("utf-8")


def test_a_sweeps_blind_and_oracle_make_the_scale(plant):
    plant("focal", [50, 70])
    assert not reported() and "runs of `blind`" in page()
    plant("blind", [0, 20])
    plant("blind", [20, 40], seed=1)
    assert not reported() and "runs of `oracle`" in page()
    plant("oracle", [90, 110])
    assert scores() == {"focal": 0.5, "blind": 0, "oracle (privileged)": 1}
    (line,) = reported("floors")
    assert [line[key] for key in ("floor", "floor_source", "ceiling", "ceiling_source")] == [
        *("20.0", "blind", "100.0", "oracle (privileged)")
    ]
    assert "could not be made" in Path("runs/report/tables/all.md").read_text("utf-8")
    assert list(reported()[0]) == list(reported("few_shot-id-return")[0])


def test_recorded_references_come_before_oracle_and_beside_blind(plant):
    for method, returns in {"focal": [50, 70], "blind": [0, 20], "oracle": [90, 110]}.items():
        plant(method, returns, random=40, ceiling=120)
    assert scores() == {"focal": 0.25, "blind": -0.375, "oracle (privileged)": 0.75}
    assert reported("floors")[0]["floor_source"] == "random actions" and "could not be made" not in page()


def test_a_high_floor_leaves_words_and_no_score(plant):
    plant("focal", [95, 95], random=0, ceiling=100)
    plant("blind", [90, 90], random=0, ceiling=100)
    assert scores() == {"focal": "", "blind": ""} and page().count("does not measure adaptation") == 3


@pytest.mark.parametrize("other", [{"data": "123456123456"}, {"tasks": "another"}], ids=["data", "tasks"])
def test_a_blind_that_may_not_be_pooled_gives_no_floor(plant, other):
    plant("focal", [50, 70], ceiling=100)
    plant("blind", [0, 20], ceiling=100, **other)
    assert scores() == {"blind": 0}


@pytest.mark.parametrize("protocol, first_only", [("few_shot", 0.5), ("switching", None)])
def test_the_floor_is_over_the_tasks_that_were_scored(plant, protocol, first_only):
    plant("focal", [60], ceiling=100, protocol=protocol)
    plant("focal", [60, 80], ceiling=100, protocol=protocol)
    plant("blind", [20, 60], ceiling=100, protocol=protocol)
    found = scores(f"{protocol}-id-adaptation")
    assert (found["focal,scoring.max_tasks=0"], found.get("focal,scoring.max_tasks=1")) == (0.5, first_only)


def test_a_blind_on_fewer_tasks_gives_no_floor(plant):
    plant("focal", [60, 80], ceiling=100)
    plant("blind", [20], ceiling=100)
    assert list(scores()) == ["blind,scoring.max_tasks=1"]


@pytest.mark.parametrize("protocol, is_above", [("few_shot", True), ("zero_shot", False)])  # 386 and 166, against 300
def test_a_report_says_when_blind_beats_a_shipped_floor(protocol, is_above, store, monkeypatch):
    monkeypatch.setitem(floors.shipped()["ant-dir"]["splits"]["id"], "fixed teacher", [300.0] * 10)
    shutil.copy(RECORDED / "ant-dir.runs.jsonl", ".")
    (run,) = (each for each in records.find(Path()).records if (each.name, each.seed) == ("blind", 11))
    assert ("beats the shipped floor" in doubts([run], protocol, "id")) == is_above


def test_released_results_are_scored_by_their_recipe(store, capsys):
    def released(family):
        runs = archive.runs_in(Path(__file__).parents[1] / "reference/released.runs.jsonl")
        (run,) = (each for each in runs if each.path.name == family)
        return run.read_results(run.path / "results.json")

    scale = adaptation.scored(released("ant-dir"))["few_shot"]["ood"]["adaptation_scale"]
    assert scale["floor"] >= np.mean(floors.shipped()["ant-dir"]["splits"]["ood"]["zero actions"]) > 190
    table.show(released("cheetah-ls"))
    assert "does not measure adaptation" in capsys.readouterr().out
