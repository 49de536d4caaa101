"""The command `import`. Its signature and docstring are its flags and help."""

from pathlib import Path
from typing import Annotated

import tyro

from contextual_envs.datasets import storage
from contextual_envs.logs import importer, options


def import_files(
    folder: Annotated[Path, tyro.conf.arg(metavar="LOGS")],
    /,
    namespace: str | None = None,
    family: str | None = None,
    horizon: int | None = None,
    overwrite: bool = False,
    observations: tuple[str, ...] = (),
    actions: tuple[str, ...] = (),
    reward: str | None = None,
    task: str | None = None,
    episode: str | None = None,
    held_out: int = 0,
    controller_saw_only_these: bool = False,
    next_observations: tuple[str, ...] = (),
    time: str | None = None,
    keys: tuple[str, ...] = (),
    ignore: tuple[str, ...] = (),
    task_folders: bool = False,
    join: bool = False,
    copies: int | None = None,
    resets: options.Resets | None = None,
    late: tuple[options.Late, ...] = (),
    gaps: options.Gaps = "refuse",
    order: options.Order | None = None,
    last_row: options.LastRow | None = None,
    drop: tuple[options.Droppable, ...] = (),
    keep: tuple[options.Keepable, ...] = (),
    decimal: options.Decimal | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
) -> None:
    """Make a benchmark from logs: CSV, Parquet, .npz, HDF5, .npy, or the C-DCWM authors' files.

    A unit, such as one building or one robot, becomes one task. See docs/importing.md.

    Args:
        folder: A file, or a folder with one file per unit, loose or in train/, val/, id/ and ood/.
        namespace: Where the datasets go; contextual/FAMILY/authors for the authors' files.
        family: The family that the tasks are from, so that the datasets can recover their environments.
        horizon: Episodes end after this many steps at the latest; the family's horizon by default.
        overwrite: Replace a benchmark of that name that was made from other files. Its datasets are moved aside.
        observations: The columns that the agent observes. For arrays, a name for each entry.
        actions: The columns that the agent sets, each as NAME:LOW:HIGH. For arrays, one for each entry.
        reward: The column or key of the rewards.
        task: The column that names each row's unit, where a file holds several.
        episode: The column or key whose value changes with each episode.
        held_out: Keep this many units out of training, as the split id.
        controller_saw_only_these: Declare that the logged controller acted on nothing but the observations and chance.
            Without it, an estimate from these logs never calls an agent better.
        next_observations: The columns of the observation after each step, in the order of --observations.
        time: The column of times or step counts, which puts rows in order and shows missing ones.
        keys: Other names, each as ROLE=NAME. The roles are terminals, continues, timeouts, dones, episode_starts, copy
            and rewards, and for arrays also observations, actions and next_observations, which may be repeated.
        ignore: Columns or keys that must not be given a role because of their names.
        task_folders: All the files in a folder are one unit's.
        join: The tables in a folder share a clock, and each holds some of one log's columns.
        copies: So many copies of a vector environment take turns in the rows, or share an axis.
        resets: What follows an episode's end: a reset between-rows; never one; or a vector environment's own, in the
            same-step or the next-step.
        late: What is logged one row late, beside the observation that it led to.
        gaps: At empty cells and missing rows, refuse, or split the episode.
        order: The order of the rows, where no clock shows it.
        last_row: Whether an episode's last row is a step, or holds its final observation beside fillers.
        drop: Leave out the padding of zeros after an episode, error-codes like -999, or repeats of steps.
        keep: Take those for real, or logs at different rates.
        decimal: The decimal mark, where a file does not show it.
        encoding: Of CSV files that are not UTF-8 or UTF-16, such as cp1252.
        time_format: Of times that are neither numbers nor ISO 8601, in the codes of strptime.
    """
    print(storage.census(importer.import_benchmark(**locals())))
