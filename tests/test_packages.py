"""The rules that keep the two packages apart."""

from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_building_needs_neither_torch_nor_meta_world(python, store):
    program = """
import sys
class Absent:
    def find_spec(name, path, target=None):
        if name in ("torch", "metaworld"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
from contextual_envs.__main__ import main
main("build cheetah-ls --episodes 2 --max-tasks 1 --namespace my/small --workers 1".split())
"""
    assert "4 of 4 datasets" in python("-c", program).stdout


def test_importing_is_silent_and_leaves_no_files(python, tmp_path):
    done = python("-c", "import contextual_envs, cdcwm_agent")
    assert done.stdout + done.stderr == "" and not list(tmp_path.iterdir())


def test_no_package_shadows_hugging_faces_datasets():
    assert not list((ROOT / "datasets").rglob("*.py"))
