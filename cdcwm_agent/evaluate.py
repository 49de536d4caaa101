"""python -m cdcwm_agent.evaluate"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import FlagCreatePairsOff, Positional

from cdcwm_agent import command_line
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation import table
from cdcwm_agent.evaluation.offline import table as offline_table
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.evaluation.video import film
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.freshness import unedited
from cdcwm_agent.runtime import devices
from cdcwm_agent.training.offline_estimate import judge_run
from cdcwm_agent.training.scores import reopen, rescore
from contextual_envs.plumbing.parsing import flag

PROG = "python -m cdcwm_agent.evaluate"
NOT_FILMED = ("episodes", "adaptation", "disentanglement", "disentanglement_steps", "max_tasks")


@dataclass(frozen=True)
class Arguments:
    """Score a finished run. Settings default to the run's own; other ones get a results file of their own.

    Give the run before --help to list its method's own --inference settings.
    """

    run: Positional[Path]
    """The run folder."""
    scoring: Scoring = field(default_factory=Scoring)
    inference: Inference = field(default_factory=Inference)
    video: FlagCreatePairsOff[bool] = False
    """In place of scoring, film few_shot, or each of --scoring.protocols, in a task of the first split."""
    video_task: int = 0
    offline: FlagCreatePairsOff[bool] = False
    """In place of scoring, estimate the agent's return from the held-out logs alone, with no environment."""
    model_updates: int | None = None
    """Of the model behind --offline. By default 1,000 to 6,000, by the size of the logs, and 20 for a smoke run."""
    device: str = "cpu"
    threads: int = 1


def main(arguments: Sequence[str]) -> None:
    # Which settings of inference exist depends on the run's method, so the run is read first.
    runs = (word for word in arguments if RunFolder(word).config.is_file())
    shared = [word for word in arguments if not word.startswith("--inference.")]
    folder = RunFolder(next(runs, None) or command_line.parse(Arguments, shared, PROG).run)
    run = unedited(folder)
    own, groups = run.scoring, {"scoring": run.scoring, "inference": run.config.inference}
    given = command_line.parse_with_settings(Arguments, groups, run.method, arguments, PROG)
    scoring = own.overridden(given.scoring.changes_from(own), "scoring")
    changes = scoring.changes_from(own)
    if scoring.curve_points != own.curve_points:
        raise UsageError("--scoring.curve-points has no effect after training. Leave it out.")
    inference = METHODS.find(run.method).inference_with(given.inference.changes)
    _refuse_unused(given, changes)
    if given.offline:
        file = judge_run(folder, scoring, inference, given.model_updates, given.device, given.threads)
        offline_table.show(folder.read_estimates(file))
        print(f"The estimates are in {file}")
    elif given.video:
        if not any(word.startswith("--scoring.protocols") for word in arguments):
            scoring = scoring.but(protocols=("few_shot",))
        _, method, benchmark = reopen(folder, given.device, given.threads)
        with devices.using(run.config.preset, given.device, given.threads):
            for file in film(method, benchmark, scoring, inference, run.seed, given.video_task, folder.path):
                print(f"The film is in {file}")
    else:
        file = rescore(folder, scoring, inference, given.device, given.threads)
        table.show(folder.read_results(file))
        print(f"The scores are in {file}")


def _refuse_unused(given: Arguments, scoring_changes: Iterable[str]) -> None:
    if given.offline:
        unused = [flag("scoring", name) for name in scoring_changes if name not in ("splits", "max_tasks")]
        unused += [flag(name) for name in ("video", "video_task") if getattr(given, name)]
    else:
        unused = [flag("scoring", name) for name in scoring_changes if given.video and name in NOT_FILMED]
    if unused:
        mode = "--offline" if given.offline else "--video"
        raise UsageError(f"{unused[0]} has no effect with {mode}. Leave one of them out.")
    if given.video_task and not given.video:
        raise UsageError("--video-task has no effect without --video. Add that, or leave it out.")
    if given.model_updates is not None and not given.offline:
        raise UsageError("--model-updates has no effect without --offline. Add that, or leave it out.")
    if given.model_updates is not None and given.model_updates < 1:
        raise UsageError(f"--model-updates is {given.model_updates}. Give a whole number from 1.")


if __name__ == "__main__":
    command_line.run(main)
