"""A version of a preset means the same for ever, and an old run never takes today's values."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import ClassVar

import pytest

from cdcwm_agent import UsageError, presets
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.baseline import baseline_presets
from cdcwm_agent.methods.context import ContextSettings
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.policies.iql import IQL
from cdcwm_agent.runs import upgrade
from cdcwm_agent.runs.config import Config, configure
from cdcwm_agent.runs.labels import label

TESTS = Path(__file__).parents[1]
# Configurations as their releases wrote them. A new version of a preset adds lines, and no line is ever changed.
LINES = (TESTS / "reference/presets.jsonl").read_text().splitlines()
RELEASED = [upgrade.upgrade("config", json.loads(line) | {"columns": None}) for line in LINES]


def name_of(saved):
    return "{method}-{learner}-{}-{}".format(*presets.recorded(saved), **saved)


@pytest.mark.parametrize("saved", RELEASED, ids=name_of)
def test_released_presets_stand_and_every_later_setting_has_an_old_value(saved):
    with warnings.catch_warnings(action="error"):  # a setting that is not in `old_values` warns
        old = Config.from_json(saved)
    assert old == configure(old.benchmark, old.method, old.preset_version, old.learner)
    assert label(old, old.scoring, old.inference) == ",".join([old.method, *old.other_learner()])


def test_an_outside_learner_keeps_its_own_values_in_every_version(monkeypatch):
    for changes, first in (({}, 8), ({"favour_returns": 1.0}, 1)):
        mine = IQL.presets | {"cpu": IQL.presets["cpu"].but(expectile=0.9, **changes)}
        monkeypatch.setitem(LEARNERS, "mine", type("Mine", (IQL,), {"presets": mine}))
        policy = configure(preset="cpu-1", learner="mine").policy
        assert (policy.expectile, policy.favour_returns) == (0.9, first)


def test_an_outside_method_has_the_older_versions_of_what_it_takes_from_ours(monkeypatch):
    def first(presets, preset="cpu-1"):
        monkeypatch.setitem(METHODS, "mine", type("Mine", (METHODS["focal"],), {"presets": presets}))
        config = configure(method="mine", preset=preset)
        return config.steps, config.model

    ours, dora = baseline_presets(ContextSettings, z_size=3), configure(method="dora", preset="cpu-1").model
    unfilled = configure(method="focal", preset="cpu-1").model.but(z_size=3)
    assert first(ours) == (44_000, unfilled) and first(ours, "paper-1") == (500_000, ContextSettings())
    assert first({"cpu": dataclasses.replace(ours["cpu"], steps=7)}) == (7, unfilled)
    assert first(ours | {"cpu": Preset(7, ours["cpu"].settings)}) == (7, ours["cpu"].settings)
    assert first(METHODS["dora"].presets) == (44_000, dora)


def best_trial(method, group):
    trials = json.loads((TESTS.parent / f"docs/results/searches/search-{method}.json").read_bytes())["trials"]
    best = max((trial for trial in trials if trial["state"] == "finished"), key=lambda trial: sum(trial["scores"]))
    assert len(trials) == 20
    return {name.split(".")[1]: value for name, value in best["changes"].items() if name.startswith(group)}


@pytest.mark.parametrize("method", ["cdcwm", "dora", "unicorn-sup", "ad", "ic-iql"])
def test_a_searched_method_has_its_best_trials_own_settings(method):
    own = best_trial(method, "model")
    assert own and own.items() <= vars(configure(method=method, preset="cpu-2").model).items()


def test_blind_has_its_best_trial_with_iql_and_the_shared_settings_with_another_learner():
    assert best_trial("blind", "policy").items() <= vars(configure(method="blind", preset="cpu-2").policy).items()
    blind, oracle = (configure(method=name, preset="cpu-2", learner="td3bc") for name in ("blind", "oracle"))
    assert blind.policy == oracle.policy
    assert configure(method="oracle", preset="cpu-2").policy == configure(preset="cpu-2").policy


def test_every_version_is_on_record():
    versions = {(preset, number + 1) for preset, newest in presets.NEWEST.items() for number in range(newest)}
    assert set(map(presets.recorded, RELEASED)) == versions


def test_every_later_setting_of_scoring_has_an_old_value():
    saved = json.loads((TESTS / "formats/v1/runs/cdcwm/results.json").read_text())
    with warnings.catch_warnings(action="error"):
        assert upgrade.upgrade("results", saved)["inference_departures"] == {}
        assert upgrade.settings(Scoring, saved["scoring"]) == configure(preset="smoke-1").scoring


def test_the_newest_version_has_two_names_and_no_other_exists():
    for preset, newest in presets.NEWEST.items():
        plain, numbered = configure(preset=preset), configure(preset=f"{preset}-{newest}")
        assert plain == numbered and plain.default_folder() == numbered.default_folder()
        assert plain.to_json()["preset_version"] == f"{preset}-{newest}"
        with pytest.raises(UsageError, match="Unknown preset"):
            configure(preset=f"{preset}-{newest + 1}")
    with pytest.raises(UsageError, match=r"cpu-99.*Upgrade"):
        Config.from_json(configure().to_json() | {"preset_version": "cpu-99"})


@pytest.mark.parametrize("declared", [True, False])
def test_a_setting_that_a_run_lacks_never_comes_from_the_preset(declared, monkeypatch):
    saved, focal = configure(method="focal").to_json(), METHODS["focal"].presets["cpu"]

    @dataclasses.dataclass(frozen=True)
    class Grown(type(focal.settings)):
        old_values: ClassVar = {"colour": "as before"} if declared else {}
        colour: str = "default"

    grown = dataclasses.replace(focal, settings=Grown(**vars(focal.settings), colour="today's"))
    monkeypatch.setitem(METHODS["focal"].presets, "cpu", grown)
    if declared:
        assert Config.from_json(saved).model.colour == "as before"
    else:
        with pytest.warns(UserWarning, match="does not record the setting colour"):
            assert Config.from_json(saved).model.colour == "default"
