"""Offline policy learners, interchangeable through `--learner`."""

from cdcwm_agent.policies.base import Learner
from cdcwm_agent.policies.iql import IQL

LEARNERS: dict[str, type[Learner]] = {"iql": IQL}
