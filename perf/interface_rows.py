"""The work that perf/interfaces.py times. Each function prepares for an input of some size, and returns the call."""

import functools
import itertools
import json
import os
import runpy
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import gymnasium
import numpy as np

import cdcwm_agent
import contextual_envs
from cdcwm_agent.runs.config import configure
from contextual_envs.datasets import floors

Work = Callable[[], object]
FAMILY, ROBOT = "point-wind", "finger-hold"
NUMBERS = itertools.count()
TASKS = (f"contextual/{FAMILY}/expert/train/task{number:02}" for number in itertools.count())


class Row(NamedTuple):
    prepared: Callable[[int], Work]
    unit: str = ""  # none for work that has one size
    small: int = 1
    large: int = 1


def fresh() -> str:
    """A name for a new file, folder or namespace."""
    return f"perf{next(NUMBERS)}"


def command(line: str) -> Work:
    """As `python -m` runs it, but in this process, so that starting hides no growth."""
    module, *arguments = shlex.split(line)

    def run() -> None:
        with mock.patch.object(sys, "argv", [module, *arguments]):
            runpy.run_module(module, run_name="__main__")

    return run


def starting(module: str) -> Work:
    return lambda: subprocess.run([sys.executable, "-m", module, "--help"], check=True, capture_output=True)


def repeated(count: int, *calls: Work) -> Work:
    return lambda: [call() for _ in range(count) for call in calls]


def looking_up(count: int) -> Work:
    family, rng = contextual_envs.family(ROBOT), np.random.default_rng(0)
    return repeated(
        count,
        lambda: (contextual_envs.family_names(), contextual_envs.suite("adapt"), contextual_envs.family(ROBOT)),
        lambda: (family.tasks("train"), family.teacher_features(family.sample("id", rng))),
        lambda: floors.split_means(ROBOT, "id"),
    )


def splitting(tasks: int) -> Work:
    def split() -> object:
        listed = contextual_envs.grid(a=contextual_envs.linspace(0, 1, tasks // 10), b=range(10))
        return contextual_envs.standard_splits(contextual_envs.Split(listed, contextual_envs.boxes({"a": (0, 1)})))

    return split


def stepping(env: gymnasium.Env, steps: int) -> Work:
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, *env.action_space.shape)).astype(np.float32)
    return lambda: [env.reset() for action in actions if any(env.step(action)[2:4])]


def wrapped(steps: int) -> Work:
    env = contextual_envs.wrappers.ContextInObservation(contextual_envs.family(ROBOT).make())
    return stepping(contextual_envs.wrappers.Trials(env, feedback=True), steps)


def stepping_copies(copies: int) -> Work:
    def run() -> None:
        envs = gymnasium.make_vec(contextual_envs.family(ROBOT).env_id, copies)
        envs.reset(seed=0)
        for _ in range(100):
            envs.step(envs.action_space.sample())

    return run


def teaching_steps(steps: int) -> Work:
    observation, info = contextual_envs.family(ROBOT).make().reset(seed=0)
    return repeated(steps, functools.partial(contextual_envs.teacher(ROBOT).act, observation, info["context"]))


def building(name: str, tasks: int, episodes: int) -> Work:
    sizes = f"--train-tasks {tasks} --episodes {episodes}"
    return command(f"contextual_envs build {FAMILY} --namespace {name} {sizes} --workers 1")


@functools.cache
def built(tasks: int = 4, episodes: int = 4) -> str:
    building(name := fresh(), tasks, episodes)()
    return name


def importing(name: str, units: int = 3, episodes: int = 2, steps: int = 21, columns: int = 4) -> Work:
    """Of CSV logs of a plant that follows its one action. One unit is held out."""
    Path(folder := fresh()).mkdir()
    rng, names = np.random.default_rng(0), [f"x{column}" for column in range(columns)]
    for unit in range(units):
        actions = rng.random((episodes, steps, 1))
        states = (rng.normal(size=(episodes, steps, columns)) + actions - 0.5).cumsum(1)
        places = np.indices((episodes, steps)).transpose(1, 2, 0)
        table = np.concatenate([places, actions, np.cos(states[..., :1]), states], -1).reshape(episodes * steps, -1)
        header = ",".join(["episode", "step", "u", "r", *names])
        np.savetxt(f"{folder}/unit{unit}.csv", table, "%.7g", ",", header=header, comments="")
    roles = f"--observations {' '.join(names)} --actions u:0:1 --reward r --episode episode"
    return command(f"contextual_envs import {folder} --namespace {name} {roles} --held-out 1")


def training(benchmark: str, flags: str = "", out: str = "") -> Work:
    return command(f"cdcwm_agent.train --benchmark {benchmark} --preset smoke --out {out or fresh()} {flags}")


@functools.cache
def trained(flags: str = "") -> str:
    training(built(), flags, out := fresh())()
    return out


def estimating(steps: int) -> Work:
    importing(name := fresh(), steps=steps)()
    return training(name)


def written(name: str, text: str) -> str:
    Path(name := f"{name}.toml").write_text(f'benchmarks = ["{built()}"]\npreset = "smoke"\nout = "{fresh()}"\n{text}')
    return f"{name} --workers 1"


def sweeping(runs: int, flags: str = "") -> Work:
    file = written(fresh(), f'methods = ["focal"]\nseeds = {list(range(runs))}')
    return command(f"cdcwm_agent.sweep {file} {flags}")


def tuning(trials: int) -> Work:
    search = f'method = "focal"\nseeds = [0]\ntrials = {trials}\n[search]\nmodel.reward_gain = {{ low = 1, high = 4 }}'
    return command(f"cdcwm_agent.tune {written(fresh(), search)}")


def reporting(runs: int) -> Work:
    """Copies of four methods' runs, under other seeds."""
    folder, sources = Path(fresh()), [Path(trained(f"--method {each}")) for each in ("cdcwm", "focal", "csro", "blind")]
    for seed, source in itertools.product(range(runs // len(sources)), sources):
        (run := folder / source / str(seed)).mkdir(parents=True)
        os.link(source / "metrics.jsonl", run / "metrics.jsonl")
        for name in ("config.json", "results.json"):
            (run / name).write_text(json.dumps(json.loads((source / name).read_text()) | {"seed": seed}))
    return command(f"cdcwm_agent.report {folder}")


def agent_and_log(steps: int, family: str = ROBOT) -> tuple[cdcwm_agent.Agent, list[tuple]]:
    """`cdcwm-plus`, and steps that it has yet to see."""
    env, log = contextual_envs.family(family).make(split="val", task=0, max_episode_steps=steps), []
    observation, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        following, reward, *_ = env.step(action := env.action_space.sample())
        log.append((observation, action, reward, observation := following))
    return cdcwm_agent.pretrained(family), log


def acting(steps: int, family: str = ROBOT) -> Work:
    agent, log = agent_and_log(steps, family)
    return lambda: [(agent.act(step[0]), agent.observe(*step)) for step in log]


def acting_on_a_batch(rows: int) -> Work:
    agent, log = agent_and_log(100)
    return functools.partial(agent.act, np.stack([step[0] for step in log] * (rows // 100)))


def adapting(steps: int) -> Work:
    agent, log = agent_and_log(steps)
    return functools.partial(agent.adapt, *map(np.stack, zip(*log, strict=True)))


def keeping_a_belief(steps: int) -> Work:
    agent, log = agent_and_log(steps)
    agent.adapt(*map(np.stack, zip(*log, strict=True)))
    file = fresh()
    return repeated(1, agent.freeze, lambda: agent.save_belief(file), agent.reset, lambda: agent.load_belief(file))


def wide(width: int) -> str:
    return trained(f"--method focal --model.context-hidden 500 {width}")


TEACHING = f"contextual_envs teach {FAMILY}"
COLLECTING = f"contextual_envs collect {FAMILY} --task 0 --device cpu --width 32 --batch 32 --random-steps 100"
ROWS = {
    "start contextual_envs": Row(lambda _: starting("contextual_envs")),
    "start cdcwm_agent": Row(lambda _: starting("cdcwm_agent.train")),
    "list": Row(lambda _: command("contextual_envs list")),
    "show": Row(lambda _: command(f"contextual_envs show {ROBOT}")),
    "family, suite, tasks, sample, split_means": Row(looking_up, "calls", 100, 1000),
    "grid, linspace, standard_splits": Row(splitting, "tasks", 10_000, 100_000),
    "make": Row(lambda count: repeated(count, contextual_envs.family(ROBOT).make), "environments", 10, 100),
    "step": Row(lambda steps: stepping(contextual_envs.family(ROBOT).make(), steps), "steps", 2000, 20_000),
    "wrappers": Row(wrapped, "steps", 2000, 20_000),
    "make_vec, with 100 steps": Row(stepping_copies, "copies", 20, 200),
    "teacher": Row(teaching_steps, "actions", 500, 5000),
    "teach": Row(lambda steps: command(f"{TEACHING} --steps {steps} --out {fresh()}.npz"), "steps", 20_000, 100_000),
    "collect": Row(lambda steps: command(f"{COLLECTING} --steps {steps} --namespace {fresh()}"), "steps", 200, 1000),
    "build, by episodes": Row(lambda episodes: building(fresh(), 4, episodes), "episodes per task", 4, 40),
    "build, by tasks": Row(lambda tasks: building(fresh(), tasks, 2), "training tasks", 20, 200),
    "verify": Row(lambda episodes: command(f"contextual_envs verify {built(4, episodes)}"), "episodes per task", 4, 40),
    "load_dataset, which builds one task": Row(lambda _: functools.partial(contextual_envs.load_dataset, next(TASKS))),
    "datasets.load": Row(
        lambda tasks: functools.partial(contextual_envs.datasets.load, built(tasks)), "tasks", 10, 100
    ),
    "import, by rows": Row(lambda rows: importing(fresh(), episodes=rows // 1500, steps=500), "rows", 30_000, 300_000),
    "import, by columns": Row(lambda columns: importing(fresh(), columns=columns), "columns", 400, 4000),
    "import, by units": Row(lambda units: importing(fresh(), units), "units", 10, 100),
    "configure": Row(lambda count: repeated(count, configure), "calls", 20, 200),
    "train, by updates": Row(lambda steps: training(built(), f"--steps {steps}"), "updates", 40, 400),
    "train, by episodes": Row(lambda episodes: training(built(4, episodes)), "episodes per task", 4, 40),
    "train, by tasks": Row(lambda tasks: training(built(tasks)), "training tasks", 10, 100),
    "train, with an offline estimate": Row(estimating, "steps per episode", 300, 3000),
    "evaluate": Row(
        lambda count: command(f"cdcwm_agent.evaluate {trained()} --scoring.episodes {count}"), "episodes", 2, 20
    ),
    "check": Row(lambda _: command("cdcwm_agent.check focal")),
    "export": Row(
        lambda width: command(f"cdcwm_agent.export {wide(width)} --out {fresh()}.onnx"), "hidden units", 500, 5000
    ),
    "demo": Row(
        lambda count: command(f"cdcwm_agent.demo --episodes {count} --no-video --out {fresh()}"), "episodes", 1, 5
    ),
    "sweep": Row(sweeping, "runs", 1, 4),
    "sweep --dry-run": Row(lambda runs: sweeping(runs, "--dry-run"), "runs", 100, 1000),
    "tune": Row(tuning, "trials", 1, 3),
    "report": Row(reporting, "runs", 200, 2000),
    "load": Row(lambda width: functools.partial(cdcwm_agent.load, wide(width)), "hidden units", 500, 5000),
    "pretrained": Row(lambda _: functools.partial(cdcwm_agent.pretrained, ROBOT)),
    "act and observe": Row(acting, "steps", 200, 2000),
    "act on a batch": Row(acting_on_a_batch, "observations", 5000, 50_000),
    "adapt": Row(adapting, "steps", 200, 2000),
    "save_belief and load_belief": Row(keeping_a_belief, "steps seen", 100, 1000),
}
