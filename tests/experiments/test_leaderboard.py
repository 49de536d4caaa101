"""A user's runs beside the published ones. Most are copies of those, changed as another machine or budget would."""

import copy
import csv
import json
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import minari
import numpy as np
import pytest
from lab import cells, trained
from scipy import stats

from cdcwm_agent import UsageError, presets, report
from cdcwm_agent.reporting import leaderboard, page, ranking, records
from cdcwm_agent.reporting.archive import runs_in
from cdcwm_agent.reporting.budgets import by_budget
from cdcwm_agent.reporting.rows import Record
from contextual_envs.datasets import storage
from contextual_envs.datasets.orders import Order
from contextual_envs.families.point_robot import PointRobot

pytestmark = pytest.mark.usefixtures("store")
MINE, RECORDED = "my_lab:Mine", Path(__file__).parents[2] / "results"


@pytest.fixture(scope="module")
def runs():
    return leaderboard.runs()


@pytest.fixture(scope="module")
def published():
    return records.published_records()


@pytest.fixture
def plant(runs):
    def plant(family="point-wind", method=MINE, splits=("id", "ood"), seeds=(0, 1), change=lambda *_: None):
        """DORA's runs, from a build that rounded otherwise."""
        same = [run for run in runs if run.path.parts[-4].startswith(f"{family}.") and "dora" in run.path.parent.name]
        for seed, run in zip(seeds, same, strict=False):
            config, results = copy.deepcopy([run.files["config.json"], run.files["results.json"]])
            config |= {"method": method, "label": method, "seed": seed}
            config["data"]["fingerprint"] += ", rounded otherwise"
            config["problem"]["observation_std"][0] *= 1.2
            results["method"] = method
            for section in ("scored_tasks", "few_shot", "zero_shot"):
                results[section] = {split: results[section][split] for split in splits}
            for split in splits:
                for task in results["scored_tasks"][split]:
                    task |= {"fingerprint": "another build", "expert_return": 1.1 * task["expert_return"]}
                for protocol in ("few_shot", "zero_shot"):
                    results[protocol][split]["expert_return"] *= 1.1
            change(config, results)
            (folder := Path("runs", family, method.replace(":", "-"), str(seed))).mkdir(parents=True)
            for name, value in (("config.json", config), ("results.json", results)):
                (folder / name).write_text(json.dumps(value))

    return plant


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("cdcwm_agent.reporting.figures.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("cdcwm_agent.reporting.page._sections", lambda *_: {})


def headline(published):
    found = records.find(Path("runs"), published=published)
    (own,) = {each.preset for each in found.records}
    return ranking.rankings([each for each in found.records if each.preset == own])[0], found.problems


def listed(method, family, splits):
    """Each seed's score, from the manual's table."""
    with (Path(__file__).parents[2] / "docs/results/scores.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["method"], row["benchmark"]) == (method, family)]
    newest = max(row["preset"] for row in rows)
    rows = [row for row in rows if row["preset"] == newest and row["split"] in splits and "_shot" in row["protocol"]]
    return [
        statistics.mean(float(row["adaptation"]) for row in rows if row["seed"] == seed) for seed in ("11", "12", "13")
    ]


def test_the_command_tests_a_new_method_against_a_published_one(plant, published, undrawn, monkeypatch, capsys):
    monkeypatch.setattr(records, "published_records", lambda: published)
    plant(seeds=(0, 1, 2))
    report.main(f"runs --against leaderboard --methods cdcwm {MINE} --highlight {MINE}".split())
    (pair,) = csv.DictReader(Path("runs/report/tables/pairs.csv").read_text("utf-8").splitlines())
    theirs, ours = (listed(method, "point-wind", ("id", "ood")) for method in ("cdcwm", "dora"))
    assert (pair["method"], pair["other_method"]) == ("cdcwm", MINE)
    assert float(pair["difference"]) == pytest.approx(np.mean(theirs) - np.mean(ours), abs=1e-3)
    assert float(pair["p_value"]) == pytest.approx(stats.ttest_ind(ours, theirs, equal_var=False).pvalue, rel=0.01)
    first, second = Path("runs/report/paper/table.tex").read_text("ascii").splitlines()[8:10]
    assert first.startswith(f"C-DCWM & {np.mean(theirs):.2f} ") and f" & {float(pair['p_value']):.3f} & " in first
    assert second.startswith(r"\textbf{my\_lab:Mine}")
    printed = capsys.readouterr()
    assert "on id and ood, over point-wind" in printed.out and "the leaderboard's" in printed.out and not printed.err


def test_only_the_families_and_splits_that_were_run_count_and_on_the_published_scale(plant, published):
    families = "finger-hold", "semi-circle"
    for family in families:
        plant(family, splits=["val"], seeds=(5, 6, 7))
    ranked, problems = headline(published)
    means = {place.name: place.mean for place in ranked.places}
    assert not problems and means.keys() >= {MINE, "cdcwm-plus", "gentle,iql", "blind"} and means[MINE] == means["dora"]
    assert means["cdcwm"] == pytest.approx(np.mean([listed("cdcwm", each, ["val"]) for each in families]), abs=1e-4)


def test_a_build_of_the_published_version_of_the_data_has_its_recipe(published):
    recipes = {each.namespace: each.recipe for each in published}
    orders = {namespace: Order.of_name(namespace) for namespace in recipes}
    same = [name for name, order in orders.items() if order.version == recipes[name].get("data_version", 0)]
    assert len(same) >= 5
    assert [storage.recipe_hash(orders[name].recipe()) for name in same] == [
        recipes[name]["recipe_hash"] for name in same
    ]


def fewer_tasks(_, results):
    results["scoring"]["max_tasks"] = 2
    for split, tasks in results["scored_tasks"].items():
        del tasks[2:], results["few_shot"][split]["tasks"][2:], results["zero_shot"][split]["tasks"][2:]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda config, _: config["data"]["recipe"].update(episodes={}), "data differs in the number of episodes"),
        (lambda config, _: config["data"]["recipe"].update(data_version=9), "data differs in the version"),
        (lambda config, _: config["data"]["datasets"].popitem(), "data differs in its datasets"),
        (lambda config, _: config["data"].update(edited=True), "data differs from what `build` makes"),
        (lambda _, results: results["scored_tasks"]["id"][0].update(recipe_hash=None), "held-out tasks differ"),
        (lambda _, results: results["scored_tasks"]["id"].pop(), "held-out tasks differ"),
        (lambda _, results: results["versions"].update(mujoco="9.9"), "pip install mujoco==3.3.0"),
        (fewer_tasks, "Yours: 2 id tasks"),
    ],
)
def test_other_data_or_tasks_meet_no_rival_and_the_message_says_which(plant, published, change, words):
    plant("finger-hold", change=change)
    ranked, (problem,) = headline(published)
    assert len(ranked.places) == 1 and problem.startswith(f"On finger-hold, {MINE}") and words in problem


def test_mujocos_version_does_not_matter_where_it_is_not_used(plant, published):
    plant(change=lambda _, results: results["versions"].update(mujoco="9.9"))
    ranked, problems = headline(published)
    assert {MINE, "cdcwm"} <= set(ranked.names) and not problems


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"method": "dora", "steps": 7}, "dora,steps=7 (other budget)"),
        ({"preset_version": "cpu-1"}, f"{MINE},preset=cpu-1 (other budget)"),
    ],
)
def test_another_budget_is_ranked_tested_and_marked(plant, published, settings, name):
    plant(method=settings.get("method", MINE), change=lambda config, _: config.update(settings))
    ranked, problems = headline(published)
    assert [each for each in ranked.names if "budget" in each] == [name] and not problems
    assert 0 < ranked.pairs[name, "cdcwm"].p_value <= 1 and "other budget" in ranked.caveats()


def test_a_method_that_has_changed_since_is_ranked_as_it_was_beside_the_published(published):
    old = next(run for run in runs_in(RECORDED / "point-wind.runs.jsonl") if run.path.match("cpu-2/cdcwm-plus*/seed11"))
    (folder := Path("runs/old")).mkdir(parents=True)
    for name in ("config.json", "results.json"):
        (folder / name).write_text(json.dumps(old.files[name]))
    ranked, problems = headline(published)
    assert {"cdcwm-plus", "cdcwm-plus,preset=cpu-2", "dora"} <= set(ranked.names) and not problems


def test_a_published_method_that_was_run_again_gains_seeds_and_none_counts_twice(plant, published):
    plant(method="dora", seeds=(0, 11))
    ranked, problems = headline(published)
    assert [place.runs for place in ranked.places if "dora" in place.name] == [4] and not problems
    assert "pooled for dora." in ranked.caveats()


def test_edited_code_is_told_apart_across_builds(plant):
    def on_two_builds(config, _):
        config |= {"code": f"code{config['seed']}"}
        config["data"]["fingerprint"] = f"build{config['seed']}"

    plant(change=on_two_builds)
    found = records.find(Path("runs")).records
    assert [(each.benchmark, each.name) for each in found] == [("point-wind", f"{MINE},code=code{n}") for n in (0, 1)]


def test_methods_are_chosen_by_any_of_their_names(plant, published, undrawn):
    plant(method="dora", change=lambda config, _: config.update(steps=7 + config["seed"]))

    def shown(*methods, highlight=None):
        page.write(Path("runs"), None, published, methods, highlight)
        rows = csv.DictReader(Path("runs/report/tables/paper.csv").read_text("utf-8").splitlines())
        return [row["method"].partition(" ")[0] for row in rows]

    assert shown("blind", "dora with 8 updates (other budget)", "gentle", "dora", highlight="dora,steps=7") == [
        *("blind", "dora,steps=8", "gentle,iql", "dora", "dora,steps=7")
    ]
    with pytest.raises(UsageError, match=r"Unknown method 'cdwm'.*cdcwm"):
        shown("cdwm")
    with pytest.raises(UsageError, match="could mean several rows"):
        page.write(Path("runs"), highlight="dora")


def test_versions_with_one_budget_are_ranked_together_each_method_by_its_newest():
    def run(label, version, seed, steps=1):
        where = Path(label, str(version), str(seed))
        return Record("x", f"cpu-{version}", label, seed, where, settings={"steps": steps}, version=("cpu", version))

    together = [run("kept", 2, 0), run("kept", 3, 1), run("not run again", 2, 0), run("changed", 3, 0, steps=2)]
    together += [run("cdcwm-plus", 3, 0)]
    apart = [run("cdcwm-plus,model.z_size=7", 2, 0), run("changed", 2, 0), run("kept", 1, 2), run("old", 1, 0)]
    assert presets.budget("cpu", 3) == presets.budget("cpu", 2) != presets.budget("cpu", 1)
    assert by_budget(together + apart) == [replace(each, preset="cpu-3") for each in together] + apart


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_two_roundings_of_a_real_build_are_one_benchmark_until_it_is_edited(store, monkeypatch):
    def observe(self, out):
        exact(self, out)
        out[:] = np.nextafter(out, np.float32(9))

    exact, first = PointRobot.observe, trained("--benchmark point-robot", "runs/0")
    shutil.rmtree(store / "smoke")
    monkeypatch.setattr(PointRobot, "observe", observe)
    second = trained("--benchmark point-robot --seed 1", "runs/1")
    assert first["training_data"] != second["training_data"] and first["scored_tasks"] != second["scored_tasks"]
    assert [line["seeds"] for line in cells("runs")] == [2] and not records.find(Path("runs")).outdated

    dataset = minari.load_dataset(second["training_datasets"][0])
    file = Path(dataset.storage.data_path, "metadata.json")
    file.write_text(json.dumps({key: value for key, value in json.loads(file.read_bytes()).items() if key != "sha256"}))
    assert [line["seeds"] for line in cells("runs")] == [1, 1]
    trained("--benchmark point-robot --seed 2", "runs/2")
    shutil.rmtree(store / "smoke")
    assert [line["seeds"] for line in cells("runs")] == [1, 2]
