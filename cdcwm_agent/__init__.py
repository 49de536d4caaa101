"""C-DCWM and its rivals: offline meta-reinforcement learning on any Minari namespace."""

from cdcwm_agent import _before_imports  # noqa: F401
from cdcwm_agent.data.columns import FarObservationWarning
from cdcwm_agent.deploy.agent import Agent, load, pretrained
from cdcwm_agent.errors import UsageError

__all__ = ["Agent", "FarObservationWarning", "UsageError", "load", "pretrained"]
