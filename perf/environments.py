"""Steps per CPU second of our environments, beside their stock peers and bare MuJoCo.

    python perf/environments.py [FAMILY ...]

All contenders take the same random actions, and pay for their own resets. They take turns, and each figure is a
median over rounds, with ratios taken within a round, so that they hold on a noisy machine. The last column alone
is by the wall clock. It counts only the rounds in which other programs left two cores idle, and says "busy" if those
are fewer than three. The last lines say which families meet each target.
"""

import math
import sys
import time
import warnings
from collections.abc import Callable

import gymnasium
import mujoco
import numpy as np
import psutil

import contextual_envs

ROUNDS, COPIES = 7, 64
FEWEST_QUIET_ROUNDS, QUIET_CORES = 3, 1.85
ANT = {"id": "Ant-v5", "include_cfrc_ext_in_observation": False}
GYMNASIUM_PEERS = {
    "ant-dir": ANT,
    "ant-dir-uniform": ANT,
    "hopper-mass": {"id": "Hopper-v5"},
    "hopper-params": {"id": "Hopper-v5"},
    "walker-friction": {"id": "Walker2d-v5"},
    "walker-params": {"id": "Walker2d-v5"},
    "cheetah-dir": {"id": "HalfCheetah-v5"},
    "cheetah-vel": {"id": "HalfCheetah-v5"},
}
CONTROL_SUITE_TASKS = {"cheetah": "run", "finger": "spin", "walker": "run"}
FAMILIES = [f"{domain}-{kind}" for domain in CONTROL_SUITE_TASKS for kind in ("ls", "speed")] + list(GYMNASIUM_PEERS)
RATES = ("Stock", "Single", "Vector", "Bare MuJoCo")
# Each ratio's least value, and the start of the names of the families that must reach it.
TARGETS = {
    "Single ÷ stock": (1.0, ("",)),
    "Vector ÷ stock": (1.0, ("",)),
    "Vector ÷ bare": (0.7, ("cheetah-ls",)),
    "Two threads ÷ one": (1.5, ("walker", "ant")),
}


def single(env: gymnasium.Env, actions: np.ndarray, repeat: int = 1) -> Callable[[], int]:
    def run() -> int:
        env.reset(seed=0)
        for action in actions:
            for _ in range(repeat):
                _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return run


def vector(family: contextual_envs.Family, actions: np.ndarray, threads: int = 1) -> Callable[[], int]:
    envs = gymnasium.make_vec(family.env_id, COPIES, autoreset_mode="SameStep", threads=threads)
    batches = np.stack([np.roll(actions, 7 * copy, axis=0) for copy in range(COPIES)], axis=1)[: family.horizon]
    envs.reset(seed=0)

    def run() -> int:
        for batch in batches:
            envs.step(batch)
        return len(batches) * COPIES

    return run


def bare(family: contextual_envs.Family, actions: np.ndarray) -> Callable[[], int]:
    """The physics of the single environment's episodes, from their recorded starts: no resets, rewards or checks."""
    env, starts = family.make(task=0), {}
    env.reset(seed=0)
    model, data, ended = env.unwrapped.model, env.unwrapped.data, True
    for step, action in enumerate(actions):
        if ended:
            starts[step] = data.qpos.copy(), data.qvel.copy()
        if ended := any(env.step(action)[2:4]):
            env.reset()
    physics_steps, controls = round(env.unwrapped.simulation.step_seconds / model.opt.timestep), data.ctrl

    def run() -> int:
        for step, action in enumerate(actions):
            if step in starts:
                data.qpos, data.qvel = starts[step]
            controls[:] = action
            mujoco.mj_step(model, data, physics_steps)
        return len(actions)

    return run


def stock(name: str, actions: np.ndarray) -> Callable[[], int]:
    if name in GYMNASIUM_PEERS:
        env = gymnasium.make(**GYMNASIUM_PEERS[name], max_episode_steps=200)
        if name.endswith("params"):
            env.unwrapped.model.opt.timestep = 0.004
        return single(env, actions)
    with warnings.catch_warnings(action="ignore"):  # about the missing display
        from dm_control import suite
        from shimmy import DmControlCompatibilityV0
    domain = name.split("-")[0]
    return single(DmControlCompatibilityV0(suite.load(domain, CONTROL_SUITE_TASKS[domain])), actions, repeat=2)


def rates(run: Callable[[], int]) -> tuple[float, float, float]:
    """Steps per CPU second, steps per second on the wall clock, and the cores that other programs left to us."""
    idle, cpu, wall = psutil.cpu_times().idle, time.process_time(), time.perf_counter()
    steps = run()
    idle, cpu, wall = psutil.cpu_times().idle - idle, time.process_time() - cpu, time.perf_counter() - wall
    return steps / cpu, steps / wall, (idle + cpu) / wall


def measure(name: str) -> tuple[np.ndarray, list[float]]:
    """The family's `RATES`, and its ratios in the order of `TARGETS`. The last is NaN on a busy machine."""
    family = contextual_envs.family(name)
    env = family.make()
    shape = 2 * family.horizon - 1, *env.action_space.shape
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    contenders = [stock(name, actions), single(env, actions), vector(family, actions), bare(family, actions)]
    contenders.append(vector(family, actions, threads=2))
    cpu, wall, cores = np.array([[rates(run) for run in contenders] for _ in range(ROUNDS)]).T
    quiet = np.minimum(cores[2], cores[4]) >= QUIET_CORES
    gain = np.median((wall[4] / wall[2])[quiet]) if quiet.sum() >= FEWEST_QUIET_ROUNDS else math.nan
    return np.median(cpu[:4], axis=1), [*np.median([cpu[1] / cpu[0], cpu[2] / cpu[0], cpu[2] / cpu[3]], axis=1), gain]


def main(names: list[str]) -> None:
    print(f"| Family | {' | '.join((*RATES, *TARGETS))} |\n|---|" + "--:|" * (len(RATES) + len(TARGETS)))
    ratios = {}
    for name in names:
        speeds, ratios[name] = measure(name)
        cells = [f"{round(speed, -2):,.0f}" for speed in speeds]
        cells += ["busy" if math.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios[name]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    for column, (title, (least, starts)) in enumerate(TARGETS.items()):
        found = {name: row[column] for name, row in ratios.items() if name.startswith(starts)}
        verdicts = {
            "met by": [name for name, ratio in found.items() if ratio >= least],
            "MISSED by": [f"{name} ({ratio:.3f})" for name, ratio in found.items() if ratio < least],
            "not measured for": [name for name, ratio in found.items() if math.isnan(ratio)],
        }
        for verdict, families in verdicts.items():
            if families:
                print(f"\n{title} of at least {least} is {verdict} {', '.join(families)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or FAMILIES)
