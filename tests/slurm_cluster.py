"""A real Slurm of one node on loopback, with all its files in one folder and no cgroups."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

from harness_process import wait_for

NODE_MIB = 6000
_DAEMONS = ("munged", "slurmctld", "slurmd")
_CLIENTS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")

_CONF = """\
ClusterName=k2scale-tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
ReturnToService=2
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory={memory}
PartitionName=batch Nodes=node Default=YES MaxTime=60 PriorityTier=1
PartitionName=urgent Nodes=node MaxTime=INFINITE PriorityTier=2
"""
# slurmd loads a cgroup plugin even when nothing uses it. This one finds no hierarchy there.
_CGROUP_CONF = "CgroupPlugin=cgroup/v1\nCgroupMountpoint={folder}/no-cgroups\n"


def _find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")


def obstacle():
    """Why the cluster cannot be started here, if it cannot."""
    missing = [program for program in (*_DAEMONS, *_CLIENTS) if not _find(program)]
    if missing:
        return f"no {missing[0]}: install slurmctld, slurmd, slurm-client and munge"
    # The daemons listen on the address of the host's name.
    if not _host_address().is_loopback:
        return "this host's name does not resolve to a loopback address"
    return None


def _host_address():
    try:
        return ipaddress.ip_address(socket.gethostbyname(socket.gethostname()))
    except OSError:
        return ipaddress.ip_address("0.0.0.0")


def _free_ports():
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        return [listener.getsockname()[1] for listener in sockets]


class Cluster:
    def __init__(self, folder):
        self.folder, self.conf = folder, folder / "slurm.conf"
        self.env = {**os.environ, "SLURM_CONF": str(self.conf)}
        self._daemons = []

    def start(self):
        folder = self.folder
        for name in ("state", "spool"):
            (folder / name).mkdir()
        key = folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        self.conf.write_text(
            _CONF.replace("127.0.0.1", str(_host_address())).format(
                folder=folder,
                host=socket.gethostname().partition(".")[0],
                ports=_free_ports(),
                user=getpass.getuser(),
                memory=NODE_MIB,
            )
        )
        (folder / "cgroup.conf").write_text(_CGROUP_CONF.format(folder=folder))
        (folder / "plugstack.conf").touch()
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
        self._start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        self._start("slurmctld", "-D")
        wait_for(lambda: "Running as primary" in (folder / "slurmctld.out").read_text())
        self._start("slurmd", "-D", "-N", "node")
        wait_for(lambda: self.run("sinfo", "-h", "-p", "batch", "-o", "%T") == "idle")

    def stop(self):
        for daemon in reversed(self._daemons):
            daemon.terminate()
            try:
                daemon.wait(10)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()

    def run(self, *command):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def jobs(self, states="PENDING,RUNNING,SUSPENDED,COMPLETING"):
        return self.run("squeue", "-h", "-t", states, "-o", "%i").split()

    def cancel_all(self):
        if jobs := self.jobs():
            self.run("scancel", "--quiet", *jobs)
            wait_for(lambda: not self.jobs())

    def _start(self, program, *arguments):
        with (self.folder / f"{program}.out").open("wb") as log:
            command = [_find(program), *arguments]
            self._daemons.append(
                subprocess.Popen(
                    command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            )
