"""Running jobs as Slurm arrays. Only `squeue` is asked about them, since not every cluster has `sacct`."""

import getpass
import hashlib
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import submitit

from cdcwm_agent.errors import UsageError
from cdcwm_agent.experiments.jobs import Job, State
from cdcwm_agent.settings import Count, CountOrZero, Positive, Settings
from contextual_envs.plumbing import files

JOB_NAME = "cdcwm-sweep"
LONGEST_ARRAY = 1000  # Slurm's default MaxArraySize allows no more
MOST_TIME_LIMITS = 100  # that one job may reach and be requeued after
WARNING_SECONDS = 30  # before the time limit


@dataclass(frozen=True)
class SlurmSettings(Settings):
    partition: str = ""
    account: str = ""
    qos: str = ""
    constraint: str = ""
    minutes: Count = 60
    """A job that reaches this limit is requeued, and carries on from its checkpoint."""
    memory_gb: Positive = 4.0
    gpus: CountOrZero = 0
    """Per job."""
    at_once: Count = 256
    """Jobs of one array."""
    setup: tuple[str, ...] = ()
    """Shell lines that run before each job, such as `module load cuda`."""
    poll_seconds: Positive = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.names.items():
            if not value.isprintable():
                raise UsageError(f"{name} cannot be {value!r}. Give a name on one line.")
        if self.minutes < 5:
            raise UsageError(f"minutes is {self.minutes}, too few to reach a checkpoint. Give 5 or more.")

    @property
    def names(self) -> dict[str, str]:
        return {key: value for key, value in vars(self).items() if isinstance(value, str) and value}


class Slurm:
    def __init__(self, settings: SlurmSettings, out: Path, threads: int, device: str) -> None:
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise UsageError("Slurm's sbatch and squeue are not on the PATH. Use a login node, or add --local.")
        self.poll_seconds = settings.poll_seconds
        self.device = device if device != "auto" else "cuda" if settings.gpus else "cpu"
        self.folder = _scripts_folder(out)
        self._executor = submitit.SlurmExecutor(self.folder, max_num_timeout=MOST_TIME_LIMITS)
        self._executor.update_parameters(
            job_name=JOB_NAME,
            time=settings.minutes,
            mem=f"{max(round(settings.memory_gb * 1024), 1)}M",
            cpus_per_task=threads,
            gres=f"gpu:{settings.gpus}" if settings.gpus else None,
            array_parallelism=settings.at_once,
            signal_delay_s=WARNING_SECONDS,
            setup=[f"export OMP_NUM_THREADS={threads}", *settings.setup],
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={threads}"],
            additional_parameters={"requeue": True},
            **settings.names,
        )
        self._ids: dict[str, str] = {}
        self._states: dict[str, State] = {}

    def submit(self, jobs: Sequence[Job]) -> None:
        """Jobs that an earlier call left in the queue are followed, and not submitted again."""
        queue, fresh = _queue(), []
        if queue is None:
            raise UsageError("Slurm's controller does not answer squeue. Try again once `squeue` works.")
        for job in jobs:
            earlier = _id_file(job).read_text() if _id_file(job).exists() else ""
            if earlier in queue:
                self._ids[job.name] = earlier
            else:
                fresh.append(job)
        for first in range(0, len(fresh), LONGEST_ARRAY):
            array = fresh[first : first + LONGEST_ARRAY]
            try:
                submitted = self._executor.submit_array(array)
            except submitit.core.utils.FailedJobError as error:
                cause = " ".join(str(error).split())
                raise UsageError(f"Slurm refused the jobs ({cause}). Correct the [slurm] table.") from None
            for job, handle in zip(array, submitted, strict=True):
                self._ids[job.name] = handle.job_id
                files.write_whole(_id_file(job), handle.job_id.encode())
                with job.log.open("a", encoding="utf-8") as log:
                    print(f"Submitted as Slurm job {handle.job_id}; Slurm's own output is in {self.folder}", file=log)
        self._states = dict.fromkeys((job.name for job in jobs), "waiting")

    def poll(self) -> dict[str, State]:
        if (queue := _queue()) is not None:  # a busy controller may miss a turn
            self._states = {name: queue[job_id] for name, job_id in self._ids.items() if job_id in queue}
        return self._states

    def close(self) -> None:
        if self._states:
            print(f"{len(self._states)} jobs stay in Slurm's queue. To stop them: scancel --me --name {JOB_NAME}")


def _scripts_folder(out: Path) -> Path:
    """Slurm and submitit read `%`, `\\` and quotes in a path as patterns, so such a path is kept out of the scripts."""
    if not re.search(r"""[%\\'"]""", str(out)):
        return out / "logs" / "slurm"
    return Path.home() / ".cache" / "contextual-envs" / hashlib.sha256(bytes(out)).hexdigest()[:16]


def _id_file(job: Job) -> Path:
    return job.log.with_suffix(".slurm-id")


def _queue() -> dict[str, State] | None:
    command = ["squeue", "--noheader", "--array", "--all", f"--user={getpass.getuser()}", f"--name={JOB_NAME}"]
    answer = subprocess.run([*command, "--format=%i %T"], capture_output=True, text=True, check=False)
    if answer.returncode:
        return None
    lines = map(str.split, answer.stdout.splitlines())
    return {job_id: "running" if state == "RUNNING" else "waiting" for job_id, state in lines}
