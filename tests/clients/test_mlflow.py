"""The example tracker, on MLflow's local store. `make test-slow` installs MLflow."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from cdcwm_agent import train
from cdcwm_agent.training.loop import Loop

pytestmark = pytest.mark.slow


def test_a_run_that_is_stopped_and_resumed_is_one_whole_mlflow_run(monkeypatch, no_pictures):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').resolve()}")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import mlflow

    def stopping(loop, phase, step, update=Loop._update):
        if step == 25:
            raise KeyboardInterrupt
        update(loop, phase, step)

    flags = "--benchmark point-robot --method focal --preset smoke --out run --tracker mlflow_tracker:MLflow".split()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_update", stopping)
        train.main(flags)
    assert [each.info.status for each in mlflow.search_runs(output_format="list")] == ["KILLED"]
    train.main(flags)

    (run,) = mlflow.search_runs(output_format="list")
    results = json.loads(Path("run/results.json").read_text())
    assert (run.info.status, run.info.run_name) == ("FINISHED", "focal on contextual/point-robot/mixed, seed 0")
    assert run.data.params["model.z_size"] == "5"
    assert run.data.metrics["few_shot/id/return"] == results["few_shot"]["id"]["return"]
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "encoder_loss")
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert {(each.step, each.value) for each in history} == {(line["update"], line["encoder_loss"]) for line in lines}


def test_parallel_jobs_share_a_new_store_and_a_folder_that_is_made_again_is_another_run(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "examples"), prepend=os.pathsep)
    program = (
        "import pathlib, sys, mlflow_tracker; (folder := pathlib.Path(sys.argv[1])).mkdir(); "
        "mlflow_tracker.MLflow(folder, dict(method='m', benchmark='b', seed=0)).finish({'score': 1.0})"
    )
    for names in ("ab", "a"):
        shutil.rmtree("a", ignore_errors=True)
        jobs = [subprocess.Popen([sys.executable, "-c", program, name]) for name in names]
        assert [job.wait() for job in jobs] == [0] * len(names)
    with contextlib.closing(sqlite3.connect("mlflow.db")) as store:
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)] * 3


def test_runs_join_the_experiment_that_the_user_names(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').resolve()}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "plants")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import mlflow
    from mlflow_tracker import MLflow

    run = mlflow.get_run(MLflow(Path(), {"method": "m", "benchmark": "b", "seed": 0}).run_id).info
    assert (mlflow.get_experiment(run.experiment_id).name, run.status) == ("plants", "RUNNING")
