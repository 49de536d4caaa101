"""Send runs to MLflow. From this folder, after `pip install mlflow`:

    python -m cdcwm_agent.train --benchmark point-robot --preset smoke --tracker mlflow_tracker:MLflow

MLflow keeps them in the local file mlflow.db, unless MLFLOW_TRACKING_URI names another place.
"""

import hashlib
from pathlib import Path
from typing import Any

import mlflow

from cdcwm_agent.training.tracking import Tracker


class MLflow(Tracker):
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        # A run that resumes carries on in the same MLflow run.
        key = hashlib.sha256(repr((folder, settings)).encode()).hexdigest()
        earlier = mlflow.search_runs(filter_string=f"tags.key = '{key}'", output_format="list")
        name = "{method} on {benchmark}, seed {seed}".format_map(settings)
        mlflow.start_run(earlier[0].info.run_id if earlier else None, run_name=name, tags={"key": key})
        mlflow.log_params(settings | {"folder": folder})

    def log(self, update: int, metrics: dict[str, float]) -> None:
        mlflow.log_metrics(metrics, step=update)

    def finish(self, scores: dict[str, float]) -> None:
        mlflow.log_metrics(scores)
        mlflow.end_run()
