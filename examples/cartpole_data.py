"""Discrete actions, logged with Gymnasium and Minari alone: CartPole with poles of several lengths."""

import warnings

import gymnasium
import minari
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from minari.data_collector import EpisodeBuffer

LENGTHS = {"train": [0.5, 0.75, 1.0, 1.5, 2.0, 2.5], "val": [0.9, 1.8], "id": [0.6, 1.25, 2.2], "ood": [0.35, 3.0]}
EPISODES = 40


class CartPole(CartPoleEnv):
    """The length, in metres, is a keyword, so that each dataset records it."""

    def __init__(self, length: float, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.length = length / 2
        self.polemass_length = self.masspole * self.length


def episode(env: gymnasium.Env, seed: int) -> EpisodeBuffer:
    """A careless operator, who pushes towards the pole's fall, but tosses a coin at most steps."""
    rng = np.random.default_rng([seed, 1])
    observations, steps, ended = [env.reset(seed=seed)[0]], [], False
    while not ended:
        _, speed, angle, spin = observations[-1]
        action = rng.integers(2) if rng.random() < 0.7 else int(angle + 0.5 * spin + 0.03 * speed > 0)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
        ended = terminated or truncated
    actions, rewards, terminations, truncations = map(np.array, zip(*steps, strict=True))
    return EpisodeBuffer(
        seed=seed,
        observations=np.array(observations),
        actions=actions,
        rewards=rewards,
        terminations=terminations,
        truncations=truncations,
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="minari")  # about the optional author, description and so on
    gymnasium.register("AnyPole-v0", entry_point="cartpole_data:CartPole", max_episode_steps=500)
    for split, lengths in LENGTHS.items():
        for length in lengths:
            env, centimetres = gymnasium.make("AnyPole-v0", length=length), round(100 * length)
            episodes = [episode(env, 1000 * centimetres + number) for number in range(EPISODES)]
            minari.create_dataset_from_buffers(f"my-lab/cartpole/{split}/{centimetres}cm-v0", episodes, env=env)
            print(f"{split}, {centimetres} cm: the logs earn {np.mean([each.rewards.sum() for each in episodes]):.0f}")
