"""`check` passes our methods, and fails each kind of faulty one for the right reason."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import small_method

from cdcwm_agent import UsageError, check
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training import declarations
from cdcwm_agent.training.conformance import verdicts
from cdcwm_agent.updates import run_step

pytestmark = pytest.mark.usefixtures("no_pictures")

EXAMPLES = Path(__file__).parents[2] / "examples"
Focal = METHODS["focal"]
ALIKE = ("csro", "unicorn-ss", "unicorn-sup", "bc")  # each differs from another only in a loss or a setting


@pytest.mark.parametrize(
    "command",
    [
        *(pytest.param(name, marks=pytest.mark.slow) if name in ALIKE else name for name in METHODS),
        "attention:Attention",
        "forecast:Forecast --learner forecast:SmallActions",
        *(
            pytest.param(f"reward_guess:RewardGuess --learner {each}", marks=[] if each == "brac" else pytest.mark.slow)
            for each in LEARNERS
            if each != "iql"
        ),
    ],
)
def test_ours_pass(command, capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    check.main(command.split())
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["passed"] * 6


class SharedMean(RunningMean):
    @property
    def z(self):
        return super().z + 0.1 * super().z.mean(0)


class SharedOnceFrozen(RunningMean):
    def freeze(self):
        super().freeze()
        self._mean = self._mean - self._mean.mean(0)


class SharedOnceFull(RunningMean):
    @property
    def z(self):
        return super().z - super().z.mean(0) * (self._total_weight >= 64)


class SharedWhileExploring(RunningMean):
    def act(self, observations, sample):
        return self.method.act_with(observations, self.z - sample * self.z.mean(0), sample)


class SharedThroughABuffer(Focal):
    def build(self):
        super().build()
        self.register_buffer("centre", torch.zeros(self.settings.z_size))

    def act_with(self, observations, z, sample):
        return super().act_with(observations, z - self.centre.lerp_(z.mean(0), 0.5) + np.random.normal(), sample)


def believing(kind):
    return type(kind.__name__, (Focal,), {"belief": lambda self, copies, inference: kind(self, copies)})


class Unmasked(RunningMean):
    def observe(self, transitions, which):
        super().observe(transitions, torch.ones_like(which))


class CountsForItself(Focal):
    count = 0

    def schedule(self, step, steps):
        self.count += 1
        return super().schedule(step, steps) if self.count % 2 else self.learner_alone(step)


class UsesTorchsAdam(Focal):
    def build(self):
        super().build()
        self.adam = torch.optim.Adam(self.context_encoder.parameters())

    def update(self, data, step, steps):
        tasks = data.draw_tasks(4)
        self.adam.zero_grad()
        self.context_encoder(data.transitions(tasks, 8)).square().mean().backward()
        self.adam.step()
        return run_step(self.learner_alone(step), data)


class UsesPythonsRandom(Focal):
    def schedule(self, step, steps):
        return super().schedule(step, steps) if random.random() < 0.5 else self.learner_alone(step)


class ActsOnUnsavedState(Focal):
    def build(self):
        super().build()
        self.register_buffer("offset", torch.zeros(()), persistent=False)

    def fit_encoder(self, batch):
        self.offset.add_(0.01)
        return super().fit_encoder(batch)

    def act_with(self, observations, z, sample):
        return super().act_with(observations, z + self.offset, sample)


class ReadsBack(Focal):
    def encoder_loss(self, context, embeddings, tasks):
        return super().encoder_loss(context, embeddings, tasks) / (1 + embeddings.std().item())


class NoMean(Focal):
    pooling = "mean"

    def z_of(self, context):
        return self.context_encoder.embed(context).amax(1)


class Tiring(RunningMean):
    acts_on_z = True

    def act(self, observations, sample):
        return super().act(observations, sample) / (1 + self._total_weight)


class IgnoresItsWindow(believing(RunningMean)):
    takes_window = True


class HidesTaskWeights(Focal):
    def build_extras(self):
        self.register_buffer("visits", torch.zeros(2 * self.problem.tasks))
        return ()


class Misspells(Focal):
    task_weights = ("keys",)


class Crashes(Focal):
    def encoder_loss(self, context, embeddings, tasks):
        return embeddings @ embeddings


@pytest.mark.parametrize(
    "method, failures, reason",
    [
        (believing(SharedMean), ["copies"], "depends on the others"),
        (believing(SharedOnceFrozen), ["copies"], "depends on the others"),
        (believing(SharedOnceFull), ["copies"], "depends on the others"),
        (believing(SharedWhileExploring), ["copies"], "depends on the others"),
        (SharedThroughABuffer, ["copies"], "depends on the others"),
        (believing(Unmasked), ["copies"], "`which` leaves out"),
        (CountsForItself, ["resumes"], "resumed after update"),
        (UsesTorchsAdam, ["resumes"], "resumed after update"),
        (UsesPythonsRandom, ["resumes", "loads"], "Two runs with one seed"),
        (ActsOnUnsavedState, ["loads"], "answers otherwise"),
        (NoMean, ["declares"], 'pooling = "other"'),
        (ReadsBack, ["graph"], "values on the host"),
        (Crashes, ["trains"], "embeddings @ embeddings"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_fault_fails_its_own_check(method, failures, reason, monkeypatch):
    random.seed(0)
    monkeypatch.setitem(METHODS, "mine", method)
    failed = [each for each in verdicts(configure("point-robot", "mine", "smoke")) if each.outcome == "FAILED"]
    assert all(word in verdict.claim for word, verdict in zip(failures, failed, strict=True))
    assert reason in failed[0].remark


@pytest.mark.parametrize(
    "method, remedy",
    [
        (believing(Tiring), "acts_on_z = False"),
        (IgnoresItsWindow, "takes_window = False"),
        (HidesTaskWeights, "single tasks: visits"),
        (Misspells, "names keys"),
    ],
)
def test_a_false_declaration_is_named(method, remedy, monkeypatch):
    monkeypatch.setitem(METHODS, "mine", method)
    with pytest.raises(UsageError, match=remedy):
        declarations.verify(configure(method="mine", preset="smoke"), small_method("mine")[0])


def test_a_failure_ends_the_command_with_an_error(monkeypatch):
    monkeypatch.setitem(METHODS, "mine", believing(SharedMean))
    with pytest.raises(SystemExit, match="failed 1 of"):
        check.main(["mine"])
