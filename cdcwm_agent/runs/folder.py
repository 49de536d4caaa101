"""A run's files. Each is replaced whole, and none is loaded in a way that could run code."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.results import Results, scored_splits, scores_in, tasks_in
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.runs import json_files
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.json_files import FORMAT_VERSION
from cdcwm_agent.runtime import snapshot
from contextual_envs.plumbing import checkpoints, files, locks

SUPERSEDED = "superseded"  # within a run's folder
OFFLINE = "results-offline"  # how the names of offline estimates' files begin


class ScoresKeptError(UsageError):
    """New scores would have replaced a file that has more."""


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config = self.path / json_files.CONFIG
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = checkpoints.Checkpoints(self.path / "checkpoint.safetensors")
        self.weights = self.path / "agent.safetensors"
        self.curve = self.path / "learning_curve.png"
        self.results = self.path / "results.json"

    def results_of(self, own: Scoring, scoring: Scoring, inference: Inference) -> Path:
        """Scores taken in another way than the run's `own` get a file of their own."""
        changes = scoring.changes_from(own) | inference.changes
        digest = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:8]
        return self.path / f"results{inference.suffix}-{digest}.json" if changes else self.results

    def offline_results(self, inference: Inference) -> Path:
        """Estimates from logs are not scores, so they have files of their own."""
        return self.path / self.results_of(Scoring(), Scoring(), inference).name.replace("results", OFFLINE)

    def refuse_if_foreign(self) -> None:
        if self.path.is_file() or (not self.config.exists() and any(self.path.glob("[!.]*"))):
            what = "is a file" if self.path.is_file() else "holds other files"
            raise UsageError(f"{self.path} {what}. Give --out a new or empty folder.")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for training. The system frees the lock of a process that dies."""
        self.refuse_if_foreign()
        new_folders = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.path / ".lock"
        with locks.held(lock, self.path):
            try:
                files.remove_drafts(self.config, self.metrics, self.weights, self.curve, self.results)
                yield
            finally:
                if new_folders and not self.config.exists():  # a refused run leaves nothing behind
                    with contextlib.suppress(OSError):
                        lock.unlink()
                        for folder in new_folders:
                            folder.rmdir()

    def move_aside(self) -> None:
        """To a name beside it that tells its code. Reports still find it there."""
        stem = f"{(path := self.path.resolve()).name}-code-{(self.description().code or '')[:6]}"
        names = (path.with_name(stem + f"-{count}" * (count > 1)) for count in itertools.count(1))
        with locks.held(self.path / ".lock", self.path):
            aside = path.rename(next(name for name in names if not name.exists()))
        print(f"The run that {self.path} held is now {aside}", file=sys.stderr)

    def read_results(self, file: Path) -> Results:
        results = json_files.read(file, "results", json_files.read(self.config, "config")["data"].get("recipe"))
        with json_files.reading(file):
            tasks_in(results)
        return results

    def read_estimates(self, file: Path) -> Results:
        return json_files.read(file, "estimates")

    def save_results(self, file: Path, results: Results) -> None:
        """No score is lost: a file with more splits is not replaced, and one with other scores is kept."""
        if file.exists() and self._has_other_scores(file, results):
            self._keep(file)
        json_files.write(file, results)

    def save_offline_results(self, file: Path, results: Results) -> None:
        if file.exists() and self.read_estimates(file).get("offline") != results["offline"]:
            self._keep(file)
        json_files.write(file, results)

    def _keep(self, file: Path) -> None:
        contents = file.read_bytes()
        kept = self.path / SUPERSEDED / f"{file.stem}-{_checksum(contents)[:8]}.json"
        files.write_whole(kept, contents)
        print(f"The scores that {file.name} held are kept as {kept}", file=sys.stderr)

    def _has_other_scores(self, file: Path, results: Results) -> bool:
        earlier = self.read_results(file)
        if lost := [split for split in scored_splits(earlier) if split not in scored_splits(results)]:
            reason = results.get("not_scored", {}).get(lost[0], f"{results['benchmark']} no longer has that split.")
            raise ScoresKeptError(
                f"{file} is left as it was, since it has scores on {lost[0]} that cannot be taken again. {reason} "
                "To go on without them, move that file aside."
            )
        return bool(scores_in(earlier)) and scores_in(earlier) != json.loads(json.dumps(scores_in(results)))

    def describe(self, run: Description) -> None:
        json_files.write(self.config, run.to_json())

    def description(self) -> Description:
        if not self.config.is_file():
            inside = next(self.path.glob("*/config.json"), None) or next(self.path.glob("*/*/config.json"), None)
            example = inside.parent if inside else "runs/cheetah-ls/cdcwm/seed0"
            raise UsageError(f"{self.path} is not a run folder: it has no config.json. Give one such as {example}.")
        with json_files.reading(self.config):
            return Description.from_json(json_files.read(self.config, "config"), self.config)

    def _as_written(self) -> dict[str, Any]:
        return json.loads(self.config.read_bytes())

    def training_minutes(self) -> float | None:
        """Time spent on updates, according to the log."""
        lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        with json_files.reading(self.metrics):
            return json.loads(lines[-1])["seconds"] / 60 if lines else None

    def has_checkpoint(self) -> bool:
        return self.checkpoints.latest.exists() or self.checkpoints.previous.exists()

    def save_checkpoint(self, method: Method, progress: dict[str, Any]) -> None:
        heading = {"format_version": FORMAT_VERSION, "run": self._identity(), "progress": progress}
        self.checkpoints.save(heading | snapshot.take(method))

    def load_checkpoint(self, method: Method) -> dict[str, Any]:
        """Restore the method and the random state. Returns what was saved as `progress`, or nothing for a new run."""
        if (state := self.checkpoints.load()) is None:
            return {}
        if json_files.not_newer(self.checkpoints.latest, state)["run"] != self._identity():
            raise UsageError(f"The checkpoints in {self.path} are from another run. Move them aside to start again.")
        snapshot.restore(method, state)
        return state["progress"]

    def _identity(self) -> str:
        """Of the settings and data as config.json was written, so that no upgrade changes it."""
        saved = self._as_written()
        facts = [saved[key] for key in ("method", "learner", "seed", "steps", "model", "policy", "problem")]
        facts += [saved["subset"]] if any(saved.get("subset", {}).values()) else []
        facts += [saved["init"]] if "init" in saved else []
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]

    def save_weights(self, method: Method) -> None:
        contents = checkpoints.encoded(lasting_weights(method))
        # In this order, so that no weights are ever there without their checksum.
        described = self._as_written() | {"weights": _checksum(contents)}
        self.weights.unlink(missing_ok=True)
        files.write_whole(self.config, json.dumps(described, indent=1).encode())
        files.write_whole(self.weights, contents)

    def weights_checksum(self) -> str:
        return _checksum(self.weights.read_bytes())

    def copy_training(self, source: "RunFolder", config: Config) -> None:
        """Take over the training of a finished run whose settings differ from `config` only in their scoring."""
        run = source.description()
        source.trained_method(run, torch.device("cpu"))
        self.describe(dataclasses.replace(run.but(config), weights=source.weights_checksum()))
        for file in filter(Path.exists, (source.metrics, source.curve, source.weights)):
            files.write_whole(self.path / file.name, file.read_bytes())

    def trained_method(self, run: Description, device: torch.device) -> Method:
        if not self.weights.exists():
            raise UsageError(f"{self.path} has no agent.safetensors yet. Repeat its train command to finish it.")
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random stream
            method = run.config.make_method(run.problem, device.type)
        refusal = UsageError(
            f"{self.weights} is damaged or from another run. Move it aside and repeat the train command."
        )
        try:
            weights = checkpoints.read(self.weights)
            scratch = {name: value for name, value in method.state_dict().items() if _is_scratch(name)}
            method.load_state_dict(weights | scratch)
        except (checkpoints.DamagedError, RuntimeError) as error:
            raise refusal from error
        if not self._are_its_own(weights, run, method):
            raise refusal
        return method.to(device)

    def _are_its_own(self, weights: dict[str, torch.Tensor], run: Description, method: Method) -> bool:
        if run.weights or self._as_written()["format_version"] > 1:
            return self.weights_checksum() == run.weights
        # The first format has no checksum, so its last checkpoint is the only witness, if that was kept.
        try:
            state = checkpoints.read(self.checkpoints.latest)
        except (checkpoints.DamagedError, FileNotFoundError):
            return True
        is_last = state["progress"]["updates"] == sum(phase.steps for phase in method.phases(run.config.steps))
        if state["run"] != self._identity() or not is_last:
            return True
        return all(torch.equal(value, state["method"][name]) for name, value in weights.items())


def weights_digest(method: Method) -> str:
    """The checksum that its run's weights have, or will have."""
    return _checksum(checkpoints.encoded(lasting_weights(method)))


def lasting_weights(method: Method) -> dict[str, torch.Tensor]:
    """What a finished run keeps."""
    return {name: value for name, value in method.state_dict().items() if not _is_scratch(name)}


def _checksum(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def _is_scratch(name: str) -> bool:
    return name.startswith("scratch.")
