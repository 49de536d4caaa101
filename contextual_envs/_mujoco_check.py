"""Imported before MuJoCo, whose own import fails without a remedy where pip has mixed two of its versions."""

from contextual_envs.extras import mixed_mujoco
from contextual_envs.plumbing.errors import ContextualError

if _problem := mixed_mujoco():
    raise ContextualError(_problem)
