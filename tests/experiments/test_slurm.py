"""What real clusters do to a sweep. Tests marked `slurm` need `make test-slurm`; those of limits start their own."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pytest
from rich.console import Console

from cdcwm_agent import UsageError, sweep
from cdcwm_agent.experiments import supervisor
from cdcwm_agent.experiments.jobs import Job
from cdcwm_agent.experiments.slurm import Slurm
from cdcwm_agent.experiments.slurm_settings import SlurmSettings

LOCAL_SLURM = Path(__file__).parents[2] / "scripts" / "local_slurm.py"
TABLE = "[slurm]\nminutes = 10\nmemory_gb = 2\npoll_seconds = 0.5\n"
OWN_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
FINISH = f"echo once >> {OWN_ID}.result"
OUTSIDERS = """
from cdcwm_agent.methods import METHODS
from cdcwm_agent.policies import LEARNERS

class Method(METHODS["focal"]):
    pass

class Learner(LEARNERS["iql"]):
    pass
"""


@pytest.fixture(autouse=True)
def only_the_private_cluster(request):
    if request.node.get_closest_marker("slurm"):
        assert "localhost(127.0.0.1)" in Path(os.environ["SLURM_CONF"]).read_text(), "Use `make test-slurm`."


@contextlib.contextmanager
def own_cluster(monkeypatch, *settings, user_limits=()):
    with runpy.run_path(str(LOCAL_SLURM))["cluster"](settings, user_limits) as environment:
        monkeypatch.setenv("SLURM_CONF", environment["SLURM_CONF"])
        yield


def written(more="", method="focal", seeds=(0,)):
    keys = {"benchmarks": ["point-robot"], "methods": [method], "seeds": seeds, "preset": "smoke", "out": "out"}
    Path("s.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + more)
    return "s.toml"


def shell_job(name):
    def is_done():
        return Path(f"{Path(f'{name}.slurm-id').read_text()}.result").exists()

    return Job(name, Path(f"{name}.log"), [], is_done)


def launcher(*lines, **settings):
    """Its jobs run these shell lines and end before Python starts, so that dozens take seconds."""
    settings = SlurmSettings(setup=(*lines, "exit"), **{"poll_seconds": 0.3, "minutes": 10} | settings)
    return Slurm(settings, Path("out").absolute(), 1, "auto")


def failures(slurm, count=1):
    jobs = [shell_job(f"job{index}") for index in range(count)]
    return [supervisor._failure(job) for job in supervisor._finish("Jobs", jobs, slurm, Console())]


def wait_for(slurm, condition):
    deadline = time.monotonic() + 60
    while not condition(slurm.poll()):
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.slurm
def test_a_sweep_started_inside_a_job():
    command = f"{sys.executable} -m cdcwm_agent.sweep {written(TABLE)}"
    outer = ["sbatch", "--wait", "--mem-per-cpu=1000", "--output=outer.log", f"--wrap={command}"]
    assert subprocess.run(outer).returncode == 0, Path("outer.log").read_text()
    assert len(list(Path("out").rglob("results.json"))) == 1


@pytest.mark.slurm
@pytest.mark.parametrize(
    "settings, user_limits",
    [
        (["MaxJobCount=20", "MinJobAge=2"], []),
        (["MaxArraySize=7"], []),
        (["SchedulerParameters=sched_interval=1,batch_sched_delay=0,max_array_tasks=7"], []),
        ([], ["MaxSubmitJobs=5"]),
    ],
    ids=["MaxJobCount", "MaxArraySize", "max_array_tasks", "MaxSubmitJobs"],
)
def test_thirty_jobs_are_submitted_as_room_appears(settings, user_limits, monkeypatch):
    with own_cluster(monkeypatch, *settings, user_limits=user_limits):
        assert not failures(launcher(FINISH), 30)
    assert [file.read_text() for file in Path().glob("*.result")] == ["once\n"] * 30
    assert len(list(Path("out").rglob("*.pkl"))) == 30  # refused arrays leave nothing


@pytest.mark.slurm
def test_a_second_call_submits_only_what_the_first_had_no_room_for(monkeypatch, capsys):
    lines = "until [ -e go ]; do sleep 0.2; done", FINISH
    with own_cluster(monkeypatch, user_limits=["MaxSubmitJobs=2"]):
        with contextlib.closing(launcher(*lines)) as first:
            first.submit(jobs := [shell_job(f"job{index}") for index in range(5)])
        printed = capsys.readouterr().out
        assert "MaxSubmitJob" in printed and "2 jobs stay" in printed and "3 jobs were not submitted" in printed
        (second := launcher(*lines)).submit(jobs)
        Path("go").touch()
        wait_for(second, lambda unended: not unended)
    assert len(list(Path().glob("*.result"))) == 5 and all(job.is_done() for job in jobs)


@pytest.mark.slurm
@pytest.mark.parametrize(
    "name, value",
    [
        ("SQUEUE_PARTITION", "short"),
        ("SQUEUE_STATES", "CANCELLED"),
        ("SBATCH_JOB_NAME", "mine"),
        ("SBATCH_PARTITION", "absent"),
        ("SBATCH_EXPORT", "NONE"),
        ("LOGNAME", "nobody"),
    ],
)
def test_a_users_variables_lose_no_job(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    before = dict(os.environ)
    assert not failures(launcher("sleep 1", f'[ "$MINARI_DATASETS_PATH" ] && {FINISH}', partition="main"))
    assert os.environ == before


@pytest.mark.slurm
def test_a_variable_fills_in_what_the_file_leaves_out(monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "short")
    assert not failures(launcher(f'[ "$SLURM_JOB_PARTITION" = short ] && {FINISH}', minutes=5))


@pytest.mark.slurm
def test_a_gpu_type_and_other_flags_reach_slurm():
    flags = "--comment=it's $(touch x) a test", "--mem-per-cpu 300", "--exclusive"
    slurm = launcher("scontrol show job $SLURM_JOB_ID > shown", FINISH, gpus=1, gpu_type="large", sbatch=flags)
    assert slurm.device == "cuda" and not failures(slurm)
    for words in ("gpu:large:1", "Comment=it's $(touch x) a test", "MinMemoryCPU=300M", "OverSubscribe=NO"):
        assert words in Path("shown").read_text()
    assert not Path("x").exists()
    with pytest.raises(UsageError, match=r"Slurm refused the jobs .*--no-such-flag"):
        failures(launcher(sbatch=["--no-such-flag"]))


@pytest.mark.slurm
def test_a_result_that_shows_late_is_waited_for():
    """Simulates NFS: the file shows here five seconds after it was written."""

    def shows():
        return any(time.time() > file.stat().st_mtime + 5 for file in Path().glob("*.result"))

    assert not supervisor._finish("Jobs", [Job("job", Path("job.log"), [], shows)], launcher(FINISH), Console())


@pytest.mark.slurm
def test_a_failure_is_not_waited_for_and_a_missing_result_not_for_ever():
    assert failures(launcher("true", result_seconds=1))
    (slurm := launcher("false", result_seconds=10**6)).submit([shell_job("job0")])
    wait_for(slurm, lambda unended: not unended)
    assert "as CANCELLED" in failures(launcher("scancel $SLURM_JOB_ID", "sleep 60"))[0]


@pytest.mark.slurm
def test_a_job_that_can_never_start_says_why(capsys):
    (slurm := launcher(partition="short")).submit([shell_job("job")])
    wait_for(slurm, lambda _: "PartitionTimeLimit" in capsys.readouterr().out)
    subprocess.run(["scancel", Path("job.slurm-id").read_text()], check=True)


@pytest.mark.parametrize(
    "where",
    [pytest.param("", marks=pytest.mark.slow), pytest.param(TABLE, marks=pytest.mark.slurm)],
    ids=["local", "slurm"],
)
def test_jobs_find_a_method_and_a_learner_that_only_this_process_can_import(where, monkeypatch):
    Path("library").mkdir()
    Path("library/outsiders.py").write_text(OUTSIDERS)
    monkeypatch.syspath_prepend("library")
    sweep.main([written(f"learner = 'outsiders:Learner'\n{where}", "outsiders:Method")])
    (results,) = Path("out").rglob("results.json")
    config = results.with_name("config.json").read_text()
    assert "outsiders:Method" in config and "outsiders:Learner" in config


@pytest.mark.parametrize(
    "line, message",
    [
        ("gpu_type = 'a100'", "Add gpus = 1"),
        ("sbatch = '--exclusive'", "Give a list"),
        ("sbatch = ['-p gpu']", "one long flag per entry"),
        ("sbatch = ['--nice=1 --exclusive']", "one long flag per entry"),
        ('sbatch = ["--comment=a\\ntouch x"]', "one long flag per entry"),
        ("sbatch = ['--time=90']", "Give the key minutes"),
        ("sbatch = ['--job=mine']", "cannot hold --job-name"),
        ("sbatch = ['--nice=1', '--nice=2']", "twice"),
        ("gpus = 1\nsbatch = ['--gres=gpu:2']", "both ask for GPUs"),
        ("memory_gb = 8\nsbatch = ['--mem-per-cpu=2G']", "both ask for memory"),
    ],
)
def test_flags_that_cannot_work_are_refused_at_once(line, message):
    with pytest.raises(UsageError, match=message):
        sweep.main([written(f"[slurm]\n{line}"), "--dry-run"])


def test_gpus_may_be_asked_for_either_way():
    assert SlurmSettings(gpus=2, sbatch=["--gres=scratch:10"]).options()["gres"] == "gpu:2,scratch:10"
    assert SlurmSettings(sbatch=["--gpus-per-node=a100:1"]).wants_gpus
    assert not SlurmSettings(sbatch=["--gres=scratch:10", "--time-min=10"]).wants_gpus


@pytest.mark.parametrize("contents", [b"", b'{"phase": "po', b"\0\0\0\0\n"])
def test_progress_that_shows_half_written_stops_no_sweep(contents):
    Path("metrics.jsonl").write_bytes(contents)
    assert supervisor._progress(Job("job", Path("log"), [], bool, Path("metrics.jsonl"))) == ()
