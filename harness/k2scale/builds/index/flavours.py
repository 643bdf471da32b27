"""The torch and CUDA that a wheel was built for, and whether a card can run them."""

from __future__ import annotations

import functools
import logging
import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from k2scale.builds.cache import recall, remember
from k2scale.builds.index.files import File, list_files
from k2scale.builds.index.settings import IndexSettings
from k2scale.builds.index.wheels import choose_wheel
from k2scale.errors import UnavailableError
from k2scale.probe.machine import find_gpu
from k2scale.worker.nvidia import DriverError, newest_cuda

_LOCAL_VERSION = re.compile(r"([a-z]+)(\d+(?:\.\d+)*)?\.torch(\d.*)")

_CUDA_REQUIREMENT = re.compile(r"(?:nvidia.cuda.runtime|cuda.toolkit)[^;]*?[=>~]= *(\d+\.\d+)")
_FIRST_TO_REQUIRE_CUDA = (1, 13)
"""Earlier wheels of torch hold CUDA's libraries themselves."""
_BUNDLED_CUDA = Version("10.2")
_LISTING_MAX_AGE = 600
# From torch's build scripts and release notes, newest first.
_KERNELS = {
    ("13.0", "0"): ("7.5", 12),
    ("12.8", "2.11"): ("7.5", 12),
    ("12.8", "2.8"): ("7.0", 12),
    ("12.8", "0"): ("7.5", 12),
    ("12.0", "0"): ("5.0", 9),
    ("11.8", "0"): ("3.7", 9),
    ("11.0", "0"): ("3.7", 8),
    ("0", "0"): ("3.7", 7),
}
"""From each CUDA and torch on, the lowest compute capability and the highest major one served."""
_FIRST_COMPATIBLE = Version("11")
"""From here on, a driver also runs the later minor versions of its CUDA."""
_log = logging.getLogger(__name__)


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

    @classmethod
    def of_torch(cls, torch: Version) -> Flavour:
        """That of a torch such as 2.0.1+cu118. With no `+`, ask `cuda_of_torch`."""
        number = Version(torch.public)
        if torch.local is None:
            return cls("cuda", None, number)
        match = re.match(r"cu(\d+)(\d)", torch.local)
        toolkit = Version(f"{match[1]}.{match[2]}") if match else None
        return cls("cuda" if toolkit else torch.local, toolkit, number)

    @property
    def has_cxx11_abi(self) -> bool:
        """torch 2.6 moved to that ABI for CUDA 12.6 alone, and 2.7 did so for all its builds."""
        return self.torch.release >= (2, 7) or bool(self.cuda and self.cuda.release >= (12, 6))

    @property
    def cuda(self) -> Version | None:
        return self.toolkit if self.platform == "cuda" else None

    @property
    def torch_build(self) -> str:
        """The same in torch's spelling, such as `2.0.1+cu118`."""
        if self.cuda:
            return f"{self.torch}+cu{self.cuda.major}{self.cuda.minor}"
        if self.platform == "cuda":
            return str(self.torch)
        return f"{self.torch}+{self.platform}{self.toolkit or ''}"


@functools.cache
def cuda_of_torch(torch: Version, settings: IndexSettings) -> Version | None:
    """The CUDA that the index's wheel of this torch requires, or None if that cannot be read."""
    if torch.release < _FIRST_TO_REQUIRE_CUDA:
        return _BUNDLED_CUDA
    key = f"{torch} {settings.indexes} {settings.find_links}"
    if known := recall("cuda", key):
        return Version(known)
    wheel = choose_wheel("torch", _torch_files(settings).get(str(torch), []), None)
    try:
        requirements = wheel.requirements(settings) if wheel else []
    except UnavailableError as error:
        _log.warning("%s The CUDA of torch %s is not known.", error, torch)
        return None
    found = next(filter(None, map(_CUDA_REQUIREMENT.match, requirements)), None)
    if not found:
        return None
    remember("cuda", key, found[1])
    return Version(found[1])


@functools.cache
def _torch_files(settings: IndexSettings) -> dict[str, list[File]]:
    return list_files("torch", settings, _LISTING_MAX_AGE).files


@dataclass(frozen=True)
class TargetGpu:
    name: str
    capability: Version
    driver_cuda: Version

    @classmethod
    def of(cls, device: str) -> TargetGpu | None:
        """None for the CPU, and where the card is elsewhere, as on a cluster's login node."""
        if device == "cpu":
            return None
        try:
            gpu = find_gpu(device if ":" in device else f"{device}:0")
            return cls(gpu.name, Version(gpu.capability), Version(newest_cuda()))
        except (UnavailableError, DriverError):
            return None

    def why_unusable(self, flavour: Flavour) -> str | None:
        """Why a build of that flavour cannot run here. Completes "This release ..."."""
        cuda, torch = flavour.cuda, flavour.torch
        if cuda is None:
            return None if flavour.platform == "cuda" else "was built without CUDA"
        lowest, highest = next(
            ends
            for (first_cuda, first_torch), ends in _KERNELS.items()
            if cuda >= Version(first_cuda) and torch.release >= Version(first_torch).release
        )
        if self.capability < Version(lowest) or self.capability.major > highest:
            return (
                f"is built for CUDA {cuda}, under which torch {torch} has no kernels for this "
                f"{self.name} (compute capability {self.capability})"
            )
        compatible = cuda >= _FIRST_COMPATIBLE and cuda.major == self.driver_cuda.major
        if cuda > self.driver_cuda and not compatible:
            return f"needs CUDA {cuda}, but the driver runs up to {self.driver_cuda}"
        return None
