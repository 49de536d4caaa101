"""Edits of a compiled MuJoCo model: which of them give the model that compiling would, and how to complete those.

The compiler derives bounding volumes and shortcuts from some fields, and `mj_setConst` refreshes only part of that.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np

from contextual_envs.errors import UsageError

# A field of MjModel: the struct that holds it ("" for the model itself), and its name.
Field = tuple[str, str]

# Fields that a step reads afresh, or whose consequences `mj_setConst` computes.
_FREE = re.compile(
    r"""(body|dof|jnt|geom|site|pair|eq|tendon|actuator|sensor)_(
        mass|subtreemass|inertia|armature|damping(poly)?|stiffness(poly)?|friction|frictionloss|lengthspring
        |sol\w+|condim|priority|\w*limited|gear|gainprm|biasprm|dynprm|cranklength|lengthrange|active0|data
        |noise|cutoff|rgba|matid|group|width|user)
    |(jnt|tendon|pair)_margin|pair_(gap|dim)|site_(pos|quat|size)|qpos0|qpos_spring|(hfield|numeric|tex)_data
    |(cam|light|mat|key)_\w+""",
    re.VERBOSE,
)
_VIEWING_STATISTICS = ("extent", "center", "meansize")


def fields(model: mujoco.MjModel) -> Iterator[tuple[Field, Any]]:
    for owner, struct in (("", model), ("opt", model.opt), ("stat", model.stat)):
        for name in dir(struct):
            if not name.startswith("_") and isinstance(value := getattr(struct, name), np.ndarray | int | float):
                yield (owner, name), value


def read(model: mujoco.MjModel, field: Field) -> Any:
    owner, name = field
    return getattr(getattr(model, owner) if owner else model, name)


def write(model: mujoco.MjModel, field: Field, value: Any) -> None:
    owner, name = field
    setattr(getattr(model, owner) if owner else model, name, value)


def refresh_constants(model: mujoco.MjModel) -> None:
    """Recompute what MuJoCo derives from masses and poses."""
    viewing = {name: np.copy(getattr(model.stat, name)) for name in _VIEWING_STATISTICS}  # often set in the file
    mujoco.mj_setConst(model, mujoco.MjData(model))
    for name, value in viewing.items():
        setattr(model.stat, name, value)
    # MuJoCo 4 leaves these two as compiled. The solver's tolerance is relative to the first.
    for name, values in (("meaninertia", model.dof_M0), ("meanmass", model.body_mass[1:])):
        if len(values) and not np.isclose(getattr(model.stat, name), values.mean(), rtol=1e-9, atol=0):
            setattr(model.stat, name, values.mean())


def apply(model: mujoco.MjModel, edit: Callable[[mujoco.MjModel], None], author: str) -> None:
    """Run `edit`, and bring the rest of the model in line. `author` names it if it is refused."""
    before = model.__copy__()
    edit(model)
    wanted = {field: np.copy(value) for field, value in fields(model) if not np.array_equal(value, read(before, field))}
    if not wanted:
        return
    refused = [name for owner, name in wanted if not owner and not _is_sound(name, before, model)]
    if not refused:
        refresh_constants(model)
        overwritten = (field for field in wanted if not np.allclose(read(model, field), wanted[field], 1e-6, 0))
        refused = [name for _, name in overwritten]
    if refused:
        raise UsageError(
            f"{author} changes {', '.join(refused)}, which MuJoCo would ignore or apply only in part on a compiled "
            "model. Make that change in `edit_spec`, which runs before compilation."
        )
    for kind in ("geom", "site"):
        # The flag lets MuJoCo copy the body's frame without reading the part's own.
        moved = _changed_rows(f"{kind}_pos", before, model) | _changed_rows(f"{kind}_quat", before, model)
        getattr(model, f"{kind}_sameframe")[moved] = 0


def _is_sound(name: str, before: mujoco.MjModel, model: mujoco.MjModel) -> bool:
    if _FREE.fullmatch(name):
        return True
    if not isinstance(getattr(model, name), np.ndarray):
        return False
    rows = _changed_rows(name, before, model)
    if name in ("geom_pos", "geom_quat", "geom_size"):
        return not _colliding_geoms(before)[rows].any()
    if name in ("geom_contype", "geom_conaffinity"):  # a body's collision tree has only the geoms that could collide
        return not (getattr(model, name) & ~getattr(before, name)).any()
    if name in ("body_pos", "body_quat"):  # a free body starts at its qpos0
        return not rows[model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]].any()
    if name in ("jnt_pos", "jnt_axis"):  # the compiler normalises axes, and takes a simple body's joints as centred
        is_unit = np.allclose(np.linalg.norm(model.jnt_axis, axis=1), 1, rtol=0, atol=1e-9)
        return is_unit and not model.body_simple[model.jnt_bodyid[rows]].any()
    if name == "body_gravcomp":  # a model that was compiled with none skips it
        return bool(before.body_gravcomp.any())
    if name.endswith("range") and hasattr(model, limited := name.removesuffix("range") + "limited"):
        return bool(getattr(model, limited)[rows].all())  # the compiler turns a limit on when it is given a range
    return False


def _changed_rows(name: str, before: mujoco.MjModel, model: mujoco.MjModel) -> np.ndarray:
    differs = getattr(model, name) != getattr(before, name)
    return differs.any(axis=tuple(range(1, differs.ndim)))


def _colliding_geoms(model: mujoco.MjModel) -> np.ndarray:
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    colliding[model.pair_geom1] = colliding[model.pair_geom2] = True
    return colliding
