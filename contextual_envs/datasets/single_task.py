"""One task's dataset, by its id."""

import json
import re

import minari

from contextual_envs import registry
from contextual_envs.datasets import builder, claims, reader, remedies, storage, tiers
from contextual_envs.datasets.orders import Order
from contextual_envs.plumbing.errors import UsageError, did_you_mean, not_one_of

EXAMPLE = "contextual/point-robot/expert/train/task00"


def load_dataset(id: str) -> minari.MinariDataset:
    """Minari's dataset of that id. If it is missing from a built-in benchmark, that one task is built first.

    An id without its -vN means the newest version.
    """
    if not isinstance(id, str) or not re.fullmatch(r"[\w-]+(/[\w-]+)*", id):
        raise UsageError(f"{id!r} is not a dataset's id. Give one such as {EXAMPLE}.")
    stem, version = _parts(id)
    if version is not None and storage.has_dataset(id):
        return reader.open_dataset(id)
    namespace = stem.rsplit("/", 2)[0]
    order = Order.of_name(namespace) if storage.is_built_in(namespace) else None
    if version is None:
        stored = (_parts(path.parents[0].name) for path in storage.root().glob(f"{stem}-v*/data/"))
        versions = [number for name, number in stored if number is not None and name == stem.rpartition("/")[2]]
        version = max([*versions, order.version if order else 0])
    if not storage.has_dataset(name := f"{stem}-v{version}"):
        if order is None:
            raise _unknown(id, namespace)
        _build(order, name)
    return reader.open_dataset(name)


def _parts(name: str) -> tuple[str, int | None]:
    """An id without its version, and that version."""
    found = re.fullmatch(r"(.+)-v([0-9]+)", name)
    return (found[1], int(found[2])) if found else (name, None)


def _build(order: Order, name: str) -> None:
    """The namespace lists all of its tasks, so that no reader takes this part for the whole."""
    namespace, family = order.default_namespace, order.family
    tasks = {storage.dataset_id(namespace, split, task, order.version): (split, task) for split, task in order.tasks()}
    if name not in tasks:
        raise _not_built(order, name)
    recipe = order.recipe()
    with claims.claim(namespace, list(tasks), recipe, family.varies, family=family):
        if not storage.has_dataset(name):  # another process may have been first
            builder.build_task(order, json.dumps(recipe), storage.root(), name, *tasks[name])


def _not_built(order: Order, name: str) -> UsageError:
    stem, version = _parts(name)
    if version != order.version:
        return UsageError(
            f"{name} is not in {storage.root()}, and this release builds only -v{order.version} of it. "
            f"Give {stem} for the newest."
        )
    spans = (f"{split}/task00 to task{order.tasks_in(split) - 1:02}" for split in order.family.splits)
    return UsageError(f"There is no task {stem}. {order.default_namespace} has {', '.join(spans)}.")


def _unknown(id: str, namespace: str) -> UsageError:
    listed = storage.namespace_metadata(namespace).get("tasks", []) if (storage.root() / namespace).is_dir() else []
    if absent := [name for name in listed if id in (name, _parts(name)[0])]:
        return UsageError(f"{id} is missing. {remedies.remedy(absent[0])}")
    if storage.is_built_in(id) and id.count("/") == EXAMPLE.count("/") and not listed:
        _, family, tier = namespace.split("/")
        if family not in registry.family_names():
            return not_one_of("family", family, registry.family_names())
        return UsageError(
            f"{id} is not in {storage.root()}, and {tier!r} is no tier that `build` makes."
            f"{did_you_mean(tier, tiers.TIERS)} Choose from: {', '.join(tiers.TIERS)}; or run `collect` or `import`."
        )
    return UsageError(
        f"{id} is not in {storage.root()}.{did_you_mean(id, storage.present(namespace))} "
        f"Only a task of a built-in benchmark, such as {EXAMPLE}, is built on demand."
    )
