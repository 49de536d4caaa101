"""The one table and the one figure that a paper needs, both of the ranking that opens the report."""

from collections.abc import Mapping

from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.choice import Choice
from cdcwm_agent.reporting.figures import Picture, as_picture, ranking_figure
from cdcwm_agent.reporting.pairs import p_text
from cdcwm_agent.reporting.ranking import Ranking
from cdcwm_agent.reporting.tables import Cell, Table, number, with_spread
from cdcwm_agent.reporting.titles import plain

TABLE, FIGURE = "paper/table.tex", "paper/figure.pdf"
MOST_BENCHMARKS = 6  # that fit a page beside the mean


def figure(ranking: Ranking, choice: Choice, names: Mapping[str, str]) -> Picture:
    places = choice.ordered(ranking.places, lambda place: place.name)
    return as_picture(ranking_figure(places, ranking.measure, names, choice.highlight), ranking.title, ranking.note)


def table(ranking: Ranking, choice: Choice, names: Mapping[str, str]) -> Table:
    """Each method is tested against the highlighted one, or else against the leader."""
    subject = next((place for place in ranking.places if place.name == choice.highlight), ranking.competitors[0])
    whom = plain(names[subject.name])
    shown = ranking.benchmarks if 1 < len(ranking.benchmarks) <= MOST_BENCHMARKS else []
    note = f"Over {', '.join(ranking.benchmarks)}. " * (len(ranking.benchmarks) > MOST_BENCHMARKS)
    counts = {len(scores) for place in ranking.places for scores in place.seeds}
    is_uneven = len(counts) > 1
    seeds = "seeds" if is_uneven else f"{min(counts)} seeds"
    note += ranking.measure.note + (" Each has one seed." if counts == {1} else f" ± is a 95% t-interval over {seeds}.")
    if compares := len(ranking.places) > 1:
        note += f" p is from Welch's t-test against {whom}"
        note += f", with Holm's correction for all {ranking.tests} tests between rows" * (ranking.tests > 1)
        note += f". The last column is the probability that a run of {whom} beats one of the row's method."
    header = ["Method", *shown, "Mean", *["Seeds"] * is_uneven, *["p", f"P({whom} wins)"] * compares]
    table = Table("paper", ranking.title, note + ranking.caveats(in_print=True), header, names=names)
    for place in ranking.places:
        fewest, most = min(map(len, place.seeds)), max(map(len, place.seeds))
        means = {benchmark: statistics.AGGREGATES["Mean"]([scores]) for benchmark, scores in place.scores.items()}
        texts = [place.name, *(number(means[benchmark], 2) for benchmark in shown)]
        texts += [with_spread(place.mean, statistics.half_interval(*place.seeds), 2)]
        texts += [str(most) if fewest == most else f"{fewest} to {most}"] * is_uneven
        if pair := ranking.pairs.get((subject.name, place.name)):
            texts += [p_text(pair.p_value), number(pair.probability_of_improvement, 2)]
        table.rows.append([Cell(text) for text in texts] + [Cell()] * (len(header) - len(texts)))
        table.numbers += [
            {"method": place.name, "benchmark": benchmark, "measure": ranking.measure.name, "mean": means[benchmark]}
            | {"interval": statistics.half_interval(scores), "seeds": len(scores)}
            for benchmark, scores in place.scores.items()
        ]
    return table
