"""Many runs in one process. tests/agent/test_gpu.py has the same on a GPU."""

import json
from pathlib import Path
from unittest import mock

import pytest
import torch
from packed import differing, smoke, together

from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import TrainingDivergedError
from cdcwm_agent.experiments import packs, sweep_file
from cdcwm_agent.experiments.plan import Plan
from cdcwm_agent.methods import METHODS
from cdcwm_agent.training.loop import Loop

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_runs_share_their_data_and_get_the_weights_that_they_get_alone():
    configs = [
        smoke("cdcwm", 0, steps=9),
        smoke("cdcwm", 1, steps=6),
        smoke("cdcwm-plus", steps=6),
        smoke("focal", steps=6),
    ]
    before, order, update = torch.get_rng_state(), [], Loop._update
    with (
        mock.patch.object(Store, "load", side_effect=Store.load) as loads,
        mock.patch.object(
            Loop, "_update", lambda loop, *step: (order.append(loop.folder.path.name), update(loop, *step))
        ),
    ):
        assert together(configs, "cpu", at_once=3) == [None] * 4
    assert loads.call_count == 1 and torch.equal(before, torch.get_rng_state())
    assert order != sorted(order), "they took no turns"
    assert not differing(configs, "cpu")
    assert Path("together/0/agent.safetensors").read_bytes() != Path("together/1/agent.safetensors").read_bytes()


@pytest.mark.slow
def test_no_method_disturbs_another():
    configs = [smoke(name, seed) for seed in (0, 1) for name in METHODS]
    assert not any(together(configs, "cpu", at_once=30)) and not differing(configs, "cpu")


def test_a_run_that_diverges_or_spoils_its_data_stops_no_other(monkeypatch):
    class Spoiler(METHODS["focal"]):
        def prepare(self, data):
            data.observations.fill_(torch.nan)

    monkeypatch.setitem(METHODS, "spoiler", Spoiler)
    configs = [smoke("focal", 0, steps=8), smoke("spoiler", steps=8), smoke("focal", 1, steps=8)]
    first, failed, last = together(configs, "cpu", at_once=3)
    assert (first, type(failed), last) == (None, TrainingDivergedError, None)
    assert not differing(configs, "cpu", [0, 2])


def test_a_pack_has_its_runs_scored_and_writes_a_failure_in_that_runs_log(monkeypatch):
    keys = {"benchmarks": ["point-robot"], "methods": ["focal"], "seeds": [0], "preset": "smoke", "steps": 8}
    keys |= {
        "out": "out",
        "runs_per_gpu": 2,
        "grid": {"policy.learning_rate": [1e-3, 1e9], "policy.reward_scale": [1e9]},
    }
    plan = Plan(sweep_file.parsed("s", keys))
    scorers = mock.Mock(submit=lambda jobs: [step() for job in jobs for step in job.steps], poll=dict)
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # which the job would leave set
    monkeypatch.setattr(packs, "Local", lambda *_, **__: scorers)
    (job,) = plan.pack_jobs(plan.runs, "cpu", 2)
    assert [each.name for each in plan.pack_jobs(plan.runs[1:], "cpu", 2)] == [job.name]
    with mock.patch.object(Loop, "run", autospec=True, side_effect=Loop.run) as trainings:
        job.steps[0]()
    sound, diverged = plan.runs
    assert trainings.call_count == 2 and json.loads(sound.folder.results.read_text())["few_shot"]
    assert "stopped being finite" in plan.run_job(diverged, "cpu").log.read_text() and not job.is_done()
