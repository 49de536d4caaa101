"""Every public name that a released module defined still imports from there. scripts/public_names.py lists them."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize("listing", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.stem)
def test_every_name_imports_from_its_released_path(listing):
    modules = [line.split() for line in listing.read_text(encoding="utf-8").splitlines()]
    imported = {module: importlib.import_module(module) for module, *_ in modules}
    assert [
        f"{module}.{name}" for module, *names in modules for name in names if not hasattr(imported[module], name)
    ] == []
