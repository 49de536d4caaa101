"""The tables and the picture of docs/leaderboard.md. results_pages.py puts them there."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from recorded_scores import Rows, Scores, shared_means, shipped_scale

import contextual_envs
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.reporting import figures
from cdcwm_agent.reporting.ranking import PROTOCOLS, interval_text
from cdcwm_agent.reporting.scores import ADAPTATION, Place
from cdcwm_agent.reporting.tables import number
from cdcwm_agent.runs.labels import training_label

EARLIER = "cpu-2"  # which has the earlier form of cdcwm-plus
RANKED = ("cdcwm-plus", "cdcwm", "dora", "unicorn-sup", "gentle,iql", "borel,iql", "ic-iql", "ad", "prompt-dt", "blind")
SUITE = contextual_envs.suite("adapt")
EXTRA = contextual_envs.suite("adapt-extra")
RANKED_ON_EXTRA = ("cdcwm-plus", "prompt-dt", "gentle,iql", "unicorn-sup")
HELD_OUT = ("id", "ood")
UNRANKED = (
    *("focal", "csro", "unicorn-ss", "gentle", "gentle,iql", "corro", "corro,iql", "borel", "borel,iql"),
    *("dreamer", "macaw", "pearl", "bc", "oracle (privileged)", "dpt (privileged)"),
)


@functools.cache
def longer() -> dict[str, str]:
    """The label of a method's runs with four times the updates, by its own."""
    labels = (training_label(each.config) for each in sweep_file.read(Path("results-longer")).entries)
    return {label.partition(",steps=")[0]: label for label in labels}


def place(
    scores: Scores,
    method: str,
    families: Sequence[str] = SUITE,
    protocols: Sequence[str] = PROTOCOLS,
    splits: Sequence[str] = HELD_OUT,
    seeds: Sequence[int] | None = None,
) -> Place | None:
    """A run's score is its mean over the protocols, and over those of the splits that measure adaptation.

    A method that lacks a family has no place.
    """

    def of_runs(family: str, measuring: Sequence[str]) -> list[float]:
        ways = itertools.product(protocols, measuring)
        means = shared_means([scores.by_seed(family, method, *way, "adaptation") for way in ways])
        return [each.value for seed, each in means.items() if seeds is None or seed in seeds]

    measuring = {family: [split for split in splits if measures(family, split)] for family in families}
    runs = {family: of_runs(family, own) for family, own in measuring.items() if own}
    return Place(method, is_privileged=False, scores=runs) if runs and all(runs.values()) else None


def measures(family: str, split: str) -> bool:
    return not shipped_scale(family, split).is_too_narrow


def places(scores: Scores) -> list[Place]:
    """Best first."""
    return sorted(filter(None, (place(scores, method) for method in RANKED)), key=lambda each: -each.mean)


def named(method: str) -> str:
    """As code, but for any mark of privilege."""
    name, space, mark = method.partition(" ")
    return f"`{name}`{space}{mark}"


def mean(found: Place | None) -> str:
    return number(found.mean, 2) if found else "not run"


def interval(found: Place | None) -> str:
    return (interval_text(found.interval) or "none, with one seed") if found else ""


def ranking(scores: Scores) -> Rows:
    def row(own: Place) -> list[str]:
        at_length = mean(place(scores, longer()[own.name])) if own.name in longer() else ""
        return [f"`{own.name}`", mean(own), interval(own), str(own.runs), at_length]

    return [["Method", "Score", "95% interval", "Runs", "With 4× the updates"], *map(row, places(scores))]


def with_earlier(scores: Scores, columns: Sequence[dict[str, Any]]) -> Rows:
    """A row for each ranked method, and one for the earlier form of ours."""
    now = ([f"`{each.name}`", *(mean(place(scores, each.name, **its)) for its in columns)] for each in places(scores))
    earlier = (mean(place(scores.at(EARLIER), "cdcwm-plus", **its)) for its in columns)
    return [*now, [f"`cdcwm-plus` at `{EARLIER}`", *earlier]]


def by_family(scores: Scores, split: str) -> Rows:
    shown = [family for family in SUITE if measures(family, split)]
    columns = [{"families": families, "splits": [split]} for families in (*([each] for each in shown), shown)]
    return [[f"On `{split}`", *(f"`{family}`" for family in shown), "Mean"], *with_earlier(scores, columns)]


def by_protocol(scores: Scores) -> Rows:
    ways = (*PROTOCOLS, "switching", "shifted_context")
    columns = [{"protocols": [way], "splits": ["id"]} for way in ways]
    return [["On `id`", *(f"`{way}`" for way in ways)], *with_earlier(scores, columns)]


def extra(scores: Scores) -> Rows:
    cells = list(itertools.product(EXTRA, HELD_OUT))

    def row(method: str, preset: str | None = None) -> list[str]:
        parts = (place(scores.at(preset), method, [family], splits=[split]) for family, split in cells)
        whole = place(scores.at(preset), method, EXTRA)
        return [
            f"`{method}`" + f" at `{EARLIER}`" * (preset == EARLIER),
            *map(mean, parts),
            mean(whole),
            interval(whole),
        ]

    header = ["Method", *(f"`{family}`, `{split}`" for family, split in cells), "Score", "95% interval"]
    return [header, *map(row, RANKED_ON_EXTRA), row("cdcwm-plus", EARLIER)]


def unranked(scores: Scores, *families: str) -> Rows:
    """Seed 11 alone, even of the methods that are also ranked, so that the rows compare."""

    def row(method: str) -> list[str]:
        data = [f"contextual/{family}/mixed-labelled" if method.startswith("dpt") else family for family in families]
        return cells(named(method), method, data)

    def cells(name: str, method: str, data: Sequence[str], **among: Any) -> list[str]:
        parts = [*({"families": [each], "splits": [split]} for each in data for split in HELD_OUT), {"families": data}]
        return [name, *(mean(place(scores, method, seeds=[11], **among, **part)) for part in parts)]

    header = ["One seed", *(f"`{family}`, `{split}`" for family in families for split in HELD_OUT), "Mean"]
    as_published = cells("`macaw`, under `given_context`", "macaw", families, protocols=["given_context"])
    return [header, *map(row, UNRANKED), as_published]


def draw(scores: Scores) -> Figure:
    return figures.ranking_figure(places(scores), ADAPTATION, {method: method for method in RANKED})
