"""The commands of `python -m contextual_envs`. Signatures and docstrings here are their flags and help."""

import dataclasses
import functools
import itertools
import shlex
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from contextual_envs import registry
from contextual_envs.datasets import builder, hub, storage, tiers, verification
from contextual_envs.errors import ContextualError, UsageError, require
from contextual_envs.logs import importer, options
from contextual_envs.splits import SPLITS
from contextual_envs.teachers import catalogue
from contextual_envs.teachers.collector_recipe import Algorithm, paper_recipe
from contextual_envs.teachers.recipe import Recipe, family_recipe


def list_families() -> None:
    """List the families, with their parameters and the number of tasks in each split."""
    rows: list[tuple[str, ...]] = [("name", "id", *SPLITS, "parameters")]
    for family in map(registry.family, registry.family_names()):
        counts = (str(len(family.tasks(split))) if split in family.splits else "-" for split in SPLITS)
        parameters = ", ".join(f"{each.name} [{each.unit}]" if each.unit else each.name for each in family.parameters)
        rows.append((family.name, family.env_id, *counts, parameters))
    for name, env_id, *sizes, parameters in rows:
        print(f"{name:31}{env_id:29}{''.join(f'{count:>6}' for count in sizes)}  {parameters}")


def show(name: str, /) -> None:
    """Print a family's parameters, spaces and tasks.

    Args:
        name: A family's name, or MODULE:NAME for one of your own.
    """
    family, console = registry.family(name), Console(markup=False, highlight=False)
    keywords = f", env_name={family.env_name!r}" if family.env_name else ""
    print(f"{family.name}: {family.summary}\ngymnasium.make({family.env_id!r}{keywords})")
    with family.make() as env:
        print(f"observations: {env.observation_space}\nactions: {env.action_space}")
    print(f"horizon: {family.horizon} steps\nvaries: {family.varies}")
    table = Table("parameter", "unit", "meaning")
    for parameter in family.parameters:
        table.add_row(parameter.name, parameter.unit, parameter.meaning)
    console.print(table)
    for split in family.splits:
        print(f"{split}: {len(family.tasks(split))} tasks")
        for index, task in enumerate(family.tasks(split)):
            print(f"  {index:2}  " + "  ".join(f"{key}={_short(value)}" for key, value in task.items()))


def _short(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    return value if isinstance(value, str) else f"{value:.4g}"


def build(
    name: str,
    /,
    tier: tiers.Tier = "mixed",
    episodes: int | None = None,
    namespace: str | None = None,
    max_tasks: int | None = None,
    teacher: Path | None = None,
    goal_observable: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
    labels: bool = False,
    train_tasks: int | None = None,
) -> None:
    """Build a benchmark by rolling out the family's teacher. Repeating the command finishes a partial build.

    Args:
        name: A family's name, or MODULE:NAME for one of your own.
        tier: Which behaviours make the data.
        episodes: Per task, in every split. Needs --namespace.
        namespace: Where the datasets go, if not contextual/NAME/TIER.
        max_tasks: Build only the first tasks of each split. Needs --namespace.
        teacher: A file that `teach` wrote, in place of the family's own. Needs --namespace.
        goal_observable: Put Meta-World's goals in the observations.
        workers: Processes to use, if not one per core.
        overwrite: Replace a benchmark of that name that another recipe or another MuJoCo made. What cannot be
            rebuilt is moved aside.
        labels: Also store the expert's mean action at every step, which is privileged: the expert is told the task.
            The namespace is contextual/NAME/TIER-labelled by default.
        train_tasks: Draw this many training tasks from the family's ranges, in place of its own. The namespace is
            drawn/NAME/TIER-N by default.
    """
    print(storage.census(builder.build(**locals())))


def verify(namespace: str, /, replays: int = 3) -> None:
    """Check a benchmark's datasets, and name each bad one.

    Args:
        namespace: The benchmark; a family's name stands for its mixed tier.
        replays: Episodes of each dataset to replay in its environment.
    """
    verdict = verification.verify(storage.full_namespace(namespace), replays)
    for name, fault in verdict.faults.items():
        print(f"{name}: {fault}")
    for reason, count in Counter(verdict.unreplayed.values()).items():
        print(f"{count} datasets were not replayed: {reason}.")
    for remark, count in Counter(itertools.chain(*verdict.remarks.values())).items():
        print(f"In {count} datasets, {remark}. Training does not depend on that.")
    if verdict.faults:
        for advice in dict.fromkeys(verdict.advice.values()):
            print(advice)
        raise ContextualError(f"{len(verdict.faults)} of {verdict.datasets} datasets are bad. See above for each.")
    print(f"All {verdict.datasets} datasets are sound; {verdict.replayed} episodes were replayed.")


def publish(namespace: str, /, remote: str | None = None) -> None:
    """Upload a benchmark to the Hugging Face Hub, where Minari can download it. The repository is public.

    Args:
        namespace: The benchmark; a family's name stands for its mixed tier.
        remote: hf://ACCOUNT, if not the value of MINARI_REMOTE.
    """
    uploads = hub.publish(storage.full_namespace(namespace), remote)
    print(f"Uploaded {len(uploads)} datasets. With MINARI_REMOTE set to that remote, anyone can use download=True.")


@functools.wraps(options.Options, assigned=("__doc__", "__annotations__"), updated=())
def import_files(**flags: Any) -> None:
    print(storage.census(importer.import_benchmark(**flags)))


def teach(name: str, /, recipe: Path | None = None, steps: int | None = None, out: Path | None = None) -> None:
    """Train a family's teacher with PPO. Repeating the command resumes it.

    Args:
        name: A family's name, or MODULE:NAME for one of your own.
        recipe: A TOML file of settings, in place of the family's own.
        steps: Environment steps, in place of the recipe's.
        out: The file to write, if not teachers/NAME.npz.
    """
    family = registry.family(name)
    if catalogue.has_scripted_expert(family):
        raise UsageError(
            f"{family.name} uses Meta-World's scripted experts and needs no teacher. Run `build {family.name}`."
        )
    settings = Recipe.read(recipe) if recipe else family_recipe(family)
    if steps is not None:
        settings = dataclasses.replace(settings, steps=steps)
    out = out or catalogue.output_file(family)
    _require_the_agent_extra("Training a teacher")
    from contextual_envs.teachers.trainer import teach

    teach(family, settings, out, _print_now)
    is_own = out == catalogue.teacher_file(family)
    custom = "" if is_own else f" --teacher {shlex.quote(str(out))} --namespace my-lab/{family.name}"
    print(f"Next: python -m contextual_envs build {name}{custom}")


def collect(
    name: str,
    /,
    algorithm: Algorithm | None = None,
    task: int | None = None,
    namespace: str | None = None,
    device: str | None = None,
    steps: int | None = None,
    random_steps: int | None = None,
    record_every: int | None = None,
    episodes: int | None = None,
    width: int | None = None,
    batch: int | None = None,
    actor_rate: float | None = None,
    critic_rate: float | None = None,
    seed: int | None = None,
) -> None:
    """Make data by the papers' recipe: one agent per task. Repeating the command resumes it.

    Every flag from --steps on departs from that recipe, and needs --namespace.

    Args:
        name: A family's name, or MODULE:NAME for one of your own.
        algorithm: droq records as it learns, and sac once it has; that of the family's paper by default. droq-ring
            keeps only droq's latest 200,000 transitions, as the C-DCWM authors' code does.
        task: Collect only this task, counting from 0 through train, val, id and ood.
        namespace: Where the datasets go, if not contextual/NAME/droq, droq-ring or sac-expert.
        device: cuda where there is one, and otherwise cpu.
        steps: Environment steps per task.
        random_steps: Steps before the first update.
        record_every: Steps between DroQ's recordings.
        episodes: Episodes per recording.
        width: Of the networks' two hidden layers.
        batch: Transitions per update.
        actor_rate: The actor's learning rate.
        critic_rate: The learning rate of the critics and of the entropy weight.
        seed: Of networks and episodes.
    """
    flags, family = dict(locals()), registry.family(name)
    recipe = paper_recipe(family, algorithm)
    if recipe.algorithm == "sac" and record_every is not None:
        raise UsageError("--record-every has no effect with sac, which records once. Leave it out.")
    changes = {key: value for key, value in flags.items() if key in vars(recipe) and value is not None}
    recipe = dataclasses.replace(recipe, **changes)
    _require_the_agent_extra("Collecting")
    from contextual_envs.datasets.collect import collect

    print(storage.census(collect(family, recipe, namespace, task, device, _print_now)))


def _require_the_agent_extra(purpose: str) -> None:
    for module in ("torch", "safetensors"):
        require(module, "agent", purpose)


def _print_now(line: str) -> None:
    print(line, flush=True)


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_families,
    "show": show,
    "build": build,
    "verify": verify,
    "publish": publish,
    "import": import_files,
    "teach": teach,
    "collect": collect,
}
