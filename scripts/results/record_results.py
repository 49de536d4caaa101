"""Copy a sweep's finished runs into docs/results/, without their weights, and rewrite scores.csv from all there."""

import csv
import io
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tyro

from cdcwm_agent import presets
from cdcwm_agent.data import built_in
from cdcwm_agent.evaluation import adaptation
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.runs.folder import OFFLINE, RunFolder
from contextual_envs.plumbing import files

RESULTS = Path(__file__).parents[2] / "docs" / "results"
RUNS, SCORES = RESULTS / "runs", RESULTS / "scores.csv"


def thinned(metrics: Path) -> str:
    """The points of the learning curve, and each phase's end."""
    lines = metrics.read_text(encoding="utf-8").splitlines(keepends=True)
    return "".join(
        line
        for line, record in zip(lines, map(json.loads, lines), strict=True)
        if record["step"] == record["steps"] or any(key.endswith("_return") for key in record)
    )


def place(run: Path) -> Path:
    """Within RUNS. A run's own folder will not do, since its name depends on which version was the newest."""
    config = RunFolder(run).description().config
    return Path(config.preset_version, *config.folder_with(config.preset).parts[1:])


def copy(file: Path, folder: Path, commit: str) -> None:
    """A results file, and with the run's own, its config and metrics."""
    folder.mkdir(parents=True, exist_ok=True)
    if file.name == "results.json":
        (folder / "config.json").write_text(json.dumps(json.loads(file.with_name("config.json").read_bytes())) + "\n")
        (folder / "metrics.jsonl").write_text(thinned(file.with_name("metrics.jsonl")))
    (folder / file.name).write_text(json.dumps(json.loads(file.read_bytes()) | {"commit": commit}) + "\n")


def scored(file: Path) -> dict[str, Any]:
    """A results file, with its adaptation scores from today's floors."""
    recipe = json.loads(file.with_name("config.json").read_bytes())["data"]["recipe"]
    return adaptation.scored(json.loads(file.read_bytes()), recipe)


def method_name(results: dict[str, Any], run: Path) -> str:
    """With any learner or setting that is not the preset's, so that a variant is never taken for its method."""
    _, *changes = RunFolder(run).description().label.split(",")
    return ",".join([results["method"], *changes]) + (" (privileged)" if results.get("privileged") else "")


def rows(runs: Path) -> Iterator[dict[str, Any]]:
    for file in sorted(runs.rglob("results*.json")):
        results = scored(file)
        name = method_name(results, file.parent)
        for protocol in PROTOCOLS:
            for split, entry in results.get(protocol, {}).items():
                yield {
                    "benchmark": built_in.short_name(results["benchmark"]),
                    "method": name,
                    "preset": "{}-{}".format(*presets.recorded(results)),
                    "seed": results["seed"],
                    "protocol": protocol,
                    "split": split,
                    "return": f"{entry['return']:.3f}",
                    "success": "" if entry["success"] is None else f"{entry['success']:.4f}",
                    "steps": results["steps"],
                    "minutes": f"{results['minutes']:.1f}",
                    "commit": results["commit"],
                    "adaptation": "" if entry[SCORE] is None else f"{entry[SCORE]:z.4f}",
                }


def head() -> str:
    return subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=RESULTS, text=True).strip()


def write_table(file: Path, lines: list[dict[str, Any]]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), lines[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    files.write_whole(file, text.getvalue().encode())


def main(out: Path = Path("runs/results"), /, commit: str | None = None) -> None:
    """Args:
    out: The sweep's folder. Scores that are already recorded stay as they are.
    commit: Of the code that made the runs, if not HEAD.
    """
    commit = commit or head()
    for file in sorted({*out.rglob("results*.json")} - {*out.rglob(f"{OFFLINE}*")}):
        if not file.with_name("config.json").exists():  # a sweep's own list
            continue
        if not (RUNS / (name := place(file.parent) / file.name)).exists():
            copy(file, RUNS / name.parent, commit)
            print(name)
    write_table(SCORES, list(rows(RUNS)))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
