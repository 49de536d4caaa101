"""Quicker forms of the costliest operations, on a CPU. Each computes what its plain form does, up to rounding.

A *kernel* is a loop that Numba compiles, without a C compiler. Its arrays are contiguous float32.
"""

from typing import TypeVar

from torch import nn

from cdcwm_agent.methods.shipped.cdcwm.latents import Categorical, LatentSpace
from cdcwm_agent.networks.fsq import FSQ
from cdcwm_agent.networks.mlp import Dense, NormalisedMLP
from cdcwm_agent.policies.iql import IQL
from cdcwm_agent.runtime.cpu.codes import FusedCategorical, FusedFSQ
from cdcwm_agent.runtime.cpu.iql import FusedIQL
from cdcwm_agent.runtime.cpu.networks import FusedNetwork, MixedLinear, is_as_built
from contextual_envs.plumbing import room

Network = TypeVar("Network", bound=nn.Module)


def accelerated(network: Network) -> Network:
    """Gives the parts that were built as `fast` their quicker forms, in place. Weights keep their names."""
    room.keep_freed_memory()
    for module in network.modules():
        if type(module) is Dense:
            module.__class__ = MixedLinear
        elif type(module) is NormalisedMLP and is_as_built(module):
            module.__class__ = FusedNetwork
        elif type(module) is IQL and module.spread is not None and not module.action_head.levels:
            module.__class__ = FusedIQL
        elif isinstance(module, LatentSpace) and module.fast:
            if type(module.bound) is FSQ:
                module.bound.__class__ = FusedFSQ
            if type(module) is Categorical:
                module.__class__ = FusedCategorical
    return network
