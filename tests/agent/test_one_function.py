"""A method that trains by one function of the step, as the manual allows, trains as a schedule does."""

import runpy
from pathlib import Path

import pytest
import torch
from toys import small_method

from cdcwm_agent import train
from cdcwm_agent.data.batches import Batch
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Phase
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.training.conformance import verdicts

Focal = METHODS["focal"]


class OneUpdate(Focal):
    def update(self, data, step, steps):
        trains_encoder, metrics = step < self.settings.encoder_until * steps, {}
        batch = Batch(tasks=data.draw_tasks(self.settings.tasks_per_batch))
        embeddings = self.context_encoder.embed(context := self.contexts(trains_encoder)(data, batch))
        if trains_encoder:
            metrics["encoder_loss"] = self.encoder_loss(context, embeddings, batch.tasks)
            self.optimiser.minimise(metrics["encoder_loss"])
        windows = self.learner.wanted_windows()(data, batch)
        experience = self.learner.experience(windows, embeddings.detach().mean(1), self.features)
        return metrics | self.learner.fit_values_and_policy(experience)


class OnePhase(Focal):
    def phases(self, steps):
        return [Phase("train", steps, lambda data, step, steps: OneUpdate.update(self, data, step, steps))]


class Assigned(Focal):
    def build(self):
        super().build()
        self.schedule, self.update = None, lambda *given: OneUpdate.update(self, *given)


def trained(method, monkeypatch):
    monkeypatch.setitem(METHODS, "mine", method)
    made, data = small_method("mine", encoder_until=0.5)
    executor, (phase,) = Executor(made, data), made.phases(6)
    return [executor.step(phase, step) for step in range(6)], made.state_dict()


@pytest.mark.parametrize("method", [OneUpdate, OnePhase, Assigned])
def test_one_function_computes_what_the_schedule_does(method, monkeypatch):
    torch.testing.assert_close(trained(method, monkeypatch), trained(Focal, monkeypatch), rtol=0, atol=0)


def test_check_says_that_such_a_method_is_sound_but_no_graph(monkeypatch, no_pictures):
    monkeypatch.setitem(METHODS, "mine", OnePhase)
    assert [each.outcome for each in verdicts(configure("point-robot", "mine", "smoke"))] == ["passed"] * 5 + ["no"]


def test_a_script_may_give_a_method_a_short_name(monkeypatch, no_pictures):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/reward_guess.py")
    monkeypatch.setitem(METHODS, "reward-guess", example["RewardGuess"])
    train.main("--benchmark point-robot --method reward-guess --learner td3bc --preset smoke".split())
    assert Path("runs/point-robot/reward-guess,td3bc,smoke/seed0/results.json").exists()
