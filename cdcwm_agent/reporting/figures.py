"""The report's figures. Each is about one preset, and is None where the runs hold nothing for it."""

import io
import math
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from cdcwm_agent.evaluation.contexts import varying_parameters
from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.ceilings import SEARCHER, TEACHER, ceilings
from cdcwm_agent.reporting.rows import Record, grouped
from cdcwm_agent.reporting.scores import Measure, Place
from cdcwm_agent.reporting.tables import number, scored_ways
from cdcwm_agent.reporting.titles import PRIVILEGED, titles

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # users' names may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.08,
}
# Okabe and Ito's colours, which colour-blind readers can tell apart. Further methods differ in their markers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>"
HIGHLIGHTED: dict[str, Any] = {"color": COLOURS[-1], "marker": "*", "linewidth": 2.4, "zorder": 2.5}
CEILING_STYLES: dict[str, dict[str, Any]] = {
    TEACHER: {"color": "#555555", "linestyle": "--", "linewidth": 1},
    SEARCHER: {"color": "#555555", "linestyle": ":", "linewidth": 1.4},
}
AMOUNT_AXES = {"data.train_tasks": "training tasks", "data.episodes": "transitions per training task"}
COLUMNS, MOST_PARAMETERS, POOLS = 3, 3, 6
BAND = "Lines are means over seeds, and bands their 95% t-intervals, cut at the axes."

Points = Iterable[tuple[float, float]]


@dataclass(frozen=True)
class Picture:
    title: str
    note: str
    svg: bytes
    pdf: bytes = b""
    pdf_lacks_letters: bool = False


class Painter:
    """Draws with one colour and marker per method throughout. Use it within `matplotlib.rc_context(STYLE)`."""

    def __init__(self, records: Sequence[Record], highlight: str | None = None) -> None:
        self._highlight, self._colours = highlight, COLOURS[:-1] if highlight else COLOURS
        self.styles = {highlight: HIGHLIGHTED} if highlight else {}
        for index, name in enumerate(self._plain_names(records)):
            turn, colour = divmod(index, len(self._colours))
            self.styles[name] = {"color": COLOURS[colour], "marker": MARKERS[turn % len(MARKERS)], "linewidth": 1.4}
        self.titles = titles(records)

    def _plain_names(self, records: Sequence[Record]) -> list[str]:
        return list(dict.fromkeys(each.name for each in records if each.name != self._highlight))

    def groups(self, records: Sequence[Record]) -> list[list[Record]]:
        """Each has no more methods than there are colours, and so fits one figure. The highlighted one is in all."""
        names = sorted(self._plain_names(records), key=list(self.styles).index)
        parts = np.array_split(np.array(names, object), max(math.ceil(len(names) / len(self._colours)), 1))
        return [[each for each in records if each.name in (*part, self._highlight)] for part in parts]

    def learning_curves(self, records: Sequence[Record], by_time: bool) -> Picture | None:
        def points(record: Record) -> Points:
            for line in record.metrics:
                for score in (value for key, value in line.items() if key.endswith("_zero_shot_return")):
                    yield line["seconds"] / 60 if by_time else line["update"], score

        x_label = "minutes of training" if by_time else "updates"
        note = f"One zero_shot episode per val task, or per train task where there is no val. {BAND}"
        return self._curves(_by_curve_tasks(records), points, x_label, f"Learning curves by {x_label}", note)

    def adaptation(self, records: Sequence[Record], split: str) -> Picture | None:
        def measured(record: Record) -> dict[int, float]:
            return {each["transitions"]: each["return"] for each in record.entry("adaptation", split) or ()}

        lines = grouped(filter(measured, records), lambda each: (each.benchmark, each.name))
        shared = {line: set.intersection(*(set(measured(each)) for each in seeds)) for line, seeds in lines.items()}

        def points(record: Record) -> Points:
            return sorted((x, y) for x, y in measured(record).items() if x in shared[record.benchmark, record.name])

        note = f"The return with z frozen after that many steps in the task, where every seed was scored there. {BAND}"
        return self._curves(records, points, "context transitions", f"Adaptation on {split}", note)

    def in_context(self, records: Sequence[Record], split: str) -> Picture | None:
        def entry(record: Record) -> dict[str, Any]:
            return record.entry("in_context", split)

        def points(record: Record) -> Points:
            return enumerate(entry(record)["returns_by_episode"], start=1)

        def beside(same: Sequence[Record]) -> dict[str, list[float]]:
            return ceilings(max(same, key=lambda each: entry(each)["episodes"]), split)

        # The ceilings depend on the tasks, so runs that scored only some get a panel of their own.
        panels = [
            replace(each, benchmark=f"{each.benchmark}, {len(entry(each)['tasks'])} tasks")
            for each in filter(entry, records)
        ]
        note = f"Consecutive episodes of each task, with the belief carried on. {BAND} One seed has no band."
        return self._curves(panels, points, "episode", f"Return under in_context on {split}", note, beside)

    def by_amount(self, records: Sequence[Record], setting: str, split: str) -> Picture | None:
        """For records from `amount_lines`."""
        protocol = next((protocol for protocol, scored in scored_ways(records) if scored == split), "")
        panels = grouped((each for each in records if each.entry(protocol, split)), lambda each: each.benchmark)
        if not panels:
            return None
        figure, grid = _panels(len(panels))
        for axes, (benchmark, same) in zip(grid, panels.items(), strict=True):
            # Runs that scored only some of the tasks would bend a line.
            most = max(len(each.entry(protocol, split)["tasks"]) for each in same)
            same = [each for each in same if len(each.entry(protocol, split)["tasks"]) == most]
            metric = "return" if any(each.entry(protocol, split)[SCORE] is None for each in same) else SCORE
            axes.set(title=f"{benchmark}, {protocol} on {split}", xlabel=AMOUNT_AXES[setting])
            axes.set_ylabel(metric.replace("_", " "))
            for name, runs in grouped(same, lambda each: each.name).items():
                seeds = sorted(grouped(runs, lambda each: _amount(each, setting)).items())
                scores = {x: [each.entry(protocol, split)[metric] for each in own] for x, own in seeds}
                self._line(axes, name, scores, bars=True)
            amounts = sorted({_amount(each, setting) for each in same})
            axes.set_xscale("log")
            axes.set_xticks(amounts, map(EngFormatter(sep="").format_eng, (float(f"{x:.3g}") for x in amounts)))
            axes.xaxis.set_minor_locator(NullLocator())
        self._legend(figure, (each for same in panels.values() for each in same), {})
        heading = f"Score under {protocol} on {split} against the number of {AMOUNT_AXES[setting]}"
        return as_picture(figure, heading, BAND.replace("bands", "bars"))

    def _curves(
        self,
        records: Sequence[Record],
        points: Callable[[Record], Points],
        x_label: str,
        title: str,
        note: str,
        beside: Callable[[Sequence[Record]], Mapping[str, Sequence[float]]] = lambda same: {},
    ) -> Picture | None:
        """`beside` gives a panel's ceilings, each with a return for x = 1, 2, …"""
        panels = grouped((each for each in records if list(points(each))), lambda each: each.benchmark)
        if not panels:
            return None
        figure, grid = _panels(len(panels))
        drawn: dict[str, Line2D] = {}
        for axes, (benchmark, same) in zip(grid, panels.items(), strict=True):
            for name, returns in beside(same).items():
                (drawn[name],) = axes.plot(range(1, len(returns) + 1), returns, zorder=3, **CEILING_STYLES[name])
            for name, seeds in grouped(same, lambda each: each.name).items():
                curves = [np.array(list(points(each))).T for each in seeds]
                # Seeds reach their points at different times, so each is read off where all have a value.
                first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
                places = np.unique(np.clip(max((x for x, _ in curves), key=len), first, max(first, last)))
                self._line(axes, name, {place: [np.interp(place, *curve) for curve in curves] for place in places})
            axes.set(title=benchmark, xlabel=x_label, ylabel="return")
            axes.locator_params("x", integer=x_label == "episode")
            if axes.get_xlim()[1] >= 10_000:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        self._legend(figure, (each for same in panels.values() for each in same), drawn)
        return as_picture(figure, title, note)

    def by_parameter(self, records: Sequence[Record]) -> Picture | None:
        protocol = next((protocol for protocol, _ in scored_ways(records)), "")
        panels = []
        for same in grouped(
            (each for each in records if protocol in each.results), lambda each: each.benchmark
        ).values():
            panels += [(same, name) for name in _parameter_names(same, protocol)]
        if not panels:
            return None
        figure, grid = _panels(len(panels))
        for axes, (same, parameter) in zip(grid, panels, strict=True):
            most = max((each.results["training_contexts"] for each in same), key=len)  # subsets are nested
            trained = varying_parameters(most).get(parameter, np.empty(0))
            for low, high in covered_ranges(trained):
                axes.axvspan(low, high, color="#e6e6e6", zorder=0)
            place_of = _places([task["context"] for each in same for task in _tasks(each, protocol)], parameter)
            for name, seeds in grouped(same, lambda each: each.name).items():
                scores = defaultdict(list)
                for tasks in (_tasks(each, protocol) for each in seeds):
                    own = varying_parameters([task["context"] for task in tasks]).get(parameter, ())
                    values = np.array([place_of[value] for value in own])
                    for value in np.unique(values):
                        scores[value].append(
                            np.mean([tasks[index]["return"] for index in np.flatnonzero(values == value)])
                        )
                self._line(axes, name, dict(sorted(scores.items())), bars=True)
            axes.set(title=same[0].benchmark, xlabel=parameter, ylabel="return")
        self._legend(figure, (each for same, _ in panels for each in same), {})
        note = f"Under {protocol}. Tasks that share a value are averaged, and so are close ones if several vary."
        note += " Grey is the training range."
        if any(each.settings.get("data.train_tasks") for each in records):
            note += " It is that of the runs with the most training tasks."
        return as_picture(figure, "Return against each task parameter", f"{note} {BAND.replace('bands', 'bars')}")

    def representations(self, records: Sequence[Record]) -> Picture | None:
        """For the runs of one benchmark, each of which `has_z`."""
        panels = []
        for seeds in grouped(records, lambda each: each.name).values():
            first = min(seeds, key=lambda each: each.seed)
            protocol = scored_ways([first])[0][0]
            panels += [(first, _tasks(first, protocol), name) for name in _parameter_names([first], protocol)]
        if not panels:
            return None
        figure, grid = _panels(len(panels), columns=4, shape=1.05)
        for axes, (record, tasks, parameter) in zip(grid, panels, strict=True):
            z = np.array([task["z"] for task in tasks])
            left, strengths, _ = np.linalg.svd(z - z.mean(0), full_matrices=False)
            across, up = np.pad(left * strengths, [(0, 0), (0, 1)]).T[:2]  # z may have one number
            colours = varying_parameters([task["context"] for task in tasks])[parameter]
            points = axes.scatter(across, up, c=colours, s=22)
            figure.colorbar(points, location="bottom", label=parameter, ticks=MaxNLocator(4))
            axes.set_title(f"{textwrap.fill(self.titles[record.name], 32)}\nseed {record.seed}", fontsize=9)
            axes.set(xticks=[], yticks=[])
        note = (
            "One point per scored task, on the first two principal components. Seeds' spaces differ, so one is shown."
        )
        return as_picture(figure, f"z on {records[0].benchmark}, coloured by the true parameters", note)

    def _line(self, axes: Axes, name: str, scores: Mapping[float, Sequence[Any]], bars: bool = False) -> None:
        places, means = list(scores), np.array([np.mean(each) for each in scores.values()])
        halves = np.array([statistics.half_interval(each) or 0 for each in scores.values()])
        axes.plot(places, means, markersize=3.5 if len(places) < 30 else 0, **self.styles[name])
        # The axes span the seeds' scores. With few seeds, the intervals would flatten every line.
        axes.update_datalim([(place, score) for place, each in scores.items() for score in each])
        spanned = axes.dataLim.frozen()
        intervals, colour = (places, means - halves, means + halves), self.styles[name]["color"]
        if bars:
            axes.vlines(*intervals, color=colour, alpha=0.45, linewidth=1)
        else:
            axes.fill_between(*intervals, color=colour, alpha=0.13, linewidth=0)
        axes.dataLim.set(spanned)
        axes.autoscale()
        axes.locator_params(nbins=5)

    def _legend(self, figure: Figure, records: Iterable[Record], further: Mapping[str, Line2D]) -> None:
        shown = dict.fromkeys(each.name for each in records)
        handles = [*(Line2D([], [], markersize=4, **self.styles[name]) for name in shown), *further.values()]
        names = [*(self.titles[name] for name in shown), *further]
        columns = max(int(figure.get_figwidth() * 12 / (max(map(len, names)) + 8)), 1)
        figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(names) // columns))
        figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)


def has_z(record: Record) -> bool:
    return any(_tasks(record, protocol)[0]["z"] is not None for protocol, _ in scored_ways([record])[:1])


def amount_lines(records: Sequence[Record], setting: str) -> list[Record]:
    """The runs of methods that had several amounts of data, named without that setting."""

    def on_its_line(record: Record) -> Record:
        label = ",".join(part for part in record.label.split(",") if not part.startswith(f"{setting}="))
        return replace(record, label=label, name=label + PRIVILEGED * record.privileged + record.mark)

    scored = (on_its_line(each) for each in records if each.results)
    lines = grouped(scored, lambda each: (each.benchmark, each.name)).values()
    return [each for line in lines if len({each.settings.get(setting) for each in line}) > 1 for each in line]


def _amount(record: Record, setting: str) -> float:
    """Where episodes end early, builds differ a little in their transitions."""
    tasks, transitions = record.trained_on
    return tasks if setting == "data.train_tasks" else float(f"{transitions / tasks:.3g}")


def ranking_figure(
    places: Sequence[Place], measure: Measure, names: Mapping[str, str], highlight: str | None = None
) -> Figure:
    """Each method's mean and interval, between the two ends of the scale. A privileged method's mark is hollow."""
    labels = [textwrap.fill(names[place.name], 40) for place in places]
    figure = Figure(figsize=(6.5, 0.85 + len(labels) * (0.22 + 0.1 * max(label.count("\n") for label in labels))))
    axes = figure.add_subplot()
    axes.axvspan(0, 1, color="#f1f1f1", zorder=0)
    for end in (0, 1):
        axes.axvline(end, color="#555555", linewidth=1)
    for row, place in enumerate(places):
        colour = HIGHLIGHTED["color"] if place.name == highlight else COLOURS[0]
        if place.interval:
            axes.hlines(row, *place.interval, color=colour, linewidth=2.5, alpha=0.55)
        face = "white" if place.is_privileged else colour
        axes.plot(place.mean, row, "o", color=colour, markerfacecolor=face, markersize=6.5)
    axes.set_yticks(range(len(labels)), labels)
    for place, label in zip(places, axes.get_yticklabels(), strict=True):
        label.set_fontweight("bold" if place.name == highlight else "normal")
    axes.set(xlabel=f"Mean {measure.name}", ylim=(len(labels) - 0.4, -0.6))
    axes.grid(axis="y", alpha=0.35)
    means = [number(place.mean, 2) + ", one seed" * place.has_one_seed for place in places]
    above, beside = axes.secondary_xaxis("top"), axes.secondary_yaxis("right")
    above.set_ticks([0, 1], measure.ends)
    beside.set_ticks(range(len(means)), means)
    for each in (above, beside):
        each.spines[:].set_visible(False)
        each.tick_params(length=0)
    axes.spines["left"].set_visible(False)
    axes.tick_params("y", length=0)
    return figure


def covered_ranges(values: np.ndarray) -> list[tuple[float, float]]:
    """The stretches that values fill. A gap of over a sixth of their span, and of three usual steps, parts two."""
    values = np.unique(values)
    if len(values) < 2:
        return []
    gaps = np.diff(values)
    breaks = np.flatnonzero((gaps > np.ptp(values) / 6) & (gaps > 3 * np.median(gaps))) + 1
    return [(part[0], part[-1]) for part in np.split(values, breaks)]


def _by_curve_tasks(records: Sequence[Record]) -> list[Record]:
    """Curves that were measured in other tasks get a panel of their own."""
    known = grouped((each for each in records if each.metrics and each.curve_tasks), lambda each: each.benchmark)
    mixed = {name for name, same in known.items() if len({each.curve_tasks for each in same}) > 1}
    return [
        replace(each, benchmark=f"{each.benchmark}, curve tasks {(each.curve_tasks or 'unknown')[:7]}")
        if each.benchmark in mixed
        else each
        for each in records
    ]


def _tasks(record: Record, protocol: str) -> list[dict[str, Any]]:
    return [task for entry in record.results[protocol].values() for task in entry["tasks"]]


def _places(contexts: Sequence[Mapping[str, Any]], parameter: str) -> dict[float, float]:
    """Where each value is drawn. Other parameters would make a line zigzag, so beside them, close values are pooled."""
    varying = varying_parameters(contexts)
    values = np.unique(varying[parameter])
    pools = np.array_split(values, POOLS if len(varying) > 1 and len(values) > 2 * POOLS else len(values))
    return {value: pool.mean() for pool in pools for value in pool}


def _parameter_names(records: Sequence[Record], protocol: str) -> list[str]:
    contexts = [task["context"] for each in records for task in _tasks(each, protocol)]
    return list(varying_parameters(contexts))[:MOST_PARAMETERS]


def _panels(count: int, columns: int = COLUMNS, shape: float = 0.78) -> tuple[Figure, list[Axes]]:
    width, across = 10 / columns, min(count, columns)
    rows = -(-count // across)
    figure = Figure(figsize=(width * max(across, 1.5), shape * width * rows))
    return figure, [figure.add_subplot(rows, across, index + 1) for index in range(count)]


def as_picture(figure: Figure, title: str, note: str) -> Picture:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # which is most of the work, and is done
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    drawing = re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", b" ", svg.getvalue())  # which XML forbids, even in a name
    return Picture(title, note, drawing, pdf.getvalue(), any("Glyph" in str(each.message) for each in caught))
