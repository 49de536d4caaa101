"""A user's tracker gets what the run folder has, and cannot cost a run."""

import json
from pathlib import Path
from typing import ClassVar

import pytest

from cdcwm_agent import UsageError, train
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.experiments.plan import Plan
from cdcwm_agent.training.tracking import Tracker

pytestmark = pytest.mark.usefixtures("no_pictures")

QUICK = "--benchmark point-robot --method focal --preset smoke --steps 8"


class Keeper(Tracker):
    made: ClassVar = []

    def __init__(self, folder, settings):
        self.folder, self.settings, self.lines, self.scores = folder, settings, {}, None
        self.made.append(self)
        (folder / "tracker.log").touch()

    def log(self, update, metrics):
        self.lines[update] = metrics

    def finish(self, scores):
        self.scores = scores

    def stop(self, error):
        self.error = error


class Offline(Tracker):
    def log(self, *_):
        raise ConnectionError("no answer")

    finish = log


def test_it_gets_the_settings_every_line_and_the_scores_once():
    Keeper.made.clear()
    for _ in range(2):
        train.main(f"{QUICK} --model.z-size 3 --out run --tracker {__name__}:Keeper".split())
    (kept,) = Keeper.made
    assert kept.folder == Path("run").resolve() and kept.settings["model.z_size"] == 3
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert list(kept.lines) == [4, 8] and all(kept.lines[line["update"]].items() <= line.items() for line in lines)
    assert {"encoder_loss", "val_zero_shot_return"} <= kept.lines[8].keys()
    assert (
        kept.scores["few_shot/id/return"]
        == json.loads(Path("run/results.json").read_text())["few_shot"]["id"]["return"]
    )


def test_it_hears_of_a_failure_and_its_own_files_do_not_block_the_next_try(monkeypatch):
    Keeper.made.clear()
    flags = f"{QUICK} --out run --tracker {__name__}:Keeper".split()
    for broken in ("cdcwm_agent.training.run.open_benchmark", "cdcwm_agent.training.loop.Loop.step"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(broken, lambda *_: 1 / 0)
            train.main(flags)
    train.main(flags)
    failed, finished = Keeper.made
    assert isinstance(failed.error, ZeroDivisionError) and failed.scores is None
    assert finished.scores and not hasattr(finished, "error")


def test_one_that_fails_warns_once_and_changes_nothing():
    train.main(f"{QUICK} --out plain".split())
    with pytest.warns(UserWarning, match="Offline failed with ConnectionError") as caught:
        train.main(f"{QUICK} --out tracked --tracker {__name__}:Offline".split())
    assert sum("tracker" in str(each.message) for each in caught) == 1
    plain, tracked = (json.loads(Path(name, "results.json").read_text()) for name in ("plain", "tracked"))
    assert (plain["weights"], plain["few_shot"]) == (tracked["weights"], tracked["few_shot"])


@pytest.mark.parametrize(
    ("name", "words"), [("mlflow", "MODULE:NAME"), ("absent:Mine", "Cannot import"), ("json:loads", "not a subclass")]
)
def test_a_wrong_name_is_refused_before_any_work(name, words):
    with pytest.raises(UsageError, match=words):
        train.main(f"{QUICK} --out run --tracker {name}".split())
    assert not Path("run").exists()
    with pytest.raises(UsageError, match=words):
        sweep_file.read(Path("results-families"), {"tracker": name})


def test_a_sweeps_jobs_use_it():
    Keeper.made.clear()
    keys = {"benchmarks": ["point-robot"], "methods": ["focal"], "seeds": [3], "preset": "smoke", "steps": 4}
    plan = Plan(sweep_file.parsed("s", keys | {"out": "out", "tracker": f"{__name__}:Keeper"}))
    for step in plan.run_job(plan.runs[0], "cpu").steps:
        step()
    assert [(each.settings["seed"], bool(each.scores)) for each in Keeper.made] == [(3, True)]
