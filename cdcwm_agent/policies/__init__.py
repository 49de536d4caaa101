"""Offline policy learners, interchangeable through `--learner`."""

from cdcwm_agent.policies import brac, cql, iql, sac, td3bc
from cdcwm_agent.policies.base import Learner
from cdcwm_agent.registry import Registry, complete_subclass

_OURS: dict[str, type[Learner]] = {
    "iql": iql.IQL,
    "cql": cql.CQL,
    "td3bc": td3bc.TD3BC,
    "brac": brac.BRAC,
    "sac": sac.SAC,
}
LEARNERS = Registry("learner", complete_subclass(Learner), _OURS)  # type: ignore[type-abstract]
