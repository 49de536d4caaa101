"""The table of docs/results.md that says which of the papers' claims reproduce. Its verdicts follow from the scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import papers
from papers import ADAPTING, BASELINES, FAMILIES, GENTLES_FAMILIES, GENTLES_METHODS, by_recipe, papers_mean
from record_results import DISENTANGLEMENT
from recorded_scores import Rows, Score, Scores, cell, mean_of

from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.tables import number

NEAR = 0.97  # of a published figure
NOT_RUN, NO_FIGURE = "Not run", "no figure"


class Gap(NamedTuple):
    """Between two means over the same benchmarks, with half of its 95% interval."""

    size: float
    half: float

    @classmethod
    def between(cls, first: Sequence[dict[int, Score]], second: Sequence[dict[int, Score]]) -> "Gap | None":
        samples = [[each.value for each in seeds.values()] for seeds in (*first, *second)]
        if (half := statistics.half_interval(*samples)) is None:
            return None
        # That interval is of a mean over both sides' samples, which are twice as many.
        return cls(float(np.mean([*map(mean_of, first)]) - np.mean([*map(mean_of, second)])), 2 * half)

    def verdict(self, theirs: float | None) -> str:
        if self.size - self.half > 0:
            return "Yes" if theirs is None or self.size + self.half >= theirs else "Yes, but smaller"
        return "No" if self.size + self.half < (theirs or 0) else "Unclear"


def gap_cells(gap: Gap | None, theirs: float | None, digits: int = 0) -> list[str]:
    published = NO_FIGURE if theirs is None else number(theirs, digits)
    if gap is None:
        return [published, "", NOT_RUN]
    return [published, f"{number(gap.size, digits)} ± {number(gap.half, digits)}", gap.verdict(theirs)]


def reach(runs: dict[int, Score]) -> float:
    """Half of the mean's interval. One seed's standard error is doubled in its place."""
    half = statistics.half_interval([each.value for each in runs.values()])
    return 2 * (next(iter(runs.values())).error or 0) if half is None else half


def level(ours: dict[int, Score], theirs: float, seeds: int = 3) -> list[str]:
    if not ours:
        return [number(theirs, 0), "", NOT_RUN]
    highest = mean_of(ours) + reach(ours)
    verdict = "Yes" if mean_of(ours) >= NEAR * theirs else "No" if highest < NEAR * theirs else "Unclear"
    return [number(theirs, 0), cell(ours, seeds=seeds), verdict]


def least_gap(ours: Sequence[dict[int, Score]], *others: Sequence[dict[int, Score]]) -> Gap | None:
    """To whichever rival has the best mean."""
    gaps = [Gap.between(ours, each) for each in others]
    return None if None in gaps else min(gaps)


def lead(scores: Scores, families: Sequence[str], rivals: Sequence[str], *way: str) -> list[str]:
    """C-DCWM's. The paper's best rival may be another than ours."""
    runs = ([scores.by_seed(each, by_recipe()[name], *way) for each in families] for name in ("cdcwm", *rivals))
    own, *published = (papers_mean(families, name, *way) for name in ("cdcwm", *rivals))
    return gap_cells(least_gap(*runs), None if None in published else own - max(published))


def disentanglements_lead(scores: Scores) -> list[str]:
    """Only its sign is judged, because the paper's code computes DCI otherwise."""
    way = DISENTANGLEMENT, "id+ood", DISENTANGLEMENT
    runs = ([scores.by_seed("cheetah-ls", by_recipe()[name], *way)] for name in ("cdcwm", "unicorn-sup"))
    return ["another scale", *gap_cells(least_gap(*runs), None, 2)[1:]]


def gentles_lead(scores: Scores, protocol: str) -> list[str]:
    runs = ([papers.gentles_returns(scores, "point-robot", name, protocol)] for name in GENTLES_METHODS)
    return gap_cells(least_gap(*runs), None, 1)


def gentles_wins(scores: Scores, protocol: str) -> list[str]:
    runs = [
        [papers.gentles_returns(scores, each, name, protocol) for name in GENTLES_METHODS] for each in GENTLES_FAMILIES
    ]
    if not all(map(all, runs)):
        return [NO_FIGURE, "", NOT_RUN]
    return [NO_FIGURE, *first_places(runs)]


def first_places(families: Sequence[Sequence[dict[int, Score]]]) -> list[str]:
    """Of the first method in each family's list. Only a sure win or loss counts towards the verdict."""
    gaps = [
        min(Gap(mean_of(ours) - mean_of(rival), np.hypot(reach(ours), reach(rival))) for rival in rivals)
        for ours, *rivals in families
    ]
    verdicts, half = [gap.verdict(None) for gap in gaps], len(gaps) / 2
    verdict = "Yes" if verdicts.count("Yes") > half else "No" if verdicts.count("No") >= half else "Unclear"
    return [f"{sum(gap.size > 0 for gap in gaps)} of {len(gaps)}", verdict]


def claims(scores: Scores) -> Rows:
    def ablated(change: str) -> list[str]:
        return [*lead(scores, ["finger-speed"], [f"cdcwm,model.{change}"]), "`results-ablations`"]

    def meta_world(size: int, split: str, seeds: int) -> list[str]:
        key = f"ml{size}-goals", "cdcwm", "few_shot", split, "success"
        return [*level(scores.by_seed(*key), papers.paper(*key), seeds), f"`results-ml{size}`"]

    def leads(families: Sequence[str], *way: str) -> list[str]:
        return [*lead(scores, families, BASELINES, *way), "`results-recipe`"]

    table_1 = level(papers.means(scores, FAMILIES, "cdcwm"), papers_mean(FAMILIES, "cdcwm"))
    rows = {
        "C-DCWM's mean return in nine families (Table 1)": [*table_1, "`results-families`"],
        "It leads the best baseline on Finger-speed (Table 1)": leads(["finger-speed"], "few_shot", "id"),
        "It leads DORA there": [*lead(scores, ["finger-speed"], ["dora"]), "`results-recipe`"],
        "It leads DORA on data from an agent for each task": [
            *lead(scores, [papers.COLLECTED], ["dora"]),
            "`results-collected`",
        ],
        "It leads in the four families that need adaptation, under `few_shot` (Table 1)": leads(
            ADAPTING, "few_shot", "id"
        ),
        "It leads under `zero_shot` (Table 8)": leads(ADAPTING, "zero_shot", "id"),
        "It leads outside the training range (Table 9)": leads(ADAPTING, "zero_shot", "ood"),
        "A z bounded by tanh beats an unbounded one (Table 4)": ablated("z_bound=identity"),
        "It beats a z of unit length (Table 4)": ablated("z_bound=l2"),
        "InfoNCE adds to the world model's loss (Table 12)": ablated("objective=wm"),
        "It adds more than FOCAL's loss does (Table 12)": ablated("objective=wm+focal"),
        "The world model's loss adds to InfoNCE (Table 12)": ablated("objective=infonce"),
        "Classifying the next codes beats regressing them (Figure 5)": ablated("latent=fsq-mse"),
        "It beats a continuous latent space (Figure 5)": ablated("latent=continuous-mse"),
        "Its z is more disentangled than UNICORN-SUP's, the best baseline's in Table 3": [
            *disentanglements_lead(scores),
            "`results-disentanglement`",
        ],
        "Success on ML10's seen goals, in percent (Table 2)": meta_world(10, "train", 3),
        "In its unseen environments": meta_world(10, "ood", 3),
        "Success on ML45's seen goals": meta_world(45, "train", 1),
        "In its unseen environments, too": meta_world(45, "ood", 1),
    }
    for protocol in ("given_context", "one_shot"):
        rows[f"GENTLE leads on Point-Robot under `{protocol}`"] = [
            *gentles_lead(scores, protocol),
            "`results-point-robot`",
        ]
        rows[f"It is first in most families under `{protocol}`"] = [*gentles_wins(scores, protocol), "`results-gentle`"]
    return [["Claim", "Theirs", "Ours", "Reproduces", "Sweep"], *([claim, *cells] for claim, cells in rows.items())]
