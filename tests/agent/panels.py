"""A control panel with every kind of space, logged with plain Minari, for the tests of discrete actions."""

import dataclasses
import warnings
import zlib

import gymnasium
import minari
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from minari.data_collector import EpisodeBuffer
from toys import OBSERVATION, random_store, told

from cdcwm_agent.data.annotations import EXPERT_ACTIONS
from cdcwm_agent.data.store import Store
from cdcwm_agent.methods import METHODS

STEPS = 6
GEAR, HEAT, RELAYS = Discrete(3, start=1), Box(0, 60, (1,)), MultiDiscrete([2, 2], start=[0, 5])
SPACES = {  # of observations and of actions
    "mixed": (Dict(lamp=Discrete(3, start=-1), noise=Box(-1, 1, (2,))), Tuple([GEAR, HEAT, RELAYS])),
    "named": (Tuple([Discrete(3, start=-1), MultiBinary(2)]), Dict(gear=GEAR, heat=HEAT)),
    "plain": (Discrete(3, start=-1), GEAR),
}
# Every method, with a learner that takes discrete actions, and then the other such learners.
CASES = [
    *((name, "iql" if name == "gentle" else None) for name in METHODS),
    *(("focal", learner) for learner in ("sac", "cql")),
]


class Panel(gymnasium.Env):
    """The lamp changes at random. The gear that is `shift` places after the lamp pays 1, and heat costs up to 0.5."""

    def __init__(self, shift, kind):
        self.shift, self.kind, (self.observation_space, self.action_space) = shift, kind, SPACES[kind]

    def _observe(self):
        self.lamp, noise = self.np_random.choice([-1, 0, 1], p=[0.1, 0.3, 0.6]), self.np_random.uniform(-1, 1, 2)
        return {
            "mixed": {"lamp": self.lamp, "noise": noise.astype(np.float32)},
            "named": (self.lamp, (noise > 0).astype(np.int8)),
            "plain": self.lamp,
        }[self.kind]

    def best_gear(self):
        return 1 + (self.lamp + self.shift) % 3

    def switch_task(self, context):
        self.shift = context["shift"]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {"context": {"shift": self.shift}}

    def step(self, action):
        assert self.action_space.contains(action), action
        gear, heat = (action, [0]) if self.kind == "plain" else action.values() if self.kind == "named" else action[:2]
        reward = float(gear == self.best_gear()) - float(heat[0]) / 120
        return self._observe(), reward, False, False, {}


gymnasium.register("Panel-v0", entry_point=f"{__name__}:Panel", max_episode_steps=STEPS)


def stacked(members):
    if isinstance(members[0], dict):
        return {key: stacked([each[key] for each in members]) for key in members[0]}
    return tuple(map(stacked, zip(*members, strict=True))) if isinstance(members[0], tuple) else np.array(members)


def write(name, shift, kind, episodes=3, skill=0.0, spoil=lambda fields: None, **spaces):
    """With the chance `skill` the logs take the best gear. All else is uniform."""
    env, buffers = gymnasium.make("Panel-v0", shift=shift, kind=kind), []
    for seed in range(first := zlib.crc32(name.encode()), first + episodes):
        env.action_space.seed(seed + 2**32)
        seen, actions, rewards, labels = [env.reset(seed=seed)[0]], [], [], []
        for is_skilled in np.random.default_rng([seed, 1]).random(STEPS) < skill:
            action, best = env.action_space.sample(), env.unwrapped.best_gear()
            if is_skilled:
                action = (
                    best if kind == "plain" else action | {"gear": best} if kind == "named" else (best, *action[1:])
                )
            observation, reward, *_ = env.step(action)
            seen.append(observation), actions.append(action), rewards.append(reward), labels.append(best)
        labels = np.c_[[*labels, 1], np.tile([0.0, 0, 5], (STEPS + 1, 1))][
            :, : {"mixed": 4, "named": 2, "plain": 1}[kind]
        ]
        fields = {"observations": stacked(seen), "actions": stacked(actions), "rewards": np.array(rewards)}
        spoil(fields)
        flags = {"terminations": np.zeros(STEPS, bool), "truncations": np.arange(STEPS) == STEPS - 1}
        buffers.append(EpisodeBuffer(seed=seed, infos={EXPERT_ACTIONS: labels}, **fields, **flags))
    with warnings.catch_warnings(action="ignore"):
        made = minari.create_dataset_from_buffers(name, buffers, env=env, **spaces)
    made.storage.update_metadata({"context": {"shift": shift}, "controller_saw_only_these": True})
    return made


def benchmark(kind, namespace=None, shifts=(0, 1), **options):
    namespace = namespace or f"lab/panel-{kind}"
    for split in ("train", "id"):
        for place, shift in enumerate(shifts):
            write(f"{namespace}/{split}/unit{place}-v0", shift, kind, **options)
    return namespace


def store_and_problem(continuous, levels):
    """As `random_store`, with such actions."""
    like = random_store()
    rows = len(like.table)
    one_hots = [torch.eye(count)[torch.randint(count, (rows,))] for count in levels]
    actions = torch.cat([torch.randn(rows, continuous).tanh(), *one_hots], 1)
    table = torch.cat([like.observations, actions, like.table["rewards"][:, None]], 1)
    data = Store.of_rows(table, OBSERVATION, like.lengths, like.terminated, like.episode_tasks)
    data.columns = {EXPERT_ACTIONS: actions.roll(1, 0)}
    return data, dataclasses.replace(told(data.problem(True)), action_levels=list(levels))
