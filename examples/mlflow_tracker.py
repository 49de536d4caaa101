"""Send runs to MLflow. From this folder, after `pip install mlflow`:

    python -m cdcwm_agent.train --benchmark point-robot --preset smoke --tracker mlflow_tracker:MLflow

MLflow keeps them in the local file mlflow.db, unless MLFLOW_TRACKING_URI names another place. They join the
experiment that MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID names, or else its default one.
"""

from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock

from cdcwm_agent.training.tracking import Tracker


class MLflow(Tracker):
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        note = folder / "mlflow-run"  # so that a run that resumes carries on in the same MLflow run
        with FileLock("mlflow.lock"):  # two jobs that set up a new store at once would ruin it
            self.client = mlflow.MlflowClient()
            if not note.exists():
                name = "{method} on {benchmark}, seed {seed}".format_map(settings)
                with mlflow.start_run(run_name=name, nested=True, tags={"folder": str(folder)}) as run:
                    mlflow.log_params(settings)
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
