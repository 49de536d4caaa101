"""Which task each of the C-DCWM authors' released files holds."""

from pathlib import Path

from contextual_envs import registry
from contextual_envs.logs.finding import LogFile
from contextual_envs.plumbing.errors import UsageError

# The authors number a family's tasks in one list. This is how many ood tasks precede the in-range ones.
LEADING_OOD_TASKS = {f"{robot}-{kind}": 0 for robot in ("cheetah", "finger", "walker") for kind in ("ls", "speed")} | {
    "ant-dir": 5,
    "hopper-mass": 5,
    "walker-friction": 5,
}


def are_in(folder: Path) -> bool:
    return any(folder.glob("goal_idx*/dataset.pth"))


def log_files(folder: Path, family: registry.Family | None) -> list[LogFile]:
    if family is None or not (family.name in LEADING_OOD_TASKS or family.env_name):
        raise UsageError(
            f"These are the C-DCWM authors' files. Give --family: ml1-NAME or one of {', '.join(LEADING_OOD_TASKS)}."
        )
    train, held_out, ood = (
        [(split, task) for task in range(len(family.tasks(split)))] if split in family.splits else []
        for split in ("train", "id", "ood")
    )
    order = train + held_out
    if family.name in LEADING_OOD_TASKS:
        in_range = [task for triple in zip(train[::2], held_out, train[1::2], strict=True) for task in triple]
        order = ood[: LEADING_OOD_TASKS[family.name]] + in_range + ood[LEADING_OOD_TASKS[family.name] :]
    files = {task: folder / f"goal_idx{k}" / "dataset.pth" for k, task in enumerate(order)}
    if absent := [path.parent.name for path in files.values() if not path.is_file()]:
        raise UsageError(
            f"{folder} has no dataset.pth in {', '.join(absent)}. {family.name} needs all {len(files)} tasks."
        )
    return [LogFile(files[task], task[0], files[task].parent.name) for task in train + held_out + ood]
