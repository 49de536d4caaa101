"""Write what `cdcwm_agent.reporting.archive` reads."""

import hashlib
import json
from collections import Counter
from typing import Any

from cdcwm_agent.reporting.archive import COLUMNS, SHARED

SHORTEST_SHARED = 40  # characters


def packed(files: dict[str, Any]) -> bytes:
    """Shared parts are named by their contents, so that another run changes few of the lines that were there."""
    files, uses, shared = {name: _in_columns(files[name]) for name in sorted(files)}, Counter(), set()
    lines = []

    def count(value: Any) -> None:
        uses[text := _text(value)] += 1
        if uses[text] == 1 and isinstance(value, dict):
            for part in value.values():
                count(part)

    def shortened(value: Any) -> Any:
        text = _text(value)
        if isinstance(value, dict):
            value = {key: shortened(part) for key, part in value.items()}
        if uses[text] < 2 or len(text) < SHORTEST_SHARED:
            return value
        if (name := hashlib.sha256(text.encode()).hexdigest()[:10]) not in shared:
            shared.add(name)
            lines.append([name, value])
        return {SHARED: name}

    for value in files.values():
        count(value)
    for name, value in files.items():
        lines.append([name, shortened(value)])
    return "".join(f"{_text(line)}\n" for line in lines).encode()


def _in_columns(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_columns(part) for key, part in value.items()}
    is_table = isinstance(value, list) and len(value) > 1 and all(isinstance(row, dict) and row for row in value)
    if is_table and len(set(map(tuple, value))) == 1:
        return {COLUMNS: {key: _in_columns([row[key] for row in value]) for key in value[0]}}
    return value


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
