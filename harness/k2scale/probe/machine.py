"""Facts about this machine, its cards, and the container or job around it. It only reads."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import sys
import time
from pathlib import Path

from k2scale.errors import BadInputError, UnavailableError
from k2scale.records import Machine
from k2scale.units import GIB, MIB
from k2scale.worker.nvidia import DriverError, Gpu, visible_gpus
from k2scale.worker.processes import kernel_bytes, kernel_numbers, read_text

_JOB_END_SECONDS = 2.0
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# (limit, use, the entry in memory.stat for cache that the kernel would drop), for v2 and v1
_CGROUP_FILES = (
    ("memory.max", "memory.current", "(?:in)?active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
)


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise UnavailableError(
            "Probes run on Linux only, as they are measured through /proc. Use a Linux machine "
            "or container, with --python for an environment of your own."
        )


@functools.lru_cache(maxsize=None)
def this_machine(device: str = "cpu") -> Machine:
    require_linux()
    model = re.search(r"^model name\s*: (.*)", read_text("/proc/cpuinfo"), re.MULTILINE)
    cpu = model[1] if model else platform.machine()
    cores, memory = os.cpu_count() or 0, _meminfo("MemTotal")
    gpu = None if device == "cpu" else find_gpu(device).name
    # K2SCALE_MACHINE lets identical short-lived runners count as one machine.
    name = os.environ.get("K2SCALE_MACHINE") or read_text("/etc/machine-id") or platform.node()
    identity = f"k2scale {name.strip()} {cpu} {cores} {round(memory / GIB)} {gpu}"
    return Machine(
        id=hashlib.sha256(identity.encode()).hexdigest()[:12],
        cpu=cpu,
        cores=cores,
        memory_bytes=memory,
        os=f"{platform.system()} {platform.machine()}",
        gpu=gpu,
    )


def cache_dir() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "k2scale")
    return Path(os.environ.get("K2SCALE_CACHE") or usual).expanduser().absolute()


def available_memory() -> int:
    """What a new process could use: the least that the machine, its cgroups and Slurm allow."""
    require_linux()
    bounds = [_meminfo("MemAvailable"), *map(cgroup_headroom, _memory_cgroups()), _slurm_memory()]
    return min(bound for bound in bounds if bound is not None)


def budgets_that_fit(budget_bytes: int, held_bytes: int = 0) -> int:
    """How many runs can fill their budgets at once. Those under way hold `held_bytes` of it."""
    return (available_memory() + held_bytes) // budget_bytes


def cgroup_headroom(folder: Path) -> int | None:
    for limit_file, use_file, cache_entry in _CGROUP_FILES:
        limit, used = read_text(folder / limit_file).strip(), read_text(folder / use_file).strip()
        if limit.isdigit() and used.isdigit():
            cache = sum(kernel_numbers(read_text(folder / "memory.stat"), cache_entry))
            return max(0, int(limit) - max(0, int(used) - cache))
    return None


def oom_kills() -> int:
    """How often the kernel has killed for memory: in our cgroup, or else on the machine."""
    for folder in _memory_cgroups()[:1]:
        for name in ("memory.events", "memory.oom_control"):
            for count in kernel_numbers(read_text(folder / name), "oom_kill"):
                return count
    return sum(kernel_numbers(read_text("/proc/vmstat"), "oom_kill"))


def await_job_end() -> None:
    """Slurm ends a job's processes one by one. If it is at that now, let it reach this one."""
    if "SLURM_JOB_ID" in os.environ:
        time.sleep(_JOB_END_SECONDS)


def _meminfo(entry: str) -> int:
    return kernel_bytes(read_text("/proc/meminfo"), entry)


@functools.lru_cache(maxsize=None)
def _memory_cgroups() -> list[Path]:
    """This process's memory cgroup, then its ancestors."""
    entries = [line.split(":", 2) for line in read_text("/proc/self/cgroup").splitlines()]
    version_1 = [(_CGROUP_ROOT / "memory", path) for _, kinds, path in entries if "memory" in kinds]
    version_2 = [(_CGROUP_ROOT, path) for _, kinds, path in entries if not kinds]
    for root, path in version_1 or version_2:
        own = Path(path.lstrip("/"))
        return [root / folder for folder in (own, *own.parents) if (root / folder).is_dir()]
    return []


def _slurm_memory() -> int | None:
    per_node, per_cpu, cpus = (
        int(value) if value.isdigit() else 0
        for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")
        for value in [os.environ.get(name, "")]
    )
    return (per_node or per_cpu * max(cpus, 1)) * MIB or None


def require_device(text: str) -> str:
    """Turn `--device` into `cpu` or `cuda:N`, a card that this process can use."""
    device = parse_device(text)
    return device if device == "cpu" else find_gpu(device).device


def parse_device(text: str) -> str:
    """Turn `--device` into `cpu` or `cuda:N`, whether or not this machine has that card."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", text.strip().lower())
    if not match:
        raise BadInputError(f"{text!r} is not a device. Give cpu, cuda or cuda:N, such as cuda:1.")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"


def find_gpu(device: str) -> Gpu:
    """The card behind `cuda:N`. Raises UnavailableError."""
    try:
        gpus = require_gpus()
    except DriverError as error:
        raise UnavailableError(f"There is no GPU to run on: {error}. Use --device cpu.") from None
    for gpu in gpus:
        if gpu.device == device:
            return gpu
    choices = ", ".join(f"{gpu.device} ({gpu.name})" for gpu in gpus)
    raise UnavailableError(f"There is no GPU {device}{_restriction()}. Choose from: {choices}.")


def bytes_of_card(device: str) -> int:
    """0 if this machine has no such card."""
    try:
        return find_gpu(device).total_bytes
    except UnavailableError:
        return 0


def require_gpus() -> list[Gpu]:
    """Every usable card, at least one. Raises DriverError with the reason for having none."""
    gpus = visible_gpus()
    if not gpus:
        raise DriverError(f"the NVIDIA driver offers no card{_restriction()}")
    return gpus


def _restriction() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
