"""k2 publishes each version many times over: +cpu.torch2.5.1, +cuda11.8.torch2.0.1 and so on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from k2scale.builds.requirements import needs_of
from k2scale.builds.sources import Sources

_LOCAL_VERSION = re.compile(r"(?:cpu|cuda(\d+\.\d+))\.torch(\d+(?:\.\d+)*)")


@dataclass(frozen=True)
class Flavour:
    torch: Version
    cuda: Version | None


def flavour_of(version: Version) -> Flavour | None:
    match = _LOCAL_VERSION.match(version.local or "")
    if match is None:
        return None
    return Flavour(Version(match[2]), Version(match[1]) if match[1] else None)


def best_flavour(versions: Sequence[Version], sources: Sources) -> Flavour | None:
    """The flavour for the torch of --needs and for the device, and of those the most recent."""
    torch = [each.specifier for each in needs_of(sources) if each.name == "torch"]

    def merit(version: Version, flavour: Flavour) -> tuple[object, ...]:
        # A pin such as torch==2.5.1+cu118 names the CUDA too.
        local = f"cu{flavour.cuda.major}{flavour.cuda.minor}" if flavour.cuda else "cpu"
        return (
            all(f"{flavour.torch}+{local}" in specifier for specifier in torch),
            (flavour.cuda is not None) == sources.device.startswith("cuda"),
            Version(version.public),
            flavour.torch,
            flavour.cuda or Version("0"),
        )

    flavoured = [(each, flavour) for each in versions if (flavour := flavour_of(each))]
    return max(flavoured, key=lambda pair: merit(*pair))[1] if flavoured else None
