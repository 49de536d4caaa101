"""A run's files. Each is replaced whole, and none is loaded in a way that could run code."""

import contextlib
import dataclasses
import hashlib
import io
import json
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
import torch

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.training.config import Config

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Description:
    """The contents of config.json: enough to rebuild the networks without the data."""

    config: Config
    problem: Problem
    spaces: Spaces
    data: dict[str, Any]  # the namespace read, its fingerprint and its recipe


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.pt"
        self.weights = self.path / "agent.safetensors"
        self.curve = self.path / "learning_curve.png"
        self.results = self.path / "results.json"

    def results_of(self, own: Scoring, scoring: Scoring, inference: Inference) -> Path:
        """Scores taken in another way than the run's `own` get a file of their own."""
        changes = scoring.changes_from(own) | inference.changes_from(Inference())
        digest = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:8]
        return self.path / f"results{inference.suffix}-{digest}.json" if changes else self.results

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for writing."""
        if not self.config.exists() and any(self.path.glob("[!.]*")):
            raise UsageError(f"{self.path} holds other files. Give --out a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise UsageError(f"Another process is using {self.path}. Wait for it, or give another --out.") from error
        try:
            yield
        finally:
            lock.release()

    def write(self, path: Path, contents: bytes) -> None:
        draft = path.with_name(f".{path.name}.draft")
        with draft.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    def write_json(self, path: Path, contents: dict[str, Any]) -> None:
        versions = {package: version(package) for package in ("contextual-envs", "mujoco", "torch")}
        stamped = contents | {"format_version": FORMAT_VERSION, "versions": versions}
        self.write(path, json.dumps(stamped, indent=1).encode())

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            contents = json.loads(path.read_bytes())
            is_newer = contents["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is damaged, or is not a run's file. Give a folder that `train` wrote.") from error
        if is_newer:
            raise UsageError(
                f"{path} has format {contents['format_version']}, newer than ours. Upgrade contextual-envs."
            )
        return contents

    def describe(self, run: Description) -> None:
        extras = {
            "problem": dataclasses.asdict(run.problem),
            "spaces": run.spaces.to_json(),
            "data": run.data,
        }
        self.write_json(self.config, run.config.to_json() | extras)

    def description(self) -> Description:
        if not self.config.is_file():
            inside = next(self.path.glob("*/config.json"), None) or next(self.path.glob("*/*/config.json"), None)
            example = inside.parent if inside else "runs/cheetah-ls/cdcwm/seed0"
            raise UsageError(f"{self.path} is not a run folder: it has no config.json. Give one such as {example}.")
        saved = self.read_json(self.config)
        return Description(
            Config.from_json(saved),
            Problem(**saved["problem"]),
            Spaces.from_json(saved["spaces"]),
            saved["data"],
        )

    def training_minutes(self) -> float | None:
        """Time spent on updates, according to the log."""
        lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        return json.loads(lines[-1])["seconds"] / 60 if lines else None

    def save_checkpoint(self, method: Method, progress: dict[str, Any]) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "progress": progress,
            "method": method.state_dict(),
            "optimisers": [optimiser.memory for optimiser in optimisers(method)],
            "rng": torch.get_rng_state(),
            "cuda_rng": torch.cuda.get_rng_state(method.device) if method.device.type == "cuda" else None,
        }
        torch.save(state, buffer := io.BytesIO())
        self.write(self.checkpoint, buffer.getvalue())

    def load_checkpoint(self, method: Method) -> dict[str, Any]:
        """Restore the method and the random state; return what was saved as `progress`."""
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise UsageError(f"{self.checkpoint} is damaged. Delete it to train again from the start.") from error
        method.load_state_dict(state["method"])
        for optimiser, saved in zip(optimisers(method), state["optimisers"], strict=True):
            optimiser.restore(saved)
        torch.set_rng_state(state["rng"])
        if method.device.type == "cuda" and state["cuda_rng"] is not None:
            torch.cuda.set_rng_state(state["cuda_rng"], method.device)
        return state["progress"]

    def save_weights(self, method: Method) -> None:
        weights = {name: value.cpu().clone() for name, value in method.state_dict().items() if not _is_scratch(name)}
        self.write(self.weights, safetensors.torch.save(weights))

    def trained_method(self, run: Description, device: torch.device) -> Method:
        if not self.weights.exists():
            raise UsageError(f"{self.path} has no agent.safetensors yet. Repeat its train command to finish it.")
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random stream
            method = run.config.make_method(run.problem)
        try:
            scratch = {name: value for name, value in method.state_dict().items() if _is_scratch(name)}
            method.load_state_dict(safetensors.torch.load_file(self.weights) | scratch)
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise UsageError(
                f"{self.weights} is damaged or from another run. Delete it and repeat the train command."
            ) from error
        return method.to(device)


def optimisers(method: Method) -> list[Optimiser]:
    return [module for module in method.modules() if isinstance(module, Optimiser)]


def _is_scratch(name: str) -> bool:
    return name.startswith("scratch.")
