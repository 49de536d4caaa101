"""Scripted searchers. They know where goals can lie and are not told the task, so an agent could do as well."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from contextual_envs import registry
from contextual_envs.arguments import count
from contextual_envs.families import grids
from contextual_envs.families.point_robot import STRIDE
from contextual_envs.parameters import Context
from contextual_envs.plumbing.errors import not_one_of

ARRIVED = 1e-4
SWEEP_RADIUS, SWEEP_MARGIN = 0.83, 0.1  # inside the half circle, where the way is shorter; the margin is in radians


class Search(NamedTuple):
    """It visits the route's places in turn, over as many episodes as that takes, and keeps to the first that pays."""

    route: Sequence[tuple[float, float]]
    action: Callable[[Any, Any], Any]  # from one place toward another


def _pinwheel() -> list[grids.Cell]:
    """Four blocks of 4×5 cells round the middle, of which an episode sweeps one, and last the middle."""
    block = [(x, y) for y in range(5) for x in range(1, 5)[:: -1 if y % 2 else 1]]
    route = []
    for _ in range(4):
        route += [(4 + x, 4 + y) for x, y in block]
        block = [(-y, x) for x, y in block]
    return [*route, (4, 4)]


def _rows() -> list[grids.Cell]:
    return [(x, y) for y in range(10) for x in range(10)[:: -1 if y % 2 else 1]]


def _arc() -> list[tuple[float, float]]:
    """Points a whole stride apart along one axis or the other."""
    angles = np.linspace(SWEEP_MARGIN, math.pi - SWEEP_MARGIN, 2000)
    points = SWEEP_RADIUS * np.stack([np.cos(angles), np.sin(angles)], 1)
    strides = np.abs(np.diff(points, axis=0, prepend=points[:1])).max(1).cumsum() / STRIDE
    places = np.searchsorted(strides, np.linspace(0, strides[-1], math.ceil(strides[-1]) + 1))
    return [(x, y) for x, y in points[places].tolist()]


SEARCHES = {
    "dark-room": Search(_pinwheel(), grids.toward),
    "dark-room-large": Search(_rows(), grids.toward),
    "semi-circle": Search(_arc(), lambda here, there: np.subtract(there, here) / STRIDE),
}


def searcher_returns(name: str, context: Context, episodes: int, seed: int = 0) -> list[float]:
    """The return of the family's searcher in each of so many consecutive episodes of one task."""
    if name not in SEARCHES:
        raise not_one_of("family with a searcher", name, SEARCHES)
    search, returns = SEARCHES[name], [0.0] * count("episodes", episodes)
    ahead, is_found = list(search.route), False
    with registry.family(name).make(context=context) as env:
        for episode in range(episodes):
            here, ended = env.reset(seed=None if episode else seed)[0].tolist(), False
            while not ended:
                observation, reward, _, ended, _ = env.step(search.action(here, ahead[0]))
                here = observation.tolist()
                returns[episode] += float(reward)
                if reward and not is_found:
                    ahead, is_found = [here], True
                elif len(ahead) > 1 and math.dist(here, ahead[0]) < ARRIVED:
                    ahead.pop(0)
    return returns
