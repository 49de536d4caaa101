"""Score the recorded runs by the shipped floors, and rewrite the docs' CSV files, tables and figures from that."""

import json
from pathlib import Path

import grid_tables
import leaderboard
import matplotlib
import numpy as np
import papers
import plus_tables as plus
import record_ablation
import tyro
from claims import claims
from page_tables import with_tables
from record_results import ROOT, SCORES, recorded, scored, write_table
from recorded_scores import Rows, Scores

from cdcwm_agent.reporting import figures
from cdcwm_agent.reporting.tables import number

PAGES = tuple(ROOT / f"docs/{name}.md" for name in ("leaderboard", "results", "cdcwm-plus", "tuning"))


def searches(scores: Scores) -> Rows:
    def row(file: Path) -> list[str]:
        trials = json.loads(file.read_bytes())["trials"]
        finished = [np.mean(trial["scores"]) for trial in trials if trial["state"] == "finished"]
        ended = sum(trial["state"] != "running" for trial in trials)
        if trials[0]["state"] != "finished":
            raise ValueError(f"The first trial of {file} has not finished. Carry that search on.")
        return [f"`{file.stem}`", str(ended), str(len(finished)), number(finished[0], 2), number(max(finished), 2)]

    files = sorted((SCORES.parent / "searches").glob("*.json"))
    return [["Search", "Candidates", "Not pruned", "With no change", "Best"], *map(row, files)]


TABLES = {
    table.__name__: table
    for table in (
        *(
            claims,
            papers.recipe,
            papers.ablations,
            papers.collected,
            papers.families,
            papers.fixed_goals,
            papers.gentle,
        ),
        *(searches, grid_tables.grid_ranking, grid_tables.grid_returns),
        *(plus.ablation, plus.ablation_poor, plus.ablation_ml10, plus.elsewhere, plus.searching),
        *(leaderboard.ranking, leaderboard.by_family, leaderboard.by_protocol, leaderboard.unranked, leaderboard.extra),
    )
}


def refreshed(page: str, scores: Scores) -> str:
    return with_tables(page, lambda name, *words: TABLES[name](scores, *words))


def main(pages: tuple[Path, ...] = PAGES, /) -> None:
    """Args:
    pages: Those whose tables are rewritten.
    """
    found = list(scored(recorded()))
    write_table(SCORES, [line for line, _ in found])
    write_table(record_ablation.TABLE, list(map(record_ablation.rescored, record_ablation.lines())))
    scores = Scores(found)
    for page in pages:
        page.write_text(refreshed(page.read_text(encoding="utf-8"), scores), encoding="utf-8")
    with matplotlib.rc_context(figures.STYLE):
        for name, drawn in {"scores": papers.draw, "leaderboard": leaderboard.draw, "grids": grid_tables.draw}.items():
            drawn(scores).savefig(SCORES.with_name(f"{name}.png"), dpi=130)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
