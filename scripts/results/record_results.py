"""Add a sweep's finished runs to results/, without their weights, and rewrite what follows from all there.

That is scores.csv, and the leaderboard's runs that travel in the package.
"""

import csv
import io
import json
import lzma
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tyro
from packing import packed

import contextual_envs
from cdcwm_agent import presets
from cdcwm_agent.data import built_in
from cdcwm_agent.evaluation import adaptation
from cdcwm_agent.evaluation.protocols import PROTOCOLS, protocols_in
from cdcwm_agent.evaluation.results import SCALE, SCORE
from cdcwm_agent.reporting import archive, leaderboard
from cdcwm_agent.reporting.archive import ArchivedRun
from cdcwm_agent.reporting.rows import grouped
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import OFFLINE, RunFolder
from cdcwm_agent.runs.json_files import CONFIG
from contextual_envs.plumbing import files

ROOT = Path(__file__).parents[2]
RUNS, TABLES = ROOT / "results", ROOT / "docs" / "results"
SCORES = TABLES / "scores.csv"
DRAWN_SEED = 11  # a report draws the z of a method's first seed alone
RANKED_SUITES = ("adapt", "grids")
DISENTANGLEMENT = "disentanglement"  # a section of the results, and DCI's first score in it


def recorded(folder: Path = RUNS) -> list[ArchivedRun]:
    return [run for file in sorted(folder.glob(f"*{archive.ENDING}")) for run in archive.runs_in(file)]


def place(run: Description) -> tuple[str, str]:
    """Its archive, and its name in that. Its own folder will not do: that depends on which version was the newest."""
    config = run.config
    benchmark = built_in.short_name(run.benchmark).removeprefix("contextual/").replace("/", "-")
    return benchmark + archive.ENDING, "/".join([config.preset_version, *config.folder_with(config.preset).parts[-2:]])


def curve(metrics: Path) -> list[dict[str, Any]]:
    """The points of the learning curve, and the end of training."""
    lines = list(map(json.loads, metrics.read_bytes().splitlines()))
    kept = [{key: line[key] for key in line if key in ("update", "seconds") or "_return" in key} for line in lines]
    return [line for line in kept[:-1] if len(line) > 2] + kept[-1:]


def thinned(results: dict[str, Any], drawn_seed: int | None = DRAWN_SEED) -> dict[str, Any]:
    """Means over a split stay exact, and those of a task keep five digits. What follows from the floors goes."""
    protocols = sorted(protocols_in(results), key=lambda name: name != "few_shot")

    def task(scores: dict[str, Any], protocol: str) -> dict[str, Any]:
        is_drawn = (results["seed"], protocol) == (drawn_seed, protocols[0])
        measured = {key: _rounded(scores[key], 5) for key in ("return", "returns", "success", "success_any_step")}
        return scores | measured | {"z": _rounded(scores["z"], 3) if is_drawn else None}

    return results | {
        protocol: {
            split: {key: value for key, value in entry.items() if key not in (SCORE, SCALE)}
            | {"tasks": [task(each, protocol) for each in entry["tasks"]]}
            for split, entry in results[protocol].items()
        }
        for protocol in protocols
    }


def _rounded(value: Any, digits: int) -> Any:
    if isinstance(value, list):
        return [_rounded(each, digits) for each in value]
    return value and float(f"{value:.{digits}g}")


def record(out: Path, commit: str, folder: Path = RUNS) -> None:
    """Scores that are already recorded stay as they are, unless the same run has now been made on other data."""
    archives: dict[str, dict[str, Any]] = defaultdict(dict)
    for kept in recorded(folder):
        name, *parts = kept.path.relative_to(folder).parts
        archives[name] |= {"/".join([*parts, file]): value for file, value in kept.files.items()}
    for file in sorted({*out.rglob("results*.json")} - {*out.rglob(f"{OFFLINE}*")}):
        if not (source := RunFolder(file.parent)).config.exists():  # a sweep's own list
            continue
        name, within = place(run := source.description())
        earlier = archives[name].get(f"{within}/{source.config.name}")
        if earlier and earlier["data"]["fingerprint"] != run.data["fingerprint"]:
            archives[name] = {key: value for key, value in archives[name].items() if not key.startswith(f"{within}/")}
        if f"{within}/{file.name}" not in (held := archives[name]):
            held.setdefault(f"{within}/{source.config.name}", json.loads(source.config.read_bytes()))
            held.setdefault(f"{within}/{source.metrics.name}", curve(source.metrics))
            held[f"{within}/{file.name}"] = {"commit": commit} | thinned(json.loads(file.read_bytes()))
            print(f"{name}: {within}/{file.name}")
    files.write_together({folder / name: packed(held) for name, held in archives.items()})


def ranked(runs: Sequence[ArchivedRun], suite: str) -> Iterator[ArchivedRun]:
    """Those of the methods that ran unchanged on all of the suite, at today's budget, each at its newest version."""
    budget, families = presets.budget("cpu", presets.NEWEST["cpu"]), contextual_envs.suite(suite)
    found = [(run.description(), run) for run in runs if run.files[CONFIG]["data"]["recipe"]["family"] in families]
    found = [(its, run) for its, run in found if presets.budget(*its.preset) == budget and "=" not in its.label]
    covered = {built_in.family_of(its.benchmark) for its, _ in found}
    for same in grouped(found, lambda pair: (pair[0].label, pair[0].data["tier"])).values():
        newest = max(same, key=lambda pair: pair[0].preset)[0]
        unchanged = {(its.preset, its.benchmark): its.training_settings == newest.training_settings for its, _ in same}
        if {built_in.family_of(benchmark) for (_, benchmark), is_so in unchanged.items() if is_so} == covered:
            yield from (run for its, run in same if unchanged[its.preset, its.benchmark])


def shipped(runs: Sequence[ArchivedRun]) -> bytes:
    """The archive that `report --against leaderboard` reads, before it is compressed. A report draws no rival's z."""
    return packed(
        {
            f"{run.path.relative_to(RUNS).as_posix()}/{name}": thinned(value, None) if "results" in name else value
            for suite in RANKED_SUITES
            for run in ranked(runs, suite)
            for name, value in run.files.items()
        }
    )


def method_name(results: dict[str, Any], run: Description) -> str:
    """With any learner or setting that is not the preset's, so that a variant is never taken for its method."""
    _, *changes = run.label.split(",")
    return ",".join([results["method"], *changes]) + (" (privileged)" if results["privileged"] else "")


def scored(runs: Iterable[ArchivedRun]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each line of scores.csv, with the entry that it is made from. Adaptation scores are by today's floors."""
    for run in runs:
        described = run.description()
        for file in (name for name in run.files if name.startswith("results")):
            results = adaptation.scored(run.read_results(run.path / file))
            for protocol in (*PROTOCOLS, DISENTANGLEMENT):
                for split, entry in results.get(protocol, {}).items():
                    line = {
                        "benchmark": built_in.short_name(results["benchmark"]),
                        "method": method_name(results, described),
                        "preset": "{}-{}".format(*presets.recorded(results)),
                        "seed": results["seed"],
                        "protocol": protocol,
                        "split": split,
                        "return": _text(entry.get("return"), ".3f"),
                        "success": _text(entry.get("success"), ".4f"),
                        "steps": results["steps"],
                        "minutes": f"{results['minutes']:.1f}",
                        "commit": results["commit"],
                        "adaptation": _text(entry.get(SCORE), "z.4f"),
                        DISENTANGLEMENT: _text(entry.get(DISENTANGLEMENT), ".4f"),
                    }
                    yield line, entry


def _text(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def rows(runs: Iterable[ArchivedRun]) -> list[dict[str, Any]]:
    return [line for line, _ in scored(runs)]


def head() -> str:
    return subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True).strip()


def write_table(file: Path, lines: list[dict[str, Any]]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), lines[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    files.write_whole(file, text.getvalue().encode())


def main(out: Path = Path("runs/results"), /, commit: str | None = None) -> None:
    """Args:
    out: The sweep's folder. A run that is already recorded is replaced only by one on other data.
    commit: Of the code that made the runs, if not HEAD.
    """
    record(out, commit or head())
    write_table(SCORES, rows(runs := recorded()))
    files.write_whole(leaderboard.FILE, lzma.compress(shipped(runs)))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
