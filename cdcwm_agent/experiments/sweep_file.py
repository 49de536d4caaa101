"""Reading a sweep file. Everything in it is checked here, before any work starts."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import checked_namespace
from cdcwm_agent.errors import UsageError, not_one_of
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.experiments.local import LocalSettings
from cdcwm_agent.experiments.slurm_settings import SlurmSettings
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.config import GROUPS, Config, configure
from cdcwm_agent.training.tracking import TRACKERS
from contextual_envs.plumbing import files

SHIPPED = Path(__file__).parent / "sweeps"
MOST_ENTRIES = 50_000

REQUIRED = ("benchmarks", "methods", "seeds", "preset", "out")
RUN_OPTIONS = ("learner", "preset", "steps", "varies")
OPTION_GROUPS = (*GROUPS, "inference")
MACHINE_OPTIONS = ("workers", "threads", "device", "runs_per_gpu")
TABLES = ("grid", "variants", "slurm", "collect")
KEYS = (*REQUIRED, *RUN_OPTIONS, *OPTION_GROUPS, *MACHINE_OPTIONS, "graphs", "tracker", *TABLES)


@dataclass(frozen=True)
class Entry:
    """One set of scores that a sweep asks for. Several may come from one run."""

    config: Config
    scoring: Scoring
    inference: Inference
    name: str | None  # what the report calls it, if not by its settings


@dataclass(frozen=True)
class Sweep:
    name: str
    out: Path
    entries: list[Entry]
    collections: dict[str, built_in.Collection]  # by namespace
    machine: LocalSettings
    slurm: SlurmSettings | None
    graphs: bool = True
    source: str = ""  # a digest of the file's keys, without any flags
    tracker: str = "none"


class _Column(NamedTuple):
    """A method or a variant, with every grid that applies to it."""

    variant: str | None
    method: Any
    changes: dict[str, Any]
    axes: dict[str, list[Any]]


def shipped_names(folder: Path = SHIPPED) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def found(file: Path, kind: str, folder: Path) -> Path:
    """`file` is a path, or the name of one of the folder's shipped files."""
    if file.is_file():
        return file
    if file.suffix or len(file.parts) > 1:
        raise UsageError(f"There is no file {file}. Give a TOML file, or the name of a shipped {kind}.")
    if file.name not in shipped_names(folder):
        raise not_one_of(kind, file.name, shipped_names(folder))
    return folder / f"{file.name}.toml"


def read(file: Path, replacements: Mapping[str, Any] | None = None) -> Sweep:
    """`file` is a path or the name of a shipped sweep. `replacements` stand in for its top-level keys."""
    contents = files.read_toml(file := found(file, "sweep", SHIPPED))
    with within(str(file)):
        sweep = parsed(file.stem, contents | dict(replacements or {}))
    return dataclasses.replace(sweep, source=hashlib.sha256(repr(contents).encode()).hexdigest()[:16])


def check_keys(contents: dict[str, Any], known: Sequence[str], required: Sequence[str]) -> None:
    if unknown := [key for key in contents if key not in known]:
        raise not_one_of("key", unknown[0], dict.fromkeys(known))
    if absent := [key for key in required if key not in contents]:
        raise UsageError(f"It lacks {', '.join(absent)}. Give all of {', '.join(required)}, with any [table] last.")


def parsed(name: str, contents: dict[str, Any]) -> Sweep:
    contents = {"methods": []} | contents if "variants" in contents else contents
    check_keys(contents, KEYS, REQUIRED)
    grid, variants, slurm, collect = (as_table(key, contents.get(key, {})) for key in TABLES)
    out = contents["out"]
    if not isinstance(out, str) or not out.strip() or not out.isprintable():
        raise UsageError(f"out cannot be {out!r}. Give a folder in quotes, written with forward slashes.")

    if not isinstance(graphs := contents.get("graphs", True), bool):
        raise UsageError(f"graphs cannot be {graphs!r}. Give true or false.")
    TRACKERS.find(tracker := contents.get("tracker", "none"))

    collections = {}
    for namespace, recipe in collect.items():
        with within(f"[collect.{namespace!r}]"):
            collections[namespace] = built_in.collection(namespace, as_table("it", recipe))
    with within("[slurm]"):
        slurm_settings = SlurmSettings().overridden(slurm, "slurm") if "slurm" in contents else None
    machine = LocalSettings(**{key: contents[key] for key in MACHINE_OPTIONS if key in contents})

    benchmarks = list(dict.fromkeys(map(checked_namespace, as_list("benchmarks", contents["benchmarks"], str))))
    seeds = as_list("seeds", contents["seeds"], int)
    methods = as_list("methods", contents["methods"], str, may_be_empty=bool(variants))
    axes = _axes(grid, "[grid]")
    columns = [_Column(None, method, {}, axes) for method in methods]
    columns += [_variant(name, table, methods, axes) for name, table in variants.items()]
    count = len(benchmarks) * len(seeds) * sum(math.prod(map(len, column.axes.values())) for column in columns)
    if count > MOST_ENTRIES:
        raise UsageError(f"It asks for {count:,} runs, and a sweep holds at most {MOST_ENTRIES:,}. Split it up.")

    shared = dotted({key: contents[key] for key in (*RUN_OPTIONS, *OPTION_GROUPS) if key in contents}, "")
    kinds = [kind for column in columns for kind in _kinds(column, shared)]
    entries = [
        Entry(kind.config.but(benchmark=benchmark, seed=seed), kind.scoring, kind.inference, kind.name)
        for benchmark, kind, seed in itertools.product(benchmarks, kinds, seeds)
    ]
    return Sweep(name, Path(out).expanduser(), entries, collections, machine, slurm_settings, graphs, tracker=tracker)


def _axes(grid: dict[str, Any], where: str) -> dict[str, list[Any]]:
    return {key: as_list(f"{where[1:-1]}.{key}", values) for key, values in dotted(grid, where).items()}


def _variant(name: str, table: Any, methods: list[str], shared_axes: dict[str, list[Any]]) -> _Column:
    where, its_grid = f"[variants.{name!r}]", f"[variants.{name!r}.grid]"
    if not name.strip() or not name.isprintable():
        raise UsageError(f"{where} cannot be shown in a table. Give it a printable name on one line.")
    keys = dict(as_table(where, table))
    if "method" not in keys and len(methods) != 1:
        raise UsageError(f'{where} does not say which method it changes. Add a line such as method = "cdcwm".')
    method = keys.pop("method") if "method" in keys else methods[0]
    axes = _axes(as_table(its_grid, keys.pop("grid", {})), its_grid)
    changes = dotted(keys, where)
    places = {where: changes, its_grid: axes, "[grid]": shared_axes}
    for one, other in itertools.combinations(places, 2):
        if both := [key for key in places[one] if key in places[other]]:
            raise UsageError(f"{one} and {other} both set {both[0]}. Leave it out of one.")
    return _Column(name, method, changes, shared_axes | axes)


def _kinds(column: _Column, shared: dict[str, Any]) -> Iterator[Entry]:
    """An entry at every point of its grids, yet without its benchmark and seed."""
    variant, method, changes, axes = column
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        suffix = "".join(f", {key}={value}" for key, value in point.items() if len(axes[key]) > 1)
        with within(f"{variant or method}{suffix}"):
            yield _entry(method, shared, point | changes, variant and variant + suffix)


def _entry(method: Any, shared: dict[str, Any], own: dict[str, Any], name: str | None) -> Entry:
    # A variant's scoring is applied to the finished run, so that it needs no training of its own.
    rescoring = {key: value for key, value in _group(own, "scoring").items() if key != "curve_points"}
    options = shared | {key: value for key, value in own.items() if key.removeprefix("scoring.") not in rescoring}
    arguments = {key: options[key] for key in RUN_OPTIONS if key in options}
    arguments |= {group: _group(options, group) for group in GROUPS}
    config = configure(method=method, **arguments)
    inference = METHODS.find(method).inference_with(_group(options, "inference"))
    return Entry(config, config.scoring.overridden(rescoring, "scoring"), inference, name)


def dotted(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Options by their dotted names. As with flags, `-` may stand for `_`."""
    options: dict[str, Any] = {}
    for key, value in table.items():
        parts = {f"{key}.{name}": each for name, each in value.items()} if isinstance(value, dict) else {key: value}
        for spelling, each in parts.items():
            group, _, setting = (name := spelling.replace("-", "_")).partition(".")
            with within(where):
                if group not in (OPTION_GROUPS if setting else RUN_OPTIONS):
                    raise not_one_of("option", name, [*RUN_OPTIONS, *(f"{each}.NAME" for each in OPTION_GROUPS)])
                if name in options:
                    raise UsageError(f"{name} is given twice. Keep one.")
            options[name] = each
    return options


def _group(options: Mapping[str, Any], group: str) -> dict[str, Any]:
    return {key.removeprefix(f"{group}."): value for key, value in options.items() if key.startswith(f"{group}.")}


def as_table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{name} cannot be {value!r}. Give a table of keys and values.")
    return value


def as_list(name: str, values: Any, kind: type[str] | type[int] | None = None, may_be_empty: bool = False) -> list[Any]:
    if (
        not isinstance(values, list)
        or not (values or may_be_empty)
        or any(kind not in (None, type(each)) for each in values)
    ):
        example = {str: 'names, such as ["a", "b"]', int: "whole numbers, such as [0, 1, 2]", None: "values"}[kind]
        raise UsageError(f"{name} cannot be {values!r}. Give a list of {example}.")
    if len(set(map(repr, values))) < len(values):
        raise UsageError(f"{name} holds a value twice. Give each once.")
    return values


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}" if place else str(error)) from None
