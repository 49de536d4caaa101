"""The rules that keep the two packages apart."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def importers(package, imported):
    def imports_it(path):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        names = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        return any(name.split(".")[0] == imported for name in names)

    return [path.relative_to(ROOT).as_posix() for path in (ROOT / package).rglob("*.py") if imports_it(path)]


def test_the_environments_never_import_the_agent():
    assert importers("contextual_envs", "cdcwm_agent") == []


def test_the_agent_imports_the_environments_in_one_module():
    assert importers("cdcwm_agent", "contextual_envs") == ["cdcwm_agent/data/built_in.py"]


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
