"""python -m cdcwm_agent.evaluate"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import FlagCreatePairsOff, Positional

from cdcwm_agent import command_line
from cdcwm_agent.deploy.agent import load
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation import table
from cdcwm_agent.evaluation.environments import NoEnvironmentError
from cdcwm_agent.evaluation.offline import table as offline_table
from cdcwm_agent.evaluation.scenes import Scene
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.evaluation.traces import traces
from cdcwm_agent.evaluation.video import film
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.freshness import unedited
from cdcwm_agent.runtime import devices
from cdcwm_agent.training.offline_estimate import judge_run
from cdcwm_agent.training.scores import Trained, reopen, rescore
from contextual_envs.plumbing import files
from contextual_envs.plumbing.parsing import flag

PROG = "python -m cdcwm_agent.evaluate"
VIEWS = ("video", "beliefs")
NOT_WATCHED = ("episodes", "adaptation", "disentanglement", "disentanglement_steps", "max_tasks")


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
    beliefs: FlagCreatePairsOff[bool] = False
    """As --video, but draw the true task, z and the reward at each step. Without an environment, from logged steps."""
    beliefs_task: int = 0
    offline: FlagCreatePairsOff[bool] = False
    """In place of scoring, estimate the agent's return from the held-out logs alone, with no environment."""
    model_updates: int | None = None
    """Of the model behind --offline. By default 1,000 to 6,000, as suits the logs, and 20 for a smoke run."""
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
    elif given.video or given.beliefs:
        if not any(word.startswith("--scoring.protocols") for word in arguments):
            scoring = scoring.but(protocols=("switching" if changes.get("drift") else "few_shot",))
        if not scoring.protocols:
            raise UsageError("There is nothing to film or draw. Name a protocol after --scoring.protocols.")
        trained = reopen(folder, given.device, given.threads)
        with devices.using(run.config.preset, given.device, given.threads):
            if given.beliefs:
                _draw_beliefs(folder, trained, scoring, inference, given)
            if given.video:
                scene = Scene.of(
                    trained.benchmark, scoring.splits_of(trained.benchmark), given.video_task, "--video-task"
                )
                for file in film(scene, trained.method, scoring, inference, run.seed, folder.path):
                    print(f"The film is in {file}")
    else:
        file = rescore(folder, scoring, inference, given.device, given.threads)
        table.show(folder.read_results(file))
        print(f"The scores are in {file}")


def _draw_beliefs(
    folder: RunFolder, trained: Trained, scoring: Scoring, inference: Inference, given: Arguments
) -> None:
    from cdcwm_agent.reporting import beliefs  # slow to import

    run, method, benchmark = trained
    scene = Scene.of(benchmark, scoring.splits_of(benchmark), given.beliefs_task, "--beliefs-task")
    try:
        found = traces(scene, method, scoring, inference, run.seed)
    except NoEnvironmentError as error:
        print(f"{error}\n{beliefs.WATCHING}")
        agent = load(folder.path, given.device, **inference.changes)
        found = {"logged": beliefs.logged_trace(agent, scene.dataset, scoring.budget.context_episodes)}
    for name, trace in found.items():
        file = folder.path / f"beliefs{inference.suffix}{scene.name(name)}.png"
        files.write_whole(file, beliefs.picture({name: trace}, f"{run.label}{inference.suffix} on {scene.dataset.id}"))
        print(f"The task, z and the rewards are plotted in {file}")


def _refuse_unused(given: Arguments, scoring_changes: Iterable[str]) -> None:
    views = [name for name in VIEWS if getattr(given, name)]
    if given.offline:
        unused = [flag("scoring", name) for name in scoring_changes if name not in ("splits", "max_tasks")]
        unused += map(flag, views)
    else:
        unused = [flag("scoring", name) for name in scoring_changes if views and name in NOT_WATCHED]
    if unused:
        mode = flag("offline" if given.offline else views[0])
        raise UsageError(f"{unused[0]} has no effect with {mode}. Leave one of them out.")
    for view in VIEWS:
        if getattr(given, f"{view}_task") and view not in views:
            raise UsageError(f"--{view}-task has no effect without --{view}. Add that, or leave it out.")
    if given.model_updates is not None and not given.offline:
        raise UsageError("--model-updates has no effect without --offline. Add that, or leave it out.")
    if given.model_updates is not None and given.model_updates < 1:
        raise UsageError(f"--model-updates is {given.model_updates}. Give a whole number from 1.")


if __name__ == "__main__":
    command_line.run(main)
