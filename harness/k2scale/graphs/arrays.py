"""Array helpers that let one generator run on both numpy and CuPy.

Generators take the array module as `xp` and call only what both libraries have. Randomness is a
hash of a counter, in integers, so both give the same graph and any part can be made alone.
"""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any, Iterator

import numpy as np

Array = Any
ArrayModule = Any

INT32_MAX = 2**31 - 1
# Temporaries of this many elements stay in a CPU's cache. A GPU wants fewer, larger launches.
_CPU_CHUNK = 2**16
_GPU_CHUNK = 2**22


def array_module(device: str) -> ArrayModule:
    """Return CuPy, aimed at `device`, if that is a GPU and CuPy is installed. Otherwise numpy."""
    kind, _, index = device.partition(":")
    if kind != "cuda" or importlib.util.find_spec("cupy") is None:
        return np
    cupy = importlib.import_module("cupy")
    cupy.cuda.Device(int(index or 0)).use()
    return cupy


def to_torch(array: Array, device: str) -> Any:
    """Return a tensor on `device`, which shares the array's memory if that lies there."""
    import torch.utils.dlpack

    if not array.size:
        # An empty array has a stride of 0 or a null pointer, which old k2 and old torch refuse.
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array).to(device)
    # Old torch takes only a capsule, and old CuPy makes one only under its own name.
    export = getattr(array, "__dlpack__", None) or array.toDlpack
    return torch.utils.dlpack.from_dlpack(export()).to(device)


def require_int32(count: int, what: str) -> None:
    """Refuse an input that k2 cannot number. Call this before allocating it."""
    if count > INT32_MAX:
        raise OverflowError(
            f"The input cannot be built: {count:,} {what} do not fit in int32, "
            f"which counts up to {INT32_MAX:,}."
        )


def chunks(count: int, xp: ArrayModule) -> Iterator[slice]:
    """Cut range(count) into pieces, so that temporaries stay small beside the result."""
    step = _CPU_CHUNK if xp is np else _GPU_CHUNK
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))


def random_bits(counters: Array, seed: int) -> Array:
    """Hash each counter to a uint32. Equal counters and seeds give equal bits everywhere."""
    # The seed's offset, then the finaliser of MurmurHash3.
    bits = counters.astype("uint32")
    bits += np.uint32((seed + 1) * 0x9E3779B9 % 2**32)
    bits ^= bits >> np.uint32(16)
    bits *= np.uint32(0x85EBCA6B)
    bits ^= bits >> np.uint32(13)
    bits *= np.uint32(0xC2B2AE35)
    bits ^= bits >> np.uint32(16)
    return bits


def random_below(bounds: Array | int, counters: Array, seed: int) -> Array:
    """Draw an int64 in [0, bound) for each counter. Bounds may not pass 2^31."""
    return (random_bits(counters, seed).astype("int64") * bounds) >> 32


def random_scores(counters: Array, seed: int) -> Array:
    """Draw a float32 log-probability in (-8, 0] for each counter.

    They are multiples of 1/256, so sums along a path are exact in any order.
    """
    steps = (random_bits(counters, seed) >> np.uint32(21)).astype("float32")
    return steps * np.float32(-1 / 256)


def make_scores(shape: tuple[int, ...], seed: int, xp: ArrayModule = np) -> Array:
    """An array of `random_scores`, counted in the order of memory."""
    scores = xp.empty(shape, dtype="float32")
    for rows in chunks(scores.size, xp):
        scores.reshape(-1)[rows] = random_scores(xp.arange(rows.start, rows.stop), seed)
    return scores
