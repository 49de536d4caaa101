"""A belief that a release saved still loads, and its agent carries on as it did then."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import cdcwm_agent

FIXTURES = Path(__file__).parents[1] / "formats/beliefs-v1"
FACTS = json.loads((FIXTURES / "facts.json").read_text())


@pytest.mark.parametrize("name", FACTS)
def test_a_released_belief_carries_on_as_recorded(name, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    facts = FACTS[name]
    agent = cdcwm_agent.load(FIXTURES / facts["run"], **facts["inference"])
    agent.load_belief(FIXTURES / f"{name}.safetensors")
    torch.manual_seed(0)
    for index, (step, action) in enumerate(zip(facts["steps"], facts["actions"], strict=True)):
        if index == 2:
            agent.start_episode()
        np.testing.assert_allclose(agent.act(step[0]), action, rtol=1e-4, atol=1e-5)
        agent.observe(*step)
    assert (agent.z is None) == (facts["z"] is None)
    if facts["z"] is not None:
        np.testing.assert_allclose(agent.z, facts["z"], atol=1e-3)
