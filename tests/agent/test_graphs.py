"""The graph executor without a GPU, against a stand-in that replays recorded operations as CUDA does."""

import contextlib
import copy
import itertools
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from toys import random_store, told

from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Phase
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.cuda import WARM_UPS, EagerOnCuda, Graphs
from cdcwm_agent.runtime.rehearsal import Rehearsal
from cdcwm_agent.runtime.tracing import NotAGraphError
from cdcwm_agent.updates import Schedule, Update


class Tape(TorchDispatchMode):
    """Keeps every operation with the memory that it read and wrote. Replaying runs no line of the method."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        outputs = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, inputs, tree_map_only(torch.Tensor, torch.Tensor.detach, outputs)))
        return outputs

    @torch.no_grad()
    def replay(self):
        for func, (args, kwargs), outputs in self.operations:
            for kept, new in zip(tree_leaves(outputs), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


class TapedGraphs(Graphs):
    without_waiting = contextlib.nullcontext

    def capture(self, step):
        memories = [each for optimiser in self.method.optimisers() for each in optimiser.tensors()]
        state = [*self.method.state_dict().values(), *memories]
        before, stream = copy.deepcopy(state), torch.get_rng_state()
        with Tape() as tape:
            metrics = step()
        torch._foreach_copy_(state, before)  # a real capture runs nothing
        torch.set_rng_state(stream)
        return lambda: tape.replay() or metrics


def trained(executor, name, preset="smoke", steps=16, **model):
    data = random_store()
    data.fixed_shapes = True
    config = configure(method=name, preset=preset, model=model | {"arithmetic": "plain"})
    method = config.make_method(told(data.problem(True)))
    for optimiser in method.optimisers():
        optimiser.hold_rate_in_a_tensor()
    running = executor(method, data)
    return running, [running.step(phase, step) for phase in method.phases(steps) for step in range(phase.steps)]


@pytest.mark.parametrize("name", METHODS)
def test_replaying_trains_exactly_as_running_does(name):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        (graphs, replayed), (eager, run) = (trained(executor, name) for executor in (TapedGraphs, EagerOnCuda))
    assert graphs.replays
    torch.testing.assert_close(replayed, run, rtol=0, atol=0)
    torch.testing.assert_close(graphs.method.state_dict(), eager.method.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["cpu", "paper"])
@pytest.mark.parametrize("name", METHODS)
def test_the_larger_presets_rehearse(name, preset):
    rehearsal, _ = trained(Rehearsal, name, preset, steps=12, width_scale=0.05, tasks_per_batch=3)
    assert max(rehearsal.counts.values()) >= WARM_UPS


FAULTS = [
    "changing_constant",
    "changing_tensor",
    "branch",
    "replaced_state",
    "changing_shape",
    "rare_count",
    "rare_draw",
]


def faults(method):
    counter, method.running = itertools.count(), torch.zeros(3)

    def changing_constant(batch):
        method.running.add_(next(counter))

    def changing_tensor(batch):
        method.running.add_(torch.tensor(float(next(counter))))

    def branch(batch):
        method.running.neg_() if next(counter) % 2 else method.running.abs_()

    def replaced_state(batch):
        method.running = method.running + 1

    def changing_shape(batch):
        torch.ones(next(counter)).sum()

    def rare_count(batch):
        method.calls = getattr(method, "calls", 0) + 1
        method.running.add_(method.calls % 7 == 0)

    def rare_draw(batch):
        method.running.add_(random.random() > 2)

    found = locals()
    return {name: found[name] for name in FAULTS}


def run_with(fault, executor):
    data = random_store()
    method = configure(method="focal", preset="smoke").make_method(data.problem(True))
    phase, running = Phase("train", 9, Schedule.always(Update(faults(method)[fault]))), executor(method, data)
    for step in range(phase.steps):
        running.step(phase, step)
    return running


@pytest.mark.parametrize("fault", FAULTS)
def test_what_a_replay_would_get_wrong_runs_eagerly_and_says_why(fault, capsys):
    graphs, eager = run_with(fault, TapedGraphs), run_with(fault, EagerOnCuda)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"This method runs without CUDA graphs, since in {fault}, ") and not graphs.replays
    assert torch.equal(graphs.method.running, eager.method.running)
    with pytest.raises(NotAGraphError, match=f"in {fault}, .*(at one step|outside torch)"):
        run_with(fault, Rehearsal)


def test_a_tensor_that_is_kept_with_its_history_gets_a_verdict(monkeypatch):
    class Keeps(METHODS["focal"]):
        def encoder_loss(self, context, embeddings, tasks):
            self.latest = embeddings
            return super().encoder_loss(context, embeddings, tasks)

    class Reads(Keeps):
        def encoder_loss(self, context, embeddings, tasks):
            earlier = getattr(self, "latest", embeddings).detach()
            return super().encoder_loss(context, embeddings, tasks) + (embeddings * earlier).mean()

    monkeypatch.setitem(METHODS, "keeps", Keeps)
    monkeypatch.setitem(METHODS, "reads", Reads)
    assert trained(Rehearsal, "keeps")[0].counts
    with pytest.raises(NotAGraphError, match="at one step"):
        trained(Rehearsal, "reads")


@pytest.mark.parametrize(
    "factor, reason",
    [
        (lambda z: float(z.detach().sum()), "values on the host"),
        (lambda z: z[z > 0].sum(), "values on the host"),
        (lambda z: (z + torch.ones(z.shape)).sum(), "mixes devices"),
        (lambda z: torch.rand(()), "at one step|drawn on the host"),
    ],
)
def test_a_rehearsal_finds_what_only_a_gpu_would_show(factor, reason, monkeypatch):
    class Faulty(METHODS["focal"]):
        def encoder_loss(self, context, embeddings, tasks):
            return factor(embeddings) * embeddings.mean()

    monkeypatch.setitem(METHODS, "faulty", Faulty)
    with pytest.raises(NotAGraphError, match=reason):
        trained(Rehearsal, "faulty")
