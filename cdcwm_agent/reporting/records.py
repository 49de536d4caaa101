"""Finding the scores under a folder. A run's config, results and metrics are all that is read."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from cdcwm_agent.data import built_in
from cdcwm_agent.errors import UsageError, not_one_of
from cdcwm_agent.evaluation.protocols import PROTOCOLS, protocols_in
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.experiments.plan import MANIFESTS
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs import presets
from cdcwm_agent.runs.config import preset_scoring
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.labels import scored_label

Key = TypeVar("Key")
SECTIONS = (*PROTOCOLS, "adaptation", "disentanglement")


@dataclass(frozen=True)
class Record:
    """One seed of one method on one benchmark. A run that is missing has no results."""

    benchmark: str
    preset: str
    label: str  # differs wherever settings do
    seed: int
    file: Path
    name: str = ""  # the label, or what a sweep calls it
    namespace: str = ""  # the one that was read
    fingerprint: str = ""
    results: dict[str, Any] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    privileged: bool = False

    def entry(self, section: str, split: str) -> Any:
        return self.results.get(section, {}).get(split)


@dataclass(frozen=True)
class Findings:
    records: list[Record]
    problems: list[str]  # files that could not be used
    shared_settings: list[str]  # departures from the preset that all runs have, and that their names leave out


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def find(root: Path, sweep: str | None = None) -> Findings:
    """All runs under `root`, or those that one sweep asked for."""
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Give a sweep's `out`, or any folder that holds runs.")
    expected, records, problems = list(_expected(root, sweep)), [], []
    wanted = {record.file for record in expected}
    for config in sorted(root.rglob("config.json")):
        try:
            records += [each for each in _read(RunFolder(config.parent)) if not sweep or each.file in wanted]
        except (UsageError, ValueError, KeyError, TypeError) as error:
            cause = error if isinstance(error, UsageError) else f"A file in it is damaged ({error!r})."
            problems.append(f"{config.parent.relative_to(root)} is left out. {cause}".replace(f"{root}/", ""))
    found = {record.file for record in records}
    place = {record.file: index for index, record in enumerate(expected)}
    records += [record for record in expected if record.file not in found]
    if not records:
        raise UsageError(
            " ".join([f"{root} holds no runs. Give a sweep's `out`, or a folder such as runs.", *problems[:1]])
        )
    records.sort(key=lambda record: place.get(record.file, len(expected)))
    first, *others = ([part for part in each.label.split(",") if "=" in part] for each in records)
    shared = [setting for setting in first if all(setting in other for other in others)]
    return Findings(_named(_merged(records, root, problems), expected, shared), problems, shared)


def _expected(root: Path, sweep: str | None) -> Iterator[Record]:
    manifests = sorted(root.rglob(f"{MANIFESTS}/*.json"))
    if sweep and sweep not in (names := [manifest.stem for manifest in manifests]):
        raise not_one_of("sweep", sweep, names)
    for manifest in manifests:
        if sweep in (None, manifest.stem):
            for entry in RunFolder(manifest.parent).read_json(manifest).get("expected", ()):
                preset, file = presets.shown(*presets.recorded(entry)), manifest.parent.parent / entry["file"]
                record = Record(entry["benchmark"], preset, entry["label"], entry["seed"], file, entry["name"] or "")
                yield replace(record, privileged=entry.get("privileged", False))


def _read(folder: RunFolder) -> list[Record]:
    run = folder.outline()
    usual = preset_scoring(run.preset, run.version)
    label = scored_label(run.label, usual, run.scoring, Inference())
    own = Record(run.benchmark, presets.shown(run.preset, run.version), label, run.seed, folder.results)
    own = replace(own, namespace=run.data["namespace"], fingerprint=run.data["fingerprint"], privileged=run.privileged)
    if folder.results.exists():
        lines = folder.metrics.read_bytes().splitlines() if folder.metrics.exists() else []
        own = replace(
            own, results=folder.read_json(folder.results), metrics=[json.loads(line) for line in lines if line]
        )
    records = [own]
    for file in sorted(folder.path.glob("results-*.json")):
        results = folder.read_json(file)
        how = presets.as_saved(Scoring, results["scoring"]), presets.as_saved(Inference, results["inference"])
        name = scored_label(run.label, usual, *how)
        records.append(replace(own, label=name, file=file, results=results, metrics=own.metrics * (name == own.label)))
    return records


def _merged(records: list[Record], root: Path, problems: list[str]) -> list[Record]:
    """A seed counts once, however many files score it. Data that differs gets a benchmark name of its own."""
    merged = []
    for same_benchmark in grouped(records, lambda each: each.benchmark).values():
        versions = grouped((each for each in same_benchmark if each.fingerprint), lambda each: each.fingerprint)
        for same_seed in grouped(same_benchmark, lambda each: (each.preset, each.label, each.seed)).values():
            started = [each for each in same_seed if each.fingerprint]
            if not started:  # it is missing from every version of the data
                started = [
                    replace(same_seed[0], namespace=like[0].namespace, fingerprint=key)
                    for key, like in versions.items()
                ]
            for same in grouped(started or same_seed, lambda each: each.fingerprint).values():
                name = built_in.short_name(same[0].namespace or same[0].benchmark)
                name += f" (data {same[0].fingerprint[:6]})" * (len(versions) > 1)
                merged.append(replace(_joined(same, root, problems), benchmark=name))
    return merged


def _joined(records: list[Record], root: Path, problems: list[str]) -> Record:
    scored = [each for each in records if each.results] or records
    first = scored[0]
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for record in scored:
        for section in dict.fromkeys([*SECTIONS, *protocols_in(record.results)]):
            for split, entry in record.results.get(section, {}).items():
                kept = sections[section].setdefault(split, entry)
                if kept is not entry and record.file.parent != first.file.parent:
                    again, used = (each.file.relative_to(root) for each in (record, first))
                    note = f"{again} repeats the seed of {used}, which is the one counted."
                    problems += [note] * (note not in problems)
    return replace(first, results=first.results | sections)


def _named(records: list[Record], expected: list[Record], shared_settings: list[str]) -> list[Record]:
    """A sweep's name for a label is used alone only if it could mean nothing else."""
    names = {
        each.label: ",".join(part for part in each.label.split(",") if part not in shared_settings) for each in records
    }
    unnamed = {each.label for each in expected if not each.name}
    given = {each.label: each.name for each in expected if each.label not in unnamed}
    uses = Counter((names | given).values())
    names |= {own: name if uses[name] == 1 else f"{name} ({names[own]})" for own, name in given.items() if own in names}
    names |= {each.label: f"{names[each.label]} (privileged)" for each in records if each.privileged}
    return [replace(each, name=names[each.label]) for each in records]
