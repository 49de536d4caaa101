"""Seeing a plan's jobs through, with a live table of their progress."""

import contextlib
import json
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from cdcwm_agent.experiments.jobs import Job
from cdcwm_agent.experiments.local import Local
from cdcwm_agent.experiments.plan import Plan, PlannedRun
from cdcwm_agent.experiments.slurm import Slurm

Launcher = Local | Slurm


def launcher_for(plan: Plan, local: bool) -> Launcher:
    """Slurm, if the file has a table for it and `local` does not overrule that."""
    sweep, machine = plan.sweep, plan.sweep.machine
    if sweep.slurm and not local:
        return Slurm(sweep.slurm, plan.out, machine.threads, machine.device)
    return Local(machine, bool(sweep.collections) or any(run.config.preset == "paper" for run in plan.runs))


def carry_out(plan: Plan, launcher: Launcher, console: Console, data_only: bool = False) -> list[str]:
    """Do whatever is unfinished. Returns a line about each failure."""
    runs = plan.unfinished
    one_per_benchmark = {(run.config.benchmark, run.config.tiny_will_do): run.config for run in runs}
    needs = {key: plan.data_jobs(config, launcher.device) for key, config in one_per_benchmark.items()}
    with contextlib.closing(launcher):
        failed = _finish(
            "Data", list({job.name: job for jobs in needs.values() for job in jobs}.values()), launcher, console
        )
        if data_only:
            return list(map(_failure, failed))
        lacking = {key for key, jobs in needs.items() if not all(job.is_done() for job in jobs)}
        ready = [run for run in runs if (run.config.benchmark, run.config.tiny_will_do) not in lacking]
        failed += _finish_runs(plan, ready, launcher, console)
    lines = list(map(_failure, failed))
    if waiting := len(runs) - len(ready):
        lines.append(f"{waiting} runs were not started, for lack of that data.")
    return lines


def _finish_runs(plan: Plan, runs: list[PlannedRun], launcher: Launcher, console: Console) -> list[Job]:
    at_once, alone = plan.sweep.machine.runs_per_gpu, [plan.run_job(run, launcher.device) for run in runs]
    # A `paper` run fills a GPU by itself, and one that only needs scores has no use for it.
    small = [run for run in runs if run.config.preset != "paper" and not run.folder.weights.exists()]
    if launcher.device != "cuda" or at_once == 1 or len(small) < 2:
        return _finish("Runs", alone, launcher, console)
    # Here a job keeps its GPU until the sweep ends, and a queue gets jobs that it can start side by side.
    size = math.ceil(len(plan.runs) / launcher.workers) if isinstance(launcher, Local) else at_once
    packed = {run.name for run in small}
    jobs = plan.pack_jobs(small, launcher.device, size) + [job for job in alone if job.name not in packed]
    failed = _finish("Runs", jobs, launcher, console)
    # A pack's own log says why only if its runs' logs do not.
    inside = [job for job in alone if job.name in packed and not job.is_done()]
    is_explained = all(job.log.exists() for job in inside)
    return [job for job in failed if job in alone or not is_explained] + inside


def _finish(title: str, jobs: Sequence[Job], launcher: Launcher, console: Console) -> list[Job]:
    """Returns the jobs that failed."""
    if not jobs:
        return []
    for job in jobs:
        job.log.parent.mkdir(parents=True, exist_ok=True)
    launcher.submit(jobs)
    states = {job.name: "waiting" for job in jobs}
    with Live(console=console, auto_refresh=False) as live:
        while True:
            unended = launcher.poll()
            for job in jobs:
                if states[job.name] in ("done", "failed"):
                    continue
                state = unended.get(job.name) or ("done" if job.is_done() else "failed")
                if state != states[job.name] and not console.is_terminal:  # a log shows no live table
                    console.print(f"{state}: {job.name}")
                states[job.name] = state
            live.update(_table(title, jobs, states, console.height - 8), refresh=True)
            if not unended:
                break
            time.sleep(launcher.poll_seconds)
    if not console.is_terminal:  # rich leaves its last line open there
        console.line()
    return [job for job in jobs if states[job.name] == "failed"]


def _table(title: str, jobs: Sequence[Job], states: Mapping[str, str], most_rows: int) -> Table:
    counts = Counter(states.values())
    summary = ", ".join(
        f"{counts[state]} {state}" for state in ("done", "running", "waiting", "failed") if counts[state]
    )
    names = Column("job", overflow="fold")  # they differ at their ends
    table = Table(names, "state", "updates", "per second", title=f"{title}: {summary}", title_justify="left")
    order = ("running", "failed", "waiting", "done")
    for job in sorted(jobs, key=lambda job: order.index(states[job.name]))[: max(most_rows, 1)]:
        table.add_row(Text(job.name), states[job.name], *_progress(job) if states[job.name] == "running" else ())
    return table


def _progress(job: Job) -> tuple[str, ...]:
    if job.metrics is None:
        return ()
    try:
        record = json.loads(job.metrics.read_bytes().split(b"\n")[-2])
    except (OSError, IndexError, ValueError):  # not begun, or shown stale or half written by a network filesystem
        return ()
    return f"{record['phase']} {record['step']:,} of {record['steps']:,}", f"{record['updates_per_second']:.1f}"


def _failure(job: Job) -> str:
    lines = job.log.read_text(encoding="utf-8", errors="replace").strip().splitlines() if job.log.exists() else []
    return f"{job.name} failed. Its log is {job.log}" + "".join(f", which ends:\n    {line}" for line in lines[-1:])
