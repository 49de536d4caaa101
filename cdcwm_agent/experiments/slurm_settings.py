"""A sweep file's [slurm] table, and the options of `sbatch` that it stands for."""

import re
from dataclasses import dataclass

from cdcwm_agent.errors import UsageError
from cdcwm_agent.settings import Count, CountOrZero, Positive, Settings, Weight

NAMES = ("partition", "account", "qos", "constraint")

# The flags that `sbatch` may not hold, each with the remedy.
RESERVED = {
    **{name: f"Give the key {name}" for name in NAMES},
    "time": "Give the key minutes",
    "mem": "Give the key memory_gb",
    "cpus-per-task": "Give the key threads, above any [table]",
    "export": "Set variables in a line of setup",
    "clusters": "Run the sweep on that cluster's login node",
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node"), "Leave it out, since a job is one process"),
    **dict.fromkeys(
        "array chdir error job-name no-requeue open-mode output parsable quiet signal test-only wait wrap".split(),
        "Leave it out, since the sweep could not start or follow such jobs",
    ),
}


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
    gpu_type: str = ""
    """As the cluster names it, such as `a100`."""
    sbatch: tuple[str, ...] = ()
    """Any other flags, such as `--mail-type=FAIL`."""
    result_seconds: Weight = 90.0
    """How long a finished job's files may take to show here. NFS hides a new file for up to a minute."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (self.names | {"gpu_type": self.gpu_type}).items():
            if not value.isprintable():
                raise UsageError(f"{name} cannot be {value!r}. Give a name on one line.")
        if self.minutes < 5:
            raise UsageError(f"minutes is {self.minutes}, too few to reach a checkpoint. Give 5 or more.")
        if self.gpu_type and not self.gpus:
            raise UsageError(f"gpu_type is {self.gpu_type!r}, but gpus is 0. Add gpus = 1.")
        if _ask_for_gpus(flags := self._flags()) and self.gpus:
            raise UsageError("gpus and a flag in sbatch both ask for GPUs. Keep one.")
        if _ask_for_memory(flags) and self.memory_gb != SlurmSettings.memory_gb:
            raise UsageError("memory_gb and a flag in sbatch both ask for memory. Keep one.")

    @property
    def names(self) -> dict[str, str]:
        return {key: value for key in NAMES if (value := getattr(self, key))}

    @property
    def wants_gpus(self) -> bool:
        return bool(self.gpus) or _ask_for_gpus(self._flags())

    def options(self) -> dict[str, str | bool]:
        """By `sbatch`'s long names. True stands for a flag that takes no value."""
        options: dict[str, str | bool] = {**self.names, **self._flags(), "requeue": True}
        if not _ask_for_memory(options):
            options["mem"] = f"{max(round(self.memory_gb * 1024), 1)}M"
        if self.gpus:
            gpus = f"gpu:{self.gpu_type}:{self.gpus}" if self.gpu_type else f"gpu:{self.gpus}"
            options["gres"] = f"{gpus},{options['gres']}" if "gres" in options else gpus
        return options

    def _flags(self) -> dict[str, str | bool]:
        flags: dict[str, str | bool] = {}
        for flag in self.sbatch:
            parts = re.fullmatch(r"--([a-z][a-z-]*)(?:(?:=| +)(?!--)(\S.*))?", flag.strip())
            if not (parts and flag.isprintable()) or " --" in flag.strip():
                raise UsageError(f'sbatch cannot hold {flag!r}. Give one long flag per entry, as in "--nice=10".')
            name, value = parts.groups()
            for reserved, remedy in RESERVED.items():
                if reserved.startswith(name):  # sbatch takes abbreviations
                    raise UsageError(f"sbatch cannot hold --{reserved}. {remedy}.")
            if name in flags:
                raise UsageError(f"sbatch holds --{name} twice. Keep one.")
            flags[name] = value or True
        return flags


def _ask_for_gpus(flags: dict[str, str | bool]) -> bool:
    return any(name.startswith("gpus") for name in flags) or "gpu" in str(flags.get("gres"))


def _ask_for_memory(flags: dict[str, str | bool]) -> bool:
    return any(name.startswith("mem-per-") for name in flags)
