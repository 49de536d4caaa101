"""A run's files. Each is replaced whole, and none is loaded in a way that could run code."""

import contextlib
import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cdcwm_agent.data.benchmark import well_formed
from cdcwm_agent.data.columns import Columns
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.subsets import Subset
from cdcwm_agent.data.tasks import digest_of
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.results import Results, scored_splits, scores_in, tasks_in
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs import json_files, presets
from cdcwm_agent.runs.config import Config, flat
from cdcwm_agent.runs.json_files import FORMAT_VERSION
from cdcwm_agent.runs.labels import training_label
from cdcwm_agent.runtime import snapshot
from contextual_envs.plumbing import checkpoints, files, locks

SINCE_FORMAT_2 = ("privileged", "weights", "curve_tasks")
OPTIONAL = ("met_tasks", "started_from")
SUPERSEDED = "superseded"  # within a run's folder
OFFLINE = "results-offline"  # how the names of offline estimates' files begin


class ScoresKeptError(UsageError):
    """New scores would have replaced a file that has more."""


@dataclass(frozen=True)
class Description:
    """The contents of config.json: enough to rebuild the networks without the data."""

    config: Config
    problem: Problem
    spaces: Spaces
    data: dict[str, Any]  # the training data's `identity`
    privileged: bool = False
    weights: str | None = None  # their checksum, once they are saved; the first format has none
    curve_tasks: str | None = None  # the fingerprint of the learning curve's tasks
    columns: Columns | None = None  # older runs lack these two
    met_tasks: list[dict[str, str]] | None = None  # the `marks` of every task that its weights were trained on
    started_from: dict[str, Any] | None = None  # the run that --init named


@dataclass(frozen=True)
class Outline:
    """What config.json tells a reader that may not have the method's code."""

    benchmark: str
    preset: str
    version: int
    seed: int
    label: str  # of the training alone
    settings: dict[str, Any]  # all that decided the weights, by dotted names
    from_data: dict[str, str]  # what the run took from its data, beyond the transitions
    privileged: bool
    scoring: Scoring
    data: dict[str, Any]
    weights: str | None
    curve_tasks: str | None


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
        changes = scoring.changes_from(own) | inference.changes_from(Inference())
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

    def write_json(self, path: Path, contents: dict[str, Any]) -> None:
        json_files.write(path, contents)

    def read_json(self, path: Path) -> dict[str, Any]:
        return json_files.read(path)

    def read_results(self, file: Path) -> Results:
        results = self.read_json(file)
        with json_files.reading(file):
            tasks_in(results)
        return results

    def save_results(self, file: Path, results: Results) -> None:
        """No score is lost: a file with more splits is not replaced, and one with other scores is kept."""
        if file.exists() and self._has_other_scores(file, results):
            self._keep(file)
        self.write_json(file, results)

    def save_offline_results(self, file: Path, results: Results) -> None:
        if file.exists() and self.read_json(file).get("offline") != results["offline"]:
            self._keep(file)
        self.write_json(file, results)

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
        extras: dict[str, Any] = {
            "problem": dataclasses.asdict(run.problem),
            "spaces": run.spaces.to_json(),
            "data": run.data,
        }
        extras |= {"label": training_label(run.config)} | {key: getattr(run, key) for key in SINCE_FORMAT_2}
        optional = {key: getattr(run, key) for key in OPTIONAL} | {
            "columns": run.columns and dataclasses.asdict(run.columns)
        }
        extras |= {key: value for key, value in optional.items() if value}
        self.write_json(self.config, run.config.to_json() | extras)

    def description(self) -> Description:
        """This imports the run's method and learner."""
        saved = self._saved()
        with json_files.reading(self.config):
            data = saved["data"] | {"namespace": well_formed(saved["data"]["namespace"])}
            problem, spaces = Problem(**saved["problem"]), Spaces.from_json(saved["spaces"])
            newer = {key: saved[key] for key in (*SINCE_FORMAT_2, *OPTIONAL) if key in saved}
            newer |= {"columns": Columns(**saved["columns"])} if "columns" in saved else {}
            return Description(Config.from_json(saved), problem, spaces, data, **newer)

    def outline(self) -> Outline:
        saved = self._saved()
        with json_files.reading(self.config):
            if saved["method"] in METHODS and saved["learner"] in (None, *LEARNERS):
                config = Config.from_json(saved)  # which adds the settings that an old run lacks
                saved = saved | config.to_json() | {"label": training_label(config)}
            preset, version = presets.recorded(saved)
            trained = {key: saved[key] for key in ("learner", "steps", "model", "policy")}
            trained |= {"init": saved["init"]} if "init" in saved else {}
            return Outline(
                benchmark=saved["benchmark"],
                preset=preset,
                version=version,
                seed=saved["seed"],
                label=saved.get("label", saved["method"]),
                settings=flat(trained | {"scoring": None, "subset": vars(_subset(saved))}),
                from_data=_from_data(saved),
                privileged=saved.get("privileged", False),
                scoring=presets.as_saved(Scoring, saved["scoring"]),
                data=saved["data"] | {"namespace": well_formed(saved["data"]["namespace"])},
                weights=saved.get("weights"),
                curve_tasks=saved.get("curve_tasks"),
            )

    def _saved(self) -> dict[str, Any]:
        if not self.config.is_file():
            inside = next(self.path.glob("*/config.json"), None) or next(self.path.glob("*/*/config.json"), None)
            example = inside.parent if inside else "runs/cheetah-ls/cdcwm/seed0"
            raise UsageError(f"{self.path} is not a run folder: it has no config.json. Give one such as {example}.")
        return self.read_json(self.config)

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
        """Of the settings and data in config.json, which never change."""
        saved = self.read_json(self.config)
        facts = [saved[key] for key in ("method", "learner", "seed", "steps", "model", "policy", "problem")]
        facts += [] if _subset(saved).is_whole else [saved["subset"]]
        facts += [saved["init"]] if "init" in saved else []
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]

    def save_weights(self, method: Method) -> None:
        contents = checkpoints.encoded(lasting_weights(method))
        # In this order, so that no weights are ever there without their checksum.
        described = self.read_json(self.config) | {"weights": _checksum(contents)}
        self.weights.unlink(missing_ok=True)
        files.write_whole(self.config, json.dumps(described, indent=1).encode())
        files.write_whole(self.weights, contents)

    def weights_checksum(self) -> str:
        return _checksum(self.weights.read_bytes())

    def copy_training(self, source: "RunFolder", config: Config) -> None:
        """Take over the training of a finished run whose settings differ from `config` only in their scoring."""
        run = source.description()
        source.trained_method(run, torch.device("cpu"))
        self.describe(dataclasses.replace(run, config=config, weights=source.weights_checksum()))
        for file in filter(Path.exists, (source.metrics, source.curve, source.weights)):
            files.write_whole(self.path / file.name, file.read_bytes())

    def trained_method(self, run: Description, device: torch.device) -> Method:
        if not self.weights.exists():
            raise UsageError(f"{self.path} has no agent.safetensors yet. Repeat its train command to finish it.")
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random stream
            method = run.config.make_method(run.problem)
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
        if run.weights or self.read_json(self.config)["format_version"] > 1:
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


def _subset(saved: dict[str, Any]) -> Subset:
    return presets.as_saved(Subset, saved.get("subset", {}))


def _from_data(saved: dict[str, Any]) -> dict[str, str]:
    """Runs of the first format left entries in small units as they were, so one dataset can have two scalings."""
    problem = saved["problem"]
    deviations = [f"{each:.1e}" for each in problem["observation_std"] if saved["model"].get("standardise")]
    return {
        "varies": "both" if problem["dynamics_vary"] else "reward",
        "scaling": _checksum(" ".join(deviations).encode())[:6],
        "chosen": digest_of(saved["data"].get("chosen_tasks"))[:6],
        "labels": saved["data"].get("labels", "")[:6],
        "parameters": saved["data"].get("parameters", "")[:6],
    }


def _checksum(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def _is_scratch(name: str) -> bool:
    return name.startswith("scratch.")
