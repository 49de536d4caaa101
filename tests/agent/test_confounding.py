"""The test for unlogged causes, on seeded plants in which the truth is known."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.evaluation.offline.confounding import unlogged
from cdcwm_agent.evaluation.offline.logs import Episode

ROOT = Path(__file__).parents[2]
PLANTS = runpy.run_path(str(ROOT / "scripts/results/unlogged_causes.py"))
HEATING = runpy.run_path(str(ROOT / "examples/heating_plant.py"))
ROOM, fleet = PLANTS["DEVELOPED_ON"]["room"], PLANTS["fleet"]


@pytest.mark.parametrize("case", ["No load", "A load for each episode, unseen"])
@pytest.mark.parametrize("controller", PLANTS["CONTROLLERS"])
def test_a_controller_that_saw_only_the_columns_raises_no_alarm(controller, case):
    assert unlogged(fleet(ROOM, controller, case, 0)[:3], []) is None


@pytest.mark.parametrize(
    "case, finding",
    [
        ("A load for each episode, seen", "cause"),
        ("A drifting load, seen", "cause"),
        ("Actions take effect two steps late", "delay"),
        ("A sluggish actuator", "delay"),
    ],
)
def test_an_unlogged_cause_is_told_from_a_delay(case, finding):
    assert unlogged(fleet(ROOM, "PI", case, 0)[:3], []) == finding


def test_one_unit_among_sound_ones_is_mostly_enough():
    sound, faulty = (fleet(ROOM, "dither", case, 0) for case in ("No load", "A load for each episode, seen"))
    assert [unlogged([each, sound[0]], sound[1:3]) for each in faulty[:5]].count("cause") >= 3


@pytest.mark.parametrize("is_seen, finding", [(True, "cause"), (False, None)])
def test_the_tutorials_plant_with_a_days_sunshine(is_seen, finding):
    def log(seed, building):
        rng, control, steps = np.random.default_rng(seed), HEATING["logged_controller"](seed), []
        seen, sun = HEATING["midnight"](60, rng), rng.uniform(0, 20, 60)
        for _ in range(24):
            kw = (control(seen) - is_seen * sun).clip(0)
            following, _ = HEATING["step"](building, seen, kw, rng)
            following[:, 1] += sun / building.capacity
            steps.append((seen, kw[:, None], -0.05 * kw - 0.5 * (following[:, 1] - 21) ** 2, following))
            seen = following
        days = zip(*(torch.tensor(np.stack(part, 1)) for part in zip(*steps, strict=True)), strict=True)
        return [Episode(Transitions(*day), False) for day in days]

    logs = [log(*each) for each in enumerate(HEATING["BUILDINGS"].values())]
    assert unlogged(logs[:3], logs[3:]) == finding


@pytest.mark.filterwarnings("error")
def test_noise_of_any_shape_raises_no_alarm():
    rng = np.random.default_rng(0)

    def episode(steps, observations, actions, spread):
        x, u, r = (torch.tensor(rng.normal(size=(steps + 1, size))) for size in (observations, actions, 1))
        return Episode(Transitions(x.cumsum(0)[:-1], spread * u[1:], r[1:, 0], x.cumsum(0)[1:]), False)

    for _ in range(40):
        count, *shape = map(rng.choice, ([1, 2, 20], [1, 2, 30, 200], [1, 3, 12], [1, 3], [0, 1, 1]))
        assert unlogged([[episode(*shape) for _ in range(count)]], []) is None
