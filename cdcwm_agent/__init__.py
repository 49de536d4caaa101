"""C-DCWM and its rivals: offline meta-reinforcement learning on any Minari namespace."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError("cdcwm_agent needs torch. In a clone of contextual-envs, run: pip install '.[agent]'")

from cdcwm_agent.agent import Agent, load
from cdcwm_agent.errors import UsageError

__all__ = ["Agent", "UsageError", "load"]
