"""The records of the runs under a folder. A run's config, results and metrics are all that is needed."""

import contextlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from cdcwm_agent import presets
from cdcwm_agent.data.identity import is_edited, trained_on
from cdcwm_agent.errors import UsageError, not_one_of
from cdcwm_agent.evaluation import adaptation
from cdcwm_agent.evaluation.results import Results, doubts, scored_splits, why_unscored
from cdcwm_agent.experiments.manifest import MANIFESTS
from cdcwm_agent.reporting import archive, builds, estimates, leaderboard
from cdcwm_agent.reporting.adaptation import with_references
from cdcwm_agent.reporting.archive import ArchivedRun
from cdcwm_agent.reporting.budgets import by_budget
from cdcwm_agent.reporting.estimates import Estimate
from cdcwm_agent.reporting.rows import Record, grouped, merged, outdated, told_apart
from cdcwm_agent.reporting.titles import PRIVILEGED
from cdcwm_agent.runs import json_files
from cdcwm_agent.runs.config import preset_scoring
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import OFFLINE, SUPERSEDED, RunFolder
from cdcwm_agent.runs.freshness import Benchmarks, Standing, is_of_weights, scoring_of, standing_as_recorded
from cdcwm_agent.runs.labels import scored_label

RESULTS, METRICS = "results.json", "metrics.jsonl"


@dataclass(frozen=True)
class Findings:
    records: list[Record]
    problems: list[str]  # whatever was left out, or is in doubt
    shared_settings: list[str]  # departures from the preset that all runs have, and that their names leave out
    outdated: list[str]  # rows whose data is on this machine, and has changed
    estimates: list[Estimate]
    published: Sequence[Record] = ()  # all that the runs were set against, whether or not they could be compared

    @property
    def missing(self) -> list[Record]:
        """A run that has offline estimates in place of scores is not missing."""
        estimated = {each.file.parent for each in self.estimates}
        return [each for each in self.records if not each.results and each.file.parent not in estimated]


def find(root: Path, sweep: str | None = None, published: Sequence[Record] = ()) -> Findings:
    """All runs under `root`, or those that one sweep asked for, and those of the `published` that compare with them."""
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Give a sweep's `out`, or any folder that holds runs.")
    problems: list[str] = []
    places = dict(sorted(_folders(root, problems).items()))
    expected, records = list(_expected(places, sweep)), []
    order = {record.file.resolve(): index for index, record in enumerate(expected)}
    wanted_folders = {file.parent for file in order}
    present, offline = _PresentData(), []
    if sweep:
        problems += _strays(places, wanted_folders)
    for run, names in _runs(places, problems):
        if not sweep or run.path.resolve() in wanted_folders:
            records += _read(run, names, present, problems, lambda file: not sweep or file.resolve() in order)
            for file in (run.path / name for name in names if fnmatch(name, f"{OFFLINE}*.json")):
                with _left_out_if_damaged(file, problems):
                    offline += estimates.read(RunFolder(run.path), file, present.benchmarks)
    found = {record.file.resolve() for record in records}
    records += [record for record in expected if record.file.resolve() not in found]
    if not records:
        raise UsageError(
            " ".join([f"{root} holds no runs. Give a sweep's `out`, or a folder such as runs.", *problems[:1]])
        )
    records.sort(key=lambda record: order.get(record.file.resolve(), len(expected)))
    rivals, comparable = leaderboard.rivals(records, published, problems) if published else ([], [])
    records = by_budget(records + rivals)
    if rivals:
        records, expected = leaderboard.joined(records, expected, comparable)
    records = told_apart(records)
    first, *others = ([part for part in each.label.split(",") if "=" in part] for each in records)
    shared = [setting for setting in first if all(setting in other for other in others)]
    records = with_references(_named(merged(records, problems), expected, shared))
    rows = grouped(records, lambda each: each.benchmark)
    stale = [*present.unreadable.values(), *(note for row in rows.items() for note in outdated(*row))]
    problems = [each.replace(f"{root}/", "") for each in dict.fromkeys(problems)]
    return Findings(records, problems, shared, stale, offline, published)


def published_records() -> list[Record]:
    """The leaderboard's, which no data on this machine can put out of date."""
    found = (each for run in leaderboard.runs() for each in _read(run, list(run.files), None, [], lambda _: True))
    return [replace(each, is_published=True) for each in sorted(found, key=lambda each: each.label)]


def _folders(root: Path, problems: list[str]) -> dict[Path, list[str]]:
    """Each once, with the names of its files. Links are followed last, so that a folder keeps its own name."""

    def unreadable(error: OSError) -> None:
        problems.append(f"{error.filename} is left out. It cannot be read ({error.strerror}).")

    found, seen, tops = {}, set(), [root]
    for top in tops:
        for name, folders, names in os.walk(top, onerror=unreadable):
            if (place := Path(name)).resolve() in seen:
                folders.clear()
                continue
            seen.add(place.resolve())
            found[place] = sorted(names)
            for link in filter(Path.is_symlink, map(place.joinpath, sorted(folders + names))):
                if not link.exists():
                    problems.append(f"{link} is left out. It links to {link.readlink()}, which is gone.")
                elif link.is_dir() and not root.resolve().is_relative_to(link.resolve()):  # not up and out
                    tops.append(link)
    return found


def _runs(places: dict[Path, list[str]], problems: list[str]) -> Iterator[tuple[RunFolder | ArchivedRun, list[str]]]:
    """Each with the names of its files."""
    for place, names in places.items():
        if json_files.CONFIG in names:
            yield RunFolder(place), names
        elif _results_files(names) and place.name not in (MANIFESTS, SUPERSEDED):
            problems.append(f"{place} is left out. It has results, but no config.json.")
        for file in (place / name for name in names if name.endswith(archive.ENDING)):
            with _left_out_if_damaged(file, problems):
                yield from ((run, list(run.files)) for run in archive.runs_in(file))


def _results_files(names: list[str]) -> list[str]:
    others = [name for name in names if fnmatch(name, "results-*.json") and not name.startswith(OFFLINE)]
    return [RESULTS, *others] if RESULTS in names else others


def _strays(places: Collection[Path], wanted: set[Path]) -> list[str]:
    """Further seeds that no sweep has on record."""
    listed, columns = {each.file.resolve().parent for each in _expected(places, None)}, {each.parent for each in wanted}
    return [
        f"{place} is left out, since no sweep has it on record. Repeat the sweep with that seed, or leave out --sweep."
        for place in places
        if RunFolder(place).config.exists() and place.resolve().parent in columns and place.resolve() not in listed
    ]


class _PresentData:
    """Compares scores with whatever benchmarks this machine has. A fault in those does not stop a report."""

    def __init__(self) -> None:
        self.benchmarks = Benchmarks()
        self.unreadable: dict[str, str] = {}

    def compared(self, record: Record, run: Description, results: Results) -> Record:
        if (namespace := run.data["namespace"]) not in self.unreadable:
            try:
                with warnings.catch_warnings(action="ignore"):  # those are for whoever trains on it
                    return self._compared(record, run, results)
            except (ValueError, OSError) as error:
                self.unreadable[namespace] = f"The scores were not compared with today's {namespace}. {error}"
        return record

    def _compared(self, record: Record, run: Description, results: Results) -> Record:
        standing, benchmark = standing_as_recorded(run, results, self.benchmarks), self.benchmarks.of(run)
        if benchmark and standing is Standing.OTHER_EXPERIMENT:
            return record if builds.is_built_by(benchmark, record.recipe) else replace(record, standing=standing)
        # Not every stored run says whether its data was edited, but that very data does.
        return replace(record, standing=standing, recipe={} if benchmark and is_edited(benchmark) else record.recipe)


def _expected(places: Collection[Path], sweep: str | None) -> Iterator[Record]:
    manifests = [file for place in places if place.name == MANIFESTS for file in sorted(place.glob("*.json"))]
    if sweep and sweep not in (names := [manifest.stem for manifest in manifests]):
        raise not_one_of("sweep", sweep, names)
    for manifest in manifests:
        if sweep in (None, manifest.stem):
            for entry in json_files.read(manifest, "sweep")["expected"]:
                preset, file = presets.shown(*presets.recorded(entry)), manifest.parent.parent / entry["file"]
                record = Record(entry["benchmark"], preset, entry["label"], entry["seed"], file, entry["name"] or "")
                yield replace(record, privileged=entry["privileged"], version=presets.recorded(entry))


@contextlib.contextmanager
def _left_out_if_damaged(path: Path, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, OSError) as error:
        cause = error if isinstance(error, UsageError) else f"A file is damaged ({error!r})."
        problems.append(f"{path} is left out. {cause}")


def _read(
    stored: RunFolder | ArchivedRun,
    names: list[str],
    present: _PresentData | None,
    problems: list[str],
    is_wanted: Callable[[Path], bool],
) -> list[Record]:
    """A file that cannot be used costs only what it holds."""
    records, metrics, scores = {}, list[Any](), _results_files(names)
    with _left_out_if_damaged(stored.path, problems):
        run = stored.description()
        usual = preset_scoring(*run.preset)
        label = scored_label(run.label, usual, run.scoring)
        own = Record(run.benchmark, presets.shown(*run.preset), label, run.seed, stored.path / RESULTS)
        own = replace(own, namespace=run.data["namespace"], fingerprint=run.data["fingerprint"])
        own = replace(own, privileged=run.privileged, settings=run.training_settings, from_data=run.from_data)
        datasets, transitions = trained_on(run.data)
        own = replace(own, curve_tasks=run.curve_tasks, version=run.preset, recipe=builds.recipe_of(run.data))
        own = replace(own, trained_on=(len(datasets), transitions))
        records = {own.file: own} if is_wanted(own.file) else {}
        if scores and METRICS in names:
            with _left_out_if_damaged(log := stored.path / METRICS, problems):
                metrics = stored.files[METRICS] if isinstance(stored, ArchivedRun) else _lines(log)
        for file in filter(is_wanted, map(stored.path.joinpath, scores)):
            with _left_out_if_damaged(stored.path if file == own.file else file, problems):
                results = stored.read_results(file)
                if not is_of_weights(results, run.weights):
                    raise UsageError(f"{file.name} has the scores of other weights. Score the run again.")
                problems += [f"{file}: {reason}" for reason in (*why_unscored(results), *doubts(results))]
                its_label = label if file == own.file else scored_label(run.label, usual, scoring_of(results), results)
                records[file] = record = replace(own, label=its_label, file=file)
                if scored_splits(results):
                    record = replace(record, results=adaptation.scored(results), metrics=metrics * (its_label == label))
                    records[file] = present.compared(record, run, results) if present else record
    return list(records.values())


def _lines(log: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in log.read_bytes().splitlines() if line]


def _named(records: list[Record], expected: list[Record], shared_settings: list[str]) -> list[Record]:
    """A sweep's name for a label is used alone only if it could mean nothing else."""
    names = {
        each.label: ",".join(part for part in each.label.split(",") if part not in shared_settings) for each in records
    }
    unnamed = {each.label for each in expected if not each.name}
    given = {each.label: each.name for each in expected if each.label not in unnamed}
    uses = Counter((names | given).values())
    names |= {own: name if uses[name] == 1 else f"{name} ({names[own]})" for own, name in given.items() if own in names}
    names |= {each.label: names[each.label] + PRIVILEGED for each in records if each.privileged}
    return [replace(each, name=names[each.label] + each.mark) for each in records]
