"""The tables and the picture of docs/leaderboard.md. results_pages.py puts them there."""

import itertools
from collections.abc import Sequence

from matplotlib.figure import Figure
from recorded_scores import Rows, Scores, shared_means, shipped_scale

import contextual_envs
from cdcwm_agent.reporting import figures
from cdcwm_agent.reporting.ranking import PROTOCOLS, interval_text
from cdcwm_agent.reporting.scores import ADAPTATION, Place
from cdcwm_agent.reporting.tables import number

PRESET = "cpu-2"
RANKED = ("cdcwm-plus", "cdcwm", "dora", "unicorn-sup", "gentle,iql", "borel,iql", "ic-iql", "ad", "prompt-dt", "blind")
SUITE = contextual_envs.suite("adapt")
DEVELOPED_ON = ("cheetah-hold", "point-wind", "semi-circle")
HELD_OUT = ("id", "ood")
UNRANKED = (
    *("focal", "csro", "unicorn-ss", "gentle", "gentle,iql", "corro", "corro,iql", "borel", "borel,iql"),
    *("dreamer", "macaw", "pearl", "bc", "oracle (privileged)", "dpt (privileged)"),
)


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


def mean(found: Place | None) -> str:
    return number(found.mean, 2) if found else "not run"


def ranking(scores: Scores) -> Rows:
    scores, untouched = scores.at(PRESET), [family for family in SUITE if family not in DEVELOPED_ON]

    def row(each: Place) -> list[str]:
        interval = interval_text(each.interval) or "none, with one seed"
        halves = (mean(place(scores, each.name, families)) for families in (DEVELOPED_ON, untouched))
        return [f"`{each.name}`", mean(each), interval, *halves, str(each.runs)]

    return [["Method", "Score", "95% interval", "Families with †", "Other families", "Runs"], *map(row, places(scores))]


def by_family(scores: Scores, split: str) -> Rows:
    shown = [family for family in SUITE if measures(family, split)]
    scores, columns = scores.at(PRESET), [*([family] for family in shown), shown]
    return [
        [f"On `{split}`", *(f"`{family}`" + " †" * (family in DEVELOPED_ON) for family in shown), "Mean"],
        *(
            [f"`{each.name}`", *(mean(place(scores, each.name, families, splits=[split])) for families in columns)]
            for each in places(scores)
        ),
    ]


def by_protocol(scores: Scores) -> Rows:
    scores, ways = scores.at(PRESET), (*PROTOCOLS, "switching", "shifted_context")
    return [
        ["On `id`", *(f"`{protocol}`" for protocol in ways)],
        *(
            [f"`{each.name}`", *(mean(place(scores, each.name, protocols=[way], splits=["id"])) for way in ways)]
            for each in places(scores)
        ),
    ]


def unranked(scores: Scores, *families: str) -> Rows:
    """Seed 11 alone, even of the methods that are also ranked, so that the rows compare."""
    scores, seeds = scores.at(PRESET), [11]

    def row(method: str) -> list[str]:
        name, space, mark = method.partition(" ")
        data = [f"contextual/{family}/mixed-labelled" if name == "dpt" else family for family in families]
        cells = (place(scores, method, [each], splits=[split], seeds=seeds) for each in data for split in HELD_OUT)
        return [f"`{name}`{space}{mark}", *map(mean, cells), mean(place(scores, method, data, seeds=seeds))]

    header = ["One seed", *(f"`{family}`, `{split}`" for family in families for split in HELD_OUT), "Mean"]
    return [header, *map(row, UNRANKED)]


def draw(scores: Scores) -> Figure:
    return figures.ranking_figure(places(scores.at(PRESET)), ADAPTATION, {method: method for method in RANKED})
