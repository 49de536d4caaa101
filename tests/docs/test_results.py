"""The published figures follow from the recorded runs, and those from the presets that they name."""

import copy
import csv
import itertools
import json
import lzma
import statistics
from pathlib import Path

import leaderboard
import numpy as np
import papers
import pytest
import record_ablation
import record_results
import results_pages
from hypothesis import given, settings
from hypothesis import strategies as st
from packing import packed
from record_results import RUNS
from recorded_scores import Score, Scores, cell

from cdcwm_agent import evaluate, train
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.experiments.plan import Plan
from cdcwm_agent.reporting import archive, figures, ranking, records, tables
from cdcwm_agent.reporting.leaderboard import FILE as SHIPPED
from cdcwm_agent.runs.config import configure
from contextual_envs.datasets import floors


@pytest.fixture(scope="module")
def runs():
    return record_results.recorded()


@pytest.fixture(scope="module")
def scored(runs):
    return list(record_results.scored(runs))


@pytest.fixture
def released(runs):
    """With a second file of scores."""
    run = copy.deepcopy(next(run for run in runs if run.path.match("ant-dir.runs.jsonl/cpu-2/cdcwm,*/seed11")))
    del run.files[next(name for name in run.files if name.startswith("results-"))]
    run.files["results-fit.json"] = run.files["results.json"] | {"method": "cdcwm-fit"}
    return run


def test_the_scores_are_those_of_the_recorded_runs(runs, scored):  # 22
    with record_results.SCORES.open(encoding="utf-8", newline="") as file:
        listed = list(csv.DictReader(file))
    assert listed == [{key: str(value) for key, value in line.items()} for line, _ in scored]
    ways = {tuple(row[key] for key in ("benchmark", "method", "preset", "seed", "protocol", "split")) for row in listed}
    assert len(ways) == len(listed) > 0
    for results in (value for run in runs for name, value in run.files.items() if name.startswith("results")):
        assert set(results["versions"]) == {"contextual-envs", "mujoco", "torch"}


def test_the_package_holds_the_leaderboards_runs_as_they_are_recorded(runs):
    is_current = lzma.decompress(SHIPPED.read_bytes()) == record_results.shipped(runs)
    assert is_current, "Run `python scripts/results/record_results.py`."
    assert {run.description().label for run in record_results.ranked(runs, "adapt")} == set(leaderboard.RANKED)


@pytest.mark.parametrize("page", results_pages.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_scores(page, scored):  # 22
    text = page.read_text(encoding="utf-8")
    assert "<!-- table:" in text and text == results_pages.refreshed(text, Scores(scored))


def test_every_recorded_run_is_a_shipped_sweeps_at_an_unchanged_preset(runs):  # 23
    names = [name for name in sweep_file.shipped_names() if name.startswith("results-")]
    planned = [run.config for name in names for run in Plan(sweep_file.read(Path(name))).runs]
    variants = {*papers.by_recipe().values(), *leaderboard.longer().values()}
    for run in runs:
        config = (described := run.description()).config
        assert config in planned and RUNS.joinpath(*record_results.place(described)) == run.path
        changed = {name for name in config.departures() if not name.startswith("scoring.")}
        assert config.preset == "cpu" and (not changed or described.label in variants)


def test_the_longer_runs_are_of_the_five_best_methods_with_four_times_their_updates(scored):
    assert set(leaderboard.longer()) == {each.name for each in leaderboard.places(Scores(scored))[:5]}
    for config in (each.config for each in sweep_file.read(Path("results-longer")).entries):
        assert config.steps == 4 * configure(method=config.method, preset="cpu-3").steps


def test_every_run_of_a_preset_on_a_benchmark_had_the_same_data(runs):
    data = [(run.path.parents[1], run.files["config.json"]["data"]["fingerprint"]) for run in runs]
    assert len(set(data)) == len(dict(data)) > 0


KEYS = st.sampled_from(["a", "b", "a long key, so that parts are worth sharing"])
JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, 1, 1.0, 0.1, "é\n\u2028"]),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(KEYS, parts),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(JSON, min_size=1, max_size=3))
def test_an_archive_gives_back_what_it_was_given(parts):
    files = {"one.json": parts, "two.json": {"again": parts[0], "rows": [{"a": each, "b": parts} for each in parts]}}
    (file := Path("a.runs.jsonl")).write_bytes(packed({f"run/{name}": value for name, value in files.items()}))
    (run,) = archive.runs_in(file)
    assert json.dumps(run.files) == json.dumps(files)


def test_a_report_finds_in_an_archive_what_it_finds_in_the_folders(no_pictures):
    train.main("--benchmark point-robot --preset smoke --seed 11 --scoring.curve-points 2 --out out/run".split())
    record_results.record(Path("out"), "abc1234", kept := Path("kept"))
    evaluate.main("out/run --inference.model-fit".split())
    record_results.record(Path("out"), "def5678", kept)
    lines = record_results.rows(record_results.recorded(kept))
    assert {(line["method"], line["commit"]) for line in lines} == {("cdcwm", "abc1234"), ("cdcwm-fit", "def5678")}

    def shown(folder):
        found = records.find(folder).records
        own = next(each for each in found if each.name == "cdcwm")
        curve = [
            (line["update"], line["val_zero_shot_return"]) for line in own.metrics if "val_zero_shot_return" in line
        ]
        drawn = [[task["return"], *task["z"]] for task in own.entry("few_shot", "id")["tasks"]]
        assert len(curve) == 2 and figures.Painter(found).learning_curves(found, by_time=True)
        return [table.numbers for table in (*tables.score_tables(found), tables.cost_table(found))], curve, drawn

    (*exact, drawn), (*original, whole) = shown(kept), shown(Path("out"))
    assert exact == original and np.allclose(drawn, whole, rtol=0.005)


@pytest.mark.parametrize("data, commits", [({}, ["old", "old"]), ({"fingerprint": "another"}, ["new"])])
def test_a_recorded_run_is_replaced_only_by_one_on_other_data(released, data, commits):
    (out := Path("out")).mkdir()
    for name, value in released.files.items():
        lines = value if name == "metrics.jsonl" else [value | {"commit": "old"} if "commit" in value else value]
        (out / name).write_text("\n".join(map(json.dumps, lines)))
    record_results.record(out, "old", kept := Path("kept"))
    next(out.glob("results-fit*")).unlink()
    released.files["config.json"]["data"] |= data
    del released.files["results.json"]["commit"]
    for name in ("config.json", "results.json"):
        (out / name).write_text(json.dumps(released.files[name]))
    record_results.record(out, "new", kept)
    (run,) = record_results.recorded(kept)
    assert [value["commit"] for name, value in run.files.items() if name.startswith("results")] == commits


def test_a_damaged_archive_costs_only_its_own_runs(store):
    whole = (RUNS / "ml45-goals.runs.jsonl").read_bytes()
    Path("a.runs.jsonl").write_bytes(whole[:-100])
    Path("b.runs.jsonl").write_bytes(whole)
    found = records.find(Path())
    assert len(found.records) == 1 and [each[:25] for each in found.problems] == ["a.runs.jsonl is left out."]


def test_a_run_is_recorded_and_read_apart_from_the_same_run_at_another_version(released):
    newer = released.description().but(configure("ant-dir", seed=11))
    assert record_results.place(newer) == ("ant-dir.runs.jsonl", f"{configure().preset_version}/cdcwm/seed11")
    line, entry = next(record_results.scored([released]))
    scores = Scores([(line, entry | {"return": 1}), (line | {"preset": "cpu-1"}, entry)])
    assert scores.by_seed("ant-dir", line["method"], line["protocol"], line["split"])[11].value == 1


def test_a_cell_gives_students_interval_and_owns_up_to_missing_seeds():
    assert cell({11: Score(10), 12: Score(20), 13: Score(30)}, 7.0) == "20 ± 25 (*7*)"  # 4.303 × 10 / √3
    assert cell({11: Score(-3, 2)}) == "−3, s.e. 2, 1 of 3 seeds" and cell({}) == "not run"


def test_a_row_names_the_presets_version_the_score_and_any_privilege(released):
    (results := released.files["results.json"]).update(method="oracle", privileged=True)
    rows = {(row["method"], row["protocol"], row["split"]): row for row in record_results.rows([released])}
    row, entry = rows["oracle (privileged)", "few_shot", "id"], results["few_shot"]["id"]
    returns = floors.shipped()["ant-dir"]["splits"]["id"]
    floor = max(statistics.mean(returns[name]) for name in floors.REFERENCES if name in returns)
    score = (entry["return"] - floor) / (entry["expert_return"] - floor)
    assert (row["preset"], float(row["adaptation"])) == ("cpu-2", pytest.approx(score, abs=1e-4))


def test_a_run_with_a_changed_setting_is_not_listed_as_its_method(released):
    released.files["config.json"]["model"]["reward_gain"] = 2.0
    names = {row["method"] for row in record_results.rows([released])}
    assert names == {"cdcwm,model.reward_gain=2.0", "cdcwm-fit,model.reward_gain=2.0"}


def test_the_leaderboard_is_what_a_report_of_the_recorded_runs_ranks(scored, store):
    found = records.find(RUNS)
    newest = max(found.records, key=lambda each: each.version).preset
    suite = [each for each in found.records if each.benchmark.split()[0] in leaderboard.SUITE and each.preset == newest]
    suite = [each for each in suite if each.label not in leaderboard.longer().values()]
    reported = next(each for each in ranking.rankings(suite) if len(each.benchmarks) == len(leaderboard.SUITE))
    listed = leaderboard.places(Scores(scored))
    assert [(each.name, each.runs) for each in listed] == [(each.name, each.runs) for each in reported.places]
    assert np.allclose([each.interval for each in listed], [each.interval for each in reported.places])
    assert not found.problems + found.missing


def scored_run(method, family, seed, score):
    named = {"benchmark": family, "method": method, "preset": "cpu-3", "seed": seed}
    return [
        (named | {"protocol": protocol, "split": split}, {"adaptation_score": score})
        for protocol, split in itertools.product(("few_shot", "zero_shot"), ("id", "ood"))
    ]


def test_the_table_of_one_seed_leaves_out_a_ranked_methods_other_seeds():
    lines = scored_run("gentle,iql", "point-wind", 11, 0.2) + scored_run("gentle,iql", "point-wind", 12, 0.8)
    assert ["`gentle,iql`", "0.20", "0.20", "0.20"] in leaderboard.unranked(Scores(lines), "point-wind")


def test_the_leaderboard_weighs_families_alike_and_ranks_no_method_that_lacks_one():
    first, *others = leaderboard.SUITE
    lines = [line for method in ("ad", "dora") for family in others for line in scored_run(method, family, 11, 0)]
    lines += scored_run("ad", first, 11, 0.3) + scored_run("ad", first, 12, 0.9) + scored_run("dora", first, 11, 1)[1:]
    assert leaderboard.ranking(Scores(lines))[1:] == [["`ad`", "0.10", "none, with one seed", "7", ""]]


def test_a_longer_run_stands_beside_its_methods_score_and_is_no_part_of_it():
    runs = ("prompt-dt", 0.4), ("prompt-dt,steps=52000", 0.5)
    lines = [
        line for name, score in runs for family in leaderboard.SUITE for line in scored_run(name, family, 11, score)
    ]
    assert leaderboard.ranking(Scores(lines))[1:] == [["`prompt-dt`", "0.40", "none, with one seed", "6", "0.50"]]


def test_the_ablations_scores_follow_todays_floors():
    lines = record_ablation.lines()
    assert lines == list(map(record_ablation.rescored, lines)) and any(line["adaptation"] for line in lines)
