"""The tables of docs/cdcwm-plus.md. results_pages.py puts them there."""

from collections import defaultdict
from collections.abc import Sequence

import record_ablation
from grid_tables import searched
from recorded_scores import Rows, Score, Scores, cell, mean_of, shared_means

from cdcwm_agent.reporting.tables import number

METHOD, PRESET, EARLIER = "cdcwm-plus", "cpu-3", "cpu-2"
ABLATED = ("cheetah-hold", "point-wind", "semi-circle")
POOR = {family: f"contextual/{family}/poor" for family in ("cheetah-hold", "cheetah-vel", "semi-circle")}
ML10, DARK_ROOM = "ml10-goals", "contextual/dark-room/mixed-labelled"
PROTOCOLS = ("few_shot", "zero_shot")

Ways = dict[tuple[str, str, str], dict[int, Score]]  # by benchmark, protocol and split, and then by seed


def variants(benchmarks: Sequence[str], metric: str = "adaptation", factor: float = 1) -> dict[str, Ways]:
    found: dict[str, Ways] = defaultdict(lambda: defaultdict(dict))
    for line in record_ablation.lines():
        if line["benchmark"] in benchmarks:
            way = line["benchmark"], line["protocol"], line["split"]
            found[line["variant"]][way][int(line["seed"])] = Score(factor * float(line[metric]))
    return found


def ablation(scores: Scores) -> Rows:
    ways = (("zero_shot", "val"), ("zero_shot", "ood"), ("switching", "val"))

    def row(variant: str, its: Ways) -> list[str]:
        means = (shared_means([its[family, *way] for family in ABLATED]) for way in ways)
        return [variant, *(cell(each, digits=2) for each in means)]

    header = ["On the `mixed` tier", *(f"`{protocol}`, `{split}`" for protocol, split in ways)]
    return [header, *(row(*each) for each in variants(ABLATED).items())]


def ablation_poor(scores: Scores) -> Rows:
    def row(variant: str, its: Ways) -> list[str]:
        means = [shared_means([its[benchmark, way, "val"] for way in PROTOCOLS]) for benchmark in POOR.values()]
        return [variant, *(number(mean_of(each), 2) for each in means), cell(shared_means(means), digits=2)]

    header = ["On the `poor` tier", *(f"`{family}`" for family in POOR), "Mean"]
    return [header, *(row(*each) for each in variants(list(POOR.values())).items())]


def ablation_ml10(scores: Scores) -> Rows:
    splits = ("train", "val")
    return [
        [f"On `{ML10}`", *(f"Success, `{split}`" for split in splits)],
        *(
            [variant, *(cell(its[ML10, "few_shot", split]) for split in splits)]
            for variant, its in variants([ML10], "success", 100).items()
        ),
    ]


def searching(scores: Scores) -> Rows:
    """Beside the scripted searcher, on the same tasks."""

    def row(name: str, ours: dict[int, Score], theirs: float) -> list[str]:
        return [name, cell(ours, digits=1), number(theirs, 1), f"{mean_of(ours) / theirs:.0%}" if ours else ""]

    def in_dark_room(name: str, span: slice) -> list[str]:
        ours = scores.at(PRESET).over_episodes(DARK_ROOM, METHOD, span)
        return row(f"Dark Room, `id`: {name}", ours, searched("dark-room", "id")[span].mean())

    def in_semi_circle(protocol: str, episode: int) -> list[str]:
        ours = scores.at(PRESET).by_seed("semi-circle", METHOD, protocol, "ood")
        return row(f"Semi-Circle, `ood`: `{protocol}`", ours, searched("semi-circle", "ood")[episode])

    return [
        ["Return per episode", f"`{METHOD}`", "The searcher", "Share"],
        in_dark_room("the tenth episode", slice(9, 10)),
        in_dark_room("the first ten", slice(10)),
        in_semi_circle("zero_shot", 0),
        in_semi_circle("few_shot", 9),
    ]


def elsewhere(scores: Scores) -> Rows:
    def row(name: str, benchmark: str, *way: str) -> list[str]:
        found = (scores.at(preset).by_seed(benchmark, METHOD, *way) for preset in (PRESET, EARLIER))
        return [name, *map(cell, found)]

    return [
        ["Return", f"`{PRESET}`", f"`{EARLIER}`"],
        *(
            row(f"`{family}`, `poor`: `{way}` on `val`", benchmark, way, "val")
            for family, benchmark in POOR.items()
            for way in PROTOCOLS
        ),
        *(row(f"`cheetah-ls`: `few_shot` on `{split}`", "cheetah-ls", "few_shot", split) for split in ("id", "ood")),
        *(
            [
                f"The same for `cdcwm`, on `{split}`",
                cell(scores.at(PRESET).by_seed("cheetah-ls", "cdcwm", split=split)),
                "",
            ]
            for split in ("id", "ood")
        ),
        *(row(f"`{ML10}`: success on `{split}`", ML10, "few_shot", split, "success") for split in ("train", "id")),
    ]
