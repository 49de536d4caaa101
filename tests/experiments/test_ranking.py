"""The ranking that opens a report, the shape of its tables, and the names of variants, on made-up scores."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from cdcwm_agent.evaluation.adaptation import Scale
from cdcwm_agent.presets import lasting
from cdcwm_agent.reporting import adaptation, figures, formats, paper, statistics, tables, worst_tasks
from cdcwm_agent.reporting.choice import Choice
from cdcwm_agent.reporting.ranking import aggregate_tables, pairs_table, rankings
from cdcwm_agent.reporting.rows import Record
from cdcwm_agent.reporting.scores import ADAPTATION, SCALED
from cdcwm_agent.reporting.titles import title, titles

MARKDOWN = MarkdownIt().enable("table")


def run(name, benchmark, seed, scores, privileged=False, adapts=True, tasks=10, preset="cpu"):
    """`scores` map "protocol split" to an adaptation score. One number stands for few_shot on id."""
    results = {"method": name, "scoring": {"protocols": []}, "versions": {"mujoco": "0"}}
    for way, score in (scores if isinstance(scores, dict) else {"few_shot id": scores}).items():
        protocol, split = way.split()
        entry = {"return": 100 * score, "success": None, "random_return": 0, "expert_return": 200}
        entry |= {"tasks": [{}] * tasks, "adaptation_scale": vars(Scale(0, "", 100, "", -100))}
        results.setdefault(protocol, {})[split] = entry | {"adaptation_score": score if adapts else None}
        results["scoring"]["protocols"].append(protocol)
    return Record(benchmark, preset, name, seed, Path(name), name, benchmark, results=results, privileged=privileged)


def seeds(name, benchmark, scores, **keywords):
    return [run(name, benchmark, seed, each, **keywords) for seed, each in enumerate(scores)]


def means(ranking):
    return [(place.name, pytest.approx(place.mean)) for place in ranking.places]


def test_the_headline_averages_two_protocols_and_both_held_out_splits_and_nothing_else():
    counted = {"few_shot id": 1.0, "few_shot ood": 0.6, "zero_shot id": 0.4, "zero_shot ood": 0.0}
    records = [run("a", "one", 0, counted | {"few_shot val": 9, "switching id": 9})]
    records += seeds("a", "two", [dict.fromkeys(counted, 0.1)] * 3)
    (ranking,) = rankings(records)
    assert means(ranking) == [("a", 0.3)], "A benchmark with more seeds has no more say."
    assert "few_shot and zero_shot on id and ood, over 2 benchmarks" in ranking.title
    assert ranking.places[0].interval is None, "One seed on a benchmark would make it too narrow."


def test_other_splits_and_protocols_stand_in_where_those_were_not_scored():
    (ranking,) = rankings([run("a", "one", 0, {"one_shot val": 0.2, "few_shot train": 9})])
    assert means(ranking) == [("a", 0.2)] and " on val," in ranking.title


def test_the_interval_on_one_benchmark_is_students():
    (ranking,) = rankings(seeds("a", "x", [0.2, 0.5, 0.4]))
    assert ranking.places[0].interval == pytest.approx(stats.ttest_1samp([0.2, 0.5, 0.4], 0).confidence_interval())


def test_a_method_gains_nothing_by_skipping_a_hard_benchmark_or_split():
    both = {"few_shot id": 0.8, "few_shot ood": 0.2}
    records = [each for name in "ab" for place in ("easy", "hard") for each in seeds(name, place, [both] * 2)]
    records += [run("a", "hard", 2, {"few_shot id": 1.0}), run("skips", "easy", 0, dict.fromkeys(both, 0.9))]
    first, second = rankings(records)
    assert means(first) == [("a", 0.5), ("b", 0.5)] and "these scores: skips." in first.note
    assert "lack some of these scores: 1." in first.note
    assert means(second)[0] == ("skips", 0.9) and "over easy" in second.title and "there: hard." in second.note


def test_methods_with_no_benchmark_list_in_common_meet_where_they_overlap():
    records = [run(name, place, 0, 0.5) for name, places in (("a", "xy"), ("b", "yz"), ("c", "w")) for place in places]
    (ranking,) = rankings(records)
    assert [list(place.scores) for place in ranking.places] == [["y"], ["y"]]


def test_returns_are_ranked_only_where_nothing_measures_adaptation_and_say_so():
    flat = seeds("a", "flat", [1.0, 1.2], adapts=False)
    (ranking,) = rankings(flat)
    assert ranking.measure is SCALED and means(ranking) == [("a", 0.55)] and "does not show" in ranking.note
    (ranking,) = rankings(flat + seeds("a", "steep", [0.1, 0.3]))
    assert ranking.measure is ADAPTATION and means(ranking) == [("a", 0.2)] and "there: flat." in ranking.note


@pytest.mark.parametrize(
    ("rival", "ending"),
    [
        ([0.1, 0.2], "tells it from each of the others, at p < 0.05."),
        ([0.1, 0.5], "cannot tell it from: b."),
        ([0.1], "too few seeds to say whether that lead is real."),
        ([0.8, 0.9], "0.85, which these share: a; b."),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(rival, ending):
    records = seeds("a", "x", [0.8, 0.9]) + seeds("b", "x", rival) + seeds("told", "x", [1, 1], privileged=True)
    verdict = rankings(records)[0].verdict
    assert verdict.startswith(
        f"Over x at the preset {lasting('cpu')}, we can compare 2 methods, out of this preset's 3. The highest"
    )
    assert "score is 0.85" in verdict and verdict.endswith(ending)


def test_a_rival_with_one_seed_does_not_stop_the_others_being_tested():
    (ranking,) = rankings(seeds("a", "x", [0.8, 0.9]) + seeds("b", "x", [0.1, 0.2]) + seeds("c", "x", [0.0]))
    assert "over seeds tells it from some" in ranking.verdict and ranking.verdict.endswith("test: c.")


def test_scores_on_fewer_tasks_do_not_meet_those_on_all():
    records = seeds("a", "x", [0.5, 0.6]) + seeds("b", "x", [0.3, 0.4]) + seeds("few", "x", [1, 1], tasks=1)
    assert [means(each) for each in rankings(records)] == [[("a", 0.55), ("b", 0.35)]]


def test_one_run_that_was_scored_further_does_not_push_the_others_out():
    records = seeds("a", "x", [{"few_shot id": 0.5, "zero_shot id": 0.5}, *[0.9] * 4])
    records += seeds("b", "x", [{"few_shot id": 0.6, "zero_shot id": 0.6}, *[0.3] * 4])
    assert [means(each) for each in rankings(records)] == [[("a", 0.82), ("b", 0.36)]]
    on_val = [each for name in "ab" for each in seeds(name, "x", [{"few_shot val": 0.5}] * 2)]
    assert len(rankings([*on_val, run("c", "x", 0, 0.9)])[0].places) == 2


def test_a_smoke_test_never_outweighs_a_real_run():
    (smoke,) = rankings([each for name in "abc" for each in seeds(name, "x", [0.1, 0.2], preset="smoke")])
    assert smoke.weight < rankings([run("a", "x", 0, 0.5)])[0].weight


def test_two_versions_of_a_benchmarks_data_count_for_neither_and_the_note_says_why():
    twice = [replace(run("a", f"x (data {mark})", 0, 0.9), namespace="x") for mark in "12"]
    (ranking,) = rankings([*twice, run("a", "y", 0, 0.1)])
    assert means(ranking) == [("a", 0.1)] and "counts twice: x (data 1); x (data 2)." in ranking.note
    assert "Benchmarks left out" not in ranking.note and not rankings(twice)


def test_the_verdicts_test_is_welchs_and_errs_no_more_often_than_it_says():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, 4), rng.normal(2, 3, 4)
    welch = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert statistics.p_value([first], [second]) == pytest.approx(welch)
    equals = rng.normal(np.arange(6)[:, None], np.linspace(0.05, 0.3, 6)[:, None], (1000, 2, 6, 3))
    assert 0.025 < np.mean([statistics.p_value(*pair) < 0.05 for pair in equals]) < 0.065


def test_the_picture_puts_each_mean_and_interval_beside_its_name():
    records = seeds("low", "x", [-0.4, -0.2]) + seeds("high", "x", [0.7, 0.9])
    (axes,) = figures.ranking_figure(rankings(records)[0].places, ADAPTATION, titles(records)).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["high", "low"] and axes.yaxis_inverted()
    marks = [line.get_xydata()[0] for line in axes.lines if line.get_marker() == "o"]
    assert np.allclose(marks, [[0.8, 0], [-0.3, 1]])
    bars = [each.get_segments()[0][:, 0] for each in axes.collections]
    assert np.allclose(bars, np.add([[0.8], [-0.3]], [-1.27062, 1.27062]))  # Student's t is 12.7062
    assert axes.get_xlim()[0] < -0.4 and axes.get_xlim()[1] > 1


@pytest.mark.parametrize("seed", range(5))
def test_blocks_hold_every_score_once_in_its_place_with_no_gaps(seed):
    rng = np.random.default_rng(seed)
    methods = [rng.random(20) < 0.6 for _ in range(2)]
    scores = {(f"m{m}", f"b{b}"): 100 * m + b for b in range(17) for m in np.flatnonzero(methods[rng.integers(2)])}
    (table,) = tables.score_tables([run(*key, 0, score / 100) for key, score in scores.items()])
    blocks = list(table.blocks())
    shown = [
        ((method.text, benchmark), float(cell.text))
        for header, rows in blocks
        for method, *cells in rows
        for benchmark, cell in zip(header[1:], cells, strict=True)
    ]
    assert sorted(shown) == sorted(scores.items()) and max(len(header) for header, _ in blocks) <= 6
    assert formats.as_markdown(table).count("| Method |") == formats.as_latex(table).count(r"\caption") == len(blocks)


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("cdcwm-fit,cql,steps=4500,model.horizon=5", "cdcwm-fit with cql, 4,500 updates, horizon 5"),
        ("focal,data.train_tasks=4,data.episodes=20", "focal with 4 training tasks, 20 episodes per task"),
        ("a:B,model.standardise=False,policy.batch=8", "a:B with no standardise, learner's batch 8"),
        ("dora,model.learning_rate=0.001,scoring.episodes=9", "dora with learning rate 0.001, scoring episodes 9"),
    ],
)
def test_a_label_is_put_in_words(label, words):
    assert title(label, label) == words and title(f"{label} (privileged)", label) == f"{words} (privileged)"


def test_a_users_name_stays_and_no_two_variants_read_alike():
    assert title("fast, loose,x=1", "cdcwm,steps=9") == "fast, loose,x=1"
    names = ["a,model.window=4", "a,inference.window=4", "a,model.window=5"]
    assert list(titles([run(name, "x", 0, 0.5) for name in names]).values()) == [*names[:2], "a with window 5"]


def test_of_the_aggregates_only_the_mean_has_an_interval_and_none_where_a_benchmark_has_one_seed():
    records = seeds("a", "one", [0.2, 0.4]) + seeds("a", "two", [0.6]) + seeds("b", "one", [0.2, 0.4])
    (table,) = aggregate_tables(records + seeds("b", "two", [0.6, 0.8]))
    lines = {(line["method"], line["statistic"]): line for line in table.numbers}
    assert [key for key, line in lines.items() if line["low"] is not None] == [("b", "Mean")]
    assert lines["a", "Mean"]["value"] == pytest.approx(0.225) and "The IQM pools" in table.note


def test_every_return_has_its_standard_error():
    records = seeds("one", "x", [0.5]) + seeds("tied", "x", [0.5, 0.5]) + seeds("three", "x", [0.1, 0.2, 0.3])
    for each in records:
        each.entry("few_shot", "id")["tasks"] = [{"return": 46}, {"return": 54}]
    (table,) = tables.score_tables(records)
    assert [(cell.text, cell.aside) for _, cell in table.rows] == [
        ("50.0", "(1), s.e. 4.0"),
        ("50.0", "(2), s.e. 2.8"),
        ("20.0 ± 24.8", "(3), s.e. 5.8"),
    ]


@pytest.mark.parametrize(
    "mark", ["\n", "\r", "\r\n\r\n", "\x0c", "\u2028", " | ", "\\|", "\n# *", "</td>", " & ", "\\\\"]
)
def test_a_name_stays_in_its_cell(mark):
    name = f"north{mark}wing"
    table = tables.Table("t", name, name, ["Unit", name], [[tables.Cell(name), tables.Cell("1")]], [{"unit": name}])
    page = ElementTree.fromstring(f"<p>{MARKDOWN.render(formats.as_markdown(table)).replace('<br>', '<br/>')}</p>")
    assert [each.tag for each in page] == ["p", "table", "p"]
    words = "".join(name.splitlines())
    assert [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")] == [["Unit", words], [words, "1"]]
    *_, row, _, _, _ = latex = formats.as_latex(table).splitlines()
    assert len(latex) == 12 and re.fullmatch(r"north.*wing & 1 \\\\", row)
    assert len(re.findall(r"(?<!\\)&", row)) == row.count("\\\\") == 1
    assert list(csv.reader(io.StringIO(formats.as_csv(table), newline=""))) == [["unit"], [name]]


def test_ten_times_the_seeds_take_ten_times_the_look_ups():
    def look_ups(count):
        records = [each for name in ("a", "blind") for each in seeds(name, "x", np.linspace(0, 1, count))]
        for each in records:
            each.entry("few_shot", "id")["tasks"] = [{"return": 1}]
        with mock.patch.object(Record, "entry", autospec=True, side_effect=Record.entry) as entry:
            records = adaptation.with_references(records)
            assert rankings(records)[0].note and next(adaptation.score_tables(records)).rows
        return entry.call_count

    assert look_ups(50) <= 10 * look_ups(5)


def test_a_protocol_that_could_not_be_scored_shows_as_missing_and_not_as_never_meant():
    failed = run("b", "one", 0, 0.5)
    failed.results["not_scored"] = {"id under switching": "It cannot switch."}
    shown = tables.score_tables([run("a", "one", 0, {"few_shot id": 0.5, "switching id": 0.2}), failed])
    (table,) = (each for each in shown if "switching" in each.title)
    assert [line["method"] for line in table.numbers] == ["a", "b"]


def test_every_pair_that_meets_has_one_line_and_one_seed_gives_no_test():
    scores = {"a": [0.8, 0.9, 0.7], "b": [0.1, 0.2, 0.75], "c": [0.3, 0.2, 0.1], "once": [0.5]}
    records = [each for name, own in scores.items() for each in seeds(name, "x", own)]
    records += seeds("a", "y", [0.5, 0.6]) + seeds("far", "y", [0.1, 0.2])
    table = pairs_table(rankings(records), Choice(), titles(records))
    lines = {(line["method"], line["other_method"]): line for line in table.numbers}
    assert len(lines) == len(table.numbers) == 7 and lines["a", "far"]["benchmarks"] == "y"
    assert {pair for pair, line in lines.items() if line["p_value"] is None} == {p for p in lines if "once" in p}
    welch = stats.ttest_ind(scores["a"], scores["c"], equal_var=False).pvalue
    assert (lines["a", "c"]["uncorrected_p_value"], lines["a", "c"]["p_value"]) == pytest.approx((welch, 3 * welch))
    assert lines["a", "b"]["probability_of_improvement"] == pytest.approx(8 / 9)
    assert "correction for all 3 tests" in paper.table(rankings(records)[0], Choice(), titles(records)).note


def test_the_papers_table_is_of_a_ranking_that_has_the_highlighted_method_and_tests_the_others_against_it():
    records = [each for name in "ab" for place in "xyz" for each in seeds(name, place, [0.3, 0.5])]
    records += seeds("new", "x", [0.1, 0.2]) + seeds("new", "y", [0.4, 0.2, 0.3])
    choice = Choice(highlight="new")
    table = paper.table(rankings(records, choice)[0], choice, titles(records))
    first, _, last = ([cell.text for cell in row] for row in table.rows)
    assert table.header == ["Method", "x", "y", "Mean", "Seeds", "p", "P(new wins)"] and "there: z." in table.note
    assert first[-1] == "0.12" and last[:3] + last[4:] == ["new", "0.15", "0.30", "2 to 3", "", ""]  # (0 + 1.5 / 6) / 2


def test_the_highlighted_method_is_told_where_it_stands():
    scores = {"top": [0.9, 0.91, 0.92], "near": [0.4, 0.5, 0.7], "new": [0.5, 0.51, 0.52], "low": [0.1, 0.11, 0.12]}
    (ranking,) = rankings([each for name, own in scores.items() for each in seeds(name, "x", own)])
    assert ranking.standing("new") == (
        "new has 0.51, in place 3 of 4. At p < 0.05 it is above: low. At p < 0.05 it is below: top. "
        "At p < 0.05 it cannot be told from: near."
    )
    assert ranking.standing(None) == ""


def test_in_print_our_methods_have_their_papers_names_and_a_users_name_stays():
    records = [run(name, "x", 0, 0.5) for name in ("cdcwm", "borel,iql,model.z_size=4", "lab:dora")]
    records += [replace(records[0], name="ad"), replace(records[0], name="bc (other budget)", label="bc")]
    printed = ["C-DCWM", "BOReL with IQL, z size 4", "lab:dora", "ad", "BC (other budget)"]
    assert list(titles(records, in_print=True).values()) == printed


@pytest.mark.parametrize("other, expected", [(0, list(range(18))), (1, [1, 4, 7, 10, 13, 16])])
def test_close_tasks_are_pooled_only_where_another_parameter_would_make_the_line_zigzag(other, expected):
    record = run("a", "x", 0, 0.5)
    contexts = [{"x": n, "y": other * (n % 3)} for n in range(18)]
    record.entry("few_shot", "id")["tasks"] = [{"context": each, "return": each["x"] + each["y"]} for each in contexts]
    record.results["training_contexts"] = contexts
    with mock.patch.object(figures, "as_picture", lambda figure, *_: figure):
        (line,) = figures.Painter([record]).by_parameter([record]).axes[0].lines
    assert line.get_xydata().tolist() == [[x, x + other] for x in expected]


def test_the_worst_tasks_are_those_furthest_from_their_teacher_over_the_seeds():
    records = seeds("a", "x", [0.5, 0.5])
    for record, returns in zip(records, [(5, 0, 40, 30), (5, 80, 20, 10)], strict=True):
        record.entry("few_shot", "id")["tasks"] = [
            {"dataset": f"x/id/{n}", "context": {"g": n}, "success": None}
            | {"return": earned, "random_return": 0, "expert_return": teacher}
            for n, (earned, teacher) in enumerate(zip(returns, (5, 100, 300, 100), strict=True))
        ]
    found = [(line["task"], line["scaled_score"]) for line in worst_tasks.table(records).numbers]
    assert found == [("id/2", pytest.approx(0.1)), ("id/3", pytest.approx(0.2)), ("id/1", pytest.approx(0.4))]


def test_a_line_joins_a_methods_amounts_of_data(monkeypatch):
    def subset(method, tasks, scores):
        label = method + f",data.train_tasks={tasks}" * bool(tasks)
        facts = {"settings": {"data.train_tasks": tasks}, "trained_on": (tasks or 20, 1000)}
        return [replace(each, **facts) for each in seeds(label, "x", scores)]

    records = subset("a", 0, [0.8, 0.9]) + subset("a", 2, [0.1]) + subset("a", 5, [0.4]) + subset("b", 0, [0.5])
    lines, drawn = figures.amount_lines(records, "data.train_tasks"), []
    monkeypatch.setattr(figures.Painter, "_line", lambda _, axes, name, scores, bars: drawn.append((name, scores)))
    monkeypatch.setattr(figures, "as_picture", lambda *_: None)
    figures.Painter(lines).by_amount(lines, "data.train_tasks", "id")
    assert drawn == [("a", {2: [0.1], 5: [0.4], 20: [0.8, 0.9]})] and not figures.amount_lines(records, "data.episodes")


@pytest.mark.parametrize("highlight", [None, "m3"])
def test_no_two_of_25_methods_share_a_colour_in_one_figure(highlight):
    records = [run(f"m{n}", "x", 0, 0.5) for n in range(25)]
    painter = figures.Painter(records, highlight)
    groups = [[each.name for each in group] for group in painter.groups(records)]
    assert len(groups) == 4 and len({name for group in groups for name in group}) == 25
    for group in groups:
        assert len({painter.styles[name]["color"] for name in group}) == len(group) and highlight in (None, *group)


def test_latex_names_a_letter_that_would_need_another_package_by_its_code_point():
    table = tables.Table("t", "T", "", ["Method"], [[tables.Cell("Мℝą é β")]])
    assert r"{[U+041C]}{[U+211D]}{[U+0105]} \'e \ensuremath{\beta}" in formats.as_latex(table)


def test_a_drifts_floor_is_the_mean_of_those_that_its_runs_measured():
    records = [run(name, "x", 0, {"switching-drift id": score}) for name, score in (("a", 0.5), ("blind", 0.1))]
    for each, floor in zip(records, (49.9, 50.1), strict=True):
        entry = each.entry("switching-drift", "id")
        entry["adaptation_scale"] |= {"floor": floor, "floor_source": "fixed teacher"}
        entry["tasks"] = [{"return": entry["return"]}]
    scores = [each.entry("switching-drift", "id")["adaptation_score"] for each in adaptation.with_references(records)]
    assert scores == pytest.approx([0, -40 / 150])
