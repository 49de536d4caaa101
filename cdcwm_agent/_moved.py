"""Modules that a release had elsewhere still import from there."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "methods.model_fit": "methods.cdcwm.model_fit",
    "networks.ensembles": "methods.gentle.ensembles",
    "networks.fast": "backends.cpu",
    "networks.kernels": "backends.kernels",
    "networks.rssm": "methods.dreamer.rssm",
    "networks.world_model": "methods.cdcwm.world_model",
    "policies.mppi": "methods.cdcwm.mppi",
    "training.config": "runs.config",
    "training.labels": "runs.labels",
    "training.run_folder": "runs.folder",
}


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and module in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        new_name = MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = importlib.import_module(f"{__package__}.{new_name}")


sys.meta_path.append(_Forwarder())
