"""A benchmark of your own, made with Gymnasium and Minari alone: pendulums under varying gravity."""

import warnings

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

GRAVITIES = {"train": {"moon": 1.6, "mars": 3.7, "earth": 9.8}, "id": {"venus": 8.9}, "ood": {"jupiter": 24.8}}


def episode(env: gymnasium.Env, seed: int) -> EpisodeBuffer:
    """Random actions; put your own logged behaviour here."""
    env.action_space.seed(seed)
    observations, steps, ended = [env.reset(seed=seed)[0]], [], False
    while not ended:
        action = env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
        ended = terminated or truncated
    actions, rewards, terminations, truncations = map(np.array, zip(*steps, strict=True))
    return EpisodeBuffer(
        seed=seed,
        observations=np.array(observations),  # one more than the actions
        actions=actions,
        rewards=rewards,
        terminations=terminations,
        truncations=truncations,
    )


warnings.filterwarnings("ignore", module="minari")  # about the optional author, description and so on
for split, planets in GRAVITIES.items():
    for planet, gravity in planets.items():
        env = gymnasium.make("Pendulum-v1", g=gravity)
        episodes = [episode(env, seed) for seed in range(5)]
        minari.create_dataset_from_buffers(f"my-lab/pendulum/{split}/{planet}-v0", episodes, env=env)
