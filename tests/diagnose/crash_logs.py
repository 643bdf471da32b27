"""Logs written for these tests, in the shapes that libraries print. Causes are model-labelled."""

# ruff: noqa: E501

K2_EXCEPTION = """RuntimeError:
    Some bad things happened. Please read the above error messages and stack
    trace. If you are using Python, the following command may be helpful:

      gdb --args python /path/to/your/code.py
"""


def traceback(last, operation=None, library="k2/fsa_algo.py", source="out = step(batch)"):
    frames = f'  File "/srv/asr/run.py", line 12, in <module>\n    {source}\n'
    if operation:
        frames += f'  File "/srv/env/site-packages/{library}", line 340, in {operation}\n'
        frames += "    return call(*arguments)\n"
    return f"Traceback (most recent call last):\n{frames}{last.rstrip()}\n"


def check(statement, *native):
    text = f"[F] /build/k2/csrc/array.h:77:void k2::Step(int32_t) Check failed: {statement} \n\n"
    if native:
        text += "[ Stack-Trace: ]\n"
        text += "".join(f"/srv/env/libk2context.so({name}+0x3c2) [0x7f6cc429]\n" for name in native)
    return text + "\n"


def k2_failure(statement, operation="compose", *native):
    return check(statement, *native) + traceback(K2_EXCEPTION, operation)


def cuda_oom(request, held="9.00 GiB", free="1.20 GiB"):
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {request} (GPU 0; 11.00 GiB total "
        f"capacity; {held} already allocated; {free} free; {held} reserved in total by PyTorch)"
    )


BYTE_OFFSET = "int64_t(impl_->byte_offset) + begin_elem * element_size >= 0 (-1894967296 vs. 0)"
NEGATIVE_SIZE = "size >= 0 (-1149239296 vs. 0) Array size MUST be greater than or equal to 0"
ROW_SPLITS = "num_elems == row_splits[num_rows]"
INDEX_AXIS0 = "k2::IndexAxis0(k2::RaggedShape&, k2::Array1<int> const&, k2::Array1<int>*)"
UINT16 = "static_cast<int32_t>(static_cast<uint16_t>(num_jobs)) == num_jobs (4464 vs. 70000)"
CPU_REFUSAL = (
    "RuntimeError: [enforce fail at alloc_cpu.cpp:75] err == 0. DefaultCPUAllocator: can't "
    "allocate memory: you tried to allocate {} bytes. Error code 12 (Cannot allocate memory)"
)
KERNEL_REPORT = """[81234.100200] python3 invoked oom-killer: gfp_mask=0x100cca, order=0, oom_score_adj=0
[81234.100300] oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),task=python3,pid=4101,uid=1000
[81234.100400] Out of memory: Killed process 4101 (python3) total-vm:70000000kB, anon-rss:62914560kB
[81236.000000] oom_reaper: reaped process 4101 (python3), now anon-rss:0kB, file-rss:0kB
"""
SLURM_KILL = """/var/spool/slurmd/job77/slurm_script: line 9:  4101 Killed                  python3 run.py
slurmstepd: error: Detected 1 oom_kill event in StepId=77.batch. Some of the step tasks have been OOM Killed.
srun: error: gpu07: task 0: Out Of Memory
"""


def torchrun(code, name=None):
    text = f"ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: {code}) "
    text += "local_rank: 0 (pid: 4101) of binary: /srv/env/bin/python\n"
    text += traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    text += f"{'=' * 40}\nrun.py FAILED\nRoot Cause (first observed failure):\n[0]:\n"
    text += f"  rank      : 0 (local_rank: 0)\n  exitcode  : {code} (pid: 4101)\n"
    return text + (f"  traceback : Signal {-code} ({name}) received by PID 4101\n" if name else "")


def interleaved(*pieces, file="intersect_dense_pruned"):
    """A check that the threads of a kernel print at once."""
    text = "".join(piece * 32 for piece in ("Check failed: ", *pieces))
    return f"{text}\n\n/k2/csrc/{file}.cu:90: lambda: block: [3,0,0], thread: [7,0,0] Assertion `Some bad things happened` failed.\n"


def cuda_error(words, name):
    """With the hints that torch adds to every one."""
    return (
        f"torch.AcceleratorError: CUDA error: {words}\nSearch for `{name}' in the manual.\n"
        "CUDA kernel errors might be asynchronously reported at some other API call.\n"
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n"
    )


def new_cuda_oom(request, processes, allocated, unused):
    """In the words of torch 2.1 and later."""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request} GiB. GPU 0 has a "
        f"total capacity of 40.00 GiB of which 1.00 GiB is free. {processes} Of the allocated memory "
        f"{allocated} GiB is allocated by PyTorch, and {unused} GiB is reserved by PyTorch but unallocated."
    )


def nccl(last_error):
    return traceback(
        "torch.distributed.DistBackendError: NCCL error in: comm.hpp:9, unhandled cuda error\n"
        f"ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n{last_error}"
    )


def kaldi_error(tool, source="standard input"):
    return (
        f"ERROR: FstHeader::Read: Bad FST header: {source.replace('standard input', '-')}\n"
        f"ERROR ({tool}[5.5]:ReadFstKaldi():io.cc:35) Reading FST: error reading FST header from {source}\n"
        "\n[ Stack-Trace: ]\n/kaldi/libkaldi-base.so(kaldi::Log()+0x82c) [0x7f00]\n\nkaldi::KaldiFatalError"
    )


EMPTY_PIPE = "fstdeterminizestar\n" + kaldi_error("fstrmepslocal") + kaldi_error("fstpush") + "\n"
THROWN = (
    "terminate called after throwing an instance of 'std::overflow_error'\n  what():  {}\nAborted\n"
)
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
SPARSE = ("_mul_sparse_matrix", "scipy/sparse/_compressed.py")

# name: (log, cause, size)
FAILURES = {
    "byte offset": (k2_failure(BYTE_OFFSET), "overflow", 600_000_000),
    "row splits near the onset": (
        k2_failure(f"{ROW_SPLITS} (50 vs. 258177)"),
        "overflow",
        537_000_000,
    ),
    "buckets just short of 2^32": (
        k2_failure("min_num_buckets >= 0 (-4000 vs. 0)"),
        "overflow",
        2**30 - 1000,
    ),
    "arcs just short of 2^32": (
        k2_failure("arcs_.size() == c->size2 (4294967290 vs. -6)"),
        "overflow",
        2**32 - 6,
    ),
    "16-bit cast with no numbers": (k2_failure("n == static_cast<uint16_t>(n)"), "overflow", None),
    "reserve": (traceback("ValueError: vector::reserve"), "overflow", None),
    "row splits": (k2_failure(f"{ROW_SPLITS} (90000000 vs. 326258177)"), "overflow", 700_000_000),
    "row splits at the onset": (
        k2_failure(f"{ROW_SPLITS} (2 vs. 1)", "index", INDEX_AXIS0),
        "overflow",
        2**29,
    ),
    "row splits of three axes": (
        k2_failure(f"{ROW_SPLITS} (2 vs. 0)", "index", INDEX_AXIS0),
        "overflow",
        None,
    ),
    "count wrapped twice": (
        k2_failure("arcs_.size() == c->size2 (9000000000 vs. 410065408)"),
        "overflow",
        9_000_000_000,
    ),
    "count wrapped to a negative": (
        k2_failure("num_arcs == arcs.size() (-1294967296 vs. 3000000000)"),
        "overflow",
        3_000_000_000,
    ),
    "count cast back to size_t": (
        k2_failure(
            f"(1 + product) == (size_t)(int32_t)(1 + product) (3000000001 vs. "
            f"{3000000001 - 2**32 + 2**64}) Problem size is too large for this algorithm"
        ),
        "overflow",
        3_000_000_001,
    ),
    "hash buckets": (k2_failure("min_num_buckets >= 0 (-1894967296 vs. 0)"), "overflow", 6 * 10**8),
    "uint16": (k2_failure(UINT16), "overflow", 70_000),
    "negative size": (k2_failure(NEGATIVE_SIZE, "remove_epsilon"), "overflow", None),
    "negative dimension": (k2_failure("dim1 >= 0 (-2094967296 vs. 0)"), "overflow", None),
    "hash too small": (
        "[F] /k2/csrc/intersect.cu:463:void Forward() Problem size is too large for this code\n",
        "overflow",
        None,
    ),
    "negative request at k2's cap": (
        k2_failure("static_cast<int64_t>(bytes) <= max_bytes (-8589934592 vs. 214748364800)"),
        "overflow",
        None,
    ),
    "negative bytes": (
        traceback(
            f"RuntimeError: alloc_cpu() seems to have been called with negative number: {2**64 - 2**33}"
        ),
        "overflow",
        None,
    ),
    "exabytes on the host": (traceback(CPU_REFUSAL.format(2**64 - 2**32)), "overflow", None),
    "exabytes on a card": (traceback(cuda_oom("17179869180.50 GiB")), "overflow", None),
    "more than 1EB": (
        traceback(
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory."
        ),
        "overflow",
        None,
    ),
    "exabytes in CuPy": (
        traceback(
            "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating "
            "18,446,744,065,119,617,024 bytes (allocated so far: 1,024 bytes)."
        ),
        "overflow",
        None,
    ),
    "vector too long": (
        "terminate called after throwing an instance of 'std::length_error'\n"
        "  what():  vector::reserve\nAborted (core dumped)\n",
        "overflow",
        None,
    ),
    "torch dimension": (
        traceback(
            "RuntimeError: Trying to create tensor with negative dimension -1794967296: [-1794967296]"
        ),
        "overflow",
        None,
    ),
    "torch INT_MAX": (
        traceback(
            "RuntimeError: nonzero is not supported for tensors with more than INT_MAX elements"
        ),
        "overflow",
        None,
    ),
    "torch index math": (
        traceback("RuntimeError: input tensor must fit into 32-bit index math"),
        "overflow",
        None,
    ),
    "torch cast": (
        traceback("RuntimeError: value cannot be converted to type int32_t without overflow"),
        "overflow",
        None,
    ),
    "numpy int32": (
        traceback("OverflowError: Python integer 3000000000 out of bounds for int32"),
        "overflow",
        3_000_000_000,
    ),
    "struct": (
        traceback("struct.error: 'i' format requires -2147483648 <= number <= 2147483647"),
        "overflow",
        None,
    ),
    "scipy product": (traceback("RuntimeError: nnz of the result is too large"), "overflow", None),
    "scipy dimension": (
        traceback("ValueError: negative dimensions are not allowed", *SPARSE),
        "overflow",
        None,
    ),
    "merge map": (
        k2_failure("t == oarc_idx1 (17 vs. 0)", "intersect_dense_pruned"),
        "overflow",
        None,
    ),
    "before shortest path itself": (
        k2_failure(NEGATIVE_SIZE, "shortest_path", "k2::GetStateBatches(k2::Ragged<k2::Arc>&)"),
        "overflow",
        None,
    ),
    "merge map on a card": (interleaved("t", " ", "==", "-911"), "overflow", None),
    "negative size on a card": (
        interleaved("n", ">=", "-2000000000", file="fsa"),
        "overflow",
        None,
    ),
    "32-bit solver": (
        traceback(
            "ValueError: Too large a workspace is needed -- this cannot be solved with a 32-bit BLAS."
        ),
        "overflow",
        None,
    ),
    "numpy scalars": (
        traceback("FloatingPointError: overflow encountered in scalar add"),
        "overflow",
        None,
    ),
    "cuSPARSE product": (
        traceback(
            "cupy_backends.cuda.libs.cusparse.CuSparseError: CUSPARSE_STATUS_INSUFFICIENT_RESOURCES"
        ),
        "overflow",
        None,
    ),
    "host refusal": (traceback(CPU_REFUSAL.format(8585740288)), "oom", None),
    "card refusal": (traceback(cuda_oom("2.00 GiB")), "oom", None),
    "card refusal that was caught": (
        "10:00:01 INFO [decode.py:7] Caught exception:\n" + cuda_oom("2.00 GiB")[14:] + "\n",
        "oom",
        None,
    ),
    "card refusal in k2": (
        k2_failure("e == cudaSuccess (2 vs. 0)  Error: out of memory."),
        "oom",
        None,
    ),
    "k2's cap": (
        k2_failure("static_cast<int64_t>(bytes) <= max_bytes (300000000000 vs. 214748364800)"),
        "oom",
        None,
    ),
    "CuPy refusal": (
        traceback(
            "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 4,294,967,296 bytes"
        ),
        "oom",
        None,
    ),
    "cuBLAS refusal": (
        traceback("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
        "oom",
        None,
    ),
    "numpy refusal": (
        traceback(
            "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array "
            "with shape (20000000000,) and data type int32"
        ),
        "oom",
        None,
    ),
    "bare MemoryError": (traceback("MemoryError"), "oom", None),
    "fork refused": (traceback("OSError: [Errno 12] Cannot allocate memory"), "oom", None),
    "bad_alloc": (
        "terminate called after throwing an instance of 'std::bad_alloc'\n"
        "  what():  std::bad_alloc\nAborted (core dumped)\n",
        "oom",
        None,
    ),
    "killed": ("10:00:01 INFO [compile_hlg.py:9] Determinizing LG\nKilled\n", "oom", None),
    "killed in a script": ("./run.sh: line 4: 4101 Killed   python3 run.py\n", "oom", None),
    "killed under a progress bar": (" 40%|####  | 4/10 [00:04<00:06]Killed\n", "oom", None),
    "killed in the background": ("[1]+  Killed                  python3 run.py\n", "oom", None),
    "killed in a journal": ("Mar  3 10:00:00 node1 bash[123]: Killed\n", "oom", None),
    "killed in a CI log": ("build\tRun\t2024-03-01T10:00:00.1234567Z Killed\n", "oom", None),
    "kernel": (KERNEL_REPORT, "oom", None),
    "slurm": (SLURM_KILL, "oom", None),
    "sacct": ("77.batch   batch  OUT_OF_ME+    0:125\n", "oom", None),
    "torchrun kill": (torchrun(-9, "SIGKILL"), "oom", None),
    "docker": ("asr-1 exited with code 137\n", "oom", None),
    "kubernetes": ("    Reason:       OOMKilled\n    Exit Code:    137\n", "oom", None),
    "data loader": (
        traceback("RuntimeError: DataLoader worker (pid 4101) is killed by signal: Killed."),
        "oom",
        None,
    ),
    "spawned process": (
        traceback(
            "torch.multiprocessing.ProcessExitedException: process 0 terminated with signal SIGKILL"
        ),
        "oom",
        None,
    ),
    "small row splits": (k2_failure(f"{ROW_SPLITS} (12 vs. 9)"), "unknown", None),
    "row splits off by one": (k2_failure(f"{ROW_SPLITS} (5000001 vs. 5000000)"), "not-size", None),
    "size of minus one": (k2_failure("size >= 0 (-1 vs. 0)"), "unknown", None),
    "vector::at": (
        traceback(
            "IndexError: vector::_M_range_check: __n (which is 7) >= this->size() (which is 5)"
        ),
        "not-size",
        None,
    ),
    "compiler with no column": (
        "/usr/include/vector.h:12: error: max_size() overflow\nmake: *** [all] Error 2\n",
        "not-size",
        None,
    ),
    "sentinel": (k2_failure("state == kNone (4294967295 vs. -1)"), "unknown", None),
    "bad label": (k2_failure("arc.label >= -1 (-1082130432 vs. -1)"), "not-size", None),
    "float check": (k2_failure("a < b + 2.0 (-10289668.000000 vs. 1.5)"), "not-size", None),
    "index in k2": (k2_failure("i < Dim() (559 vs. 559)"), "not-size", None),
    "shortest path": (k2_failure(NEGATIVE_SIZE, "shortest_path"), "not-size", None),
    "shortest path under a launcher": (
        check(NEGATIVE_SIZE)
        + "W0301 spawn.py:146] Terminating process 4102 via signal SIGTERM\n"
        + traceback("torch.multiprocessing.spawn.ProcessRaisedException: ")
        + "\n-- Process 1 terminated with the following error:\n"
        + traceback(K2_EXCEPTION, "shortest_path"),
        "not-size",
        None,
    ),
    "shortest path in C++": (
        check(NEGATIVE_SIZE, "k2::ShortestPath(k2::Ragged<k2::Arc>&)"),
        "not-size",
        None,
    ),
    "small tensor": (
        traceback("IndexError: index 7 is out of bounds for dimension 0 with size 5"),
        "not-size",
        None,
    ),
    "NaN as an index": (
        traceback("IndexError: index -2147483648 is out of bounds for axis 0 with size 100"),
        "unknown",
        None,
    ),
    "index on a card": (
        "Indexing.cu:1146: indexSelect: block: [0,0,0], thread: [1,0,0] Assertion `srcIndex < "
        "srcSelectDimSize` failed.\n"
        + traceback("RuntimeError: CUDA error: device-side assert triggered"),
        "not-size",
        None,
    ),
    "type mismatch": (
        traceback("RuntimeError: expected scalar type Int but found Long, int32 and int64"),
        "not-size",
        None,
    ),
    "shape mismatch": (
        traceback("RuntimeError: The size of tensor a (65536) must match the size of tensor b (0)"),
        "not-size",
        None,
    ),
    "unpacking": (traceback("ValueError: too many values to unpack, got int"), "not-size", None),
    "bad option": (
        traceback("ValueError: beam must be an integer greater than 0"),
        "not-size",
        None,
    ),
    "float overflow": (traceback("OverflowError: math range error"), "not-size", None),
    "port": (traceback("OverflowError: connect(): port must be 0-65535."), "not-size", None),
    "date": (traceback("OverflowError: date value out of range"), "not-size", None),
    "sleep": (traceback("OverflowError: sleep length is too large"), "not-size", None),
    "seed": (
        traceback(
            "OverflowError: Python integer 5000000000 out of bounds for uint32",
            source="np.uint32(seed)",
        ),
        "unknown",
        None,
    ),
    "any large number": (traceback("OverflowError: int too big to convert"), "unknown", None),
    "large read": (
        traceback(
            "OverflowError: signed integer is greater than maximum", source="sock.read(size)"
        ),
        "overflow",
        None,
    ),
    "refusal that f2py garbled": (
        "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 335. GiB for an array\n"
        "\nThe above exception was the direct cause of the following exception:\n\n"
        + traceback("TypeError: _ArrayMemoryError.__init__() missing 1 required argument: 'dtype'"),
        "oom",
        None,
    ),
    "half overflow": (
        traceback("RuntimeError: value cannot be converted to type at::Half without overflow"),
        "not-size",
        None,
    ),
    "alarming key": (traceback("KeyError: 'out of memory'"), "not-size", None),
    "alarming source line": (
        traceback(
            "ValueError: bad beam", source='fail(code) or MemoryError: "CUDA out of memory."'
        ),
        "unknown",
        None,
    ),
    "static TLS": (
        traceback("ImportError: libgomp.so.1: cannot allocate memory in static TLS block"),
        "not-size",
        None,
    ),
    "no kernels": (
        traceback(
            "RuntimeError: CUDA error: no kernel image is available for execution on the device"
        ),
        "not-size",
        None,
    ),
    "full disk": (traceback("OSError: [Errno 28] No space left on device"), "not-size", None),
    "compiler crash": (
        "/usr/include/c++/10/chrono:428:27: internal compiler error: Segmentation fault\n"
        '  428 |  log << "Check failed: size >= 0 (-2147483648 vs. 0)";\n'
        "make[2]: *** [log.cu.o] Error 1\n",
        "not-size",
        None,
    ),
    "compiler killed": (
        "c++: fatal error: Killed signal terminated program cc1plus\nmake: *** [all] Error 2\n",
        "not-size",
        None,
    ),
    "beam": (
        "[I] /k2/csrc/intersect_dense.cu:314:FormatOutput Num-arcs 2500000000 exceeds limit "
        "1073741824, decreasing beam from 8.000000 to 6.000000\n",
        "not-size",
        None,
    ),
    "time limit": (
        "slurmstepd: error: *** JOB 77 ON gpu07 CANCELLED AT 2024-03-01T10:00:00 DUE TO TIME "
        "LIMIT ***\nsrun: error: gpu07: task 0: Killed\n",
        "not-size",
        None,
    ),
    "check that no rule knows": (k2_failure("a == b (3 vs. 4)"), "unknown", None),
    "error that no rule knows": (traceback("RuntimeError: the solver gave up"), "unknown", None),
    "unreadable check on a card": (interleaved("x", "==", "3", file="fsa"), "unknown", None),
    "broken pipeline": (
        "ERROR: Read failed: -\nERROR (tool:main) Could not read its input\n",
        "unknown",
        None,
    ),
    "large argument": (
        traceback("TypeError: f(): incompatible arguments. Invoked with: 3000000000"),
        "unknown",
        None,
    ),
    "segfault": ("Segmentation fault (core dumped)\n", "unknown", None),
    "torchrun segfault": (torchrun(-11, "SIGSEGV"), "unknown", None),
    "illegal access": (
        k2_failure(
            "ret == cudaSuccess (700 vs. 0)  Error: an illegal memory access was encountered."
        ),
        "unknown",
        None,
    ),
    "exception without its check": (traceback(K2_EXCEPTION, "compose"), "unknown", None),
    "negative dimension anywhere": (
        traceback("ValueError: negative dimensions are not allowed"),
        "unknown",
        None,
    ),
}

# name: (log, cause, rule)
BY_RULE = {
    "Xid": ("NVRM: Xid (PCI:0000:07:00): 31, pid=88, MMU Fault: X\n", "unknown", "illegal-access"),
    "a trap": ("traps: python[88] general protection fault ip:7f\n", "unknown", "memory-fault"),
    "segfault in German": (
        "run.sh: Zeile 4: 4101 Speicherzugriffsfehler  (Speicherabzug geschrieben) ./a\n",
        "unknown",
        "memory-fault",
    ),
    "death in Polish": ("run.sh: linia 4:  4101 Unicestwiony            ./a\n", "unknown", "died"),
    "memory of no named kind": (
        traceback("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes."),
        "oom",
        "out-of-memory",
    ),
    "Java's heap": ("java.lang.OutOfMemoryError: Java heap space\n", "oom", "host-out-of-memory"),
    "Rust's sum": (
        "thread 'main' panicked at a.rs:3:9:\nattempt to add with overflow\n",
        "overflow",
        "arithmetic",
    ),
    "Rust's difference": ("attempt to subtract with overflow\n", "unknown", "integer-range"),
    "Java's array": (
        'Exception in thread "w" java.lang.NegativeArraySizeException: -1794967296\n',
        "overflow",
        "negative-size",
    ),
    "launch in torch": (
        traceback(cuda_error("invalid configuration argument", "cudaErrorInvalidConfiguration")),
        "unknown",
        "launch-refused",
    ),
    "launch in k2": (
        k2_failure("e == cudaSuccess (9 vs. 0)  Error: invalid configuration argument."),
        "unknown",
        "launch-refused",
    ),
    "launch in an extension": (
        "sampling kernel : invalid configuration argument\n",
        "unknown",
        "launch-refused",
    ),
    "another error with torch's hint": (
        traceback(cuda_error("invalid argument", "cudaErrorInvalidValue")),
        "unknown",
        "gpu-failure",
    ),
    "assertion with torch's hint": (
        traceback(cuda_error("device-side assert triggered", "cudaErrorAssert")),
        "unknown",
        "device-assert",
    ),
    "an error's name alone": (
        "search.cu, line 70: the copy gave cudaErrorIllegalAddress.\n",
        "unknown",
        "illegal-access",
    ),
    "the driver's name for it": (
        "cuStreamSynchronize gave CUDA_ERROR_ILLEGAL_ADDRESS\n",
        "unknown",
        "illegal-access",
    ),
    "an error's words alone": (
        "GPUassert: an illegal memory access was encountered beam.cu 12\n",
        "unknown",
        "illegal-access",
    ),
    "a name that no rule knows": (
        "sync gave cudaErrorStreamCaptureMerge\n",
        "unknown",
        "gpu-failure",
    ),
    "NCCL": (nccl("Cuda failure 2 'out of memory'"), "oom", "gpu-out-of-memory"),
    "NCCL's buffer": (nccl("Failed to CUDA calloc 6291456 bytes"), "oom", "gpu-out-of-memory"),
    "NCCL's warning": (
        "n1:77:78 [0] alloc.h:178 NCCL WARN Cuda failure 'out of memory'\n"
        + traceback("RuntimeError: NCCL Error 1: unhandled cuda error"),
        "oom",
        "gpu-out-of-memory",
    ),
    "Triton": (
        traceback("RuntimeError: Triton Error [CUDA]: out of memory"),
        "oom",
        "gpu-out-of-memory",
    ),
    "TensorFlow": (
        traceback("ResourceExhaustedError: OOM when allocating tensor on /device:GPU:0"),
        "oom",
        "gpu-out-of-memory",
    ),
    "cudaMalloc in C": (
        "load: cudaMalloc failed: out of memory\nAborted\n",
        "oom",
        "gpu-out-of-memory",
    ),
    "pinned memory": (
        traceback("RuntimeError: cudaHostAlloc failed: out of memory"),
        "oom",
        "host-out-of-memory",
    ),
    "main memory beside a card": (
        traceback("OSError: [Errno 12] Cannot allocate memory: '/opt/cuda/bin/nvcc'"),
        "oom",
        "host-out-of-memory",
    ),
    "NCCL's pinned buffer": (
        nccl("Failed to CUDA host alloc 4096 bytes"),
        "oom",
        "host-out-of-memory",
    ),
    "NCCL's malloc": (nccl("Failed to malloc 4096 bytes"), "oom", "host-out-of-memory"),
    "a status of cuDNN": ("create gave CUDNN_STATUS_NOT_INITIALIZED\n", "unknown", "gpu-failure"),
    "gzip in a pipe": ("gzip: stdin: unexpected end of file\n", "unknown", "empty-pipe"),
    "a caught overflow_error": (
        "tool: value is larger than UINT_MAX\n",
        "overflow",
        "integer-range",
    ),
    "malloc in C": ("fatal: Out of memory, malloc failed\n", "oom", "host-out-of-memory"),
    "USHRT_MAX": (THROWN.format("value is larger than USHRT_MAX"), "overflow", "integer-range"),
    "UINT16_MAX": ("tool: error: the table exceeds UINT16_MAX\n", "overflow", "integer-range"),
    "FLT_MAX": (THROWN.format("value is larger than FLT_MAX"), "not-size", "exception"),
    "overflow_error of anything": (THROWN.format("no room"), "unknown", "integer-range"),
    "empty pipe": (EMPTY_PIPE, "unknown", "empty-pipe"),
    "pipe cut short": (
        "ERROR: VectorFst::Read: Read failed: <unspecified>\n"
        "ERROR (fstpush:ReadFstKaldi():io.cc:40) Could not read fst from standard input\n",
        "unknown",
        "empty-pipe",
    ),
    "empty pipe, then its empty file": (
        EMPTY_PIPE + kaldi_error("fstisstochastic", "tmp/LG.fst"),
        "unknown",
        "empty-pipe",
    ),
    "bad file, then an empty pipe": (
        kaldi_error("fsttablecompose", "lang/G.fst") + kaldi_error("fstpush"),
        "not-size",
        "exception",
    ),
    "bad_alloc, then an empty pipe": (
        "std::bad_alloc" + kaldi_error("fstpush") + kaldi_error("fstarcsort"),
        "oom",
        "host-out-of-memory",
    ),
    "empty pipe, then the kill": (
        EMPTY_PIPE + "mkgraph.sh: line 9: 4101 Killed   fstdeterminizestar\n",
        "oom",
        "killed",
    ),
}

CHATTER = """2024-03-01 10:00:00,000 INFO [train.py:50] Maximum memory allocated so far is 14000MB
2024-03-01 10:00:01,000 INFO [train.py:51] Will skip a batch if it runs out of memory
2024-03-01 10:00:02,000 INFO [train.py:52] Killed 2 idle workers; exit code 0
2024-03-01 10:00:03,000 INFO [train.py:53] Gradient overflow. Reducing loss scale to 65536
2024-03-01 10:00:04,000 INFO [decode.py:9] ref: THE KING WAS KILLED, WordError: 3.5
2024-03-01 10:00:05,000 INFO [decode.py:9] seed -1803461652, "OOMKilled": false
2024-03-01 10:00:06,000 INFO [decode.py:9] finished with no MemoryError
"""
