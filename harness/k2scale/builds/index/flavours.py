"""The torch and CUDA that a wheel was built for, and whether a card can run them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from k2scale.errors import UnavailableError
from k2scale.runner.machine import find_gpu
from k2scale.worker.nvidia import DriverError, newest_cuda

_LOCAL_VERSION = re.compile(r"([a-z]+)(\d+(?:\.\d+)*)?\.torch(\d.*)")

# Both tables follow torch's release notes, newest first.
_CUDA_OF_TORCH = {
    "2.11": "13.0",
    "2.8": "12.8",
    "2.7": "12.6",
    "2.5": "12.4",
    "2.1": "12.1",
    "1.13": "11.7",
    "0": "10.2",
}
"""From each torch on, the CUDA of its wheel on PyPI."""
_KERNELS = {
    "13.0": ("7.5", 12),
    "12.8": ("7.0", 12),
    "12.0": ("5.0", 9),
    "11.8": ("3.7", 9),
    "11.0": ("3.7", 8),
    "0": ("3.7", 7),
}
"""From each CUDA on, the lowest compute capability and the highest major one that torch serves."""
_FIRST_COMPATIBLE = Version("11")
"""From here on, a driver also runs the later minor versions of its CUDA."""


@dataclass(frozen=True)
class Flavour:
    """The part of a version after `+` on k2's wheel pages, such as `cuda11.8.torch2.0.1`."""

    platform: str
    """`cpu`, `cuda` or `rocm`."""
    toolkit: Version | None
    torch: Version

    @classmethod
    def of(cls, version: Version) -> Flavour | None:
        match = _LOCAL_VERSION.fullmatch(version.local or "")
        try:
            return match and cls(
                match[1], Version(match[2]) if match[2] else None, Version(match[3])
            )
        except InvalidVersion:
            return None

    @property
    def cuda(self) -> Version | None:
        return self.toolkit if self.platform == "cuda" else None

    @property
    def torch_build(self) -> str:
        """The same in torch's spelling, such as `2.0.1+cu118`."""
        if self.cuda:
            return f"{self.torch}+cu{self.cuda.major}{self.cuda.minor}"
        return f"{self.torch}+{self.platform}{self.toolkit or ''}"


def cuda_of_torch(torch: Version) -> Version | None:
    """The CUDA in a version such as 2.0.1+cu118, or else that of this torch on PyPI."""
    if torch.local:
        match = re.match(r"cu(\d+)(\d)", torch.local)
        return Version(f"{match[1]}.{match[2]}") if match else None
    number = Version(torch.base_version)
    return next(Version(cuda) for first, cuda in _CUDA_OF_TORCH.items() if number >= Version(first))


@dataclass(frozen=True)
class Card:
    name: str
    capability: Version
    driver_cuda: Version

    @classmethod
    def of(cls, device: str) -> Card | None:
        """None for the CPU, and where the card is elsewhere, as on a cluster's login node."""
        if device == "cpu":
            return None
        try:
            gpu = find_gpu(device if ":" in device else f"{device}:0")
            return cls(gpu.name, Version(gpu.capability), Version(newest_cuda()))
        except (UnavailableError, DriverError):
            return None

    def objection(self, cuda: Version) -> str | None:
        """Why a build for that CUDA cannot run here. Completes "This release ..."."""
        lowest, highest = next(ends for first, ends in _KERNELS.items() if cuda >= Version(first))
        if self.capability < Version(lowest) or self.capability.major > highest:
            return (
                f"is built for CUDA {cuda}, with no kernels for this {self.name} "
                f"(compute capability {self.capability})"
            )
        compatible = cuda >= _FIRST_COMPATIBLE and cuda.major == self.driver_cuda.major
        if cuda > self.driver_cuda and not compatible:
            return f"needs CUDA {cuda}, but the driver runs up to {self.driver_cuda}"
        return None

    def newest_torch(self) -> tuple[str, str] | None:
        """A torch on PyPI that runs here, with its CUDA. If one can, it is within the driver's."""
        usable = [
            (torch, cuda)
            for torch, cuda in _CUDA_OF_TORCH.items()
            if torch != "0" and not self.objection(Version(cuda))
        ]
        return max(usable, key=lambda each: Version(each[1]) <= self.driver_cuda, default=None)
