"""As much of torch's and CuPy's CUDA interface as `Card` uses, over pools that only count."""

import os
import traceback
from types import SimpleNamespace

MIB = 2**20
CARD_BYTES = 16 * 2**30


def hold(mib):
    """Tell the stand-in driver that this process holds more of the card."""
    os.environ["FAKE_OWN_MIB"] = str(int(os.environ.get("FAKE_OWN_MIB", "0")) + mib)


class Pool:
    def __init__(self):
        self.used = self.held = self.most_used = self.most_held = 0
        self.limit = CARD_BYTES

    def allocate(self, mib):
        if self.used + mib * MIB > self.limit:
            raise RuntimeError(f"CUDA out of memory. Tried to allocate {mib}.00 MiB")
        self.used += mib * MIB
        self._resize(max(self.held, self.used))

    def free(self, mib):
        self.used -= mib * MIB

    def shrink(self):
        self._resize(self.used)

    def forget_peaks(self, _ordinal):
        self.most_used, self.most_held = self.used, self.held

    def _resize(self, held):
        hold((held - self.held) // MIB)
        self.held = held
        self.most_used, self.most_held = max(self.most_used, self.used), max(self.most_held, held)


class History:
    """torch.cuda.memory from torch 2.1 on, whose stacks have Python's frames among the native."""

    ALLOCATOR = (
        "torch::unwind::unwind()",
        "torch::CapturedTraceback::gather(bool, bool, bool)",
        "gather_with_cpp()",
        "c10::cuda::CUDACachingAllocator::Native::NativeCachingAllocator::allocate(unsigned long)",
    )
    _dump_snapshot = None

    def __init__(self):
        self.events = None

    def _record_memory_history(self, enabled="all", context="all", stacks="all"):
        self.events = [] if enabled else None

    def _snapshot(self):
        return {"segments": [], "device_traces": [self.events, []]}

    def allocate(self, address, mib, *callers):
        def native(*names):
            return [{"name": name, "filename": "??", "line": 0} for name in names]

        frames = native(*self.ALLOCATOR, *callers, "??", "cfunction_call")
        for frame in reversed(traceback.extract_stack()[:-1]):
            frames.append({"name": frame.name, "filename": frame.filename, "line": frame.lineno})
            frames += native("_PyEval_EvalFrameDefault")
        self._add("segment_alloc", address, 4 * mib, frames)
        self._add("alloc", address, mib, frames)

    def free(self, address, mib):
        self._add("free_requested", address, mib, [])
        self._add("free_completed", address, mib, [])

    def _add(self, action, address, mib, frames):
        if self.events is not None:
            event = {"action": action, "addr": address, "size": mib * MIB, "stream": 0}
            self.events.append({**event, "frames": frames})


class Stream:
    """Work that is launched takes its time, or fails, only when someone waits for it."""

    def __init__(self):
        self.now_ms = self.pending_ms = 0
        self.error = None

    def synchronize(self, _ordinal=None):
        if self.error:
            raise self.error
        self.now_ms, self.pending_ms = self.now_ms + self.pending_ms, 0

    def event(self, **_options):
        event = SimpleNamespace(synchronize=lambda: None)
        event.record = lambda: setattr(event, "ms", self.now_ms)
        event.elapsed_time = lambda end: end.ms - event.ms
        return event


def make_torch(can_cap=True, available=True):
    pool, stream = Pool(), Stream()
    cuda = SimpleNamespace(
        is_available=lambda: available,
        set_device=lambda ordinal: None,
        init=lambda: None,
        empty_cache=pool.shrink,
        reset_peak_memory_stats=pool.forget_peaks,
        get_device_properties=lambda ordinal: SimpleNamespace(total_memory=CARD_BYTES),
        memory_reserved=lambda ordinal: pool.held,
        max_memory_allocated=lambda ordinal: pool.most_used,
        max_memory_reserved=lambda ordinal: pool.most_held,
        synchronize=stream.synchronize,
        Event=stream.event,
        memory=SimpleNamespace(),
    )
    if can_cap:
        cuda.set_per_process_memory_fraction = lambda share, ordinal: setattr(
            pool, "limit", share * CARD_BYTES
        )
    version = SimpleNamespace(cuda=None)
    return SimpleNamespace(cuda=cuda, version=version, __version__="1.0", pool=pool, stream=stream)


def make_cupy():
    pool, stream = Pool(), Stream()
    cuda = SimpleNamespace(
        Device=lambda ordinal: SimpleNamespace(use=lambda: None, synchronize=stream.synchronize),
        Event=stream.event,
        get_elapsed_time=lambda start, end: start.elapsed_time(end),
    )
    public_pool = SimpleNamespace(
        free_all_blocks=pool.shrink,
        set_limit=lambda size: setattr(pool, "limit", size or CARD_BYTES),
        total_bytes=lambda: pool.held,
    )
    return SimpleNamespace(
        cuda=cuda, get_default_memory_pool=lambda: public_pool, pool=pool, stream=stream
    )
