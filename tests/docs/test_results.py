"""The published figures follow from the recorded runs, and those from the presets that they name."""

import csv
import itertools
import json
import shutil
import statistics
from pathlib import Path

import leaderboard
import pytest
import record_results
import results_pages
from record_results import RUNS
from recorded_scores import Scores, cell

from cdcwm_agent import evaluate, train
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.experiments.plan import Plan
from cdcwm_agent.reporting import ranking, records
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from contextual_envs.datasets import floors


def test_the_scores_are_those_of_the_recorded_runs():  # 22
    with record_results.SCORES.open(encoding="utf-8", newline="") as file:
        listed = list(csv.DictReader(file))
    assert listed == [{key: str(value) for key, value in row.items()} for row in record_results.rows(RUNS)]
    ways = {tuple(row[key] for key in ("benchmark", "method", "preset", "seed", "protocol", "split")) for row in listed}
    assert len(ways) == len(listed) > 0
    for file in RUNS.rglob("results*.json"):
        assert set(json.loads(file.read_bytes())["versions"]) == {"contextual-envs", "mujoco", "torch"}


@pytest.mark.parametrize("page", results_pages.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_scores(page):  # 22
    text = page.read_text(encoding="utf-8")
    assert "<!-- table:" in text and text == results_pages.refreshed(text, Scores())


def test_every_recorded_run_is_a_shipped_sweeps_at_an_unchanged_preset():  # 23
    names = [name for name in sweep_file.shipped_names() if name.startswith("results-")]
    planned = [run.config for name in names for run in Plan(sweep_file.read(Path(name))).runs]
    ablated = {"model.context_episodes", "model.poor_contexts", "model.reward_gain"}  # by results-contexts
    for file in RUNS.rglob("config.json"):
        config = RunFolder(file.parent).description().config
        assert config in planned and RUNS / record_results.place(file.parent) == file.parent
        changed = set(config.departures()) - {"scoring.protocols", "scoring.splits"}
        assert config.preset == "cpu" and changed in (set(), ablated)
    assert not records.find(RUNS).problems


@pytest.mark.parametrize("preset", sorted(RUNS.iterdir()), ids=lambda folder: folder.name)
def test_every_run_of_a_preset_on_a_benchmark_had_the_same_data(preset):
    data = [RunFolder(file.parent).description().data for file in preset.rglob("config.json")]
    versions = {(each["namespace"], each["fingerprint"]) for each in data}
    assert len(versions) == len(dict(versions)) > 0


def test_recording_keeps_the_scores_and_the_curve_but_no_weights(no_pictures):
    train.main("--benchmark point-robot --preset smoke --scoring.curve-points 2 --out out/run".split())
    evaluate.main("out/run --inference.model-fit".split())
    kept = Path("kept/run")
    for file in Path("out/run").glob("results*.json"):
        record_results.copy(file, kept, "abc1234")
    assert {file.suffix for file in kept.iterdir()} == {".json", ".jsonl"}
    assert len((kept / "metrics.jsonl").read_text().splitlines()) == 2
    rows = {(row["method"], row["protocol"], row["split"]): row for row in record_results.rows(kept)}
    scored = json.loads(Path("out/run/results.json").read_text())["few_shot"]["id"]["return"]
    assert float(rows["cdcwm", "few_shot", "id"]["return"]) == pytest.approx(scored, abs=1e-3)
    assert rows["cdcwm-fit", "few_shot", "id"]["commit"] == "abc1234"


def test_a_run_is_recorded_and_read_apart_from_the_same_run_at_another_version(tmp_path):
    released = RUNS / "cpu-1/ant-dir/cdcwm/seed11"
    newer = RunFolder(tmp_path / "ant-dir/cdcwm/seed11")
    newer.path.mkdir(parents=True)
    newer.describe(RunFolder(released).description().but(configure("ant-dir", seed=11)))
    assert record_results.place(newer.path) == Path(configure().preset_version, "ant-dir/cdcwm/seed11")

    row = next(record_results.rows(released))
    record_results.write_table(table := tmp_path / "scores.csv", [row | {"return": 1}, row | {"preset": "cpu-2"}])
    way = "ant-dir", row["method"], row["protocol"], row["split"]
    assert Scores(table).by_seed(*way) == {11: 1}


def test_a_cell_gives_students_interval_and_owns_up_to_missing_seeds():
    assert cell({11: 10.0, 12: 20.0, 13: 30.0}, 7.0) == "20 ± 25 (*7*)"  # 4.303 × 10 / √3
    assert cell({11: -3.0}) == "−3, 1 of 3 seeds" and cell({}) == "not run"


def test_a_row_names_the_presets_version_the_score_and_any_privilege():
    kept = Path(shutil.copytree(RUNS / "cpu-1/ant-dir/cdcwm/seed11", "kept"))
    results = json.loads((kept / "results.json").read_bytes())
    (kept / "results.json").write_text(json.dumps(results | {"method": "oracle", "privileged": True}))
    rows = {(row["method"], row["protocol"], row["split"]): row for row in record_results.rows(kept)}
    row, entry = rows["oracle (privileged)", "few_shot", "ood"], results["few_shot"]["ood"]
    returns = floors.shipped()["ant-dir"]["splits"]["ood"]
    floor = max(statistics.mean(returns[name]) for name in floors.REFERENCES if name in returns)
    score = (entry["return"] - floor) / (entry["expert_return"] - floor)
    assert (row["preset"], float(row["adaptation"])) == ("cpu-1", pytest.approx(score, abs=1e-4))


def test_a_run_with_a_changed_setting_is_not_listed_as_its_method():
    kept = Path(shutil.copytree(RUNS / "cpu-1/ant-dir/cdcwm/seed11", "kept"))
    config = json.loads((kept / "config.json").read_bytes())
    config["model"]["reward_gain"] = 2.0
    (kept / "config.json").write_text(json.dumps(config))
    names = {row["method"] for row in record_results.rows(kept)}
    assert names == {"cdcwm,model.reward_gain=2.0", "cdcwm-fit,model.reward_gain=2.0"}


def test_the_leaderboard_is_what_a_report_of_the_recorded_runs_ranks():
    found = [each for each in records.find(RUNS / leaderboard.PRESET).records if each.benchmark in leaderboard.SUITE]
    reported = next(each for each in ranking.rankings(found) if len(each.benchmarks) == len(leaderboard.SUITE))
    listed = leaderboard.places(Scores(preset=leaderboard.PRESET))
    assert [(each.name, each.runs) for each in listed] == [(each.name, each.runs) for each in reported.places]
    assert [each.mean for each in listed] == pytest.approx([each.mean for each in reported.places], abs=1e-4)


def scored_run(method, family, seed, score):
    named = {"benchmark": family, "method": method, "preset": leaderboard.PRESET, "seed": seed}
    return [
        named | {"protocol": protocol, "split": split, "return": "", "success": "", "adaptation": score}
        for protocol, split in itertools.product(("few_shot", "zero_shot"), ("id", "ood"))
    ]


def test_the_table_of_one_seed_leaves_out_a_ranked_methods_other_seeds(tmp_path):
    lines = scored_run("gentle,iql", "point-wind", 11, 0.2) + scored_run("gentle,iql", "point-wind", 12, 0.8)
    record_results.write_table(table := tmp_path / "scores.csv", lines)
    assert ["`gentle,iql`", "0.20", "0.20", "0.20"] in leaderboard.unranked(Scores(table), "point-wind")


def test_the_leaderboard_weighs_families_alike_and_ranks_no_method_that_lacks_one(tmp_path):
    first, *others = leaderboard.SUITE
    lines = [line for method in ("ad", "dora") for family in others for line in scored_run(method, family, 11, 0)]
    lines += scored_run("ad", first, 11, 0.3) + scored_run("ad", first, 12, 0.9) + scored_run("dora", first, 11, 1)[1:]
    record_results.write_table(table := tmp_path / "scores.csv", lines)
    assert leaderboard.ranking(Scores(table))[1:] == [["`ad`", "0.10", "none, with one seed", "0.00", "0.20", "7"]]


def test_the_ablations_scores_follow_todays_floors():
    lines = [line for line in results_pages.ablation_lines() if line["adaptation"]]
    for line in lines:
        scale = results_pages.shipped_scale(line["benchmark"].removeprefix("contextual/").split("/")[0], line["split"])
        score = (float(line["return"]) - scale.floor) / (scale.ceiling - scale.floor)
        assert float(line["adaptation"]) == pytest.approx(score, abs=0.02)  # each run had its own data's ceiling
    assert lines
