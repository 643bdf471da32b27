"""What NVIDIA's driver says about its cards. Nothing here creates a CUDA context.

Cards are listed by the CUDA driver, not by NVML, whose numbering differs and ignores
CUDA_VISIBLE_DEVICES. NVML adds what only it knows: who holds the memory.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
from ctypes import byref, c_int, c_size_t
from dataclasses import dataclass
from typing import Any, Iterator

_CUDA_LIBRARY = "libcuda.so.1"
_CUDA_ERROR_NO_DEVICE = 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_TEXT_BYTES = 256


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


def visible_gpus() -> list[Gpu]:
    """The cards that CUDA offers this process, in its order. Raises DriverError.

    A child that is forked afterwards cannot use CUDA until it has exec'd.
    """
    cuda = _load(_CUDA_LIBRARY)
    if cuda.cuInit(0) == _CUDA_ERROR_NO_DEVICE:
        return []
    _call(cuda, "cuInit", 0)
    return [_describe(cuda, ordinal) for ordinal in range(_number(cuda, "cuDeviceGetCount"))]


def has_started() -> bool:
    """Whether something in this process has initialised CUDA. Asking does not."""
    with contextlib.suppress(DriverError):
        _number(_load(_CUDA_LIBRARY), "cuDeviceGetCount")
        return True
    return False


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


def pynvml_file() -> str | None:
    spec = importlib.util.find_spec("pynvml")
    return spec.origin if spec else None


def borrow_pynvml(file: str | None) -> None:
    """Load the harness's copy, a single file, where the build has none."""
    if file and not pynvml_file():
        spec = importlib.util.spec_from_file_location("pynvml", file)
        assert spec and spec.loader
        sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pynvml"])


def driver_version() -> str | None:
    with contextlib.suppress(DriverError), _nvml() as nvml:
        return os.fsdecode(nvml.nvmlSystemGetDriverVersion())
    return None


def usage(gpu: Gpu) -> Usage | None:
    """Who holds the card's memory now, or None where NVML won't say."""
    with contextlib.suppress(DriverError), _nvml() as nvml:
        handle = nvml.nvmlDeviceGetHandleByPciBusId(gpu.bus_id.encode())
        return Usage(_used_bytes(nvml, handle), _own_bytes(nvml, handle))
    return None


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    try:
        import pynvml
    except ImportError:
        raise DriverError("nvidia-ml-py is not installed") from None
    try:
        pynvml.nvmlInit()
        yield pynvml
    except pynvml.NVMLError as error:
        raise DriverError(f"NVML answered with error {error.value}") from None


def _used_bytes(nvml: Any, handle: Any) -> int:
    # The first version counts the driver's own reserve as used, so an idle card looks shared.
    with contextlib.suppress(AttributeError, nvml.NVMLError):
        return int(nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2).used)
    return int(nvml.nvmlDeviceGetMemoryInfo(handle).used)


def _own_bytes(nvml: Any, handle: Any) -> int | None:
    with contextlib.suppress(nvml.NVMLError):
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        own = (process for process in processes if process.pid == os.getpid())
        return next((process.usedGpuMemory for process in own), None)
    return None
