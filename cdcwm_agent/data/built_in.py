"""Building a missing built-in benchmark. No other module of the agent knows `contextual_envs`."""

import contextual_envs
from cdcwm_agent.errors import UsageError
from contextual_envs.datasets import building, storage, tiers
from contextual_envs.errors import ContextualError

TINY_PREFIX = "smoke"
TINY_TASKS, TINY_EPISODES = 2, 3
GOAL_SUFFIX = "-goal-observable"


def names() -> list[str]:
    return contextual_envs.family_names()


def full_name(benchmark: str) -> str:
    """`cheetah-ls` is short for `contextual/cheetah-ls/mixed`."""
    return f"{building.BUILT_IN_PREFIX}/{benchmark}/mixed" if benchmark in names() else benchmark


def short_name(namespace: str) -> str:
    return next((name for name in names() if full_name(name) == namespace), namespace)


def ensure(namespace: str, tiny_will_do: bool = False) -> str:
    """Build the namespace if it is a built-in one, and return the namespace to read.

    With `tiny_will_do`, a tiny stand-in is built in place of a benchmark that is not whole yet.
    """
    parts = namespace.split("/")
    if len(parts) != 3 or parts[1] not in names() or parts[2].removesuffix(GOAL_SUFFIX) not in tiers.TIERS:
        return namespace
    prefix, name, tier_name = parts
    tier, goal_observable = tier_name.removesuffix(GOAL_SUFFIX), tier_name.endswith(GOAL_SUFFIX)
    if prefix not in (building.BUILT_IN_PREFIX, TINY_PREFIX):
        return namespace
    try:
        expected = storage.namespace_metadata(namespace).get("tasks")
        if prefix == TINY_PREFIX or (tiny_will_do and (not expected or storage.missing(expected))):
            return building.build(
                name,
                tier,
                namespace=f"{TINY_PREFIX}/{name}/{tier_name}",
                episodes=TINY_EPISODES,
                max_tasks=TINY_TASKS,
                goal_observable=goal_observable,
                workers=1,
                overwrite=True,
            )
        return building.build(name, tier, goal_observable=goal_observable)
    except ContextualError as error:
        raise UsageError(str(error)) from error
