"""d3rlpy's IQL on Point-Robot's data. It is shown each task's goal, which is privileged: no meta-RL agent sees that.

d3rlpy pins an older Gymnasium than ours, though it works with ours. Install it without its dependencies:

    pip install torch scikit-learn tqdm click colorama dataclasses-json gym structlog
    pip install --no-deps d3rlpy==2.8.1
"""

import d3rlpy
import gymnasium
import numpy as np

import contextual_envs

data = contextual_envs.datasets.load(contextual_envs.datasets.build("point-robot", "expert"), "train")
goals = np.array([[task["goal_x"], task["goal_y"]] for task in data.contexts], np.float32)
dataset = d3rlpy.dataset.MDPDataset(
    observations=np.hstack([data.observations, goals[data.tasks]]),
    actions=data.actions,
    rewards=data.rewards,
    terminals=data.terminations,
    timeouts=data.truncations,
)

d3rlpy.seed(0)
iql = d3rlpy.algos.IQLConfig(gamma=0.9).create()
iql.fit(dataset, n_steps=1000, n_steps_per_epoch=1000, logger_adapter=d3rlpy.logging.NoopAdapterFactory())

envs = gymnasium.make_vec("ContextualPointRobot-v0", 10, split="id", task=range(10))
observations, info = envs.reset(seed=0)
held_out_goals = np.column_stack([info["context"]["goal_x"], info["context"]["goal_y"]])
returns = np.zeros(10)
for _ in range(20):
    observations, rewards, *_ = envs.step(iql.predict(np.hstack([observations, held_out_goals])))
    returns += rewards
print(f"Mean return on held-out tasks: {returns.mean():.2f}")
