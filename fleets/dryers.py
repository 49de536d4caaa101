"""Our own plant, whose costs come late. Grain takes five to nine steps through a dryer, and is judged as it leaves.

The burner's setting acts on the grain that is just entering. Burners also wear and recover, which no column shows.
"""

from collections import deque

import numpy as np
from scipy.signal import lfilter

from fleets.fleet import Controller, Fleet, Parameters

STEPS = 120
USUAL_WET, WET_SPREAD, WET_MEMORY = 0.5, 0.1, 0.9
WEAR_SPREAD, WEAR_MEMORY = 0.04, 0.98
GRAIN_NOISE, FEEDBACK, SPOILAGE = 0.02, 0.2, 50


def drift(spread: float, memory: float, random: np.random.Generator) -> np.ndarray:
    puffs = random.normal(0, spread * np.sqrt(1 - memory**2), STEPS + 1)
    return lfilter([1], [1, -memory], puffs, zi=[memory * random.normal(0, spread)])[0]


class Batch:
    def __init__(self, parameters: Parameters, random: np.random.Generator) -> None:
        self.loss, self.time = parameters["loss"], 0
        self.wet = USUAL_WET + drift(WET_SPREAD, WET_MEMORY, random)
        self.power = parameters["power"] * (1 + drift(WEAR_SPREAD, WEAR_MEMORY, random))
        self.noise = random.normal(0, GRAIN_NOISE, STEPS)
        self.inside = deque([0.0] * round(parameters["delay"]))  # how much too wet each lot will be
        self.observation = np.array([self.wet[0], 0.0])

    def step(self, action: np.ndarray) -> float:
        now, self.time = self.time, self.time + 1
        self.inside.append(self.wet[now] - self.power[now] * np.tanh(action[0] - self.loss))
        too_wet = self.inside.popleft() + self.noise[now]
        self.observation = np.array([self.wet[self.time], too_wet])
        return -SPOILAGE * too_wet**2


def feedforward(parameters: Parameters) -> Controller:
    """The setting that would dry the entering grain exactly, and a weak correction by what is leaving."""

    def act(observation: np.ndarray) -> np.ndarray:
        needed = np.clip((observation[0] + FEEDBACK * observation[1]) / parameters["power"], 0, 0.99)
        return np.array([parameters["loss"] + np.arctanh(needed)])

    return act


FLEET = Fleet(
    name="dryers",
    ranges={"delay": (4.5, 9.5), "power": (0.9, 1.5), "loss": (0.0, 0.2)},
    observations=("wet_in", "too_wet"),
    known=("wet_in",),
    actions={"burner": (0, 1.5)},
    dither=0.02,
    seconds_per_step=60,
    steps=STEPS,
    logged_episodes=10,
    scored_episodes=20,
    plant=Batch,
    controller=feedforward,
)
