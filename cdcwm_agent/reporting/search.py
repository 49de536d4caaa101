"""A picture of a search: the score against each setting."""

import io
import math
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cdcwm_agent.experiments.search_file import Axis, Interval
from cdcwm_agent.experiments.trials import Trial, Trials
from cdcwm_agent.reporting.figures import COLOURS, COLUMNS, STYLE


def picture(trials: Trials) -> bytes:
    """As a PNG. Some trial must have finished."""
    search = trials.search
    columns, rows = min(len(search.space), COLUMNS), math.ceil(len(search.space) / COLUMNS)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(3.2 * columns, 6), 2.4 * rows + 0.8))
        for place, (name, axis) in enumerate(search.space.items(), 1):
            panel = figure.add_subplot(rows, columns, place)
            _draw(panel, trials, name, axis)
        figure.suptitle(f"{search.name}: {len(trials.all)} trials")
        figure.supylabel(f"Mean {search.settings.score} score on val", fontsize="medium")
        figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    return file.getvalue()


def _draw(panel: Axes, trials: Trials, name: str, axis: Axis) -> None:
    def places(some: list[Trial]) -> list[Any]:
        return [each.changes[name] if isinstance(axis, Interval) else axis.index(each.changes[name]) for each in some]

    finished = [trial for trial in trials.having("finished") if trial.changes]
    panel.plot(places(finished), [trial.score for trial in finished], "o", color=COLOURS[0], label="Finished")
    if (best := trials.best()) and best.changes:
        panel.plot(places([best]), [best.score], "*", color=COLOURS[1], markersize=14, label="Best")
    if trials.all[0].state == "finished":
        panel.axhline(trials.all[0].score, color="grey", linestyle="--", label="No change")
    # The scores of a trial's first runs cannot be set against those of all runs, so these have no height.
    if stopped := [trial for trial in trials.having("pruned", "failed", "refused") if trial.changes]:
        along_the_edge: dict[str, Any] = {"transform": panel.get_xaxis_transform(), "clip_on": False}
        panel.plot(places(stopped), [0] * len(stopped), "kx", label="Stopped early", **along_the_edge)
    panel.set_xlabel(name)
    if not isinstance(axis, Interval):
        panel.set_xticks(range(len(axis)), [str(value) for value in axis])
        panel.set_xlim(-0.5, len(axis) - 0.5)
    elif axis.log:
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if axis.high < 1000 * axis.low else (1,)))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
