"""The time of `blind`'s update at the `cpu` preset, over that of the same update in JAX, which is in jax_iql.py.

    python -m venv ../jax && ../jax/bin/pip install jax optax
    python perf/against_jax.py ../jax/bin/python

Both start from the same weights, and must first agree on the losses of a few updates on the same batches. Then they
take turns on one core, on random data with Cheetah-LS's shapes. Each figure is a median of processor time over
rounds, with ratios taken within a round. It needs Linux.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from updates import EPISODES, STEPS, TASKS, random_data, seconds

from cdcwm_agent.data.store import Store
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runtime.executor import Executor

ROUNDS, UPDATES, COMPARED_UPDATES = 21, 30, 5


def share_the_start(method: Any, data: Store, folder: Path) -> list[list[float]]:
    """Saves the weights, the data and a few batches' rows. Returns the losses of our updates on those batches."""
    learner, settings = method.learner, method.learner.settings
    trained = {name: each.detach().numpy() for name, each in learner.named_parameters() if each.requires_grad}
    np.savez(folder / "weights.npz", **{name: each.T.copy() for name, each in trained.items()})
    rows, losses = [], []
    for _ in range(COMPARED_UPDATES):
        tasks = data.draw_tasks(method.settings.tasks_per_batch)
        episodes, offsets = data.draw_steps(tasks, settings.batch, settings.favour_returns)
        rows.append((data.first_rows[episodes] + offsets).flatten())
        windows = data.windows_at(episodes, offsets, settings.td_steps)
        metrics = learner.fit_values_and_policy(learner.experience(windows, method.training_z[tasks], lambda x: x))
        losses.append([metrics[name].item() for name in ("value_loss", "critic_loss", "policy_loss")])
    totals = (-settings.favour_returns * data.shares_above()).exp().view(TASKS, EPISODES).cumsum(1)
    columns = {name: data.table[name] for name in ("observations", "actions", "rewards")}
    arrays = columns | {"chances_so_far": totals / totals[:, -1:], "first_rows": torch.stack(rows)}
    np.savez(folder / "data.npz", **{name: each.numpy() for name, each in arrays.items()})
    return losses


def main(python: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # which JAX inherits, and sizes its threads by
    torch.set_num_threads(1)
    data, config = random_data(), configure(method="blind", preset="cpu")
    method: Any = config.make_method(data.problem(True))
    (phase,), executor, value = method.phases(config.steps), Executor(method, data), method.learner.state_value
    settings = vars(method.settings) | vars(method.learner.settings) | {"offset": value.offset, "scale": value.scale}
    settings |= {"length": STEPS, "steps": config.steps, "updates": UPDATES}

    def one_round(first: int) -> None:
        for step in range(first, first + UPDATES):
            executor.step(phase, step)

    with tempfile.TemporaryDirectory() as folder:
        losses = share_the_start(method, data, Path(folder))
        command = [python, str(Path(__file__).with_name("jax_iql.py")), folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def ask(question: object) -> Any:
                assert peer.stdin and peer.stdout
                print(json.dumps(question), file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline() or sys.exit(f"{python} could not run jax_iql.py."))

            np.testing.assert_allclose(ask(settings), losses, rtol=1e-3, err_msg="The two compute different updates.")
            times = np.array([[seconds(partial(one_round, turn * UPDATES)), ask(turn)] for turn in range(ROUNDS)])
    ours, theirs = 1000 * np.median(times, axis=0) / UPDATES
    print("| Ours, ms | JAX, ms | Ours ÷ JAX |\n|--:|--:|--:|")
    print(f"| {ours:.2f} | {theirs:.2f} | {np.median(times[:, 0] / times[:, 1]):.2f} |")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
