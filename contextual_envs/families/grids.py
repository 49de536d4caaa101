"""The grid worlds of in-context RL. The agent sees only where it stands, and must find what pays."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from contextual_envs.errors import UsageError
from contextual_envs.parameters import Context, Parameter
from contextual_envs.simulation import Simulation
from contextual_envs.splits import Split
from contextual_envs.task_family import Family, Solution

Cell = tuple[int, int]

MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1), (0, 0))
VALIDATION_GOALS = 8
LONGEST_ERRAND = 19  # in steps from the start to the key and on to the door; longer ones are `ood`
ERRANDS = {"train": 100, "val": 10, "id": 20, "ood": 10}  # each is a dataset, so thousands would take long to build


def distance(one: Cell, other: Cell) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def toward(cell: Cell, target: Cell) -> int:
    """The action that closes the gap in x, and then in y."""
    across, up = target[0] - cell[0], target[1] - cell[1]
    return MOVES.index(((across > 0) - (across < 0), 0) if across else (0, (up > 0) - (up < 0)))


def _place(context: Context, thing: str) -> Cell:
    return context[f"{thing}_x"], context[f"{thing}_y"]


class GridWorld(Simulation):
    """Walls stop a move, and the reward is judged after it."""

    observation_size, action_size, discrete_actions = 2, 1, len(MOVES)
    step_seconds = 0.2
    can_terminate = False
    side = 9
    start = cell = (4, 4)

    def __init__(self) -> None:
        self.observation_bounds = 0.0, self.side - 1.0

    @classmethod
    def cells(cls) -> list[Cell]:
        return list(itertools.product(range(cls.side), range(cls.side)))

    @classmethod
    def moved(cls, cell: Cell, action: int) -> Cell:
        across, up = MOVES[action]
        x, y = cell[0] + across, cell[1] + up
        return (x, y) if 0 <= x < cls.side and 0 <= y < cls.side else cell

    @classmethod
    def cell_of(cls, observation: np.ndarray) -> Cell:
        x, y = observation.tolist()
        if not all(each.is_integer() and 0 <= each < cls.side for each in (x, y)):
            raise UsageError(f"The observation {(x, y)} is no cell. Give whole numbers from 0 to {cls.side - 1}.")
        return int(x), int(y)

    @abstractmethod
    def colours(self) -> dict[Cell, str]:
        """Of the cells that can still pay."""

    def reset(self, rng: np.random.Generator) -> None:
        self.cell = self.start

    def observe(self, out: np.ndarray) -> None:
        out[0], out[1] = self.cell

    def position(self) -> np.ndarray:
        return np.array(self.cell)

    def render(self) -> np.ndarray:
        width, height = self.framing.width, self.framing.height
        size = min(width, height) / self.side

        def box(cell: Cell, margin: float) -> tuple[float, ...]:
            x, y = width / 2 + (cell[0] - self.side / 2) * size, height / 2 + (self.side / 2 - cell[1] - 1) * size
            return x + margin * size, y + margin * size, x + (1 - margin) * size, y + (1 - margin) * size

        image, colours = Image.new("RGB", (width, height), "silver"), self.colours()
        draw = ImageDraw.Draw(image)
        for cell in self.cells():
            draw.rectangle(box(cell, 0.03), fill=colours.get(cell, "white"))
        draw.ellipse(box(self.cell, 0.2), fill="darkorange")
        return np.array(image)


class DarkRoom(GridWorld):
    """Algorithm Distillation's (Laskin et al., 2023). Each step that ends on the goal pays 1."""

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        self.cell = self.moved(self.cell, int(action))
        return float(self.cell == _place(self.context, "goal")), False

    def restore(self, observation: np.ndarray) -> None:
        self.cell = self.cell_of(observation)

    def switch_context(self, context: Context) -> None:
        self.set_context(context)

    def colours(self) -> dict[Cell, str]:
        return {_place(self.context, "goal"): "seagreen"}

    @classmethod
    def best_action(cls, observation: np.ndarray, context: Context) -> int:
        return toward(cls.cell_of(observation), _place(context, "goal"))


class LargeDarkRoom(DarkRoom):
    """The Decision-Pretrained Transformer's (Lee et al., 2023)."""

    side = 10
    start = cell = (0, 0)


class KeyToDoor(GridWorld):
    """The key pays 1, and on a later step the door pays 1. Each pays once, and the episode goes on."""

    things = ("key", "door")
    hidden_state = 0  # how many of them have paid

    def reset(self, rng: np.random.Generator) -> None:
        super().reset(rng)
        self.hidden_state = 0

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        self.cell, unpaid = self.moved(self.cell, int(action)), self.things[self.hidden_state :]
        pays = bool(unpaid) and self.cell == _place(self.context, unpaid[0])
        self.hidden_state += pays
        return float(pays), False

    def colours(self) -> dict[Cell, str]:
        colours = {"key": "gold", "door": "seagreen"}
        return {_place(self.context, thing): colours[thing] for thing in reversed(self.things[self.hidden_state :])}

    @classmethod
    def best_action(cls, observation: np.ndarray, context: Context) -> int:
        return _circuit(_place(context, "key"), _place(context, "door"))[cls.cell_of(observation)]


@functools.lru_cache(maxsize=256)
def _circuit(key: Cell, door: Cell) -> dict[Cell, int]:
    """Each cell's action, on a circuit that earns both rewards without knowing whether the key is held.

    One road leads from the key to the door. Every other cell takes a shortest way to the key that keeps off that road.
    """
    actions, cell = {key: toward(key, door)}, key
    while (cell := KeyToDoor.moved(cell, actions[cell])) != door:
        actions[cell] = toward(cell, door)
    reached = [key]
    for cell in reached:
        for action in reversed(range(len(MOVES))):
            if (neighbour := KeyToDoor.moved(cell, action)) not in actions:
                actions[neighbour] = toward(neighbour, cell)
                reached.append(neighbour)
    return actions


def _split(pool: Sequence[Context], count: int | None = None) -> Split:
    """The first tasks of a pool, and a sampler of all of it. Pools do not overlap, so no draw is another split's."""
    return Split(pool[:count], lambda rng: pool[int(rng.integers(len(pool)))])


def _goal_splits(room: type[DarkRoom], seed: int, tested: int, farthest: int) -> dict[str, Split]:
    """`id` is a paper's test set: the last goals of its shuffle. `val` and `ood` come out of its training set."""
    cells = [(x, y) for x, y in np.random.RandomState(seed).permutation(room.cells()).tolist()]
    near = [cell for cell in cells[:-tested] if distance(cell, room.start) <= farthest]
    pools = {
        "train": near[:-VALIDATION_GOALS],
        "val": near[-VALIDATION_GOALS:],
        "id": cells[-tested:],
        "ood": [cell for cell in cells[:-tested] if cell not in near],
    }
    return {name: _split([{"goal_x": x, "goal_y": y} for x, y in pool]) for name, pool in pools.items()}


def _errand_splits() -> dict[str, Split]:
    """Of the errands in range, a twentieth is held out for `id`, as in DICP (Son et al., 2025), and one for `val`."""
    pairs = list(itertools.permutations(KeyToDoor.cells(), 2))
    near: list[Context] = []
    far: list[Context] = []
    for key, door in map(pairs.__getitem__, np.random.RandomState(0).permutation(len(pairs)).tolist()):
        is_near = distance(KeyToDoor.start, key) + distance(key, door) <= LONGEST_ERRAND
        (near if is_near else far).append({"key_x": key[0], "key_y": key[1], "door_x": door[0], "door_y": door[1]})
    share = len(near) // 20
    pools = {"train": near[2 * share :], "val": near[share : 2 * share], "id": near[:share], "ood": far}
    return {name: _split(pool, ERRANDS[name]) for name, pool in pools.items()}


def _coordinates(world: type[GridWorld], *things: str) -> list[Parameter]:
    return [
        Parameter(f"{thing}_{axis}", "cell", f"the {thing}'s {axis}", above=-1, below=world.side, whole=True)
        for thing in things
        for axis in "xy"
    ]


FAMILIES = (
    Family(
        name="dark-room",
        env_id="ContextualDarkRoom-v0",
        summary="From the middle of a 9×9 grid, an agent searches for the one cell that pays.",
        simulation=DarkRoom,
        parameters=_coordinates(DarkRoom, "goal"),
        splits=_goal_splits(DarkRoom, seed=42, tested=16, farthest=7),
        varies="reward",
        horizon=20,
        solution=Solution(DarkRoom.best_action, medium_noise=0.45),
        mixed_episodes=200,
    ),
    Family(
        name="dark-room-large",
        env_id="ContextualDarkRoomLarge-v0",
        summary="From a corner of a 10×10 grid, an agent searches for the one cell that pays.",
        simulation=LargeDarkRoom,
        parameters=_coordinates(LargeDarkRoom, "goal"),
        splits=_goal_splits(LargeDarkRoom, seed=0, tested=20, farthest=16),
        varies="reward",
        horizon=100,
        solution=Solution(LargeDarkRoom.best_action, medium_noise=0.45),
        mixed_episodes=100,
    ),
    Family(
        name="key-to-door",
        env_id="ContextualKeyToDoor-v0",
        summary="From the middle of a 9×9 grid, an agent searches for a key, and then for the door that it opens.",
        simulation=KeyToDoor,
        parameters=_coordinates(KeyToDoor, *KeyToDoor.things),
        splits=_errand_splits(),
        varies="reward",
        horizon=50,
        solution=Solution(KeyToDoor.best_action, medium_noise=0.7),
        mixed_episodes=100,
    ),
)
