"""What to tell the owner of a bad or missing dataset. Only what `build` can make again may be deleted.

`orders` is imported late because it brings MuJoCo. Without that, nothing can be built, and the advice says so.
"""

import contextlib
from pathlib import PurePosixPath

from contextual_envs.datasets import storage
from contextual_envs.plumbing.errors import ContextualError, UsageError, did_you_mean


def remedy(dataset_id: str) -> str:
    """Whole sentences, to follow the one that names the fault."""
    folder, command = storage.root() / dataset_id, build_command(dataset_id)
    if storage.missing([dataset_id]):
        again = "Repeat the command that made or downloaded the benchmark, or restore it from a copy."
        return f"To finish the benchmark, run: {command}" if command else again
    if command:
        return f"Unless you edited it, delete {folder} and run: {command}"
    return f"Keep it, since it cannot be rebuilt here: repair {folder}, or move it aside and restore a copy."


def build_command(dataset_id: str) -> str | None:
    """None unless the benchmark lists the dataset, and today's teacher, tasks and MuJoCo give its recipe."""
    namespace = PurePosixPath(dataset_id).parent.parent.as_posix()
    try:
        from contextual_envs.datasets.orders import Order

        declared = storage.namespace_metadata(namespace)
        order = Order.of_recipe(declared["recipe"])
        if dataset_id not in declared["tasks"] or storage.recipe_hash(order.recipe()) != declared["recipe_hash"]:
            return None
        own = storage.dataset_metadata(dataset_id)
        # Unreadable metadata leaves the benchmark's word.
        if own is not None and not (storage.belongs(own, dataset_id, declared) and storage.is_sealed(own)):
            return None
        if storage.made_with(own or declared) != storage.installed_mujoco():
            return None
    except (ContextualError, ImportError, OSError, LookupError, TypeError, AttributeError):  # not a recipe of `build`
        return None
    return order.command(namespace)


def no_datasets(namespace: str) -> UsageError:
    root = storage.root()
    message = f"There are no datasets in {root / namespace}."
    with contextlib.suppress(ImportError):
        from contextual_envs.datasets.orders import Order

        if (order := Order.of_name(namespace)) and storage.is_built_in(namespace):
            return UsageError(f"{message} Build them: {order.command(namespace)}")
    return UsageError(f"{message}{did_you_mean(namespace, storage.benchmarks())} Build them, or check the name.")
