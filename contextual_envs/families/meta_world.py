"""Meta-World's ML1, ML10 and ML45, from a shipped table of the benchmarks' goals at seed 42."""

import functools
import json
from pathlib import Path

import numpy as np

from contextual_envs.families.sawyer import Sawyer, Scene
from contextual_envs.parameters import Context, Parameter
from contextual_envs.splits import Split
from contextual_envs.task_family import Family

HORIZON = 200
# Written by scripts/benchmarks/meta_world_goals.py. Each of ml1, fresh, ml10-train, ml10-test, ml45-train and ml45-test
# maps environment names to lists of layouts.
LAYOUTS: dict[str, dict[str, list[list[float]]]] = json.loads(
    Path(__file__).with_name("meta_world_goals.json").read_bytes()
)
POOLS = {"first40": slice(40), "last10": slice(40, None), "all50": slice(None)}
LAYOUT_SIZE = 6  # an environment's own layouts have three or six numbers
# Goals per environment: in `train` as the C-DCWM paper's Table 2 suggests, and everywhere enough for 40 tasks.
FIXED_GOALS = {
    "ml10-goals": {"train": 4, "val": 4, "id": 4, "ood": 8},
    "ml45-goals": {"train": 2, "val": 1, "id": 2, "ood": 8},
}


class OneGoal(Sawyer):
    def __init__(self, env_name: str, goal_observable: bool = False) -> None:
        super().__init__(goal_observable)
        self.env_name = env_name

    def set_context(self, context: Context) -> None:
        super().set_context(context)
        self.layout = context["layout"]


class GoalPool(Sawyer):
    """A seeded reset draws a goal and unseeded ones keep it, so that an adaptation trial has one goal."""

    reports = ("success", "goal_index")

    def __init__(self, benchmark: str, goal_observable: bool = False) -> None:
        super().__init__(goal_observable)
        self._benchmark, self.goal_index = benchmark, 0

    def set_context(self, context: Context) -> None:
        super().set_context(context)
        self.env_name = context["env_name"]

    def reseed(self, rng: np.random.Generator) -> None:
        if self.context["goals"] == "fresh10":
            pool = LAYOUTS["fresh"][self.env_name]
        else:
            pool = _benchmark_layouts(self._benchmark)[self.env_name][POOLS[self.context["goals"]]]
        self.goal_index = int(rng.integers(len(pool)))
        self.layout = pool[self.goal_index]


class EnvironmentAndGoal(Sawyer):
    def set_context(self, context: Context) -> None:
        super().set_context(context)
        self.env_name, self.layout = context["env_name"], own_layout(context["env_name"], context["layout"])


def own_layout(env_name: str, layout: list[float]) -> list[float]:
    """Without the padding that gives all environments' tasks one shape."""
    return layout[: len(LAYOUTS["ml1"][env_name][0])]


def _benchmark_layouts(benchmark: str) -> dict[str, list[list[float]]]:
    return LAYOUTS[f"{benchmark}-train"] | LAYOUTS[f"{benchmark}-test"]


_scene = functools.lru_cache(maxsize=1)(Scene)
_family = functools.partial(
    Family, varies="both", horizon=HORIZON, options=("goal_observable",), requirements=("metaworld",)
)


def _ml1(env_name: str) -> Family:
    def split(layouts: list[list[float]]) -> Split:
        return Split(
            [{"layout": layout} for layout in layouts],
            lambda rng: {"layout": _scene(env_name).fresh_layout(rng)},
        )

    layouts = LAYOUTS["ml1"][env_name]
    return _family(
        name=f"ml1-{env_name}",
        env_id="ContextualML1-v0",
        env_name=env_name,
        summary=f"Meta-World's {env_name}, with a hidden goal.",
        simulation=functools.partial(OneGoal, env_name),
        parameters=(Parameter("layout", "m", "where the object and the goal are", size=len(layouts[0])),),
        splits={
            "train": split(layouts[:40]),
            "val": split(LAYOUTS["fresh"][env_name]),
            "id": split(layouts[40:]),
        },
        mixed_episodes=40,
        plain_episodes=10,
    )


def _many_environments(benchmark: str) -> Family:
    def split(part: str, goals: str) -> Split:
        tasks = [{"env_name": name, "goals": goals} for name in LAYOUTS[f"{benchmark}-{part}"]]
        return Split(tasks, lambda rng: tasks[rng.integers(len(tasks))])

    return _family(
        name=benchmark,
        env_id=f"Contextual{benchmark.upper()}-v0",
        summary=f"Meta-World's {benchmark.upper()}: a task is one environment and a pool of hidden goals.",
        simulation=functools.partial(GoalPool, benchmark),
        parameters=(
            Parameter("env_name", "", "the environment", choices=tuple(_benchmark_layouts(benchmark))),
            Parameter("goals", "", "the pool that a seeded reset draws a goal from", choices=(*POOLS, "fresh10")),
        ),
        splits={
            "train": split("train", "first40"),
            "val": split("train", "fresh10"),
            "id": split("train", "last10"),
            "ood": split("test", "all50"),
        },
        mixed_episodes=64,
        plain_episodes=25,
    )


def _fixed_goals(name: str) -> Family:
    benchmark = name.removesuffix("-goals")
    seen, unseen = LAYOUTS[f"{benchmark}-train"], LAYOUTS[f"{benchmark}-test"]
    pools = {
        "train": seen,
        "val": {env_name: LAYOUTS["fresh"][env_name] for env_name in seen},
        "id": {env_name: layouts[POOLS["last10"]] for env_name, layouts in seen.items()},
        "ood": unseen,
    }

    def task(env_name: str, layout: list[float]) -> Context:
        return {"env_name": env_name, "layout": layout + [0.0] * (LAYOUT_SIZE - len(layout))}

    def split(pool: dict[str, list[list[float]]], goals: int) -> Split:
        def sample(rng: np.random.Generator) -> Context:
            env_name = list(pool)[rng.integers(len(pool))]
            return task(env_name, _scene(env_name).fresh_layout(rng))

        # Environments vary fastest, so that a split's first tasks cover as many as they can.
        return Split([task(env_name, pool[env_name][goal]) for goal in range(goals) for env_name in pool], sample)

    return _family(
        name=name,
        env_id=f"Contextual{benchmark.upper()}Goals-v0",
        summary=f"Meta-World's {benchmark.upper()}: a task is one environment with one hidden goal.",
        simulation=EnvironmentAndGoal,
        parameters=(
            Parameter("env_name", "", "the environment", choices=(*seen, *unseen)),
            Parameter(
                "layout",
                "m",
                "where the object and the goal are; an environment that places one thing reads the first three",
                size=LAYOUT_SIZE,
            ),
        ),
        splits={part: split(pools[part], goals) for part, goals in FIXED_GOALS[name].items()},
        mixed_episodes=64,
        plain_episodes=10,
    )


FAMILIES = (*map(_ml1, LAYOUTS["ml1"]), *map(_many_environments, ("ml10", "ml45")), *map(_fixed_goals, FIXED_GOALS))
