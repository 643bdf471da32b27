"""Time and memory of one probe on a GPU, with torch and CuPy behind one interface (docs/gpu.md)."""

from __future__ import annotations

import contextlib
import os
import pickle
import platform
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator

from k2scale.worker import nvidia


class TorchAllocator:
    """torch on the current card, and k2, which allocates through it. CuPy has a class like it."""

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
        """Give cached blocks back to the card, and forget the peaks."""
        self._cuda.empty_cache()
        self._cuda.reset_peak_memory_stats(self._ordinal)

    def cap(self, limit_bytes: int) -> None:
        if hasattr(self._cuda, "set_per_process_memory_fraction"):
            total = self._cuda.get_device_properties(self._ordinal).total_memory
            self._cuda.set_per_process_memory_fraction(min(1.0, limit_bytes / total), self._ordinal)

    def held_bytes(self) -> int:
        """What the pool has taken from the card, in use or not."""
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
        if hasattr(memory, "_dump_snapshot"):
            # From torch 2.1. It would name C++ frames with addr2line, which may be missing and
            # takes minutes. On other processors, asking for those frames fails each allocation.
            os.environ.setdefault("TORCH_DISABLE_ADDR2LINE", "1")
            stacks = "all" if platform.machine() == "x86_64" else "python"
            memory._record_memory_history("all", context="alloc", stacks=stacks)
        else:
            memory._record_memory_history(True)
        try:
            yield
        finally:
            # A snapshot helps most after a failure, and must not hide that failure.
            with contextlib.suppress(Exception):
                path.write_bytes(pickle.dumps(memory._snapshot()))
                memory._record_memory_history(None if hasattr(memory, "_dump_snapshot") else False)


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


_ALLOCATORS: dict[str, Any] = {"torch": TorchAllocator, "cupy": CupyAllocator}


class Card:
    """The card of one probe. Make it in the probe's process, before set-up.

    It follows only the libraries that the workload itself imports: loading another would put
    that library's kernels on the card, and count them against the budget.
    """

    def __init__(self, device: str, gpu_memory_bytes: int | None = None) -> None:
        self.seconds: float | None = None
        self._ordinal = int(device.partition(":")[2] or 0)
        self._gpu = nvidia.visible_gpus()[self._ordinal]
        self._budget_bytes = gpu_memory_bytes
        before = nvidia.usage(self._gpu)
        self._foreign_at_start = before.used_bytes if before else 0
        self._allocators: dict[str, TorchAllocator | CupyAllocator] = {}
        self._context_bytes = 0
        self._setup_peak_bytes = 0
        self._input_bytes: int | None = None
        self._final_facts: dict[str, Any] | None = None
        self._follow_libraries()

    def warm_up(self, call: Callable[[], object]) -> None:
        """Run `call` to load kernels and handles, then put the budget in force for set-up."""
        call()
        self._start_phase()

    @contextlib.contextmanager
    def measure(self) -> Iterator[None]:
        """Time the block with CUDA events. A kernel's error is raised here, not later."""
        self._follow_libraries()
        if not self._allocators:
            raise NotImplementedError("only a workload that uses torch or CuPy can run on a GPU")
        peaks = (allocator.peak_bytes() for allocator in self._allocators.values())
        self._setup_peak_bytes = max(peaks)
        self._start_phase()
        self._input_bytes = self._peak_bytes()
        clock = next(iter(self._allocators.values()))
        try:
            start = clock.event()
            yield
            self.seconds = clock.seconds(start, clock.event())
        finally:
            # What the result check allocates is not the operation's.
            self._final_facts = self.facts()

    def snapshot(self, path: Path) -> ContextManager[None]:
        """Save torch's memory snapshot of the block at `path`, where the build has one."""
        self._follow_libraries()
        torch = self._allocators.get("torch")
        return torch.snapshot(path) if isinstance(torch, TorchAllocator) else nullcontext()

    def facts(self) -> dict[str, Any]:
        """The card's part of the record. After a CUDA error, whatever can still be read."""
        if self._final_facts is not None:
            return self._final_facts
        facts: dict[str, Any] = {
            "name": self._gpu.name,
            "total_bytes": self._gpu.total_bytes,
            "budget_bytes": self._budget_bytes,
            "context_bytes": self._context_bytes,
            "peak_bytes": None,
            "over_budget": False,
        }
        facts["process_bytes"], facts["foreign_bytes"] = self._shares()
        with contextlib.suppress(Exception):
            for allocator in self._allocators.values():
                facts.update(allocator.facts())
            peak = self._peak_bytes()
            if self._input_bytes is not None:
                facts["peak_bytes"] = max(0, peak - self._input_bytes)
            needed = self._context_bytes + max(peak, self._setup_peak_bytes)
            facts["held_bytes"] = needed
            facts["over_budget"] = self._budget_bytes is not None and needed > self._budget_bytes
        return facts

    def _follow_libraries(self) -> None:
        # Such a k2 quietly does its work on the CPU. Those too old to say all have CUDA.
        if not getattr(sys.modules.get("k2"), "with_cuda", True):
            raise NotImplementedError("this k2 was built without CUDA, so it needs --device cpu")
        for name, allocator in _ALLOCATORS.items():
            if sys.modules.get(name) and name not in self._allocators:
                self._allocators[name] = allocator(sys.modules[name], self._ordinal)

    def _start_phase(self) -> None:
        self._follow_libraries()
        for allocator in self._allocators.values():
            allocator.reset()
        held = sum(allocator.held_bytes() for allocator in self._allocators.values())
        if not self._context_bytes:
            # Read once and early, as it may rest on other processes' use staying the same.
            self._context_bytes = max(0, (self._shares()[0] or 0) - held)
        if self._budget_bytes is not None:
            room = self._budget_bytes - self._context_bytes - held
            for allocator in self._allocators.values():
                # To CuPy a cap of 0 means none.
                allocator.cap(max(1, allocator.held_bytes() + room))

    def _peak_bytes(self) -> int:
        return sum(allocator.peak_bytes() for allocator in self._allocators.values())

    def _shares(self) -> tuple[int | None, int | None]:
        """The bytes of the card that this process holds, and that all others hold."""
        usage = nvidia.usage(self._gpu)
        if usage is None:
            return None, None
        own = usage.own_bytes
        if own is None:
            own = max(0, usage.used_bytes - self._foreign_at_start)
        return own, max(0, usage.used_bytes - own)
