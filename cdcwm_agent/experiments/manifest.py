"""What a sweep has asked for, so that a report knows what is missing and what to call each column."""

from pathlib import Path
from typing import Any

from cdcwm_agent.runs import json_files
from contextual_envs.plumbing import locks

MANIFESTS = "sweeps"


def add(out: Path, sweep: str, source: str, expected: list[dict[str, Any]]) -> None:
    """Earlier calls stay on record. Once the sweep's file has changed, only what they scored does.

    `source` is a digest of that file.
    """
    file = out / MANIFESTS / f"{sweep}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    with locks.held(file.with_name(".lock"), file, wait=True):
        earlier = json_files.read(file, "sweep") if file.exists() else {"expected": []}
        asked = {entry["file"] for entry in expected}
        names = {entry["label"]: entry["name"] for entry in expected}
        kept = [
            entry | {"name": names.get(entry["label"], entry["name"])}
            for entry in earlier["expected"]
            if entry["file"] not in asked and (earlier["source"] == source or (out / entry["file"]).exists())
        ]
        json_files.write(file, {"expected": expected + kept, "source": source})
