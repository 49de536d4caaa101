"""Write docs/results/ablation.csv from the finished runs of the sweeps plus-ablation and plus-ablation-poor."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tyro
from record_results import RESULTS, head, write_table

from cdcwm_agent.data import built_in
from cdcwm_agent.evaluation.protocols import protocols_in
from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.experiments.manifest import MANIFESTS

TABLE = RESULTS / "ablation.csv"


def rows(out: Path) -> Iterator[dict[str, Any]]:
    for manifest in sorted((out / MANIFESTS).glob("plus-ablation*.json"), key=lambda file: file.stem):
        for entry in sorted(json.loads(manifest.read_bytes())["expected"], key=lambda entry: entry["seed"]):
            if not (file := out / entry["file"]).exists():
                print(f"Not finished: {file}")
                continue
            results = json.loads(file.read_bytes())
            for protocol in protocols_in(results):
                scores = results[protocol]["val"]
                yield {
                    "variant": entry["name"],
                    "benchmark": built_in.short_name(entry["benchmark"]),
                    "preset": entry["preset_version"],
                    "seed": entry["seed"],
                    "protocol": protocol,
                    "return": f"{scores['return']:.3f}",
                    "adaptation": f"{scores[SCORE]:z.4f}",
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
    write_table(TABLE, lines)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
