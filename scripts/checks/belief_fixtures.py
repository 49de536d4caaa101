"""Write a saved belief of every kind, with what its agent did next, into a new folder of tests/formats.

    python scripts/checks/belief_fixtures.py tests/formats/beliefs-vN

Run it with the package of the release that wrote format N. The folder must hold outside_beliefs.py.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cdcwm_agent

sys.path.insert(0, str(Path(cdcwm_agent.__file__).parents[1] / "tests/agent"))
from rooms import loaded, untrained

PLANNING = {"planner": "mppi", "plan_samples": 8, "plan_elites": 2, "plan_policy_samples": 2, "plan_iterations": 1}
OF_STORED_RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "mean": ("cdcwm", {}),
    "window": ("cdcwm", {"window": 4}),
    "model-fit": ("cdcwm", {"model_fit": True}),
    "planner": ("cdcwm", PLANNING),
    "planner-on-fitted-window": ("cdcwm", PLANNING | {"model_fit": True, "window": 4}),
    **{name: (name, {}) for name in ("corro", "borel", "dreamer")},
}
OUTSIDE = [f"outside_beliefs:{name}" for name in ("Unordered", "Ordered", "SmoothMean", "SmoothPrompt")]
OF_NEW_RUNS = ["cdcwm-plus", "pearl", "prompt-dt", "ad", "dpt", "ic-iql", "macaw", "blind", "oracle", *OUTSIDE]


def random_steps(agent: cdcwm_agent.Agent, count: int, rng: np.random.Generator) -> list[Any]:
    problem, space = agent.method.problem, agent.spaces.action
    states = rng.normal(problem.observation_mean, problem.observation_std, (count + 1, problem.observation_size))
    actions = rng.uniform(space.low, space.high, (count, *space.shape))
    rewards = rng.normal(problem.reward_mean, problem.reward_std, count)
    return list(zip(*(part.round(3).tolist() for part in (states[:-1], actions, rewards, states[1:])), strict=True))


def recorded(folder: Path, name: str, run: str, inference: dict[str, Any]) -> dict[str, Any]:
    agent, rng = loaded(folder / run, **inference), np.random.default_rng(0)
    for length in (6, 5):
        agent.start_episode()
        for step in random_steps(agent, length, rng):
            agent.act(step[0])
            agent.observe(*step)
    agent.save_belief(folder / f"{name}.safetensors")
    steps, actions = random_steps(agent, 4, rng), []
    torch.manual_seed(0)
    for index, step in enumerate(steps):
        if index == 2:
            agent.start_episode()
        actions.append(agent.act(step[0]).tolist())
        agent.observe(*step)
    z = None if agent.z is None else agent.z.tolist()
    return {"run": run, "inference": inference, "steps": steps, "actions": actions, "z": z}


def main(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    cases = {name: (f"../v2/runs/{run}", inference) for name, (run, inference) in OF_STORED_RUNS.items()}
    for method in OF_NEW_RUNS:
        name = method.rpartition(":")[2].lower()
        untrained(folder / "runs" / name, method, width_scale=0.25)
        cases[name] = f"runs/{name}", {}
    cases["pearl-window"] = "runs/pearl", {"window": 4}
    facts = {name: recorded(folder, name, *case) for name, case in cases.items()}
    (folder / "facts.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
