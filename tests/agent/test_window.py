"""With a window, a belief is the one that has seen only the latest transitions."""

import numpy as np
import pytest
import torch
from toys import ACTION, OBSERVATION, small_method

from cdcwm_agent import UsageError
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.beliefs.window import SlidingSum
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.methods.whole_context import WholeContext

AVERAGING = ("cdcwm", "focal", "csro", "dora", "unicorn-ss", "unicorn-sup", "gentle", "corro", "pearl")
STEPS, COPIES, WINDOW = 12, 3, 4


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in AVERAGING), ("cdcwm", {"model_fit": True}), ("cdcwm", {"planner": "mppi"})],
)
@torch.no_grad()
def test_a_window_forgets_all_but_each_copys_latest_transitions(name, options):
    method = small_method(name)[0].eval()
    if name == "cdcwm":
        method.keys.keys.normal_(std=10)
    shapes = (OBSERVATION,), (ACTION,), (), (OBSERVATION,)
    experience = [Transitions(*(torch.randn(COPIES, *shape) for shape in shapes)) for _ in range(STEPS)]
    taken = torch.rand(STEPS, COPIES) < torch.tensor([1.0, 0.7, 0.0])
    latest = taken & (taken.flip(0).cumsum(0).flip(0) <= WINDOW)

    def z(masks, window):
        belief = method.belief(COPIES, method.inference_with({"window": window} | options))
        for step, which in zip(experience, masks, strict=True):
            belief.observe(step, which)
        belief.freeze()
        belief.observe(experience[0], taken[0])
        return belief.z

    torch.testing.assert_close(z(taken, WINDOW), z(latest, 0), atol=1e-5, rtol=1e-4)
    assert not torch.allclose(z(taken, WINDOW), z(taken, 0), atol=1e-5, rtol=1e-4)


def test_a_huge_value_leaves_no_trace():
    sums = SlidingSum(2)
    found = [sums.add(torch.tensor([value]), torch.tensor([True])).item() for value in (1e20, 1.0, 2.0, 4.0)]
    np.testing.assert_array_equal(found[2:], [3, 6])


def test_a_window_is_refused_where_it_would_do_nothing():
    class OwnBelief(METHODS["focal"]):
        def belief(self, copies, inference):
            return RunningMean(self, copies)

    class OwnLoss(METHODS["focal"]):
        pass

    for kind in (*(METHODS[name] for name in METHODS if name not in AVERAGING), WholeContext, OwnBelief):
        with pytest.raises(UsageError, match=f"window has no effect on {kind.__name__}"):
            kind.inference_with({"window": 8})
    assert OwnLoss.inference_with({"window": 8}).window == 8
    with pytest.raises(UsageError, match="Unknown inference setting 'model_fit'"):
        OwnLoss.inference_with({"window": 8, "model_fit": True})
