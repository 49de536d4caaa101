"""Put the finished runs of the sweeps plus-ablation* into docs/results/ablation.csv. Its other rows stay."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tyro
from record_results import RESULTS, head, scored, write_table

from cdcwm_agent.data import built_in
from cdcwm_agent.evaluation.protocols import protocols_in
from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.experiments.manifest import MANIFESTS

TABLE = RESULTS / "ablation.csv"
KEY = "variant", "benchmark", "preset", "seed", "protocol", "split"


def rows(out: Path) -> Iterator[dict[str, Any]]:
    for manifest in sorted((out / MANIFESTS).glob("plus-ablation*.json"), key=lambda file: file.stem):
        for entry in sorted(json.loads(manifest.read_bytes())["expected"], key=lambda entry: entry["seed"]):
            if not (file := out / entry["file"]).exists():
                print(f"Not finished: {file}")
                continue
            results = scored(file)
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
                    "adaptation": "" if scores[SCORE] is None else f"{scores[SCORE]:z.4f}",
                    "steps": results["steps"],
                    "minutes": f"{results['minutes']:.1f}",
                    "data": results["training_data"][:12],
                }


def main(out: Path = Path("runs/ablation"), /, commit: str | None = None) -> None:
    """Args:
    out: The sweeps' folder.
    commit: Of the code that made the runs, if not HEAD.
    """
    commit = commit or head()
    lines = [row | {"commit": commit} for row in rows(out)]
    if not lines:
        raise SystemExit(f"{out} has no finished run of those sweeps.")
    with TABLE.open(encoding="utf-8", newline="") as table:
        merged = {tuple(str(row[name]) for name in KEY): row for row in (*csv.DictReader(table), *lines)}
    write_table(TABLE, list(merged.values()))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
