"""Encoders that see a whole context: copies never meet, and z is the encoding of the latest transitions."""

import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from toys import ACTION, OBSERVATION, random_store, small_method

from cdcwm_agent import UsageError
from cdcwm_agent.data.batches import Batch
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.evaluation.independence import refuse_leaks
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.methods.beliefs.window import WindowBelief
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.methods.whole_context import WholeContext
from cdcwm_agent.runs.config import configure

EXAMPLE = Path(__file__).parents[2] / "examples/attention.py"
Attention = runpy.run_path(EXAMPLE)["Attention"]


class Recurrent(WholeContext):
    ordered = True

    def build_encoder(self):
        self.gru = nn.GRU(self.token_size, self.settings.z_size, batch_first=True)

    def encode(self, context):
        return self.gru(self.tokens(context))[0][:, -1]


class AttendsInEmbed(METHODS["focal"]):
    def make_context_encoder(self, bound="tanh"):
        encoder = super().make_context_encoder(bound)
        embed = encoder.embed
        encoder.embed = lambda context: nn.functional.scaled_dot_product_attention(*[9 * embed(context)] * 3) / 9
        return encoder


class AttendsInALayer(METHODS["focal"]):
    def make_context_encoder(self, bound="tanh"):
        encoder = super().make_context_encoder(bound)
        encoder.network.append(nn.TransformerEncoderLayer(self.settings.z_size, 1, 8, batch_first=True))
        return encoder


class PoolsByMaximum(METHODS["focal"]):
    def z_of(self, context):
        return self.context_encoder.embed(context).amax(1)


def made(kind, monkeypatch, **model):
    monkeypatch.setitem(METHODS, "mine", kind)
    return small_method("mine", **model)


@pytest.mark.filterwarnings("ignore:The z of")
@pytest.mark.parametrize("kind", [Attention, Recurrent, AttendsInEmbed, AttendsInALayer, PoolsByMaximum])
@torch.no_grad()
def test_z_encodes_the_latest_transitions_of_that_copy_alone(kind, monkeypatch):
    method = made(kind, monkeypatch, context_size=4)[0].eval()
    steps, copies = 12, 3
    log = Transitions(*(torch.randn(steps, copies, *shape) for shape in ([OBSERVATION], [ACTION], [], [OBSERVATION])))
    concerned, belief = torch.rand(steps, copies) < 0.6, method.belief(copies, Inference())
    for step in range(steps):
        belief.observe(Transitions(*(part[step] for part in log)), concerned[step])
        for copy in range(copies):
            latest = concerned[: step + 1, copy].nonzero().flatten()[-4:]
            alone = Transitions(*(part[latest, copy][None] for part in log))
            torch.testing.assert_close(belief.z[copy], method.z_of(alone)[0] if len(latest) else torch.zeros(5))
    belief.freeze()
    held = belief.z.clone()
    belief.observe(Transitions(*(part[0] for part in log)), torch.ones(copies, dtype=torch.bool))
    assert torch.equal(belief.z, held)
    refuse_leaks(method, Inference())


def test_an_attending_embedding_is_told_of_its_window(monkeypatch):
    with pytest.warns(UserWarning, match="latest 8 transitions.*Say `pooling"):
        made(AttendsInEmbed, monkeypatch)[0].belief(2, Inference())


@pytest.mark.filterwarnings("error")
def test_a_declared_pooling_holds_until_z_is_replaced_again(monkeypatch):
    class Restated(METHODS["focal"]):
        pooling = "mean"

        def z_of(self, context):
            return self.context_encoder.embed(context).sum(1) / context.rewards.shape[1]

    def belief(*bases, **members):
        return made(type("Mine", bases, members), monkeypatch)[0].belief(2, Inference())

    assert isinstance(belief(Restated), RunningMean)
    assert isinstance(belief(PoolsByMaximum, pooling="other"), WindowBelief)
    with pytest.warns(UserWarning, match="Say `pooling"):
        assert isinstance(belief(Restated, z_of=PoolsByMaximum.z_of), WindowBelief)


def test_the_learner_trains_on_the_z_that_it_gets_at_test_time(monkeypatch):
    method, data = made(PoolsByMaximum, monkeypatch)
    batch = Batch(tasks=torch.arange(3), context=data.transitions(torch.arange(3), 8))
    method.fit_encoder(batch)
    torch.testing.assert_close(batch.z, method.z_of(batch.context))


def test_an_encoder_with_a_layer_of_its_own_trains_as_ours_does(monkeypatch):
    class Unchanged(nn.Module):
        def forward(self, x):
            return x

    class Mine(METHODS["focal"]):
        def build_extras(self):
            self.context_encoder.network.append(Unchanged())
            return ()

    def trained(kind):
        method, data = made(kind, monkeypatch)
        for step in range(3):
            method.update(data, step, 10)
        return method.state_dict()

    torch.testing.assert_close(trained(Mine), trained(METHODS["focal"]), rtol=0, atol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base, belief", [(Attention, WindowBelief), (METHODS["focal"], RunningMean)])
def test_a_part_may_have_the_name_of_a_declaration(base, belief, monkeypatch):
    class Mine(base):
        def build(self):
            super().build()
            self.pooling, self.task_weights = nn.Identity(), nn.Parameter(torch.zeros(2))

    for kind in (Mine, type("WithFunctions", (base,), dict.fromkeys(["pooling", "task_weights"], lambda self, x: x))):
        method = made(kind, monkeypatch)[0]
        assert method.pooling(3) == 3 and not method.names_of_task_weights()
        assert type(method.belief(1, Inference())) is belief


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", ["smoke", "cpu", "paper"])
@pytest.mark.parametrize("bound", ["tanh", "identity", "l2", "fsq"])
def test_a_plain_mean_needs_no_window(bound, preset):
    method = configure(preset=preset, model={"z_bound": bound, "z_size": 6}).make_method(random_store().problem(True))
    assert isinstance(method.belief(2, method.inference_type()), RunningMean)


def test_an_encoder_that_attends_across_tasks_is_refused(monkeypatch):
    class WrongAxis(Attention):
        def build_encoder(self):
            super().build_encoder()
            self.attention.self_attn.batch_first = False

    with pytest.raises(UsageError, match="depends on the others"):
        refuse_leaks(made(WrongAxis, monkeypatch)[0], Inference())


def test_an_ordered_encoder_trains_on_consecutive_steps(monkeypatch):
    method, data = made(Recurrent, monkeypatch, context_size=3)
    context = method.contexts(trains_encoder=True)(data, Batch(tasks=torch.zeros(20, dtype=torch.long)))
    assert torch.equal(context.next_observations[:, 0], context.observations[:, 1])
    assert method.belief(1, Inference()).sequential


def test_a_z_of_the_wrong_shape_is_refused(monkeypatch):
    method, data = made(type("Unpooled", (Attention,), {"encode": Attention.tokens}), monkeypatch)
    with pytest.raises(UsageError, match=r"Give \(task, z_size\)"):
        method.update(data, 0, 10)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) <= 40
