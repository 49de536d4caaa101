"""What a sweep file may say, and what it is told when it is wrong."""

import json
from pathlib import Path

import pytest

from cdcwm_agent import UsageError, sweep
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.experiments.plan import Plan

SMALLEST = {"benchmarks": ["point-robot"], "methods": ["cdcwm"], "seeds": [0, 1], "preset": "smoke", "out": "here"}


def written(more="", **changes):
    keys = {key: value for key, value in (SMALLEST | changes).items() if value is not None}
    Path("s.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + more, "utf-8")
    return Path("s.toml")


def test_grids_and_variants_multiply_and_rescoring_shares_a_run():
    more = """
        model.z-size = 4
        [grid]
        learner = ["iql", "cql"]
        "policy.hidden" = [[8], [8, 8]]
        [variants.short]
        model.horizon = 2
        [variants.fit]
        inference.model_fit = true
        scoring.splits = ["val"]
    """
    plan = Plan(sweep_file.read(written(more)))
    assert len(plan.sweep.entries) == 3 * 4 * 2 and len(plan.runs) == 2 * 4 * 2
    assert {(run.config.model.z_size, run.config.model.horizon, len(run.entries)) for run in plan.runs} == {
        (4, 3, 2),
        (4, 2, 1),
    }
    assert all(run.config.scoring.splits == () for run in plan.runs)
    assert "short, learner=cql, policy.hidden=[8]" in [entry.name for entry in plan.sweep.entries]


def test_a_variants_own_grid_multiplies_that_variant_alone():
    more = """
        [grid]
        learner = ["iql", "cql"]
        [variants.wide]
        method = "focal"
        grid.model.z_size = [3, 4, 6]
    """
    entries = sweep_file.read(written(more, seeds=[0])).entries
    assert [each.config.method for each in entries] == ["cdcwm"] * 2 + ["focal"] * 6
    assert (entries[-1].name, entries[-1].config.model.z_size) == ("wide, learner=cql, model.z_size=6", 6)
    for clash in ("model.z_size = 2", 'grid.learner = ["sac"]'):
        with pytest.raises(UsageError, match="both set"):
            sweep_file.read(written(more + clash))


def test_a_byte_order_mark_and_crlf_change_nothing():
    clean = sweep_file.read(file := written('[variants."größer"]\nsteps = 9\n'))
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert sweep_file.read(file) == clean


@pytest.mark.parametrize(
    "more, changes, message",
    [
        ("seed = 1", {}, "Did you mean 'seeds'"),
        ("", {"out": None}, "lacks out"),
        ("", {"methods": None}, "lacks methods"),
        ("", {"out": "runs\new"}, "forward slashes"),
        ("", {"seeds": 3}, "list of whole numbers"),
        ("", {"seeds": [1, 1]}, "twice"),
        ("", {"seeds": [-1]}, "seed cannot be -1"),
        ("", {"seeds": list(range(50_001))}, "at most 50,000"),
        ("", {"methods": ["cdcwm", "focl"]}, "Did you mean 'focal'"),
        ("", {"benchmarks": ["point-robot", "cheeta-ls"]}, "Did you mean 'cheetah-ls'"),
        ("", {"benchmarks": ["../up"]}, "not a benchmark's name"),
        ("", {"preset": ["cpu"]}, "Unknown preset"),
        ("workers = -1", {}, "workers cannot be -1"),
        ('scoring.splits = ["ood"]', {}, "no split 'ood'"),
        ("model.horizon = 2", {"methods": ["cdcwm", "focal"]}, "focal: Unknown model setting 'horizon'"),
        ("[grid]\nsteps = 5", {}, "grid.steps cannot be 5"),
        ("[grid]\nhorizon = [1]", {}, r"\[grid\]: Unknown option 'horizon'"),
        ("[grid]\nmodel.horizon = [1, 0]", {}, "model.horizon=0: horizon cannot be 0"),
        ("[grid]\nsteps = [5]\n[variants.a]\nsteps = 6", {}, "both set steps"),
        ("[variants.a]\nsteps = 6", {"methods": ["cdcwm", "focal"]}, "which method"),
        ('[variants."a\\nb"]', {}, "one line"),
        (
            "[variants.a]\ninference.model_fit = true",
            {"methods": ["focal"]},
            "Unknown inference setting 'model_fit'",
        ),
        ("[slurm]\npartiton = 'a'", {}, "Did you mean 'partition'"),
        ('[slurm]\npartition = "a\\nrm x"', {}, "one line"),
        ("[collect.mine]\nsteps = 5", {}, "names no family"),
        ("[collect.mine]\nfamily = 'point-robot'\nsteps = 'many'", {}, "whole number"),
        ("steps =\xa05", {}, r"line 6.*steps =\\xa05"),
        ("[grid", {}, "Correct the TOML"),
    ],
)
def test_faults_are_named_before_anything_starts(more, changes, message, store):
    with pytest.raises(UsageError, match=message):
        sweep.main([str(written(more, **changes))])
    assert not Path("here").exists() and not list(store.glob("*"))


def test_a_dry_run_lists_the_runs_and_writes_nothing(capsys):
    sweep.main([str(written()), "--dry-run", "--seeds", "7", "--methods", "focal", "dora"])
    *runs, summary = capsys.readouterr().out.splitlines()
    assert [line.split()[-1] for line in runs] == [f"point-robot/{name},smoke/seed7" for name in ("focal", "dora")]
    assert summary.startswith("0 of 2") and not Path("here").exists()


@pytest.mark.parametrize("name", sweep_file.shipped_names())
def test_shipped_sweeps_hold_at_every_preset(name):
    for preset in ("smoke", "cpu", "paper"):
        read = sweep_file.read(Path(name), {"preset": preset, "seeds": [0]})
        assert {entry.config.preset for entry in read.entries} == {preset}
    assert Plan(read).unfinished
