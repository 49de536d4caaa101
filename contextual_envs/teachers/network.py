"""A teacher made of a network's snapshots, and its file. It runs without torch."""

import copy
import hashlib
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contextual_envs.parameters import Context
from contextual_envs.plumbing import files
from contextual_envs.plumbing.errors import UsageError, newer_format
from contextual_envs.simulation import Simulation
from contextual_envs.task_family import Family
from contextual_envs.teachers.teacher import Policy, Teacher

FORMAT_VERSION = 1
INPUT_LIMIT = 10.0  # on standardised inputs


def wiring(family: Family, tasks: Sequence[Context]) -> Callable[[np.ndarray], np.ndarray]:
    """From a network's outputs to actions, (task, action) each."""
    if family.teacher_wiring is None:
        return lambda outputs: outputs
    matrices = np.array([family.teacher_wiring(task) for task in tasks], np.float32)
    return lambda outputs: np.einsum("tij,tj->ti", matrices, outputs.clip(-1, 1))


class NetworkTeacher(Teacher):
    """Snapshots of one Gaussian policy: a SiLU network on the observation and the task's features.

    `arrays` holds input_mean, input_std, log_sigma, weight0, bias0, weight1, …; axis 0 of each is the level.

    If the recipe has `further_steps`, the levels met training tasks alone, and one more snapshot follows them: a copy
    of the expert that trained on with every split's tasks. It stands in for the expert except in the training data.
    """

    batch_size = 20

    def __init__(self, family: Family, arrays: dict[str, np.ndarray], record: dict[str, Any]) -> None:
        self.family, self.arrays, self.record = family, arrays, record
        snapshots = len(arrays["log_sigma"])
        self.levels, self._expert = snapshots - bool(record["recipe"].get("further_steps")), snapshots - 1
        digest = hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays)))
        self.description = {"kind": "ppo", "recipe": record["recipe"], "weights_sha256": digest.hexdigest()}

    @property
    def medium_level(self) -> int:  # type: ignore[override]
        """The snapshot whose return is nearest to halfway between random and expert."""
        returns = np.array(self.record["returns"])
        return int(np.abs(returns - (self.record["random_return"] + returns[-1]) / 2).argmin())

    def for_split(self, split: str) -> "NetworkTeacher":
        teacher = copy.copy(self)
        teacher._expert = (self.levels if split == "train" else len(self.arrays["log_sigma"])) - 1
        return teacher

    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        row = self._expert if level == self.levels - 1 else level
        snapshot, wired = {name: array[row] for name, array in self.arrays.items()}, wiring(self.family, told)
        depth = sum(name.startswith("weight") for name in snapshot)
        *hidden, (last_weight, last_bias) = [(snapshot[f"weight{i}"], snapshot[f"bias{i}"]) for i in range(depth)]
        sigma = np.exp(snapshot["log_sigma"])
        features = np.array([self.family.teacher_features(context) for context in told], np.float32)

        def act(observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
            x = (np.concatenate([observations, features], axis=1) - snapshot["input_mean"]) / snapshot["input_std"]
            x = x.clip(-INPUT_LIMIT, INPUT_LIMIT)
            for weight, bias in hidden:
                half = 0.5 * (x @ weight + bias)
                x = half + half * np.tanh(half)  # SiLU, in a form that cannot overflow
            return wired(x @ last_weight + last_bias + sigma * noise)

        return act

    def save(self, path: Path) -> None:
        record = self.record | {"format_version": FORMAT_VERSION}
        contents: dict[str, Any] = self.arrays | {"record": np.array(json.dumps(record))}
        np.savez(buffer := io.BytesIO(), **contents)
        files.write_whole(path, buffer.getvalue())

    @classmethod
    def load(cls, family: Family, path: Path) -> "NetworkTeacher":
        if not path.is_file():
            raise UsageError(
                f"There is no teacher at {path}. Train one: python -m contextual_envs teach {family.address}"
            )
        try:
            with np.load(path, allow_pickle=False) as file:
                arrays = dict(file)
            record = json.loads(str(arrays.pop("record")))
            if (found := record.get("format_version", 1)) <= FORMAT_VERSION:
                loaded, taught = cls(family, arrays, record), record["family"]
        except Exception as error:  # a damaged archive can fail in any way inside zipfile or NumPy
            raise UsageError(f"{path} is damaged, or is not a teacher's file. Give one that `teach` wrote.") from error
        if found > FORMAT_VERSION:
            raise newer_format(path, "teacher", found, FORMAT_VERSION)
        if taught != family.name:
            raise UsageError(f"{path} teaches {taught}, not {family.name}. Give a teacher of {family.name}.")
        return loaded
