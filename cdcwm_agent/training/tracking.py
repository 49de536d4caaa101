"""A hook for the user's own experiment tracker, such as MLflow. The run folder remains the record."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.protocols import protocols_in
from cdcwm_agent.evaluation.results import SCORE, Results
from cdcwm_agent.registry import Registry


class Tracker:
    """Subclass this, and name your class with `--tracker MODULE:NAME`. It is made each time a run starts or resumes."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        """`folder` is the run's, and may take files of yours. `settings` have dotted names, such as `model.z_size`."""

    def log(self, update: int, metrics: dict[str, float]) -> None:
        """Called for each line of metrics.jsonl. A resumed run repeats the updates since its last checkpoint."""

    def finish(self, scores: dict[str, float]) -> None:
        """Called once the scores are saved. They have names such as `few_shot/id/return`."""

    def stop(self, error: BaseException) -> None:
        """Called in place of `finish` if the run fails or is interrupted. A process that is killed calls neither."""


def _checked(name: str, found: Any) -> type[Tracker]:
    if not (isinstance(found, type) and issubclass(found, Tracker)):
        raise UsageError(f"{name} is not a subclass of {__name__}.Tracker. Name a class that is.")
    return found


TRACKERS = Registry[type[Tracker]]("tracker", _checked, {"none": Tracker})


class Tracking:
    """Feeds a tracker. One that cannot start stops the run, and one that fails later costs only a warning."""

    def __init__(self, name: str, folder: Path, settings: dict[str, Any]) -> None:
        self._name, self._arguments = name, (folder.resolve(), settings)
        self._tracker, self._said = Tracker(*self._arguments), set[str]()

    def __enter__(self) -> "Tracking":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            self._call(self._tracker.stop, error)

    def start(self) -> None:
        """Only once the folder is a run's, so that the tracker may keep files there."""
        self._tracker = TRACKERS.find(self._name)(*self._arguments)

    def log(self, record: Mapping[str, Any]) -> None:
        self._call(
            self._tracker.log, record["update"], {key: each for key, each in record.items() if type(each) is float}
        )

    def finish(self, results: Results) -> None:
        scores = {
            f"{protocol}/{split}/{metric}": entry[metric]
            for protocol in protocols_in(results)
            for split, entry in results[protocol].items()
            for metric in ("return", "success", SCORE)
            if entry[metric] is not None
        }
        self._call(self._tracker.finish, scores)

    def _call(self, hook: Callable[..., None], *arguments: Any) -> None:
        try:
            hook(*arguments)
        except Exception as error:
            if (words := repr(error)) not in self._said:
                self._said.add(words)
                warnings.warn(
                    f"The tracker {self._name} failed with {words}. The run's folder has it all.", stacklevel=1
                )
