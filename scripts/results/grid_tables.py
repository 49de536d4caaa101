"""The tables and the picture of the grid worlds in docs/leaderboard.md. results_pages.py puts them there."""

import functools
import itertools

import leaderboard
import numpy as np
from matplotlib.figure import Figure
from recorded_scores import Rows, Scores, cell, shipped_scale

import contextual_envs
from cdcwm_agent.reporting import figures
from cdcwm_agent.reporting.ceilings import SEARCHER, TEACHER, searcher_curve
from cdcwm_agent.reporting.tables import number
from contextual_envs.teachers.searchers import SEARCHES

PRESET, EPISODES = "cpu-3", 40
GRIDS = contextual_envs.suite("grids")
TIERS = dict.fromkeys(["cdcwm-plus", "cdcwm", "dpt (privileged)", "blind"], "mixed-labelled")
TIERS |= dict.fromkeys(["ad", "ic-iql"], "history")
SPANS = {"1–10": slice(10), "36–40": slice(35, 40)}


def benchmark(grid: str, method: str) -> str:
    return f"contextual/{grid}/{TIERS[method]}"


@functools.cache
def searched(family: str, split: str) -> np.ndarray:
    return searcher_curve(family, contextual_envs.family(family).tasks(split), EPISODES)


def ceilings(grid: str) -> dict[str, np.ndarray]:
    teacher = {TEACHER: np.full(EPISODES, shipped_scale(grid, "id").ceiling)}
    return teacher | ({SEARCHER: searched(grid, "id")} if grid in SEARCHES else {})


def grid_ranking(scores: Scores) -> Rows:
    found = {
        method: leaderboard.place(
            scores.at(PRESET), method, [benchmark(each, method) for each in GRIDS], ["in_context"]
        )
        for method in TIERS
    }
    ranked = sorted(found.items(), key=lambda pair: -pair[1].mean if pair[1] else np.inf)
    return [
        ["Method", "Tier", "Score", "95% interval"],
        *(
            [leaderboard.named(method), f"`{TIERS[method]}`", leaderboard.mean(its), leaderboard.interval(its)]
            for method, its in ranked
        ),
    ]


def grid_returns(scores: Scores) -> Rows:
    columns = list(itertools.product(GRIDS, SPANS))

    def row(method: str) -> list[str]:
        means = (
            scores.at(PRESET).over_episodes(benchmark(grid, method), method, SPANS[span]) for grid, span in columns
        )
        digits = (2 if grid == "key-to-door" else 1 for grid, _ in columns)
        return [leaderboard.named(method), *(cell(each, digits=n) for each, n in zip(means, digits, strict=True))]

    def reference(name: str) -> list[str]:
        curves = ((ceilings(grid).get(name), SPANS[span]) for grid, span in columns)
        return [f"The {name}", *("–" if curve is None else number(curve[span].mean(), 1) for curve, span in curves)]

    header = ["Mean return on `id`, in the episodes", *(f"`{grid}`, {span}" for grid, span in columns)]
    return [header, *map(row, TIERS), *map(reference, (SEARCHER, TEACHER))]


def draw(scores: Scores) -> Figure:
    figure, episodes = Figure((10, 3.4)), np.arange(1, EPISODES + 1)
    for axes, grid in zip(figure.subplots(1, len(GRIDS)), GRIDS, strict=True):
        for method, colour in zip(TIERS, figures.COLOURS, strict=False):
            if curves := scores.at(PRESET).curves(benchmark(grid, method), method):
                axes.plot(episodes, np.mean([*curves.values()], 0), color=colour, label=method)
        for (name, curve), style in zip(ceilings(grid).items(), ("--", ":"), strict=False):
            axes.plot(episodes, curve, style, color="grey", label=name)
        axes.set(title=grid, xlabel="episode", ylabel="return on id")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure
