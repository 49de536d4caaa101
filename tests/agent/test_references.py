"""`blind`, `bc` and `oracle`: what they learn, and who gets to see a task's parameters."""

import json
from pathlib import Path

import minari
import numpy as np
import pytest
import torch
from toys import told

import cdcwm_agent
from cdcwm_agent.data import task_parameters
from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training import run
from contextual_envs.datasets import build

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.mark.parametrize(("name", "low", "high"), [("bc", 0.1, 0.3), ("blind", 0.5, 1), ("oracle", 0.5, 1)])
def test_cloning_finds_the_mean_action_and_the_others_a_better_one(name, low, high):
    """Actions are uniform on [−0.6, 1], so their mean is 0.2. One task pays 3a and the other −a."""
    torch.manual_seed(0)
    episodes, gains = 400, torch.tensor([3.0, -1.0])
    table = torch.zeros(2, episodes, 2, 3)  # (task, episode, row, [s, a, r])
    table[..., 1] = 1.6 * torch.rand(episodes, 1) - 0.6
    table[..., 2] = gains[:, None, None] * table[..., 1]
    tasks = torch.arange(2).repeat_interleave(episodes)
    data = Store.of_rows(table.flatten(0, 2), 1, torch.ones_like(tasks), torch.ones_like(tasks).bool(), tasks)
    config = configure(method=name, preset="smoke", policy={"learning_rate": 1e-2, "batch": 64})
    method = config.make_method(told(data.problem(False)))
    for step in range(250):
        method.update(data, step, 250)

    belief = method.belief(2, Inference())
    method.tell(belief, {"first": {"goal": 0}, "second": {"goal": 1}})
    first, second = belief.act(torch.zeros(2, 1), sample=False)[:, 0].tolist()
    assert low < first < high
    assert second < -0.1 if name == "oracle" else second == pytest.approx(first)


def test_parameters_are_standardised_by_the_training_tasks_and_words_are_one_hot():
    def task(mass, robot):
        return {"body": {"mass": [mass, 1.0]}, "robot": robot}

    table = task_parameters.table_of({"a": task(1e6 + 1, "arm"), "b": task(1e6 + 3, "leg")})
    found = task_parameters.encoded(table, {"c": task(1e6 + 5, "leg"), "d": task(np.float64(1e6 + 2), "wing")})
    assert found.tolist() == [[3, 0, 1], [0, 0, 0]]
    for bad, message in ((task("heavy", "arm"), "a word in others"), (task(np.nan, "arm"), "c has no usable")):
        with pytest.raises(UsageError, match=message):
            task_parameters.encoded(table, {"c": bad})
    with pytest.raises(UsageError, match="record none that differ"):
        task_parameters.table_of({"a": None, "b": None})


def test_only_the_oracle_is_told_and_it_must_be(store):
    namespace = build("point-robot", episodes=2, max_tasks=2, namespace="lab/points", workers=1)
    configs = {name: configure(namespace, name, "smoke", steps=2) for name in ("blind", "oracle")}
    results = {name: run.train(config, name) for name, config in configs.items()}
    assert results["oracle"]["privileged"] and not results["blind"]["privileged"]
    assert not json.loads(Path("blind/config.json").read_text())["problem"]["task_parameters"]

    goals = np.array([list(each.values()) for each in results["oracle"]["training_contexts"]])
    scored = results["oracle"]["few_shot"]["id"]["tasks"][1]
    np.testing.assert_allclose(scored["z"], (list(scored["context"].values()) - goals.mean(0)) / goals.std(0), 1e-5)
    oracle = cdcwm_agent.load("oracle")
    with pytest.raises(UsageError, match="must be told"):
        oracle.act([0, 0])
    oracle.reset(task_parameters=scored["context"])
    assert oracle.z.tolist() == scored["z"]
    with pytest.raises(UsageError, match="never told"):
        cdcwm_agent.load("blind").reset(scored["context"])

    minari.load_dataset(f"{namespace}/id/task01-v1").storage.update_metadata({"context": {"goal_x": 0.0}})
    with pytest.raises(UsageError, match="id/task01-v1 has no usable 'goal_y'"):
        run.train(configs["oracle"], "refused")
    assert not Path("refused").exists()
    minari.load_dataset(f"{namespace}/train/task01-v1").storage.update_metadata({"context": scored["context"]})
    with pytest.raises(UsageError, match="parameters differ"):
        run.train(configs["oracle"], "oracle")


def test_cloning_refuses_a_learner_that_would_not_clone():
    with pytest.raises(UsageError, match="only with the learner iql"):
        configure(method="bc", learner="sac")
