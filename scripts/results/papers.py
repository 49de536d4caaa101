"""The tables and the picture of docs/results.md, which set our runs beside the papers' figures."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from recorded_scores import Rows, Score, Scores, cell, shared_means

import contextual_envs
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.reporting import figures, published
from cdcwm_agent.runs.labels import training_label

FAMILIES = sorted(contextual_envs.suite("c-dcwm"))
ADAPTING = ("finger-speed", "cheetah-speed", "walker-speed", "ant-dir")
COLLECTED = "collected/finger-speed"
BASELINES = ("focal", "csro", "dora", "unicorn-ss", "unicorn-sup")
HELD_OUT_WAYS = tuple((protocol, split) for protocol in ("few_shot", "zero_shot") for split in ("id", "ood"))
WAY_NAMES = [f"`{protocol}`, `{split}`" for protocol, split in HELD_OUT_WAYS]
ABLATED = ("model.z_bound", "model.objective", "model.latent")
GENTLES_FAMILIES = ("point-robot", "ant-dir-uniform", "cheetah-vel", "cheetah-dir", "hopper-params", "walker-params")
# Ours, with TD3+BC, and the same method in GENTLE's Table S3, with its original learner.
GENTLES_METHODS = {"gentle": "gentle", "focal,td3bc": "focal,brac", "corro,td3bc": "corro", "borel,td3bc": "borel"}
GENTLES_WITH_IQL = ("gentle,iql", "focal", "corro,iql", "borel,iql")


@functools.cache
def by_recipe() -> dict[str, str]:
    """The label of each of our runs of the paper's recipe, by the name that the paper's figures have for it."""
    entries = (each for name in ("recipe", "ablations") for each in sweep_file.read(Path(f"results-{name}")).entries)
    labels = (training_label(each.config).split(",") for each in entries)
    return {
        ",".join([method, *(each for each in changes if each.startswith(ABLATED))]): ",".join([method, *changes])
        for method, *changes in labels
    }


def paper(
    family: str, method: str, protocol: str = "few_shot", split: str = "id", metric: str = "return"
) -> float | None:
    """The paper's own data is collected."""
    figure = published.figures().get((family.removeprefix("collected/"), method, protocol, split, metric))
    return figure and figure.mean


def papers_mean(families: Sequence[str], method: str, *way: str) -> float | None:
    theirs = [paper(family, method, *way) for family in families]
    return None if None in theirs else float(np.mean(theirs))


def means(scores: Scores, families: Sequence[str], method: str, *way: str) -> dict[int, Score]:
    return shared_means([scores.by_seed(family, method, *way) for family in families])


def recipe(scores: Scores, *way: str) -> Rows:
    columns = [*([family] for family in ADAPTING), ADAPTING]

    def row(method: str) -> list[str]:
        ours = by_recipe()[method]
        cells = (cell(means(scores, each, ours, *way), papers_mean(each, method, *way)) for each in columns)
        return [f"`{method}`", *cells]

    header = ["`{}`, `{}`".format(*way), *(f"`{family}`" for family in ADAPTING), "Mean"]
    return [header, *map(row, ("cdcwm", *BASELINES))]


def ablations(scores: Scores) -> Rows:
    def row(name: str) -> list[str]:
        ways = (("finger-speed", "few_shot", split) for split in ("id", "ood"))
        cells = (cell(scores.by_seed(on, by_recipe()[name], *way), paper(on, name, *way)) for on, *way in ways)
        return [f"`{change}`" if (change := name.partition(",")[2]) else "None", *cells]

    return [["Change", "`id`", "`ood`"], *(row(name) for name in by_recipe() if name.startswith("cdcwm"))]


def collected(scores: Scores) -> Rows:
    def row(method: str) -> list[str]:
        ways = *HELD_OUT_WAYS, ("given_context", "id")
        ours = (scores.by_seed(COLLECTED, by_recipe()[method], *way) for way in ways)
        return [f"`{method}`", *map(cell, ours, (paper(COLLECTED, method, *way) for way in ways))]

    return [["Method", *WAY_NAMES, "`given_context`, `id`"], row("cdcwm"), row("dora")]


def families(scores: Scores) -> Rows:
    def row(name: str, chosen: Sequence[str]) -> list[str]:
        ours = (means(scores, chosen, "cdcwm", *way) for way in HELD_OUT_WAYS)
        theirs = (papers_mean(chosen, "cdcwm", *way) for way in HELD_OUT_WAYS)
        return [name, *(cell(*pair) for pair in zip(ours, theirs, strict=True))]

    return [["Family", *WAY_NAMES], *(row(f"`{family}`", [family]) for family in FAMILIES), row("**Mean**", FAMILIES)]


def fixed_goals(scores: Scores) -> Rows:
    splits = ("train", "val", "id", "ood")

    def row(benchmark: str, seeds: int) -> list[str]:
        keys = [(benchmark, "cdcwm", "few_shot", split, "success") for split in splits]
        return [f"`{benchmark}`", *(cell(scores.by_seed(*key), paper(*key), seeds=seeds) for key in keys)]

    return [["Benchmark", *(f"`{split}`" for split in splits)], row("ml10-goals", 3), row("ml45-goals", 1)]


def gentles_returns(scores: Scores, family: str, method: str, protocol: str) -> dict[int, Score]:
    return scores.by_seed(f"contextual/{family}/expert", method, protocol, _gentles_split(family))


def gentle(scores: Scores, protocol: str) -> Rows:
    def row(family: str) -> list[str]:
        ours = [gentles_returns(scores, family, method, protocol) for method in GENTLES_METHODS]
        theirs = (paper(family, method, protocol, _gentles_split(family)) for method in GENTLES_METHODS.values())
        digits, seeds = (1, 3) if family == "point-robot" else (0, 1)
        return [f"`{family}`", *(cell(*pair, digits, seeds) for pair in zip(ours, theirs, strict=True))]

    header = [f"`{protocol}`", *(f"`{method.partition(',')[0]}`" for method in GENTLES_METHODS)]
    with_iql = (cell(gentles_returns(scores, "cheetah-vel", method, protocol), seeds=1) for method in GENTLES_WITH_IQL)
    return [header, *map(row, GENTLES_FAMILIES), ["`cheetah-vel`, with IQL", *with_iql]]


def _gentles_split(family: str) -> str:
    return "train" if family == "cheetah-dir" else "id"  # it has only two tasks


def draw(scores: Scores) -> Figure:
    figure, methods = Figure((10, 3)), ("cdcwm", *BASELINES)
    for axes, family in zip(figure.subplots(1, len(ADAPTING), sharex=True, sharey=True), ADAPTING, strict=True):
        runs = (scores.by_seed(family, by_recipe()[method]).values() for method in methods)
        ours = [(each.value, place) for place, seeds in enumerate(runs) for each in seeds]
        theirs = [paper(family, method) for method in methods]
        marks = [
            axes.scatter(*np.reshape(ours, (-1, 2)).T, s=24, color=figures.COLOURS[0], alpha=0.6, linewidths=0),
            axes.scatter(theirs, range(len(methods)), s=110, color=figures.COLOURS[1], marker="|"),
        ]
        axes.set(title=family, xlabel="few_shot return on id", ylim=(len(methods) - 0.5, -0.5))
        axes.set_yticks(range(len(methods)), methods)
        axes.grid(axis="y", alpha=0.25)
    labels = ["One of our seeds, by the paper's recipe at a CPU's size", "The paper's mean, on its own data and budget"]
    figure.legend(marks, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure
