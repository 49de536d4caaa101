"""The protocol `in_context`, and its curves in a report."""

import json
from pathlib import Path

import dials
import lab
import numpy as np
import pytest
import torch
from scipy import stats

import contextual_envs
from cdcwm_agent import UsageError, evaluate, report
from cdcwm_agent.evaluation.scoring import score
from cdcwm_agent.evaluation.trial import Trial
from cdcwm_agent.methods import METHODS
from cdcwm_agent.reporting import ceilings, figures
from cdcwm_agent.reporting.rows import Record
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import run
from cdcwm_agent.training.scores import reopen
from contextual_envs.datasets import floors
from contextual_envs.teachers.searchers import searcher_returns

PROTOCOLS = ("in_context",)
FORGETFUL = ("blind", "bc", "oracle", "dreamer")  # the last has a memory, but only of its episode
QUICK = ("cdcwm-plus", "ad", "blind")


@pytest.mark.parametrize("lasts", [None, 15])
def test_each_episode_is_recorded_and_builds_on_those_before(lasts, store):
    """The belief acts on what it was shown 20 steps ago, and so errs in the first 20 steps of the trial."""
    dials.make([0.5, -0.8], lasts=lasts)
    results, (belief,) = dials.scored(dials.lagging(20), PROTOCOLS, in_context_episodes=3)
    entry, length = results["in_context"]["id"], lasts or dials.HORIZON
    errors = (np.arange(3 * length) < 20).reshape(3, length).sum(1)
    expected = length - np.outer([0.5, 0.8], errors)
    np.testing.assert_allclose([task["returns"] for task in entry["tasks"]], expected, atol=1e-5)
    np.testing.assert_allclose(entry["returns_by_episode"], expected.mean(0), atol=1e-5)
    assert entry["return"] == pytest.approx(expected.mean()) and entry["episodes"] == 3 and not belief.frozen


def test_continuous_actions_are_not_sampled(store):
    class Listener(dials.Scripted):
        def act(self, observations, sample):
            return torch.full_like(observations, sample)

    dials.make([1.0])
    results, _ = dials.scored(lambda _, copies: Listener(None, copies), PROTOCOLS, in_context_episodes=1)
    assert not results["in_context"]["id"]["sampled_actions"] and results["in_context"]["id"]["return"] == 0


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in METHODS]
)
def test_every_method_that_adapts_carries_its_belief(name, no_pictures, monkeypatch):
    """With the same starts, but a new belief in each episode, only the first episode may earn the same."""
    scoring = {"protocols": PROTOCOLS, "in_context_episodes": 3, "curve_points": 0}
    benchmark = "contextual/point-robot/mixed" + "-labelled" * (name == "dpt")
    config = configure(benchmark, name, "smoke", steps=2, scoring=scoring)
    carried = run.train(config, "run")["in_context"]["id"]["returns_by_episode"]

    def forgetting(trial, sample=False, original=Trial.steps):
        if trial.findings.setdefault("has_begun", False):
            trial.belief = trial._new_belief()
        trial.findings["has_begun"] = True
        return original(trial, sample)

    monkeypatch.setattr(Trial, "steps", forgetting)
    _, method, opened = reopen(RunFolder("run"), "cpu", 1)
    fresh = score(method, opened, config.scoring, config.inference, 0)["in_context"]["id"]["returns_by_episode"]
    assert np.isclose(carried, fresh, rtol=1e-9).tolist() == [True, *[name in FORGETFUL] * 2]


def test_the_number_of_episodes_has_its_own_setting():
    for changes, refusal in (
        ({"in_context_episodes": 5}, "without in_context"),
        ({"protocols": PROTOCOLS, "episodes": 5}, "which has --scoring.in-context-episodes"),
        ({"protocols": PROTOCOLS, "in_context_episodes": 0}, "in-context-episodes"),
    ):
        with pytest.raises(UsageError, match=refusal):
            configure(scoring=changes)


@pytest.mark.slow
def test_a_report_draws_the_seeds_interval_beside_the_teacher_and_the_searcher(store, no_pictures, monkeypatch):
    flags = "--benchmark semi-circle --scoring.curve-points 0"
    curves = np.array([np.arange(40) + 3 * seed**2 for seed in range(3)])
    for seed, curve in enumerate(curves):
        lab.trained(f"{flags} --seed {seed} --scoring.splits id", f"runs/{seed}")
        evaluate.main(f"runs/{seed} --scoring.protocols in_context --scoring.splits val".split())
        results = lab.read(file := next(Path(f"runs/{seed}").glob("results-*.json")))
        results["in_context"]["val"]["returns_by_episode"] = curve.tolist()  # an untrained agent earns nothing
        file.write_text(json.dumps(results))
    drawn, original = {}, figures.as_picture
    monkeypatch.setattr(
        figures, "as_picture", lambda *given: original(drawn.setdefault(given[1], given[0]), *given[1:])
    )
    report.main(["runs"])
    assert "Return under in_context on val" in Path("runs/report/index.html").read_text("utf-8")

    (axes,) = (figure := drawn["Return under in_context on val"]).axes
    teacher, searcher, agent = (line.get_xydata() for line in axes.lines)
    assert [text.get_text() for text in figure.legends[0].texts][1:] == [ceilings.TEACHER, ceilings.SEARCHER]
    np.testing.assert_allclose(agent, np.stack([np.arange(1, 41), curves.mean(0)], 1))
    corners = axes.collections[0].get_paths()[0].vertices
    band = corners[corners[:, 0] == 1, 1]
    assert (band.min(), band.max()) == pytest.approx(tuple(stats.ttest_1samp(curves[:, 0], 0).confidence_interval()))
    assert (teacher[:, 1] == results["in_context"]["val"]["expert_return"]).all()
    tasks = contextual_envs.family("semi-circle").tasks("val")[:2]
    searches = [searcher_returns("semi-circle", task, 40, seed) for seed, task in enumerate(tasks)]
    np.testing.assert_allclose(searcher[:, 1], np.mean(searches, 0))


def test_other_tasks_get_no_searcher_and_data_without_references_no_teacher():

    def found(keys, expert):
        results = {"in_context": {"id": {"expert_return": expert, "episodes": 2}}, "family_tasks": {"id": keys}}
        return ceilings.ceilings(Record("b", "cpu", "m", 0, Path(), results=results), "id")

    room = floors.task_key(contextual_envs.family("dark-room"), {"goal_x": 5, "goal_y": 5})
    assert found([room], 19.0) == {ceilings.TEACHER: [19, 19], ceilings.SEARCHER: [13, 19]}
    assert found(None, None) == found([room, "another"], None) == {}
