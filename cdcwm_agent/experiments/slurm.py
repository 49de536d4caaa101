"""Running jobs as Slurm arrays. Only `squeue` is asked about them, since not every cluster has `sacct`."""

import contextlib
import hashlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import submitit

from cdcwm_agent.errors import UsageError
from cdcwm_agent.experiments.jobs import Job, State
from cdcwm_agent.experiments.slurm_settings import SlurmSettings
from contextual_envs.plumbing import files

JOB_NAME = "cdcwm-sweep"
LONGEST_ARRAY = 1000  # Slurm's default MaxArraySize allows no more
MOST_TIME_LIMITS = 100  # that one job may reach and be requeued after
WARNING_SECONDS = 30  # before the time limit

# sbatch exits with 1 whatever is wrong, so only its words tell a refusal that will pass from one that will not.
NO_ROOM = re.compile("(Max|Grp)Submit|temporarily un|Invalid job array|Socket timed out|Unable to contact")
FAILURES = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT")
USUAL_WAITS = ("None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime")

CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# sbatch lets a variable SBATCH_NAME override a script's option. These would override the sweep's own.
OVERRIDES = (
    "ARRAY_INX ERROR EXPORT JOB_NAME MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE NO_REQUEUE OPEN_MODE OUTPUT SIGNAL "
    "TIMELIMIT WAIT"
).split()


class _Entry(NamedTuple):
    state: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in ("COMPLETED", *FAILURES)


FORGOTTEN = _Entry("COMPLETED", "None")  # Slurm soon forgets a job that has ended, and only its files can tell how


class Slurm:
    def __init__(self, settings: SlurmSettings, out: Path, threads: int, device: str) -> None:
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise UsageError("Slurm's sbatch, squeue and srun are not on the PATH. Use a login node, or add --local.")
        self.poll_seconds = settings.poll_seconds
        self.device = device if device != "auto" else "cuda" if settings.wants_gpus else "cpu"
        self.folder = _scripts_folder(out)
        self._settings, self._threads = settings, threads
        self._longest = self._length = _longest_array()
        self._unsent: list[Job] = []
        self._queued: dict[str, Job] = {}  # by Slurm's id
        self._late: list[tuple[Job, float]] = []  # ended, each with the time by which its files must show
        self._running: set[str] = set()
        self._announced: set[str] = set()

    def submit(self, jobs: Sequence[Job]) -> None:
        """Jobs that an earlier call left in the queue are followed, and not submitted again."""
        if (queue := _queue()) is None:
            raise UsageError("Slurm's controller does not answer squeue. Try again once `squeue` works.")
        for job in jobs:
            earlier = _id_file(job).read_text() if _id_file(job).exists() else ""
            if queue.get(earlier, FORGOTTEN).has_ended:
                self._unsent.append(job)
            else:
                self._queued[earlier] = job
        self._send_what_fits()

    def poll(self) -> dict[str, State]:
        """The submitted jobs that have not ended, by name."""
        if (queue := _queue()) is not None:  # a busy controller may miss a turn
            self._follow(queue)
            self._send_what_fits()
        self._late = [(job, end) for job, end in self._late if not job.is_done() and time.monotonic() < end]
        states: dict[str, State] = {job.name: "waiting" for job in self._unsent}
        for job_id, job in self._queued.items():
            states[job.name] = "running" if job_id in self._running else "waiting"
        for job, _ in self._late:
            states[job.name] = "running"
        return states

    def close(self) -> None:
        if self._queued:
            print(f"{len(self._queued)} jobs stay in Slurm's queue. To stop them: scancel --me --name {JOB_NAME}")
        if self._unsent:
            print(f"{len(self._unsent)} jobs were not submitted. Repeating the command submits them.")

    def _follow(self, queue: dict[str, _Entry]) -> None:
        for job_id, job in list(self._queued.items()):
            entry = queue.get(job_id, FORGOTTEN)
            if entry.state == "RUNNING":
                self._running.add(job_id)
            elif entry.state == "PENDING":
                self._running.discard(job_id)
                if entry.reason not in USUAL_WAITS:  # some never pass, such as asking for more time than is allowed
                    self._announce(f"Slurm keeps jobs waiting, and gives the reason {entry.reason}.")
            elif entry.has_ended:
                del self._queued[job_id]
                if entry.state == "COMPLETED":
                    self._late.append((job, time.monotonic() + self._settings.result_seconds))
                elif entry.state != "FAILED":  # that one's log already ends with its own error
                    remedy = " Raise memory_gb." if entry.state == "OUT_OF_MEMORY" else ""
                    _note(job, f"Slurm ended job {job_id} as {entry.state}.{remedy}")

    def _send_what_fits(self) -> None:
        """A user cannot read every limit, so an array that meets one is halved, and one that fits is doubled."""
        while self._unsent:
            array = self._unsent[: self._length]
            if (cause := self._send(array)) is None:
                del self._unsent[: len(array)]
                self._length = min(2 * self._length, self._longest)
            elif len(array) > 1:
                self._length = len(array) // 2
            else:
                self._announce(f"Slurm takes no more jobs for now ({cause}). The rest are submitted as room appears.")
                return

    def _send(self, array: list[Job]) -> str | None:
        """Returns Slurm's words if it has no room."""
        folder = self.folder / uuid.uuid4().hex[:8]  # so that a refused array's files can go
        try:
            # submitit prints a refusal as well as raising it.
            with _submitting(self._settings), contextlib.redirect_stderr(io.StringIO()):
                handles = self._executor(folder).submit_array(array)
        except submitit.core.utils.FailedJobError as error:
            shutil.rmtree(folder, ignore_errors=True)
            if NO_ROOM.search(cause := " ".join(str(error).split())):
                return cause
            raise UsageError(f"Slurm refused the jobs ({cause}). Correct the [slurm] table.") from None
        for job, handle in zip(array, handles, strict=True):
            self._queued[handle.job_id] = job
            files.write_whole(_id_file(job), handle.job_id.encode())
            _note(job, f"Submitted as Slurm job {handle.job_id}; Slurm's own output is in {folder}")
        return None

    def _executor(self, folder: Path) -> submitit.SlurmExecutor:
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MOST_TIME_LIMITS)
        executor.update_parameters(
            job_name=JOB_NAME,
            time=self._settings.minutes,
            cpus_per_task=self._threads,
            array_parallelism=self._settings.at_once,
            signal_delay_s=WARNING_SECONDS,
            setup=[f"export OMP_NUM_THREADS={self._threads}", *_sharing_modules(), *self._settings.setup],
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={self._threads}"],
            additional_parameters=self._settings.options(),
        )
        return executor

    def _announce(self, news: str) -> None:
        if news not in self._announced:
            self._announced.add(news)
            print(news, flush=True)


@contextlib.contextmanager
def _submitting(settings: SlurmSettings) -> Iterator[None]:
    """Hide the variables of a job that this command runs in, and those that would override the sweep file."""
    overrides = {f"SBATCH_{name}".upper().replace("-", "_") for name in (*OVERRIDES, *settings.options())}
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in CONNECTION or (name.startswith("SBATCH_") and name not in overrides)
    }
    with submitit.helpers.clean_env(["CUDA_VISIBLE_DEVICES"] if "SLURM_JOB_ID" in os.environ else []):
        os.environ.update(kept)
        yield


def _sharing_modules() -> list[str]:
    """Shell lines that let a job import what this process can, such as a method that lies beside the user's script."""
    folders = [Path(entry).absolute() for entry in sys.path]
    own = [str(each) for each in folders if each.is_dir() and not _belongs_to_python(each)]
    return [f"export PYTHONPATH={shlex.quote(os.pathsep.join(own))}${{PYTHONPATH:+:$PYTHONPATH}}"] if own else []


def _belongs_to_python(folder: Path) -> bool:
    return any(folder.is_relative_to(Path(prefix, sys.platlibdir)) for prefix in (sys.prefix, sys.base_prefix))


def _scripts_folder(out: Path) -> Path:
    """Slurm and submitit read `%`, `\\` and quotes in a path as patterns, so such a path is kept out of the scripts."""
    if not re.search(r"""[%\\'"]""", str(out)):
        return out / "logs" / "slurm"
    return Path.home() / ".cache" / "contextual-envs" / hashlib.sha256(bytes(out)).hexdigest()[:16]


def _id_file(job: Job) -> Path:
    return job.log.with_suffix(".slurm-id")


def _note(job: Job, line: str) -> None:
    with job.log.open("a", encoding="utf-8") as log:
        print(line, file=log)


def _longest_array() -> int:
    """Half of MaxJobCount at most, since sbatch retries for two minutes before it refuses an array for that limit."""
    limits = dict(re.findall(r"^(Max\w+) += (\d+)", _ask("scontrol", "show", "config") or "", re.MULTILINE))
    most_jobs = int(limits.get("MaxJobCount", 2 * LONGEST_ARRAY))
    return max(min(LONGEST_ARRAY, int(limits.get("MaxArraySize", LONGEST_ARRAY)), most_jobs // 2), 1)


def _queue() -> dict[str, _Entry] | None:
    ours = f"--user={os.getuid()}", f"--name={JOB_NAME}"
    answer = _ask("squeue", "--noheader", "--array", "--all", "--states=all", *ours, "--format=%i|%T|%r")
    if answer is None:
        return None
    rows = (line.split("|", 2) for line in answer.splitlines() if "|" in line)
    return {job_id: _Entry(state, reason) for job_id, state, reason in rows}


def _ask(*command: str) -> str | None:
    """What the command prints, if it works. A user's SQUEUE_* variables would filter the answer."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    except (subprocess.CalledProcessError, FileNotFoundError):
        return None
