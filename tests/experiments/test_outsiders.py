"""Somebody else's method, learner and protocol, from a package of their own."""

import csv
import dataclasses
import json
import os
from pathlib import Path

import pytest

from cdcwm_agent import UsageError, train
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import configure

PARTS = '''
from cdcwm_agent.methods.shipped.focal import FOCAL
from cdcwm_agent.policies.iql import IQL

class Mine(FOCAL):
    privileged = True

class Learner(IQL):
    pass

def glance(new_trial, budget):
    """five {random} steps"""
    trial = new_trial()
    trial.explore(steps=5, random_steps=5)
    return trial.score_frozen(budget.scored_episodes), trial
'''
SWEEP = """
benchmarks = ["point-robot"]
methods = ["their_lab.parts:Mine"]
learner = "their_lab.parts:Learner"
seeds = [0]
preset = "smoke"
steps = 4
out = "out"
"""
LOAD = """
import sys
sys.modules.update(mujoco=None)
import cdcwm_agent
agent = cdcwm_agent.load(sys.argv[1])
print(type(agent.method).__name__, agent.act([0.1, 0.2]).shape)
"""


@pytest.mark.slow
def test_a_package_goes_through_every_command_in_fresh_processes(python, tmp_path):
    (package := tmp_path / "site-packages/their_lab").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "parts.py").write_text(PARTS)
    installed = {"PYTHONPATH": os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))}
    Path("s.toml").write_text(SWEEP)
    folder = Path("out/point-robot/their_lab.parts-Mine,their_lab.parts-Learner,smoke,steps=4/seed0")

    python("-m", "cdcwm_agent.sweep", "s.toml", **installed)
    protocol = "their_lab.parts:glance"
    assert protocol in python("-m", "cdcwm_agent.evaluate", folder, "--scoring.protocols", protocol, **installed).stdout
    entry = json.loads(next(folder.glob("results-*.json")).read_text())[protocol]["id"]
    assert entry["context"] == {"source": "five {random} steps", "transitions": 5}
    assert python("-c", LOAD, folder, **installed).stdout == "Mine (2,)\n"

    (package / "__init__.py").write_text("import os; os._exit(3)")  # so that no import of it can go unnoticed
    assert "warning" not in python("-m", "cdcwm_agent.report", "out", **installed).stderr
    table = Path("out/report/tables/smoke-their_lab.parts-glance-id-return.csv")
    (row,) = csv.DictReader(table.read_text().splitlines())
    assert row["method"] == "their_lab.parts:Mine,their_lab.parts:Learner (privileged)"
    assert float(row["mean"]) == entry["return"] and "A privileged method" in table.with_suffix(".md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--method nowhere:Mine", "Cannot import the method"),
        ("--learner json:loads", "not a subclass"),
        ("--scoring.protocols few_shoot", "Did you mean 'few_shot'"),
        ("--scoring.protocols math:pi", "not a protocol"),
        ("--scoring.protocols nowhere:mine", "Cannot import the protocol"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_starts(flags, message):
    with pytest.raises(UsageError, match=message):
        train.parse(flags.split())


def test_a_setting_of_any_text_makes_one_safe_folder_of_its_own(monkeypatch):
    smoke = METHODS["focal"].presets["smoke"]
    worded = dataclasses.make_dataclass("Worded", [("file", str, "")], bases=(type(smoke.settings),), frozen=True)
    monkeypatch.setitem(METHODS["focal"].presets, "smoke", dataclasses.replace(smoke, settings=worded()))
    texts = ["a/../../b", "a_.._.._b", "a\\..\\..\\b", "a:b", "a-b", 'a*?"<>|\n']
    folders = {configure("ant-dir", "focal", "smoke", model={"file": text}).default_folder() for text in texts}
    assert len(folders) == len(texts)
    assert all(len(folder.parts) == 4 and not set(folder.parent.name) & set('\\:*?"<>|\n') for folder in folders)
