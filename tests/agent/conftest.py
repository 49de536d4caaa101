import pytest

from cdcwm_agent.training import logging


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing the learning curve takes longer than the rest of a smoke run."""
    monkeypatch.setattr(logging.MetricsLog, "draw", lambda self, title: None)
