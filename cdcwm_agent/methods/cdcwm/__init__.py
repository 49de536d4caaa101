"""C-DCWM, with its world model and the two ways to use that at test time."""

from cdcwm_agent.methods.cdcwm.method import CDCWM, CDCWMSettings

__all__ = ["CDCWM", "CDCWMSettings"]
