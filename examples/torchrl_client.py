"""TorchRL on our environments and datasets: clone a task's expert from the Minari buffer, and score it in GymEnv.

It needs the extra `clients`:

    python examples/torchrl_client.py contextual/point-robot/expert/train/task00
"""

import sys
import tempfile

import torch
from tensordict.nn import TensorDictModule
from torchrl.data.datasets import MinariExperienceReplay
from torchrl.envs import GymEnv

import contextual_envs


def cloned_policy(buffer, updates=500):
    if not buffer[:]["action"].any():
        sys.exit("TorchRL filled its buffer with zeros, as 0.11 to 0.15 do for any Minari dataset. Use torchrl 0.10.1.")
    example = buffer[0]
    layers = (
        torch.nn.Linear(len(example["observation"]), 64),
        torch.nn.ReLU(),
        torch.nn.Linear(64, len(example["action"])),
    )
    network = torch.nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(updates):
        batch = buffer.sample()
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(network(batch["observation"]), batch["action"]).backward()
        optimiser.step()
    return TensorDictModule(network, ["observation"], ["action"])


def main(dataset_id):
    torch.manual_seed(0)
    dataset = contextual_envs.load_dataset(dataset_id)
    with tempfile.TemporaryDirectory() as cache:
        policy = cloned_policy(MinariExperienceReplay(dataset.id, 256, root=cache, load_from_local_minari=True))
    spec = dataset.env_spec
    env = GymEnv(f"contextual_envs:{spec.id}", context=dataset.storage.metadata["context"])
    env.set_seed(0)
    for name, actor in (("Random", None), ("Cloned", policy)):
        returns = [env.rollout(spec.max_episode_steps, actor)["next", "reward"].sum().item() for _ in range(10)]
        print(f"{name}: {sum(returns) / len(returns):.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
