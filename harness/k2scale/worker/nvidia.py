"""What NVIDIA's driver says about its cards. Nothing here creates a CUDA context.

Cards are listed by the CUDA driver, not by NVML, whose numbering differs and ignores
CUDA_VISIBLE_DEVICES. NVML adds what only it knows: who holds the memory.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from dataclasses import dataclass
from typing import Any

_CUDA_LIBRARY = "libcuda.so.1"
_NVML_LIBRARY = "libnvidia-ml.so.1"
_CUDA_ERROR_NO_DEVICE = 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_NOT_AVAILABLE = 2**64 - 1
_TEXT_BYTES = 256
_MOST_PROCESSES = 1024


class DriverError(Exception):
    """The driver is missing, or refused a call."""


@dataclass(frozen=True)
class Gpu:
    device: str
    name: str
    total_bytes: int
    capability: str
    bus_id: str


@dataclass(frozen=True)
class Usage:
    used_bytes: int
    """By every process."""
    own_bytes: int | None
    """By this one. None where NVML doesn't list it: in many containers its process ids differ."""


class _Memory(ctypes.Structure):
    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class _MemoryV2(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        ("total", c_ulonglong),
        ("reserved", c_ulonglong),
        ("free", c_ulonglong),
        ("used", c_ulonglong),
    )


class _Process(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("used", c_ulonglong))


class _ProcessV3(ctypes.Structure):
    _fields_ = (*_Process._fields_, ("gpu_instance", c_uint), ("compute_instance", c_uint))


def _load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise DriverError(f"no NVIDIA driver is installed ({name} does not load)") from None


def _call(library: ctypes.CDLL, function: str, *arguments: Any) -> None:
    if not hasattr(library, function):
        raise DriverError(f"the NVIDIA driver has no {function}")
    status = getattr(library, function)(*arguments)
    if status:
        raise DriverError(f"the NVIDIA driver answered {function} with error {status}")


def _number(library: ctypes.CDLL, function: str, *arguments: Any, kind: Any = c_int) -> int:
    value = kind()
    _call(library, function, byref(value), *arguments)
    return int(value.value)


def _text(library: ctypes.CDLL, function: str, *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(_TEXT_BYTES)
    _call(library, function, buffer, _TEXT_BYTES, *arguments)
    return buffer.value.decode(errors="replace")


@functools.lru_cache(maxsize=None)
def _nvml() -> ctypes.CDLL:
    nvml = _load(_NVML_LIBRARY)
    _call(nvml, "nvmlInit_v2")
    return nvml


def visible_gpus() -> list[Gpu]:
    """The cards that CUDA offers this process, in its order. Raises DriverError.

    A child that is forked afterwards cannot use CUDA until it has exec'd.
    """
    cuda = _load(_CUDA_LIBRARY)
    if cuda.cuInit(0) == _CUDA_ERROR_NO_DEVICE:
        return []
    _call(cuda, "cuInit", 0)
    return [_describe(cuda, ordinal) for ordinal in range(_number(cuda, "cuDeviceGetCount"))]


def _describe(cuda: ctypes.CDLL, ordinal: int) -> Gpu:
    handle = _number(cuda, "cuDeviceGet", ordinal)
    major = _number(cuda, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle)
    minor = _number(cuda, "cuDeviceGetAttribute", _CAPABILITY_MINOR, handle)
    return Gpu(
        device=f"cuda:{ordinal}",
        name=_text(cuda, "cuDeviceGetName", handle),
        total_bytes=_number(cuda, "cuDeviceTotalMem_v2", handle, kind=c_size_t),
        capability=f"{major}.{minor}",
        bus_id=_text(cuda, "cuDeviceGetPCIBusId", handle),
    )


def newest_cuda() -> str:
    """The newest CUDA release that the driver runs. Raises DriverError."""
    version = _number(_load(_CUDA_LIBRARY), "cuDriverGetVersion")
    return f"{version // 1000}.{version % 1000 // 10}"


def driver_version() -> str | None:
    try:
        return _text(_nvml(), "nvmlSystemGetDriverVersion")
    except DriverError:
        return None


def usage(gpu: Gpu) -> Usage | None:
    """Who holds the card's memory now, or None where NVML won't say."""
    try:
        nvml, handle = _nvml(), c_void_p()
        _call(nvml, "nvmlDeviceGetHandleByPciBusId_v2", gpu.bus_id.encode(), byref(handle))
        return Usage(_used_bytes(nvml, handle), _own_bytes(nvml, handle))
    except DriverError:
        return None


def _used_bytes(nvml: ctypes.CDLL, handle: c_void_p) -> int:
    # The first version counts the driver's own reserve as used, so an idle card looks shared.
    with contextlib.suppress(DriverError):
        memory_v2 = _MemoryV2(version=ctypes.sizeof(_MemoryV2) | 2 << 24)
        _call(nvml, "nvmlDeviceGetMemoryInfo_v2", handle, byref(memory_v2))
        return int(memory_v2.used)
    memory = _Memory()
    _call(nvml, "nvmlDeviceGetMemoryInfo", handle, byref(memory))
    return int(memory.used)


def _own_bytes(nvml: ctypes.CDLL, handle: c_void_p) -> int | None:
    for suffix, entry in (("_v3", _ProcessV3), ("", _Process)):
        count, processes = c_uint(_MOST_PROCESSES), (entry * _MOST_PROCESSES)()
        function = f"nvmlDeviceGetComputeRunningProcesses{suffix}"
        with contextlib.suppress(DriverError):
            _call(nvml, function, handle, byref(count), processes)
            own = (each.used for each in processes[: count.value] if each.pid == os.getpid())
            return next((int(used) for used in own if used != _NOT_AVAILABLE), None)
    return None
