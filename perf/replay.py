"""Seconds that checking the held-out tasks adds to a run: python perf/replay.py [BENCHMARK]"""

import statistics
import sys
import time

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import checked_namespace, open_benchmark
from cdcwm_agent.data.rows import check_episodes
from cdcwm_agent.evaluation import scoring
from cdcwm_agent.evaluation.fidelity import check_tasks

REPEATS = 5


def read_only(namespace: str) -> None:
    """What a run would do without the check."""
    benchmark = open_benchmark(namespace)
    for split in scoring.Scoring().splits_of(benchmark):
        check_episodes(benchmark.tasks(split), benchmark.spaces)


def checked(namespace: str) -> None:
    """With fingerprints and replays, of the learning curve's tasks too."""
    benchmark = open_benchmark(namespace)
    if reasons := scoring.unscorable(benchmark, scoring.Scoring()):
        sys.exit(str(reasons))
    scoring.curve_tasks(benchmark, scoring.Scoring())
    for split in benchmark.splits.keys() - {"train"}:
        if reason := check_tasks(benchmark.tasks(split), benchmark.spaces):
            sys.exit(reason)


def main(name: str = "cheetah-ls") -> None:
    namespace = built_in.ensure(checked_namespace(name))
    seconds: dict[object, list[float]] = {read_only: [], checked: []}
    for _ in range(REPEATS):
        for step in (read_only, checked):
            started = time.perf_counter()
            step(namespace)
            seconds[step].append(time.perf_counter() - started)
    without, whole = map(statistics.median, seconds.values())
    print(f"{namespace}: reading takes {without:.1f} s, and checking adds {whole - without:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
