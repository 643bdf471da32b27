"""Valgrind from conda-forge, and the tool in tool/, compiled into the cache on first use."""

from __future__ import annotations

import platform
import resource
import shutil
from pathlib import Path

from k2scale.builds.cache import CacheEntry, CacheSection, Manifest
from k2scale.builds.env.runtimes import conda_entry, conda_package
from k2scale.builds.process import run_logged
from k2scale.errors import UnavailableError
from k2scale.predict.libraries import BACKENDS, LOADER, Selection
from k2scale.progress import Progress

# The tool is linked against valgrind's internals, so the version is exact.
_VALGRIND = "3.27.1"
_COMPILER = "gcc_impl_linux-64", "13"
_SOURCES = sorted(Path(__file__).with_name("tool").glob("*.[ch]"))
_NAME = "maxima"
_PRELOAD = "vgpreload_core-amd64-linux.so"

# As valgrind builds its own tools: without libc, and at an address that no program uses.
_COMPILE = (
    "-O2 -std=gnu11 -fno-builtin -fno-pie -fno-stack-protector -fno-strict-aliasing "
    "-DVGA_amd64=1 -DVGO_linux=1 -DVGP_amd64_linux=1"
)
_LINK = (
    "-static -no-pie -nodefaultlibs -nostartfiles -u _start -Wl,-Ttext-segment=0x58000000 "
    "-Wl,--wrap=vgPlain_di_notify_mmap,--wrap=sanityCheckIRSB,--wrap=do_minimal_initial_iropt_BB "
    "-Wl,--wrap=vgPlain_client_syscall "
    "-lcoregrind-amd64-linux -lvex-amd64-linux -lgcc -lgcc-sup-amd64-linux"
)
_OPTIONS = (
    "--quiet --command-line-only=yes --vgdb=no --run-libc-freeres=no --run-cxx-freeres=no "
    "--enable-debuginfod=no --sigill-diagnostics=yes "
    # A thread that spins must not keep the one that it waits for from running.
    "--fair-sched=yes "
    # Most code runs once, while libraries load, so translating it fast beats translating it well.
    "--smc-check=none --vex-iropt-level=1 --vex-guest-chase=no "
    "--px-default=sp-at-mem-access --px-file-backed=sp-at-mem-access "
    "--avg-transtab-entry-size=320"
)
# Valgrind keeps its own files above the soft limit, which some containers set to a billion.
_MOST_OPEN_FILES = 2**16
# Traced runs are on the CPU. Later versions of torch have no such split, and may need their part.
_GPU_ONLY = ("torch_cuda_c", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl")


def tracer_command(selection: Selection, progress: Progress) -> list[str]:
    """The words to put before a command, to trace it."""
    if platform.machine() != "x86_64":
        raise UnavailableError(f"The tracer needs x86-64, and this is {platform.machine()}.")
    try:
        valgrind = conda_package("valgrind", _VALGRIND, progress, alone=True)
        tool = _build_tool(valgrind, progress)
    except UnavailableError as error:
        raise UnavailableError(
            f"The tracer cannot be built. {error}\nIt needs conda-forge once: "
            "connect this machine, or name a mirror in K2SCALE_CONDA_CHANNEL."
        ) from error
    launcher = ["env", f"VALGRIND_LIB={tool.path}", str(valgrind.path / "bin" / "valgrind")]
    if not 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] <= _MOST_OPEN_FILES:
        launcher[:0] = "/bin/sh", "-c", f'ulimit -S -n {_MOST_OPEN_FILES} && exec "$@"', "sh"
    libraries = [f"--watch={pattern}" for pattern in selection.named]
    libraries += [f"--skip={pattern}" for pattern in (*selection.runtime, *selection.torch)]
    libraries += [f"--backend={pattern}" for pattern in BACKENDS]
    libraries += [f"--loader={pattern}" for pattern in LOADER]
    libraries += [f"--unused=*/lib{name}*.so*" for name in _GPU_ONLY]
    return [*launcher, f"--tool={_NAME}", *_OPTIONS.split(), *libraries]


def tracer_needs_network() -> bool:
    valgrind = conda_entry("valgrind", _VALGRIND, alone=True)
    can_compile = _own_compiler() or conda_entry(*_COMPILER).use()
    return not (valgrind.use() and (can_compile or _tool_entry(valgrind).use()))


def _tool_entry(valgrind: CacheEntry) -> CacheEntry:
    texts = (path.read_text() for path in _SOURCES)
    return CacheEntry.named(CacheSection.RUNTIME, "tracer", valgrind.id, *texts, _COMPILE, _LINK)


def _build_tool(valgrind: CacheEntry, progress: Progress) -> CacheEntry:
    entry = _tool_entry(valgrind)

    def make() -> Manifest:
        compiler = _find_compiler(progress)
        progress.doing("Compiling the tracer")
        folders = [f"-I{valgrind.path}/include/valgrind", f"-L{valgrind.path}/lib/valgrind"]
        files = [str(path) for path in _SOURCES if path.suffix == ".c"]
        files += ["-o", str(entry.path / f"{_NAME}-amd64-linux")]
        command = [compiler, *_COMPILE.split(), *folders, *files, *_LINK.split()]
        run_logged(command, entry.log, f"{compiler} failed on the tracer")
        (entry.path / _PRELOAD).symlink_to(valgrind.path / "libexec" / "valgrind" / _PRELOAD)
        return Manifest(uses=[valgrind.id])

    entry.obtain(make, progress)
    return entry


def _own_compiler() -> str | None:
    return shutil.which("gcc") or shutil.which("cc")


def _find_compiler(progress: Progress) -> str:
    """The machine's own where it has one, as conda-forge's takes a gigabyte."""
    own = _own_compiler()
    return own or str(conda_package(*_COMPILER, progress).path / "bin/x86_64-conda-linux-gnu-gcc")
