"""Twelve heated buildings, and the logs that a mediocre controller leaves in them. It needs only NumPy.

    python examples/heating_plant.py logs

writes one CSV file per building. An episode is a day of 24 hourly steps. The controller sees the hour and the indoor
and outdoor temperatures in °C, and sets the heater to between 0 and 60 kW. The reward is minus the hour's cost in
euros: the energy, and a charge for being away from 21 °C. No column says how large or how leaky a building is.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

OBSERVATIONS = ("hour", "t_in", "t_out")
HOURS, MAX_KW, COMFORT = 24, 60.0, 21.0
EUROS_PER_KWH, EUROS_PER_SQUARED_DEGREE = 0.05, 0.5

# From the observations of several days, (day, 3), to the heater's kW on each, (day,) or (day, 1).
Controller = Callable[[np.ndarray], np.ndarray]


class Building(NamedTuple):
    loss: float  # kW that leak out for each degree between indoors and outdoors
    capacity: float  # kWh that warm it by a degree


BUILDINGS = {
    "annex": Building(0.6, 5.0),
    "bakery": Building(1.5, 10.0),
    "clinic": Building(1.0, 9.0),
    "depot": Building(2.2, 15.0),
    "foundry": Building(1.9, 12.0),
    "gallery": Building(0.8, 6.0),
    "hostel": Building(1.3, 11.0),
    "library": Building(1.7, 14.0),
    "museum": Building(2.0, 16.0),
    "nursery": Building(0.7, 6.0),
    "office": Building(1.1, 8.0),
    "school": Building(1.8, 13.0),
}


def midnight(days: int, rng: np.random.Generator) -> np.ndarray:
    """The first observations of that many days."""
    return np.stack([np.zeros(days), rng.uniform(17, 23, days), rng.uniform(-4, 8, days)], 1)


def step(
    building: Building, observations: np.ndarray, kw: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The observations an hour later, and the rewards."""
    hour, t_in, t_out = observations.T
    kw = np.reshape(kw, len(observations))
    if not ((kw >= 0) & (kw <= MAX_KW)).all():
        raise ValueError(f"The heater takes 0 to {MAX_KW:g} kW, and was asked for {kw.min():g} to {kw.max():g}.")
    t_in = t_in + (kw - building.loss * (t_in - t_out)) / building.capacity + rng.normal(0, 0.1, len(kw))
    t_out = t_out + 0.8 * np.sin(2 * np.pi * (hour - 3) / HOURS) + rng.normal(0, 0.3, len(kw))
    cost = EUROS_PER_KWH * kw + EUROS_PER_SQUARED_DEGREE * (t_in - COMFORT) ** 2
    return np.stack([hour + 1, t_in, t_out], 1), -cost


def logged_controller(seed: int = 0) -> Controller:
    """One heating curve for every building, with a weak thermostat. Each day, somebody turns its dial."""
    rng, dial = np.random.default_rng([seed, 1]), np.zeros(0)

    def control(observations: np.ndarray) -> np.ndarray:
        nonlocal dial
        hour, t_in, t_out = observations.T
        if hour[0] == 0:
            dial = rng.normal(0, 7, len(hour))
        kw = 1.4 * (COMFORT - t_out) + 2 * (COMFORT - t_in) + dial + rng.normal(0, 5, len(hour))
        return kw.clip(0, MAX_KW)

    return control


def hours(name: str, controller: Controller, days: int, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Each hour's observations, kW and rewards, for all the days at once. It goes on for as long as it is asked."""
    rng = np.random.default_rng([seed, 0])
    observations = midnight(days, rng)
    while True:
        kw = np.reshape(controller(observations), days)
        following, rewards = step(BUILDINGS[name], observations, kw, rng)
        yield observations, kw, rewards
        observations = following


def true_return(name: str, controller: Controller, days: int = 200, seed: int = 0) -> float:
    """A controller's mean return per day in the named building. One seed gives all controllers the same weather."""
    simulation = hours(name, controller, days, seed)
    return float(sum(next(simulation)[2].mean() for _ in range(HOURS)))


def write_logs(folder: Path, days: int = 60, seed: int = 0) -> None:
    """A day has 25 rows, since the row of hour 24 says where the last step led."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, own_seed in zip(BUILDINGS, np.random.SeedSequence(seed).generate_state(len(BUILDINGS)), strict=True):
        simulation = hours(name, logged_controller(own_seed), days, own_seed)
        table = np.stack([np.column_stack(next(simulation)) for _ in range(HOURS + 1)], 1).round(3)
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["day", *OBSERVATIONS, "kw", "reward"])
            writer.writerows([day, int(hour), *rest] for day in range(days) for hour, *rest in table[day].tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the heating logs of twelve buildings.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.days < 1 or given.seed < 0:
        parser.error("Give at least one day, and a seed from 0.")
    write_logs(given.folder, given.days, given.seed)
    print(f"The logs of {len(BUILDINGS)} buildings, {given.days} days each, are in {given.folder}")
