"""A user's own benchmark of point robots, and the commands at their smallest."""

import contextlib
import json
import pickle
import warnings
from pathlib import Path
from unittest import mock

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

from cdcwm_agent import UsageError, sweep, train
from cdcwm_agent.experiments import supervisor
from cdcwm_agent.reporting import records, tables
from cdcwm_agent.training.loop import Loop

NAMESPACE = "lab/robots"
QUICK = f"--benchmark {NAMESPACE} --method focal --preset smoke --steps 2"


def robot(x=None, **keywords):
    task = {} if x is None else {"context": goal(x)}
    return gymnasium.make("contextual_envs:ContextualPointRobot-v0", **task, **keywords)


def goal(x):
    return {"goal_x": float(x), "goal_y": 0.0}


def episode(env, seed, options=None, keep_seed=True):
    rng, observations, steps = np.random.default_rng(seed), [env.reset(seed=seed, options=options)[0]], []
    while not (steps and any(steps[-1][2:])):
        action = rng.uniform(env.action_space.low, env.action_space.high).astype(np.float32)
        observation, *outcome, _ = env.step(action)
        observations.append(observation)
        steps.append((action, *outcome))
    columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
    arrays = {key: np.array(values) for key, values in columns}
    return EpisodeBuffer(
        seed=seed if keep_seed else None, options=options, observations=np.array(observations), **arrays
    )


def log(name, env, episodes=None, **keywords):
    """`env` is recorded, and makes the episodes unless they are given. Whatever had that name is replaced."""
    dataset_id = f"{NAMESPACE}/{name}"
    with contextlib.suppress(FileNotFoundError):
        minari.delete_dataset(dataset_id)
    with warnings.catch_warnings(action="ignore"):  # about the optional author, description and so on
        return minari.create_dataset_from_buffers(dataset_id, episodes or [episode(env, 0)], env=env, **keywords)


def trained(flags="", out="run"):
    train.main(f"{QUICK} {flags}".split() + (["--out", str(out)] if out else []))
    return out and read(Path(out, "results.json"))


def read(file):
    return json.loads(Path(file).read_bytes())


def returns(results, split="id"):
    return [task["return"] for task in results["few_shot"][split]["tasks"]]


def cells(root, sweep=None, split="id"):
    """The lines of a report's table of few_shot returns."""
    found = tables.score_tables(records.find(Path(root), sweep).records)
    return [line for table in found if table.name == f"smoke-few_shot-{split}-return" for line in table.numbers]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".lock" not in str(path))
    return {path: path.read_bytes() for path in files}


def counting_trainings():
    return mock.patch.object(Loop, "run", autospec=True, side_effect=Loop.run)


class Here:
    """A launcher that saves the seconds that a process takes to start."""

    device, poll_seconds = "cpu", 0

    def __init__(self, *_):
        pass

    def submit(self, jobs):
        for job in jobs:
            try:
                for step in pickle.loads(pickle.dumps(job)).steps:
                    step()
            except UsageError as error:
                job.log.write_text(str(error))

    def poll(self):
        return {}

    def close(self):
        pass


def swept(flags="", more="", out="out"):
    keys = {"benchmarks": [NAMESPACE], "methods": ["focal"], "seeds": [0, 1], "preset": "smoke", "steps": 2, "out": out}
    Path("s.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + more)
    with mock.patch.object(supervisor, "Local", Here):
        sweep.main(["s.toml", *flags.split()])
