"""Finding the scores under a folder. A run's config, results and metrics are all that is needed."""

import contextlib
import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from cdcwm_agent import presets
from cdcwm_agent.errors import UsageError, not_one_of
from cdcwm_agent.evaluation import adaptation
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.evaluation.results import Results, doubts, scored_splits, why_unscored
from cdcwm_agent.experiments.manifest import MANIFESTS
from cdcwm_agent.reporting import estimates
from cdcwm_agent.reporting.adaptation import with_references
from cdcwm_agent.reporting.estimates import Estimate
from cdcwm_agent.reporting.pooling import Key, Record, grouped, merged, outdated, told_apart
from cdcwm_agent.reporting.titles import PRIVILEGED
from cdcwm_agent.reporting.walking import folders
from cdcwm_agent.runs import json_files
from cdcwm_agent.runs.config import preset_scoring
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import OFFLINE, SUPERSEDED, RunFolder
from cdcwm_agent.runs.freshness import Benchmarks, Standing, is_of_weights, scoring_of, standing_as_recorded
from cdcwm_agent.runs.labels import scored_label

__all__ = ["SECTIONS", "Findings", "Key", "Record", "find", "grouped"]

SECTIONS = (*PROTOCOLS, "adaptation", "disentanglement")


@dataclass(frozen=True)
class Findings:
    records: list[Record]
    problems: list[str]  # whatever was left out, or is in doubt
    shared_settings: list[str]  # departures from the preset that all runs have, and that their names leave out
    outdated: list[str] = field(default_factory=list)  # rows whose data is on this machine, and has changed
    estimates: list[Estimate] = field(default_factory=list)

    @property
    def missing(self) -> list[Record]:
        """A run that has offline estimates in place of scores is not missing."""
        estimated = {each.file.parent for each in self.estimates}
        return [each for each in self.records if not each.results and each.file.parent not in estimated]


def find(root: Path, sweep: str | None = None) -> Findings:
    """All runs under `root`, or those that one sweep asked for."""
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Give a sweep's `out`, or any folder that holds runs.")
    problems: list[str] = []
    places = sorted(folders(root, problems))
    expected, records = list(_expected(places, sweep)), []
    order = {record.file.resolve(): index for index, record in enumerate(expected)}
    wanted_folders = {file.parent for file in order}
    present, offline = _PresentData(), []
    if sweep:
        problems += _strays(places, wanted_folders)
    for folder in map(RunFolder, places):
        if not sweep or folder.path.resolve() in wanted_folders:
            records += _read(folder, present, problems, lambda file: not sweep or file.resolve() in order)
            for file in sorted(folder.path.glob(f"{OFFLINE}*.json")) if folder.config.exists() else ():
                with _left_out_if_damaged(file, problems):
                    offline += estimates.read(folder, file, present.benchmarks)
    found = {record.file.resolve() for record in records}
    records += [record for record in expected if record.file.resolve() not in found]
    if not records:
        raise UsageError(
            " ".join([f"{root} holds no runs. Give a sweep's `out`, or a folder such as runs.", *problems[:1]])
        )
    records.sort(key=lambda record: order.get(record.file.resolve(), len(expected)))
    records = told_apart(records)
    first, *others = ([part for part in each.label.split(",") if "=" in part] for each in records)
    shared = [setting for setting in first if all(setting in other for other in others)]
    records = with_references(_named(merged(records, problems), expected, shared))
    rows = grouped(records, lambda each: each.benchmark)
    changes = [*present.unreadable.values(), *(note for row in rows.items() for note in outdated(*row))]
    problems = [each.replace(f"{root}/", "") for each in dict.fromkeys(problems)]
    return Findings(records, problems, shared, changes, offline)


def _strays(places: list[Path], wanted: set[Path]) -> list[str]:
    """Further seeds that no sweep has on record. The first format remembered only a sweep's latest call."""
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

    def standing(self, run: Description, results: Results) -> Standing:
        if (namespace := run.data["namespace"]) not in self.unreadable:
            try:
                with warnings.catch_warnings(action="ignore"):  # those are for whoever trains on it
                    return standing_as_recorded(run, results, self.benchmarks)
            except (ValueError, OSError) as error:
                self.unreadable[namespace] = f"The scores were not compared with today's {namespace}. {error}"
        return Standing.CURRENT


def _expected(places: list[Path], sweep: str | None) -> Iterator[Record]:
    manifests = [file for place in places if place.name == MANIFESTS for file in sorted(place.glob("*.json"))]
    if sweep and sweep not in (names := [manifest.stem for manifest in manifests]):
        raise not_one_of("sweep", sweep, names)
    for manifest in manifests:
        if sweep in (None, manifest.stem):
            for entry in json_files.read(manifest, "sweep")["expected"]:
                preset, file = presets.shown(*presets.recorded(entry)), manifest.parent.parent / entry["file"]
                record = Record(entry["benchmark"], preset, entry["label"], entry["seed"], file, entry["name"] or "")
                yield replace(record, privileged=entry["privileged"])


@contextlib.contextmanager
def _left_out_if_damaged(path: Path, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, OSError) as error:
        cause = error if isinstance(error, UsageError) else f"A file is damaged ({error!r})."
        problems.append(f"{path} is left out. {cause}")


def _read(
    folder: RunFolder, present: _PresentData, problems: list[str], is_wanted: Callable[[Path], bool]
) -> list[Record]:
    """A file that cannot be used costs only what it holds."""
    others = sorted(file for file in folder.path.glob("results-*.json") if not file.name.startswith(OFFLINE))
    if not folder.config.exists():
        if (folder.results.exists() or others) and folder.path.name not in (MANIFESTS, SUPERSEDED):
            problems.append(f"{folder.path} is left out. It has results, but no config.json.")
        return []
    records, metrics = [], []
    with _left_out_if_damaged(folder.path, problems):
        run = folder.description()
        usual = preset_scoring(*run.preset)
        label = scored_label(run.label, usual, run.scoring)
        own = Record(run.benchmark, presets.shown(*run.preset), label, run.seed, folder.results)
        own = replace(own, namespace=run.data["namespace"], fingerprint=run.data["fingerprint"])
        own = replace(own, privileged=run.privileged, settings=run.training_settings, from_data=run.from_data)
        own = replace(own, curve_tasks=run.curve_tasks)
        if folder.metrics.exists() and (folder.results.exists() or others):
            with _left_out_if_damaged(folder.metrics, problems):
                metrics = [json.loads(line) for line in folder.metrics.read_bytes().splitlines() if line]
        for file in filter(is_wanted, [folder.results, *others]):
            record = own if file == folder.results else None
            with _left_out_if_damaged(folder.path if record else file, problems):
                if file.exists():
                    results = folder.read_results(file)
                    if not is_of_weights(results, run.weights):
                        raise UsageError(f"{file.name} has the scores of other weights. Score the run again.")
                    problems += [f"{file}: {reason}" for reason in (*why_unscored(results), *doubts(results))]
                    if not record:
                        record = replace(
                            own, label=scored_label(run.label, usual, scoring_of(results), results), file=file
                        )
                    if scored_splits(results):
                        results = adaptation.scored(results)
                        record = replace(record, results=results, metrics=metrics if record.label == label else [])
                        record = replace(record, standing=present.standing(run, results))
            records += [record] if record else []
    return records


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
    return [replace(each, name=names[each.label]) for each in records]
