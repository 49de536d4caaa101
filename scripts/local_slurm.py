"""Run a command beside a private one-node Slurm that listens on loopback only.

    python scripts/local_slurm.py COMMAND ...

It needs Linux, and Debian's slurmctld, slurmd and slurm-client. There is no authentication, so other users of this
machine could submit jobs as you while it runs.
"""

import contextlib
import getpass
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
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
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=16000
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def cluster() -> Iterator[dict[str, str]]:
    """Yields the environment in which Slurm's commands reach it."""
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder, contextlib.ExitStack() as stack:
        ports = {"controller_port": free_port(), "node_port": free_port()}
        settings = CONFIGURATION.format(folder=folder, user=getpass.getuser(), cpus=os.cpu_count(), **ports)
        (file := Path(folder, "slurm.conf")).write_text(settings)
        environment = os.environ | {"SLURM_CONF": str(file), "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
            daemon = stack.enter_context(subprocess.Popen(command, start_new_session=True, **quiet))
            stack.callback(daemon.terminate)
        for _ in range(60):
            if subprocess.run(["sinfo", "-h", "-o", "%T"], env=environment, capture_output=True).stdout == b"idle\n":
                break
            time.sleep(0.5)
        else:
            sys.exit("Slurm did not start:\n" + "".join(log.read_text() for log in Path(folder).glob("*.log")))
        stack.callback(subprocess.run, ["scancel", "--me"], **quiet)
        yield environment


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with cluster() as slurm_environment:
        sys.exit(subprocess.run(sys.argv[1:], env=slurm_environment).returncode)
