"""RL² with sb3-contrib's recurrent PPO: the rewards of its first steps tell it where Point-Robot's goal is.

It needs the extra `clients`, and a few minutes of one core.
"""

import gymnasium
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from contextual_envs.wrappers import Trials


def trials(**tasks):
    return Trials(gymnasium.make("ContextualPointRobot-v0", **tasks), episodes=2, feedback=True)


def train(steps=200_000, seed=0):
    envs = make_vec_env(lambda: trials(split="train", fresh=True), n_envs=32, seed=seed)
    network = {"lstm_hidden_size": 64, "net_arch": [64], "log_std_init": -0.5}
    settings = {"n_steps": 40, "batch_size": 320, "n_epochs": 5, "learning_rate": 3e-3, "gamma": 0.9, "gae_lambda": 0.8}
    return RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=network, seed=seed, **settings).learn(steps)


if __name__ == "__main__":
    tasks = iter(range(10))
    held_out = make_vec_env(lambda: trials(split="id", task=next(tasks)), n_envs=10, seed=0)
    print(f"Return per trial on held-out goals: {evaluate_policy(train(), held_out, 200)[0]:.1f}")
