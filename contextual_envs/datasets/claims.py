"""Taking a namespace for writing, without mixing recipes or losing what is in it."""

import contextlib
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from contextual_envs.datasets import reader, storage, writer
from contextual_envs.datasets.remedies import build_command
from contextual_envs.datasets.replays import replay
from contextual_envs.differences import differences
from contextual_envs.plumbing import files
from contextual_envs.plumbing.errors import UsageError
from contextual_envs.task_family import Family

REPLACED = ".replaced"  # in the store; holds what was overwritten and cannot be rebuilt
# What two versions of one benchmark's data have in common.
LASTING = ("source", "family", "tier", "max_tasks", "train_tasks", "privileged_labels")
RECORDED = ("tasks", "definition", "recipe", "recipe_hash", "versions")  # of each version
REPLAYED_TASKS, REPLAYED_EPISODES = 4, 2  # the first and last episodes, which are often the worst and the best


def definition_of(family: Family) -> dict[str, Any]:
    """What a recipe may leave out. It stands beside the recipe, so that the hashes of existing benchmarks stay."""
    tasks = {split: family.tasks(split) for split in family.splits}
    return {"env_id": family.env_id, "horizon": family.horizon, "tasks_hash": storage.recipe_hash(tasks)}


def _redefinition(existing: dict[str, Any], family: Family | None) -> str:
    """How the family has changed since the benchmark was begun, in words. Version 0.1.0 recorded no definition."""
    if family is None or "recipe_hash" not in existing:
        return ""
    changed = differences(existing["definition"], definition_of(family)) if "definition" in existing else ""
    is_its_own = existing.get("recipe", {}).get("family") == family.address
    return changed or (_other_behaviour(existing["tasks"]) if is_its_own and "tasks" in existing else "")


def _other_behaviour(names: Sequence[str]) -> str:
    """What a replay shows of an edit to the reward or the physics, which no recipe holds."""
    names = [name for name in names if storage.is_simulated(storage.dataset_metadata(name) or {})]
    for name in names[:: max(-(-len(names) // REPLAYED_TASKS), 1)]:
        with contextlib.suppress(UsageError), reader.blaming(name):  # damage says nothing about the family
            dataset = reader.open_dataset(name)
            is_contradicted = replay(dataset, REPLAYED_EPISODES).contradiction
            if is_contradicted and dataset.storage.metadata["sha256"] == storage.checksum(dataset.storage.data_path):
                return f"the family's reward or physics has changed, so {name} no longer replays"
    return ""


def is_made(namespace: str, recipe: dict[str, Any], family: Family, overwrite: bool) -> bool:
    """A whole benchmark stays valid under any MuJoCo. Asking writes nothing, so a store may be read-only."""
    existing = storage.namespace_metadata(namespace)
    if existing.get("recipe_hash") != storage.recipe_hash(recipe) or not storage.is_whole(existing):
        return False
    return not ((overwrite and _other_mujocos(existing, existing["tasks"])) or _redefinition(existing, family))


def _other_mujocos(existing: dict[str, Any], made: Sequence[str]) -> list[str]:
    """The versions, besides the installed one, that the benchmark or any of its datasets was made with."""
    records = [existing, *map(storage.dataset_metadata, made)]
    versions = {storage.made_with(record) for record in records if record} - {storage.installed_mujoco()}
    return sorted(filter(None, versions))


def _standing(namespace: str, recipe: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The namespace's metadata and datasets, with the versions of its data before the recipe's set apart."""
    existing, version = storage.namespace_metadata(namespace), storage.data_version({"recipe": recipe})
    earlier, before = storage.history(existing, version), existing.get("recipe", {})
    if storage.data_version(existing) < version:
        if all(before.get(key) == recipe.get(key) for key in LASTING):
            existing = {key: value for key, value in existing.items() if key not in RECORDED}
        else:
            earlier.pop()  # another recipe's
    existing.pop(storage.EARLIER, None)
    existing |= {storage.EARLIER: earlier} if earlier else {}
    superseded = storage.superseded(existing)
    return existing, [name for name in storage.present(namespace) if name not in superseded]


@contextlib.contextmanager
def claim(
    namespace: str,
    dataset_ids: Sequence[str],
    recipe: dict[str, Any],
    varies: str,
    overwrite: bool = False,
    family: Family | None = None,
) -> Iterator[None]:
    """Hold a namespace for writing. Datasets already made by this recipe, family and MuJoCo are kept.

    The expected ids are recorded first, so that readers can tell a half-made benchmark from a whole one.
    """
    folder = storage.root() / storage.checked_namespace(namespace)
    with storage.exclusively(namespace):
        existing, made = _standing(namespace, recipe)
        redefinition = _redefinition(existing, family)
        is_new = existing.get("recipe_hash") != storage.recipe_hash(recipe) or bool(redefinition)
        others = _other_mujocos(existing, made) if overwrite or storage.missing(dataset_ids) else []
        _refuse_others_data(namespace, existing, made, to_replace=is_new or bool(others))
        if (is_new or others) and (made or any(folder.glob(f"{storage.CHECKPOINTS}/*"))):
            if not overwrite:
                raise _conflict(namespace, existing, recipe, [] if is_new else others, redefinition)
            spare = [] if redefinition else list(filter(_is_spare, made))
            _clear(namespace, made, [] if _other_behaviour(spare) else spare)
        for leftover in folder.glob("*/.*.partial/"):
            shutil.rmtree(leftover, ignore_errors=True)

        if is_new or others or "tasks" not in existing:
            metadata = existing | {"tasks": list(dataset_ids), "varies": varies} | writer.provenance(recipe)
            metadata.pop("definition", None)
            metadata |= {"definition": definition_of(family)} if family else {}
            files.write_together({folder / storage.NAMESPACE_FILE: json.dumps(metadata, indent=1).encode()})
        for parent in storage.parents(dataset_ids):
            if not (file := storage.root() / parent / storage.NAMESPACE_FILE).exists():
                files.write_whole(file, b"{}")
        yield


def _refuse_others_data(namespace: str, existing: dict[str, Any], made: list[str], to_replace: bool) -> None:
    """Not even --overwrite touches a dataset that the namespace's own recipe did not make."""
    listed = set(existing.get("tasks", ()))
    if listed and "recipe_hash" not in existing:
        foreign = made or sorted(listed)
    else:
        foreign = [name for name in made if name not in listed]
    if to_replace and not foreign:
        records = {name: storage.dataset_metadata(name) for name in made}
        foreign = [name for name, own in records.items() if own and not storage.belongs(own, name, existing)]
    if foreign:
        raise UsageError(f"{namespace} already holds other datasets, such as {foreign[0]}. Give another namespace.")


def _conflict(
    namespace: str, existing: dict[str, Any], recipe: dict[str, Any], mujocos: list[str], redefinition: str
) -> UsageError:
    way_out = f"replace it with `{'import' if recipe['source'] == 'import' else 'build'} --overwrite`"
    if recipe["source"] == "collect":  # which has no such flag
        way_out = f"move {storage.root() / namespace} out of the store"
    before = {key: value for key, value in existing.get("recipe", {}).items() if key != "mujoco"}
    cause = f"was made by another recipe ({differences(before, recipe) or redefinition}). Give"
    if mujocos:
        cause = f"was begun with mujoco {' and '.join(mujocos)}, and this is {storage.installed_mujoco()}, whose "
        cause += f"trajectories differ. Finish it with mujoco=={mujocos[0]} if that made all of it, give"
    return UsageError(f"{namespace} {cause} another --namespace, or {way_out}.")


def _clear(namespace: str, made: list[str], spare: list[str]) -> None:
    """Remove the `spare` datasets, which `build` could make again, and move everything else aside."""
    root = storage.root()
    kept = sorted({*made} - {*spare})
    if any((root / namespace).glob(f"{storage.CHECKPOINTS}/*")):
        kept.append(f"{namespace}/{storage.CHECKPOINTS}")
    if kept:
        (root / REPLACED).mkdir(exist_ok=True)
        shelf = Path(tempfile.mkdtemp(prefix=f"{namespace.replace('/', '-')}-", dir=root / REPLACED))
        print(f"What {namespace} held cannot be rebuilt here, so it moves to the store {shelf}", file=sys.stderr)
        (shelf / namespace).mkdir(parents=True)
        shutil.copy(root / namespace / storage.NAMESPACE_FILE, shelf / namespace)
        for name in kept:
            (shelf / name).parent.mkdir(parents=True, exist_ok=True)
            if (root / name).is_symlink():  # a relative link would not survive the move
                (shelf / name).symlink_to((root / name).resolve())
                (root / name).unlink()
            else:
                shutil.move(root / name, shelf / name)
    for name in spare:
        (root / name).rename(files.draft_of(root / name))


def _is_spare(name: str) -> bool:
    """Rebuildable, as `build` wrote it, and with nothing of the user's beside it."""
    folder, own = storage.root() / name, storage.dataset_metadata(name) or {}
    contents = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    return (
        not folder.is_symlink()
        and contents == {"data", f"data/{storage.DATA_FILE}", f"data/{storage.METADATA_FILE}"}
        and build_command(name) is not None
        and own.get("sha256") == storage.checksum(folder / "data")
    )
