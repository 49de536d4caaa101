"""The rules that keep the two packages apart."""

from pathlib import Path

import pytest

import contextual_envs
from contextual_envs import ids

ROOT = Path(__file__).parents[1]


def test_building_needs_neither_torch_nor_meta_world_nor_dm_control(python, store):
    program = """
import sys
class Absent:
    def find_spec(name, path, target=None):
        if name in ("torch", "metaworld", "dm_control"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
from contextual_envs.__main__ import main
main("build cheetah-ls --episodes 2 --max-tasks 1 --namespace my/small --workers 1".split())
"""
    assert "4 of 4 datasets" in python("-c", program).stdout


def test_the_package_its_ids_and_its_plumbing_need_no_mujoco(python):
    program = """
import importlib, pkgutil, sys
sys.modules["mujoco"] = None
import gymnasium, contextual_envs.plumbing
for module in pkgutil.iter_modules(contextual_envs.plumbing.__path__):
    importlib.import_module(f"contextual_envs.plumbing.{module.name}")
print(gymnasium.spec("ContextualCheetahLS-v0").max_episode_steps)
"""
    assert python("-c", program).stdout == "500\n"


def test_every_exported_name_resolves():
    assert set(contextual_envs.__all__) <= set(dir(contextual_envs))
    for name in contextual_envs.__all__:
        getattr(contextual_envs, name)
    with pytest.raises(AttributeError):
        contextual_envs.familly  # noqa: B018


def test_the_teacher_the_datasets_and_the_wrappers_need_only_the_packages_import(python):
    program = """
import contextual_envs
print(*contextual_envs.teacher("point-robot").act([0, 0], {"goal_x": 1, "goal_y": -1}) > 0)
print(contextual_envs.datasets.load.__name__, contextual_envs.wrappers.Trials.__name__)
"""
    assert python("-c", program).stdout.split() == ["True", "False", "load", "Trials"]


def test_the_listed_ids_are_those_of_the_families():
    found = {}
    for family in map(contextual_envs.family, contextual_envs.family_names()):
        if family.built_in:
            found.setdefault(family.env_id, (family.name, family.horizon))
    assert found == ids.BUILT_IN


@pytest.mark.parametrize("first", ["families.miswired", "env"])
def test_the_families_keep_their_order_whatever_is_imported_first(python, first):
    program = f"import contextual_envs.{first}; from contextual_envs import *; print(*family_names()[:3])"
    assert python("-c", program).stdout == "ant-dir ant-dir-uniform cheetah-ls\n"


def test_importing_is_silent_and_leaves_no_files(python, tmp_path):
    done = python("-c", "import contextual_envs, cdcwm_agent")
    assert done.stdout + done.stderr == "" and not list(tmp_path.iterdir())


def test_no_package_shadows_hugging_faces_datasets():
    assert not list((ROOT / "datasets").rglob("*.py"))
