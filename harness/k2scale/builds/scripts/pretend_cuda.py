"""Copied into a build whose k2 refuses its torch, for being built with another CUDA."""

from __future__ import annotations

import sys


class _BeforeK2:
    """An import finder that finds nothing, so that only `import k2` pays for importing torch."""

    def __init__(self, cuda: str) -> None:
        self._cuda = cuda

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "k2":
            import torch

            torch.version.cuda = self._cuda


def install(cuda: str) -> None:
    sys.meta_path.insert(0, _BeforeK2(cuda))
