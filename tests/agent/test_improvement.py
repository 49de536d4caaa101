"""On a plant's narrow logs, `cdcwm-plus` moves its policy as far as they show what an action does, and no further."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import cdcwm_agent
from cdcwm_agent import train
from cdcwm_agent.data.store import Store
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.training import conformance
from contextual_envs import __main__ as commands

STEPS, LEAK = 20, 0.5


def logged(dither, units=4, episodes=30, seed=0):
    """(unit, episode, step, [level, valve, relay off, relay on, reward]).

    The level should be 0.3, so the valve too. It is logged around 0, and a relay that only costs is on half the time.
    """
    rng, rows = np.random.default_rng(seed), np.zeros((units, episodes, STEPS + 1, 5))
    level, valve, off, on, reward = rows.transpose(3, 2, 0, 1)
    level[0] = rng.uniform(-0.6, 0.6, (units, episodes))
    for t, (noise, push) in enumerate(rng.normal(size=(STEPS, 2, units, episodes))):
        valve[t], on[t] = -0.2 * np.tanh(2 * level[t]) + dither * noise, rng.random((units, episodes)) < 0.5
        level[t + 1] = level[t] + LEAK * (valve[t] - level[t]) + 0.02 * push
        off[t], reward[t] = 1 - on[t], -((level[t + 1] - 0.3) ** 2) - 0.03 * on[t]
    return rows


def made(dither):
    rows, tasks = torch.tensor(logged(dither)).float(), torch.arange(4).repeat_interleave(30)
    data = Store.of_rows(rows.flatten(0, 2), 1, torch.full_like(tasks, STEPS), tasks < 0, tasks)
    problem = replace(data.problem(False), action_levels=[2], dithers=[dither, 0.5, 0.5])
    model = {"model_share": 0.01, "improvement_rate": 5e-3, "replays": 8, "standardise": False}
    model |= {"members": 2, "member_hidden": (16,), "replay_steps": 3}
    policy = {"inverse_temperature": 0.0, "sigma": "shared", "learning_rate": 1e-2, "batch": 16}
    torch.manual_seed(0)
    return configure(method="cdcwm-plus", preset="smoke", model=model, policy=policy).make_method(problem), data


@pytest.mark.parametrize("dither, least, most", [(0.04, 0.1, 0.4), (0.0, -0.15, -0.06)])
def test_it_leaves_the_logged_action_by_many_dithers_and_stays_without_any(dither, least, most):
    """At the wanted level the logged valve is at −0.11, and the right one ten dithers away.

    No logged step ends above that level, so nothing shows that a higher one is worse.
    """
    method, data = made(dither)
    executor = Executor(method, data)
    for phase in method.phases(1500):
        for step in range(phase.steps):
            executor.step(phase, step)
    with torch.no_grad():
        states = torch.cat([torch.tensor([[0.3]]), torch.zeros(1, 4)], -1)
        valve, _, relay = method.learner.distribution(states)
    assert least < valve.item() < most
    assert relay.log_chances()[0, 0].exp() > 0.9


def test_every_member_replays_the_logged_actions_to_the_logged_states(monkeypatch):
    method, data = made(0.04)
    method.ensemble.measure(data)
    windows, head = data.windows(torch.arange(4), 1, 6).map(lambda part: part[:, :, 0]), method.learner.action_head
    actions, z = iter(windows.steps.actions), torch.randn(4, 4)

    def as_logged(states):
        wish, choices = head.split(next(actions).expand(len(states), -1, -1))
        choices.logits = 1e3 * choices.logits
        return wish, None, choices

    monkeypatch.setattr(method.improvement, "_distribution", as_logged)
    for path in method.improvement._rollouts(method.ensemble, windows, z, z, z).path:
        torch.testing.assert_close(path[1:], windows.steps.next_observations)


def test_only_narrow_logs_of_a_plant_get_the_ensemble():
    def has_one(dithers, preset="cpu"):
        problem = replace(made(0.04)[0].problem, dithers=dithers)
        return configure(method="cdcwm-plus", preset=preset).make_method(problem).ensemble is not None

    assert has_one([0.19, 0.5, 0.5])
    assert not (has_one([0.21, 0.0, 0.0]) or has_one([]) or has_one([0.04, 0.0, 0.0], "cpu-2"))


def imported(name, dither):
    (folder := Path(name)).mkdir()
    for unit, episodes in enumerate(logged(dither, episodes=12, seed=len(name))):
        rows = [[day, *row] for day, episode in enumerate(episodes) for row in episode[:, [0, 1, 3, 4]]]
        np.savetxt(folder / f"unit{unit}.csv", rows, "%.6g", ",", header="day,level,valve,relay,reward", comments="")
    flags = "--observations level --actions valve:-1:1 --discrete-actions relay --reward reward --episode day"
    flags += " --resets between-rows"
    commands.main(f"import {name} --namespace lab/{name} {flags} --max-change valve=2".split())
    return f"lab/{name}"


def test_an_import_has_its_dither_measured_and_a_warm_start_keeps_the_ensemble_but_not_its_reach():
    for name, dither, flags in (("dithered", 0.04, ""), ("still", 0.0, "--init dithered-run")):
        train.main(
            f"--benchmark {imported(name, dither)} --method cdcwm-plus --preset smoke --out {name}-run {flags}".split()
        )
        found = json.loads(Path(f"{name}-run/config.json").read_text())["problem"]["dithers"]
        assert found == pytest.approx([dither, 0.5, 0.5], rel=0.15, abs=0.002)
        reach = cdcwm_agent.load(f"{name}-run").method.improvement.reaches.item()
        assert reach == pytest.approx(30 * dither, rel=0.2)


@pytest.mark.slow
def test_such_a_run_resumes_exactly_and_can_run_as_graphs():
    verdicts = conformance.verdicts(configure(imported("dithered", 0.04), "cdcwm-plus", "smoke", data={"history": 2}))
    assert [each for each in verdicts if each.outcome != "passed"] == []
