"""Send runs to MLflow. From this folder, after `pip install mlflow`:

    python -m cdcwm_agent.train --benchmark point-robot --preset smoke --tracker mlflow_tracker:MLflow

MLflow keeps them in the local file mlflow.db, unless MLFLOW_TRACKING_URI names another place.
"""

from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient

from cdcwm_agent.training.tracking import Tracker

DEFAULT_EXPERIMENT = "0"


class MLflow(Tracker):
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        note = folder / "mlflow-run"  # so that a run that resumes carries on in the same MLflow run
        with FileLock("mlflow.lock"):  # two jobs that set up a new store at once would ruin it
            self.client = MlflowClient()
            if not note.exists():
                name = "{method} on {benchmark}, seed {seed}".format_map(settings)
                run = self.client.create_run(DEFAULT_EXPERIMENT, run_name=name, tags={"folder": str(folder)})
                for key, value in settings.items():
                    self.client.log_param(run.info.run_id, key, value)
                note.write_text(run.info.run_id)
        self.run_id = note.read_text()
        self.client.update_run(self.run_id, "RUNNING")

    def log(self, update: int, metrics: dict[str, float]) -> None:
        for key, value in metrics.items():
            self.client.log_metric(self.run_id, key, value, step=update)

    def finish(self, scores: dict[str, float]) -> None:
        self.log(0, scores)
        self.client.set_terminated(self.run_id, "FINISHED")

    def stop(self, error: BaseException) -> None:
        self.client.set_terminated(self.run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
