"""Sweeps that really run. Those marked `slurm` need `make test-slurm`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import minari
import pytest
import torch
from rich.console import Console

from cdcwm_agent import sweep
from cdcwm_agent.experiments import supervisor
from cdcwm_agent.experiments.jobs import Job
from cdcwm_agent.experiments.local import Local, LocalSettings

AWKWARD = """=runs of "ä" <1>_50%all 'x' $HOME"""
SLURM = "\n[slurm]\npartition = 'main'\nminutes = 10\nmemory_gb = 2\npoll_seconds = 0.5\n"
COLLECT = """
[collect."mine/small"]
family = "cheetah-dir"
steps = 60
random_steps = 40
episodes = 1
width = 8
batch = 8
"""


def written(more="", out="out", benchmarks=("point-robot",), methods=("cdcwm", "focal"), seeds=(0,)):
    keys = {"benchmarks": benchmarks, "methods": methods, "seeds": seeds, "preset": "smoke", "out": out}
    Path("s.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + more, "utf-8")
    return "s.toml"


def outcomes(out):
    """Everything but the time taken."""
    scores = {
        file.relative_to(out): json.loads(file.read_bytes()) | {"minutes": 0}
        for file in Path(out).rglob("results*.json")
    }
    return scores | {file.relative_to(out): file.read_bytes() for file in Path(out).rglob("agent.safetensors")}


def times(out):
    return {file: file.stat().st_mtime_ns for file in Path(out).rglob("*") if "sweeps" not in file.parts}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_a_failure_stops_nothing_else_and_a_second_call_does_only_what_remains(store):
    file = written("[variants.fit]\nmethod = 'cdcwm'\ninference.model_fit = true\n", out=AWKWARD)
    (obstacle := Path(AWKWARD, "point-robot/focal,smoke/seed0/notes.txt")).parent.mkdir(parents=True)
    obstacle.touch()
    with pytest.raises(SystemExit) as stop:
        sweep.main([file])
    log = Path(AWKWARD, "logs/point-robot/focal,smoke/seed0.log").absolute()
    assert f"focal,smoke/seed0 failed. Its log is {log}" in stop.value.code and "holds other files" in stop.value.code
    finished = Path(AWKWARD, "point-robot/cdcwm,smoke/seed0")
    assert {json.loads(each.read_bytes())["method"] for each in finished.glob("results*")} == {"cdcwm", "cdcwm-fit"}

    for each in finished.iterdir():
        if each.suffix not in (".json", ".jsonl"):
            each.unlink()
    obstacle.unlink()
    before = times(finished)
    sweep.main([file])
    assert times(finished) == before and obstacle.with_name("results.json").exists()

    shutil.rmtree(store)
    before = times(AWKWARD)
    sweep.main([file])
    assert times(AWKWARD) == before and not list(store.glob("*"))


@pytest.mark.slow
def test_a_killed_sweep_takes_its_jobs_with_it_and_carries_on(store):
    file = written("steps = 1000\n", methods=["focal"])
    with subprocess.Popen([sys.executable, "-m", "cdcwm_agent.sweep", file], stdout=subprocess.PIPE) as first:
        checkpoint = wait_for(lambda: next(Path("out").rglob("checkpoint.safetensors"), None))
        first.kill()
    time.sleep(0.5)
    assert not checkpoint.with_name("results.json").exists()
    sweep.main([file])
    assert "Resuming after update" in next(Path("out/logs/point-robot").rglob("*.log")).read_text()


def test_the_table_of_progress_shows_a_long_name_whole(capsys):
    name = "point-robot/cdcwm,td3bc,smoke,model.horizon=1,scoring.adaptation=0x10x40/seed2"
    Console(width=80).print(supervisor._table("Runs", [Job(name, Path("log"), [], lambda: True)], {name: "done"}, 10))
    rows = [line.split("│") for line in capsys.readouterr().out.splitlines() if line.startswith("│")]
    assert "".join(row[1].strip() for row in rows) == name


@pytest.mark.parametrize("workers, slots", [(0, ["3", "5"]), (3, ["3", "5", "3"])])
def test_gpus_are_shared_out(workers, slots, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    pool = Local(LocalSettings(workers=workers), wants_gpus=True)
    assert (pool.device, pool._free_slots) == ("cuda", slots)
    assert Local(LocalSettings(), wants_gpus=False).device == "cpu"


@pytest.mark.parametrize(
    "where",
    [pytest.param("", marks=pytest.mark.slow), pytest.param(SLURM, marks=pytest.mark.slurm)],
    ids=["local", "slurm"],
)
def test_an_ensemble_is_collected_by_one_job(where, store):
    sweep.main([written(COLLECT + where, benchmarks=["mine/small"], methods=["focal"])])
    assert (len(minari.list_local_datasets()), len(list(Path("out/logs/collect").rglob("*.log")))) == (4, 1)
    assert len(outcomes("out")) == 2


@pytest.fixture(autouse=True)
def only_the_private_cluster(request, tmp_path, monkeypatch):
    if request.node.get_closest_marker("slurm"):
        assert "localhost(127.0.0.1)" in Path(os.environ["SLURM_CONF"]).read_text(), "Use `make test-slurm`."
        monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.slurm
def test_slurm_gives_the_local_results_and_a_second_call_redoes_nothing(store):
    sweep.main([written(SLURM, out=AWKWARD, seeds=[0, 1, 2])])
    sweep.main(["s.toml", "--local", "--out", "local"])
    assert len(outcomes("local")) == 12 and outcomes(AWKWARD) == outcomes("local")
    before = times(AWKWARD)
    sweep.main(["s.toml"])
    assert times(AWKWARD) == before


@pytest.mark.slurm
@pytest.mark.parametrize(
    "interruption", [["scontrol", "requeue"], ["scancel", "--signal=USR2"]], ids=["pre-empted", "out of time"]
)
def test_a_requeued_job_carries_on_from_its_checkpoint(interruption, store):
    file = written("steps = 3000\n" + SLURM, methods=["focal"], out="with space")
    with subprocess.Popen([sys.executable, "-m", "cdcwm_agent.sweep", file]) as first:
        wait_for(lambda: next(Path("with space").rglob("checkpoint.safetensors"), None))
        first.send_signal(signal.SIGINT)  # the job stays, and the next call follows it
    id_file = next(Path("with space/logs/point-robot").rglob("*.slurm-id"))
    job = id_file.read_text()
    subprocess.run([*interruption, job], check=True)
    wait_for(lambda: subprocess.run(["squeue", "-h", "-o", "%T"], capture_output=True).stdout == b"PENDING\n")
    subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)  # Slurm would wait two minutes
    sweep.main([file])
    assert id_file.read_text() == job and "Resuming after update" in id_file.with_suffix(".log").read_text()
    sweep.main([file, "--local", "--out", "local"])
    assert outcomes("with space") == outcomes("local")


@pytest.mark.slurm
def test_slurms_refusal_is_passed_on(store):
    with pytest.raises(ValueError, match=r"Slurm refused the jobs .*nvalid partition"):
        sweep.main([written('[slurm]\npartition = "it\'s $(touch x) <a>"')])
    assert not Path("x").exists()
