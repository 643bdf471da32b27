"""A build, as far as running something in it goes."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from k2scale.records import BuildInfo


@dataclass(frozen=True)
class Build:
    info: BuildInfo
    python: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that `python` needs on top of the caller's, such as LD_LIBRARY_PATH."""
