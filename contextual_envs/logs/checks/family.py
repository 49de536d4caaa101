"""Whether logs are those of a family's task, by putting its simulation into logged states."""

import numpy as np

from contextual_envs.episodes import Episode
from contextual_envs.errors import DivergedError, UsageError
from contextual_envs.logs import motion
from contextual_envs.logs.notes import Notes
from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.task_family import Family

SAMPLE = 32
EXACT = 2e-3
# Another version of the physics gives slightly other steps, and moves a reward less than it moves the joints.
MOST_MISFIT = {"rewards": 0.03, "motion": 0.25}
BETTER = 4


def never_terminates(simulation: Simulation) -> bool:
    """Someone's subclass may have added a way to terminate, so only its own word counts."""
    kind = type(simulation)
    return not simulation.can_terminate and (
        kind.__module__.startswith("contextual_envs.") or "can_terminate" in vars(kind)
    )


def check(
    family: Family, simulation: Simulation, task: tuple[str, int], unit: str, episodes: list[Episode], notes: Notes
) -> None:
    if type(simulation).restore is Simulation.restore:
        notes.say(unit, f"Its task is not checked, since {family.name} cannot be put in a state.")
        return
    sample, context = _sample(episodes), family.tasks(task[0])[task[1]]
    misfits = _misfits(simulation, context, sample)
    if max(misfits.values()) <= EXACT:
        return
    others = {
        (split, index): _misfits(simulation, other, sample)
        for split in family.splits
        for index, other in enumerate(family.tasks(split))
    }
    for key, misfit in misfits.items():
        best = min(others, key=lambda other: others[other][key])
        is_bettered = misfit > max(EXACT, BETTER * others[best][key])
        if is_bettered or misfit > MOST_MISFIT[key]:
            rival = f" Task {best[1]} of {best[0]} fits better." if is_bettered else ""
            raise UsageError(
                f"{unit} would be task {task[1]} of {family.name}'s {task[0]} split, but its "
                f"{'rewards are' if key == 'rewards' else 'motion is'} not that task's: off by {misfit:.1%}.{rival} "
                f"Order the files as `show {family.name}` lists the tasks, or leave --family out."
            )
    notes.say(unit, f"Its steps are near those of {family.name}, and not equal, as under other physics.")


def _sample(episodes: list[Episode]) -> list[np.ndarray]:
    """Steps at random, and those with the highest rewards, which may be the only ones that depend on the task."""
    steps = []
    for each in episodes:
        stop = max(len(each.rewards) - each.terminated, 1)  # the observation after a termination may be made up
        parts = each.observations, each.actions.clip(-1, 1), each.rewards, each.observations[1:]
        steps.append([part[:stop] for part in parts])
    seen, _, rewards, _ = columns = [np.concatenate(part) for part in zip(*steps, strict=True)]
    # An observation that was clipped does not give its state back.
    sizes = np.abs(seen).max(axis=1)
    places = np.flatnonzero((sizes < sizes.max()) | (sizes.min() == sizes.max()))
    some = np.union1d(motion.sampled(places, SAMPLE), places[np.argsort(rewards[places])[-SAMPLE // 2 :]])
    return [column[some].astype(float) for column in columns]


def _misfits(simulation: Simulation, context: Context, sample: list[np.ndarray]) -> dict[str, float]:
    """The errors that three steps in four stay within, as shares of the usual reward and of the usual step."""
    simulation.set_context(context)
    seen, actions, earned, led_to = sample
    rewards, following = np.empty(len(earned)), np.empty(seen.shape, np.float32)
    try:
        for place, (observation, action) in enumerate(zip(seen, actions, strict=True)):
            simulation.restore(observation)
            rewards[place], _ = simulation.step(action)
            simulation.observe(following[place])
    except DivergedError:
        return dict.fromkeys(MOST_MISFIT, np.inf)
    distances = (np.linalg.norm(led_to - each, axis=1) for each in (following, seen))
    pairs = (np.abs(rewards - earned), np.abs(earned)), tuple(distances)
    return {
        key: float(np.quantile(errors, 0.75) / (sizes.mean() or 1))
        for key, (errors, sizes) in zip(MOST_MISFIT, pairs, strict=True)
    }
