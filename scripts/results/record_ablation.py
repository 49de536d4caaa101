"""Put the finished runs of the sweeps plus-ablation* into docs/results/ablation.csv. Its other rows stay."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tyro
from record_results import TABLES, head, write_table
from recorded_scores import shipped_scale

from cdcwm_agent.data import built_in
from cdcwm_agent.evaluation.protocols import protocols_in
from cdcwm_agent.experiments.manifest import MANIFESTS
from cdcwm_agent.runs.folder import RunFolder

TABLE = TABLES / "ablation.csv"
KEY = "variant", "benchmark", "preset", "seed", "protocol", "split"


def rows(out: Path) -> Iterator[dict[str, Any]]:
    for manifest in sorted((out / MANIFESTS).glob("plus-ablation*.json"), key=lambda file: file.stem):
        for entry in sorted(json.loads(manifest.read_bytes())["expected"], key=lambda entry: entry["seed"]):
            if not (file := out / entry["file"]).exists():
                print(f"Not finished: {file}")
                continue
            results = RunFolder(file.parent).read_results(file)
            found = ((protocol, *each) for protocol in protocols_in(results) for each in results[protocol].items())
            for protocol, split, scores in found:
                yield {
                    "variant": entry["name"],
                    "benchmark": built_in.short_name(entry["benchmark"]),
                    "preset": entry["preset_version"],
                    "seed": entry["seed"],
                    "protocol": protocol,
                    "split": split,
                    "return": f"{scores['return']:.3f}",
                    "success": "" if scores["success"] is None else f"{scores['success']:.4f}",
                    "adaptation": "",
                    "steps": results["steps"],
                    "minutes": f"{results['minutes']:.1f}",
                    "data": results["training_data"][:12],
                }


def lines() -> list[dict[str, Any]]:
    with TABLE.open(encoding="utf-8", newline="") as table:
        return list(csv.DictReader(table))


def rescored(line: dict[str, Any]) -> dict[str, Any]:
    """With its adaptation score by today's floor and ceiling. Meta-World has successes, and no floors."""
    score = None if line["success"] else shipped_scale(line["benchmark"], line["split"]).score(float(line["return"]))
    return line | {"adaptation": "" if score is None else f"{score:z.4f}"}


def main(out: Path = Path("runs/ablation"), /, commit: str | None = None) -> None:
    """Args:
    out: The sweeps' folder.
    commit: Of the code that made the runs, if not HEAD.
    """
    commit = commit or head()
    if not (found := [row | {"commit": commit} for row in rows(out)]):
        raise SystemExit(f"{out} has no finished run of those sweeps.")
    merged = {tuple(str(row[name]) for name in KEY): row for row in (*lines(), *found)}
    write_table(TABLE, list(map(rescored, merged.values())))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
