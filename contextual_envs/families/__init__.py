"""The built-in families. Each module registers its own."""

from contextual_envs.families import (
    ant,
    cheetah,
    finger,
    half_cheetah,
    hopper,
    meta_world,
    point_robot,
    walker,
    walker2d,
)

__all__ = ["ant", "cheetah", "finger", "half_cheetah", "hopper", "meta_world", "point_robot", "walker", "walker2d"]
