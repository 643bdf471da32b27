"""torch and CuPy behind one interface: their clock, their memory pool and its cap."""

from __future__ import annotations

import contextlib
import pickle
from pathlib import Path
from typing import Any, Iterator, Protocol


class Allocator(Protocol):
    """One library on the current card. Peaks count from the last `reset`."""

    def reset(self) -> None:
        """Give cached blocks back to the card, and forget the peaks."""

    def cap(self, limit_bytes: int) -> None:
        """Refuse to hold more than this, if the library can."""

    def held_bytes(self) -> int:
        """What the pool has taken from the card, in use or not."""

    def peak_bytes(self) -> int:
        """The most that was needed at once."""

    def facts(self) -> dict[str, int]: ...

    def event(self) -> Any:
        """Wait for all of the card's work, then record and return a finished CUDA event."""

    def seconds(self, start: Any, end: Any) -> float: ...


class TorchAllocator:
    """k2 allocates through torch, so this covers it too."""

    def __init__(self, torch: Any, ordinal: int) -> None:
        if not torch.cuda.is_available():
            built = torch.version.cuda
            reason = f"the driver does not run its CUDA {built}" if built else "it has no CUDA"
            raise NotImplementedError(f"torch {torch.__version__} cannot use a GPU: {reason}")
        self._cuda = torch.cuda
        self._ordinal = ordinal
        self._cuda.set_device(ordinal)
        self._cuda.init()

    def reset(self) -> None:
        self._cuda.empty_cache()
        self._cuda.reset_peak_memory_stats(self._ordinal)

    def cap(self, limit_bytes: int) -> None:
        if hasattr(self._cuda, "set_per_process_memory_fraction"):
            total = self._cuda.get_device_properties(self._ordinal).total_memory
            self._cuda.set_per_process_memory_fraction(min(1.0, limit_bytes / total), self._ordinal)

    def held_bytes(self) -> int:
        return int(self._cuda.memory_reserved(self._ordinal))

    def peak_bytes(self) -> int:
        return int(self._cuda.max_memory_allocated(self._ordinal))

    def facts(self) -> dict[str, int]:
        return {
            "torch_allocated_bytes": self.peak_bytes(),
            "torch_reserved_bytes": int(self._cuda.max_memory_reserved(self._ordinal)),
        }

    def event(self) -> Any:
        # k2 also works on streams of its own, which an event on torch's would not wait for.
        self._cuda.synchronize(self._ordinal)
        event = self._cuda.Event(enable_timing=True)
        event.record()
        event.synchronize()
        return event

    def seconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1000

    @contextlib.contextmanager
    def snapshot(self, path: Path) -> Iterator[None]:
        memory = self._cuda.memory
        if not hasattr(memory, "_record_memory_history"):
            yield
            return
        # The release that added _dump_snapshot also made the switch a word.
        memory._record_memory_history("all" if hasattr(memory, "_dump_snapshot") else True)
        try:
            yield
        finally:
            # A snapshot helps most after a failure, and must not hide that failure.
            with contextlib.suppress(RuntimeError):
                path.write_bytes(pickle.dumps(memory._snapshot()))
                memory._record_memory_history(False)


class CupyAllocator:
    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cuda = cupy.cuda
        self._device = cupy.cuda.Device(ordinal)
        self._device.use()
        self._pool = cupy.get_default_memory_pool()

    def reset(self) -> None:
        self._pool.free_all_blocks()

    def cap(self, limit_bytes: int) -> None:
        self._pool.set_limit(size=limit_bytes)

    def held_bytes(self) -> int:
        return int(self._pool.total_bytes())

    def peak_bytes(self) -> int:
        # The pool keeps freed blocks until the card is full, so its size is its peak.
        return self.held_bytes()

    def facts(self) -> dict[str, int]:
        return {"cupy_pool_bytes": self.held_bytes()}

    def event(self) -> Any:
        self._device.synchronize()
        event = self._cuda.Event()
        event.record()
        event.synchronize()
        return event

    def seconds(self, start: Any, end: Any) -> float:
        return float(self._cuda.get_elapsed_time(start, end)) / 1000
