"""Rewrite what the cards and docs/suite.md say of floors and admission, from floors.json and each admission.json.

python scripts/benchmarks/card_evidence.py
"""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import contextual_envs
from cdcwm_agent.evaluation.adaptation import RANDOM, Scale
from cdcwm_agent.reporting.tables import number
from contextual_envs.datasets import floors

ROOT = Path(__file__).parents[2]
CARDS, SUITE_PAGE = ROOT / "datasets", ROOT / "docs" / "suite.md"
HEADING = "## Adaptation"
EXEMPT = "ant-dir"
METHODS = ("blind", "oracle")


class Rule(NamedTuple):
    measure: str
    found: str
    limit: str
    holds: bool


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def evidence(name: str) -> dict[str, Any]:
    return json.loads((CARDS / name / "admission.json").read_bytes())


def score(name: str, run: dict[str, Any], protocol: str) -> float:
    """On `val`, with the ceiling that the run's own data records."""
    references = {key: value for key, value in floors.split_means(name, "val").items() if key != "ceiling"}
    scale = Scale(ceiling=run["expert_return"], random=references[RANDOM]).floored(references)
    return (run[protocol] - scale.floor) / (scale.ceiling - scale.floor)


def rules(name: str) -> list[Rule]:
    found = evidence(name)
    fresh, blind, seconds = found["fresh"], found["runs"]["blind"], found["build_seconds"]
    one, two = (
        (fresh[key] - fresh["random"]) / (fresh["ceiling"] - fresh["random"]) for key in ("one_task", "two_tasks")
    )
    unaided = (blind["few_shot"] - blind["random_return"]) / (blind["expert_return"] - blind["random_return"])
    oracle, worst = score(name, found["runs"]["oracle"], "few_shot"), min(found["ood"]) / fresh["ceiling"]
    return [
        Rule("The best fixed task, on 100 fresh tasks", f"{one:.0%}", "at most 50%", one <= 0.5),
        Rule("The better of the best two, chosen for each fresh task", f"{two:.0%}", "at most 75%", two <= 0.75),
        Rule("`blind`, on `val`", f"{unaided:.0%}", "at most 60%", unaided <= 0.6),
        Rule("The adaptation score of `oracle` (privileged), on `val`", f"{oracle:.2f}", "at least 0.8", oracle >= 0.8),
        Rule(
            "The teacher's worst `ood` return, over its fresh tasks' mean", f"{worst:.2f}", "at least 0.5", worst >= 0.5
        ),
        Rule("Building `mixed` on two cores", f"{seconds} s", "at most 180 s", seconds <= 180),
    ]


def section(name: str) -> str:
    family, record = contextual_envs.family(name), floors.shipped()[name]
    told = family.tasks("train")[record["fixed_task"]]
    listed = ", ".join(f"`{key}` {value:.3g}" for key, value in told.items() if isinstance(value, float))
    by_split = {split: floors.split_means(name, split) for split in record["splits"]}
    columns = [key for key in (*floors.REFERENCES, "ceiling") if key in by_split["train"]]
    parts = [
        HEADING,
        f"The [fixed teacher](../../docs/adaptation.md) is told training task {record['fixed_task']}"
        f"{f' ({listed})' if listed else ''} in every task. These are mean returns.",
        table(
            ["Split", *("`blind`" if key == "blind" else key.capitalize() for key in columns)],
            ([f"`{split}`", *(number(each[key], 1) for key in columns)] for split, each in by_split.items()),
        ),
    ]
    if name in contextual_envs.suite("adapt") and name != EXEMPT:
        rows = ([rule.measure, rule.found, rule.limit, "yes" if rule.holds else "**no**"] for rule in rules(name))
        parts += [
            "This is the evidence for its place in [the suite `adapt`](../../docs/suite.md#the-rules). Percentages are "
            "shares of the way from random actions to the ceiling.",
            table(["Measure", "Found", "Rule", "Met"], rows),
        ]
    return "\n\n".join(parts) + "\n"


def card(name: str) -> str:
    return (CARDS / name / "README.md").read_text(encoding="utf-8").partition(f"\n{HEADING}")[0] + "\n" + section(name)


def refresh(name: str) -> None:
    (CARDS / name / "README.md").write_text(card(name), encoding="utf-8")


def first_runs() -> str:
    def row(name: str, method: str, run: dict[str, Any]) -> list[str]:
        cells = [f"{number(run[each], 1)} ({number(score(name, run, each), 2)})" for each in ("few_shot", "zero_shot")]
        return [
            f"`{name}`",
            f"`{method}`" + (" (privileged)" if run["privileged"] else ""),
            f"{run['steps']:,}",
            *cells,
        ]

    rows = (
        row(name, each, evidence(name)["runs"][each]) for name in contextual_envs.suite("adapt") for each in METHODS
    )
    return table(["Family", "Method", "Updates", "`few_shot`", "`zero_shot`"], rows)


def suite_page() -> str:
    page = SUITE_PAGE.read_text(encoding="utf-8")
    return re.sub(r"(<!-- first runs -->\n).*?(<!-- end -->)", rf"\g<1>{first_runs()}\n\2", page, flags=re.S)


if __name__ == "__main__":
    for each in floors.shipped():
        refresh(each)
    SUITE_PAGE.write_text(suite_page(), encoding="utf-8")
