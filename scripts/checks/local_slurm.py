"""Run a command beside a private one-node Slurm that listens on loopback only.

    python scripts/checks/local_slurm.py COMMAND ...

It needs Linux, and Debian's slurmctld, slurmd and slurm-client. Limits on a user also need slurmdbd and mariadb-server.
There is no authentication, so other users of this machine could submit jobs as you while it runs.
"""

import contextlib
import getpass
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

CONFIGURATION = """\
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=16000 Gres=gpu:small:1,gpu:large:1
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=short Nodes=ALL MaxTime=5 State=UP
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStorageEnforce=limits
"""
ACCOUNTANT = """\
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={port}
CommunicationParameters=NoInAddrAny
SlurmUser={user}
AuthType=auth/none
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
PidFile={folder}/slurmdbd.pid
LogFile={folder}/slurmdbd.log
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class _Daemons(contextlib.ExitStack):
    """Programs that share a configuration, and end together."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        self.file = self.folder / "slurm.conf"
        self.environment = os.environ | {"SLURM_CONF": str(self.file), "PATH": f"{os.environ['PATH']}:/usr/sbin"}

    def start(self, *command: str) -> None:
        log = self.enter_context((self.folder / f"{command[0]}.out").open("wb"))
        daemon = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log, start_new_session=True)
        self.callback(self.enter_context(daemon).terminate)

    def ask(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        for _ in range(240):
            if is_ready():
                return
            time.sleep(0.5)
        sys.exit("Slurm did not start:\n" + "".join(log.read_text() for log in self.folder.glob("*.out")))


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _start_accounting(daemons: _Daemons, user_limits: Sequence[str]) -> None:
    """Slurm keeps a user's limits in a database."""
    folder, user, port, database_port = daemons.folder, getpass.getuser(), free_port(), free_port()
    database = "--no-defaults", f"--datadir={folder}/database", f"--user={user}"
    daemons.ask("mariadb-install-db", *database).check_returncode()
    address = f"--socket={folder}/socket", f"--port={database_port}", "--bind-address=127.0.0.1"
    daemons.start("mariadbd", *database, *address, "--skip-grant-tables")
    daemons.wait_until(lambda: _is_listening(database_port))
    (file := folder / "slurmdbd.conf").touch(0o600)
    file.write_text(ACCOUNTANT.format(folder=folder, user=user, port=port, database_port=database_port))
    daemons.file.write_text(daemons.file.read_text() + ACCOUNTING.format(port=port))
    daemons.start("slurmdbd", "-D")
    daemons.wait_until(lambda: _is_listening(port))
    limits = f"modify user {user} set {' '.join(user_limits)}"
    for change in ("add cluster local", "add account lab", f"add user {user} Account=lab", limits):
        if (answer := daemons.ask("sacctmgr", "--immediate", *change.split())).returncode:
            sys.exit(f"sacctmgr failed:\n{answer.stdout}{answer.stderr}")


@contextlib.contextmanager
def cluster(settings: Sequence[str] = (), user_limits: Sequence[str] = ()) -> Iterator[dict[str, str]]:
    """Yields the environment in which Slurm's commands reach it.

    `settings` are further lines of slurm.conf, and `user_limits` are sacctmgr's, such as `MaxSubmitJobs=5`.
    """
    with _Daemons() as daemons:
        folder, ports = daemons.folder, {"controller_port": free_port(), "node_port": free_port()}
        usual = CONFIGURATION.format(folder=folder, user=getpass.getuser(), cpus=os.cpu_count(), **ports)
        daemons.file.write_text(usual + "".join(f"{line}\n" for line in settings))
        with (folder / "gres.conf").open("w") as file:
            for kind in ("small", "large"):  # Slurm hands out these empty files as GPUs
                (folder / kind).touch()
                print(f"Name=gpu Type={kind} File={folder / kind}", file=file)
        if user_limits:
            _start_accounting(daemons, user_limits)
        daemons.start("slurmctld", "-D")
        daemons.start("slurmd", "-D", "-N", "localhost")
        daemons.wait_until(lambda: daemons.ask("sinfo", "-h", "-o", "%T").stdout == "idle\n")
        daemons.callback(daemons.wait_until, lambda: not daemons.ask("squeue", "-h").stdout)
        daemons.callback(daemons.ask, "scancel", "--me")
        yield daemons.environment


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with cluster() as slurm_environment:
        sys.exit(subprocess.run(sys.argv[1:], env=slurm_environment).returncode)
