"""Making a benchmark from logs: tables, arrays in the field's layouts, or the C-DCWM authors' released files."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from contextual_envs import registry
from contextual_envs.datasets import claims, storage
from contextual_envs.datasets.descriptions import task_identity
from contextual_envs.errors import UsageError, require
from contextual_envs.logs import array_files, authors, finding, matching
from contextual_envs.logs.authors import LEADING_OOD_TASKS
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options, flag
from contextual_envs.logs.roles import refuse_unknown_ignored
from contextual_envs.logs.rows import End, Rows
from contextual_envs.logs.spaces import Survey
from contextual_envs.logs.spool import Spool
from contextual_envs.logs.units import Unit, gathered, hold_out, named_ids, places
from contextual_envs.plumbing.files import sha256
from contextual_envs.simulation import Simulation
from contextual_envs.teachers.rollouts import Episode

__all__ = ["LEADING_OOD_TASKS", "Task", "import_benchmark"]

Task = tuple[str, int]
ONLY_FOR_TABLES = ("task", "time", "next_observations", "decimal", "encoding", "time_format")


def import_benchmark(
    folder: Path | str,
    namespace: str | None = None,
    family: str | None = None,
    horizon: int | None = None,
    overwrite: bool = False,
    report: Callable[[str], None] = print,
    **flags: Any,
) -> str:
    """Check every file, then write the benchmark and return its namespace. `flags` are the command's other ones."""
    logs, definition, notes = Path(folder), registry.family(family) if family else None, Notes()
    if not logs.exists():
        raise UsageError(f"{logs} does not exist. Give a log file, or the folder that holds the logs.")
    options = Options(horizon=definition.horizon if definition and horizon is None else horizon, **flags)
    from_authors = authors.are_in(logs)
    files = authors.log_files(logs, definition) if from_authors else finding.log_files(logs, options, notes)
    namespace = _checked_namespace(namespace, definition if from_authors else None)
    from_tables = finding.is_table(files[0].path)
    if not from_tables and (misplaced := [name for name in ONLY_FOR_TABLES if name in options.given()]):
        raise UsageError(f"{flag(misplaced[0])} is for CSV and Parquet, and {logs} holds arrays. Leave it out.")
    if len(files) > storage.MOST_TASKS and not (options.task or options.task_folders):
        raise UsageError(f"{logs} has {len(files):,} tasks, above {storage.MOST_TASKS:,}. Import fewer.")

    with contextlib.ExitStack() as stack:
        simulation = stack.enter_context(contextlib.closing(definition.simulation())) if definition else None
        # In the store, since the folder for temporary files may be in memory.
        spool = stack.enter_context(contextlib.closing(Spool(storage.root())))
        survey = Survey(options, (simulation.observation_size, simulation.action_size) if simulation else None, notes)
        units = gathered(files, lambda path: _read(path, simulation, options, notes), options, survey, spool, notes)
        refuse_unknown_ignored(logs, options, notes)
        if options.held_out:
            hold_out(units, options.held_out, logs, notes)
        if definition and simulation and not from_authors:
            _match_tasks(units, definition, simulation, spool, notes)
        spaces, tasks = survey.spaces(logs), places(units)
        is_named = from_tables and definition is None
        ids = named_ids(namespace, units) if is_named else [storage.dataset_id(namespace, *task) for task in tasks]
        recipe = _recipe(units, ids if is_named else None, definition, from_authors, options, notes)
        absent, numbers = set(storage.missing(ids)), sum(space.low.nbytes // 4 for space in spaces)
        to_write = [unit for name, unit in zip(ids, units, strict=True) if name in absent]
        sizes = [storage.estimated_bytes(unit.episodes, unit.steps, numbers) for unit in to_write]
        storage.refuse_without_room(namespace, sizes, "Import fewer episodes")
        with claims.claim(namespace, ids, recipe, definition.varies if definition else "both", overwrite):
            for name, unit, (split, task) in zip(ids, units, tasks, strict=True):
                if storage.missing([name]):
                    metadata, spec = _metadata(unit, logs, options), None
                    if definition is not None:
                        metadata |= task_identity(definition, split, task)
                        with definition.make(split=split, task=task) as env:
                            spec = env.spec
                    episodes = _episodes(unit, spool, spaces, survey.types["rewards"])
                    storage.write_dataset(storage.root(), name, episodes, spaces, spec, recipe, metadata)

    for name, unit in zip(ids, units, strict=True):
        source = unit.name if options.task or len(unit.files) > 1 else _relative(unit.files[0], logs)
        report(f"{source} is {name} (steps: {unit.steps:,}, episodes: {unit.episodes:,})")
    for line in notes.lines():
        report(line)
    if definition is None:
        report("No environment is recorded without --family.")
    return namespace


def _checked_namespace(namespace: str | None, authors_family: registry.Family | None) -> str:
    own = f"{storage.BUILT_IN_PREFIX}/{authors_family.name}/authors" if authors_family else None
    namespace = namespace or own
    if namespace is None or (storage.is_built_in(namespace) and namespace != own):
        raise UsageError(
            f"Give the benchmark a name outside {storage.BUILT_IN_PREFIX}/, such as --namespace my-lab/my-robot."
        )
    return storage.checked_namespace(namespace)


def _read(
    path: Path, simulation: Simulation | None, options: Options, notes: Notes
) -> Iterator[tuple[str | None, Rows]]:
    found: Iterator[tuple[str | None, Rows]]
    if finding.is_table(path):
        require("pyarrow", "arrow", "Reading CSV and Parquet")
        from contextual_envs.logs import table_files

        found = table_files.read(path, options, notes)
    elif path.suffix == ".pth" and simulation:
        found = iter([(None, array_files.read_authors(path, simulation.observation_size, simulation.action_size))])
    else:
        found = iter([(None, array_files.read(path, options, notes))])
    for unit, rows in found:
        if simulation and matching.never_terminates(simulation) and (ends := rows.has(End.TERMINAL | End.DONE)).any():
            notes.say(
                path, "Terminal flags are read as timeouts, since the family never terminates ({} in all).", ends.sum()
            )
            notes.is_reread = True
            rows = rows.cleared(End.TERMINAL | End.DONE).marked(ends, End.TIMEOUT)
        yield unit, rows


def _match_tasks(
    units: list[Unit], family: registry.Family, simulation: Simulation, spool: Spool, notes: Notes
) -> None:
    for split, count in Counter(unit.split for unit in units).items():
        if count != len(family.tasks(split)):
            raise UsageError(
                f"{split} has {count} files or units, but {family.name} has {len(family.tasks(split))} tasks there. "
                "Give one for each task."
            )
    for unit, task in zip(units, places(units), strict=True):
        for ticket, path in unit.tickets.items():
            source = f"{path}" + (f", unit {unit.name!r}," if unit.name not in str(path) else "")
            matching.check(family, simulation, task, spool.get(ticket), source, notes)


def _recipe(
    units: Sequence[Unit],
    ids: Sequence[str] | None,
    family: registry.Family | None,
    from_authors: bool,
    options: Options,
    notes: Notes,
) -> dict[str, Any]:
    """That of version 0.1.0 wherever the data is the same, so that an import which it began can be finished."""
    digests = {path: _digest(path) for path in dict.fromkeys(path for unit in units for path in unit.files)}
    first: dict[str, Path] = {}
    for path, digest in digests.items():
        if first.setdefault(digest, path) != path:
            notes.say(path, "It is an exact copy of another log, so the same steps are stored twice.")
    keys = ids or [f"{split}/{task}" for split, task in places(units)]
    contents = {key: " ".join(digests[path] for path in unit.files) for key, unit in zip(keys, units, strict=True)}
    recipe = {
        "source": "import",
        "tier": "authors" if from_authors else "imported",
        "family": family and family.address,
        "horizon": options.horizon,
        "files_hash": storage.recipe_hash(contents),
    }
    flags = replace(options, horizon=None).given()
    return recipe | ({"reading": 2, "flags": flags} if flags or notes.is_reread else {})


def _digest(path: Path) -> str:
    if path.is_dir():
        return storage.recipe_hash({file.name: _digest(file) for file in path.glob("[!.]*.npy")})
    return sha256(path)


def _relative(path: Path, logs: Path) -> str:
    return path.name if path == logs else path.relative_to(logs).as_posix()


def _metadata(unit: Unit, logs: Path, options: Options) -> dict[str, Any]:
    names = {"observation_names": list(options.observations), "action_names": options.action_names}
    metadata = {"split": unit.split, "unit": unit.name, "source_file": _relative(unit.files[0], logs)}
    others = {"source_files": [_relative(path, logs) for path in unit.files]} if len(unit.files) > 1 else {}
    return metadata | others | {key: given for key, given in names.items() if given}


def _episodes(unit: Unit, spool: Spool, spaces: tuple[Box, Box], reward_type: type) -> Iterator[Episode]:
    seen, done = spaces
    for steps in map(spool.get, unit.tickets):
        yield from steps._replace(
            observations=steps.observations.astype(seen.dtype),
            finals=steps.finals.astype(seen.dtype),
            actions=np.clip(steps.actions.astype(done.dtype), done.low, done.high),
            rewards=steps.rewards.astype(reward_type),
        ).episodes()
