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

# These come after the papers' families in every list.
from contextual_envs.families import harder_points, holding, miswired  # noqa: F401  # isort: skip

# Last, because it imports the robots, whose order here is the order of the families.
from contextual_envs.families import batches  # noqa: F401  # isort: skip

__all__ = ["ant", "cheetah", "finger", "half_cheetah", "hopper", "meta_world", "point_robot", "walker", "walker2d"]
