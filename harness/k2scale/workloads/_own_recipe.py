"""Run icefall's HLG build on the L and G that the forecast saved in a folder."""

from __future__ import annotations

import ctypes
import mmap
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from k2scale.graphs.graph import Graph
from k2scale.workloads import _adapter
from k2scale.workloads._recipe import HlgInputs, build_hlg

UNIT = "n-grams"
PRELOAD = ("torch", "k2")
DEVICES = ("cpu",)

_M_MMAP_THRESHOLD = -3
_SMALL_BLOCK = 2**16


@dataclass(frozen=True)
class OwnRecipeInputs(HlgInputs):
    uncounted_bytes: int
    """The pages of libraries that a user's script holds, and that a fork has not touched."""


def setup(
    size: int,
    device: str,
    folder: str = "",
    tokens: int = 0,
    backoff_token: int = 0,
    backoff_word: int = 0,
    topo: str = "standard",
    miniature: bool = False,
) -> OwnRecipeInputs:
    uncounted_bytes = max(0, _library_bytes(os.getppid()) - _library_bytes(os.getpid()))
    if miniature and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # glibc maps large arrays and returns them when freed. A model of a large build must too.
        mallopt(_M_MMAP_THRESHOLD, _SMALL_BLOCK)
    L, text = _load(Path(folder, f"L-{size}.npz")), Path(folder, f"G-{size}.txt")
    G = text.open() if text.exists() else _load(text.with_suffix(".npz"))
    return OwnRecipeInputs(L, G, tokens, backoff_token, backoff_word, topo, uncounted_bytes)


def _library_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[2]) * mmap.PAGESIZE


def _load(path: Path) -> _adapter.Fsa:
    with np.load(path) as arrays:
        return _adapter.to_fsa(Graph(arrays["arcs"], arrays["aux_labels"]))


def run(inputs: OwnRecipeInputs) -> int:
    build_hlg(inputs)
    return inputs.uncounted_bytes


def observed(uncounted_bytes: int) -> dict[str, int]:
    return {"uncounted_bytes": uncounted_bytes}
