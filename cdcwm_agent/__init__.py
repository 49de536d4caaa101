"""C-DCWM and its rivals: offline meta-reinforcement learning on any Minari namespace."""

from contextual_envs.errors import require

require("torch", "agent", "cdcwm_agent")

from cdcwm_agent.data.columns import FarObservationWarning
from cdcwm_agent.deploy.agent import Agent, load, pretrained
from cdcwm_agent.errors import UsageError

__all__ = ["Agent", "FarObservationWarning", "UsageError", "load", "pretrained"]
