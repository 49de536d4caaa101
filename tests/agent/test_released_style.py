"""Methods and learners written for the first release, as one function of the step, train as schedules do."""

import runpy
from pathlib import Path

import pytest
import torch
from toys import small_method

from cdcwm_agent import UsageError, train
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Phase
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.training.conformance import verdicts

Focal, Sac = METHODS["focal"], LEARNERS["sac"]


class OneUpdate(Focal):
    def update(self, data, step, steps):
        tasks = data.draw_tasks(self.settings.tasks_per_batch)
        if step >= self.settings.encoder_until * steps:
            return self.update_learner_alone(data, tasks, step)
        context = self.draw_context(data, tasks)
        embeddings = self.context_encoder.embed(context)
        self.optimiser.minimise(loss := self.encoder_loss(context, embeddings, tasks))
        return {"encoder_loss": loss} | self.learner.update(
            self.learner.draw(data, tasks, embeddings.detach().mean(1)), step
        )


class OnePhase(Focal):
    def phases(self, steps):
        return [Phase("train", steps, lambda data, step, steps: OneUpdate.update(self, data, step, steps))]


class OneLearnerUpdate(Sac):
    def update(self, batch, step):
        self.critic_optimiser.minimise(critic_loss := self.critic_loss(batch))
        self.policy_optimiser.minimise(policy_loss := self.policy_loss(batch.states.detach()))
        self.update_target_critic()
        return {"critic_loss": critic_loss, "policy_loss": policy_loss}


def trained(method, learner, monkeypatch):
    monkeypatch.setitem(METHODS, "mine", method)
    monkeypatch.setitem(LEARNERS, "mine", learner)
    made, data = small_method("mine", "mine", encoder_until=0.5)
    executor, (phase,) = Executor(made, data), made.phases(6)
    return [executor.step(phase, step) for step in range(6)], made.state_dict()


@pytest.mark.parametrize("method, learner", [(OneUpdate, Sac), (OnePhase, Sac), (Focal, OneLearnerUpdate)])
def test_one_function_computes_what_the_schedule_does(method, learner, monkeypatch):
    torch.testing.assert_close(trained(method, learner, monkeypatch), trained(Focal, Sac, monkeypatch), rtol=0, atol=0)


@pytest.mark.parametrize(
    "base, name, calls",
    [
        (Focal, "update", 6),
        (Focal, "draw_context", 6),
        (Focal, "update_learner_alone", 3),
        (Sac, "draw", 6),
        (Sac, "update", 6),
    ],
)
def test_a_replaced_hook_is_still_called(base, name, calls, monkeypatch):
    seen = []

    def counted(self, *arguments, **keywords):
        seen.append(name)
        return getattr(base, name)(self, *arguments, **keywords)

    mine = type("Mine", (base,), {name: counted})
    found = trained(*((mine, Sac) if base is Focal else (Focal, mine)), monkeypatch)
    assert len(seen) == calls
    torch.testing.assert_close(found, trained(Focal, Sac, monkeypatch), rtol=0, atol=0)


def test_check_says_that_such_a_method_is_sound_but_no_graph(monkeypatch, no_pictures):
    monkeypatch.setitem(METHODS, "mine", OnePhase)
    assert [each.outcome for each in verdicts(configure("point-robot", "mine", "smoke"))] == ["passed"] * 4 + ["no"]


def test_a_script_may_give_a_method_a_short_name(monkeypatch, no_pictures):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/reward_guess.py")
    monkeypatch.setitem(METHODS, "reward-guess", example["RewardGuess"])
    train.main("--benchmark point-robot --method reward-guess --learner td3bc --preset smoke".split())
    assert Path("runs/point-robot/reward-guess,td3bc,smoke/seed0/results.json").exists()


def test_a_learners_own_draw_is_honoured_or_refused(monkeypatch):
    class Draws(Sac):
        def draw(self, *arguments):
            return (drawn := super().draw(*arguments))._replace(rewards=torch.nan * drawn.rewards)

    monkeypatch.setitem(LEARNERS, "mine", Draws)
    blind, data = small_method("blind", "mine")
    assert blind.update(data, 0, 1)["critic_loss"].isnan()
    with pytest.raises(UsageError, match="draws its own batches"):
        small_method("ic-iql", "mine")
