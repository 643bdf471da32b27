"""What a trace covers, and what it says of the rest. The real tracer, on small C libraries."""

import os
import resource
import subprocess
import sys

import pytest

from k2scale import trace_experiments
from k2scale.findings.missing import describe_left_out, gaps
from k2scale.findings.sites import limiting
from k2scale.predict import try_tracing
from k2scale.predict.libraries import is_plain_python, matches, select_libraries
from k2scale.predict.toolchain import tracer_command
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Experiment
from k2scale.progress import Progress
from k2scale.records import Budget, Laws
from k2scale.records.store import Store
from k2scale.units import GIB

AREA = "int area(int n) { return 600 * n; }"
LIBRARIES = {
    "libm.so": (AREA,),
    "libouter.so": (
        "int area(int); int outer(int n) { return area(n); }",
        *("-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", "-l:libm.so"),
    ),
    "libopener.so": (
        """#include <dlfcn.h>
        int borrow(char *path, int n) {
          void *library = dlopen(path, RTLD_NOW);
          int cells = ((int (*)(int))dlsym(library, "area"))(n);
          dlclose(library);
          return cells;
        }""",
    ),
    "libcudnn_toy.so": (AREA,),
    "libwide.so": ('void wide(void) { __asm__("vpxord %zmm0, %zmm0, %zmm0"); }',),
}
OPENING = """
import ctypes, mmap, os, pathlib, subprocess
def path(name): return bytes(pathlib.Path(__file__).parent / "build" / name)
def load(name): return ctypes.CDLL(path(name).decode())
def setup(size, device): return size
def check(n, result): assert result == 600 * n
"""
COVERED = {
    "subfolder": "def run(n): return load('libm.so').area(n)",
    "helper": "import wrapper\ndef run(n): return wrapper.area(n)",
    "dependency": "def run(n): return load('libouter.so').outer(n)",
    "unloaded": "def run(n): return load('libopener.so').borrow(path('libm.so'), n)",
}
NOT_COVERED = {
    "program": ("def run(n): subprocess.run(['true'])", "subprocess"),
    "fork": ("def run(n): os.fork() or os._exit(0); os.wait()", "subprocess"),
    "server": (
        "child = subprocess.Popen(['cat'], stdin=-1, stdout=-1, bufsize=0)\n"
        "def run(n): child.stdin.write(b'x'); child.stdout.read(1)",
        "subprocess",
    ),
    "generated": (
        "code = mmap.mmap(-1, 7, mmap.MAP_PRIVATE, 7)\n"
        "code.write(bytes.fromhex('69c758020000c3'))  # imul eax, edi, 600; ret\n"
        "address = ctypes.addressof(ctypes.c_char.from_buffer(code))\n"
        "def run(n): return ctypes.CFUNCTYPE(ctypes.c_int)(address)(n)",
        "compiled at run time",
    ),
    "left_out": (
        "def run(n): return load('libcudnn_toy.so').area(n)",
        "--library libcudnn_toy.so traces it",
    ),
    "copied": (
        "def run(n):\n"
        "    copy = path(f'copy{n}.so').decode()\n"
        "    open(copy, 'wb').write(open(path('libm.so'), 'rb').read())\n"
        "    return ctypes.CDLL(copy).area(n)",
        "Load it once",
    ),
    "avx512": (
        "def run(n): load('libwide.so').wide()",
        "Valgrind lacks AVX-512",
    ),
    "shy": (
        "def run(n): assert n < 700 or 'vgpreload' not in os.getenv('LD_PRELOAD', ''); "
        "return 600 * n",
        "A probe passes",
    ),
}
DIRECT = """
def run(n): return ctypes.CDLL('libz.so.1').crc32(0, bytes(n), n)
def check(n, result): pass
"""
CACHED = """
def saved(n): return pathlib.Path(path(f'{n}.txt').decode())
def run(n):
    if not saved(n).exists():
        saved(n).write_text(str(load('libm.so').area(n)))
    return int(saved(n).read_text())
"""
SAME_FILES_AS_INPUTS = """
def setup(size, device): saved(size).exists(); return size
def run(n): saved(n).exists() and saved(n).read_text(); return load('libm.so').area(n)
"""
NOTHING_AT_WORK = {
    "idle": "def setup(size, device): load('libm.so').area(size); subprocess.run(['true'])\n"
    "def run(n): pass",
    "standard": "import zlib\ndef run(n): zlib.crc32(bytes(n))",
    "callback": "def run(n): ctypes.CFUNCTYPE(None)(lambda: None)()",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coverage")
    (folder / "build").mkdir()
    for name, (source, *flags) in LIBRARIES.items():
        command = ["cc", "-O1", "-shared", "-fPIC", "-o", name, "-xc", "-", *flags]
        subprocess.run(command, input=source.encode(), cwd=folder / "build", check=True)
    (folder / "direct.py").write_text(OPENING + DIRECT)
    (folder / "wrapper.py").write_text(OPENING + "area = load('libm.so').area")
    bodies = {**COVERED, **NOTHING_AT_WORK, **{name: NOT_COVERED[name][0] for name in NOT_COVERED}}
    for name, body in bodies.items():
        (folder / f"{name}.py").write_text(OPENING + body)
    return folder


@pytest.fixture(scope="module")
def traces(plain_build, folder):
    names = [*COVERED, *NOT_COVERED, *NOTHING_AT_WORK, "direct"]
    experiments = [Experiment(str(folder / f"{name}.py"), Budget(GIB)) for name in names]
    return dict(zip(names, trace_experiments(plain_build, experiments), strict=True))


@pytest.mark.parametrize("name", COVERED)
def test_a_library_is_traced_however_it_was_loaded(traces, name):
    site = limiting(traces[name].sites)[0]
    assert (site.fails_from, site.function, site.verdict) == (3_579_140, "area", "confirmed")
    assert ("libm.so" in traces[name].libraries, gaps(traces[name])) == (True, [])


@pytest.mark.parametrize("name", NOT_COVERED)
def test_work_out_of_sight_is_a_gap(traces, name):
    (gap,) = gaps(traces[name])
    assert NOT_COVERED[name][1] in gap
    assert "No narrow integer grew" not in traces[name].summary


@pytest.mark.parametrize("name", NOTHING_AT_WORK)
def test_only_the_work_of_the_operation_counts(traces, name):
    trace = traces[name]
    assert (trace.libraries, gaps(trace), "libc.so.6" in trace.untraced) == ([], [], True)
    assert "interpreter" in describe_left_out(trace)


def test_results_that_an_earlier_trace_left_on_disk_are_a_gap(plain_build, folder):
    (folder / "cached.py").write_text(OPENING + CACHED)
    (folder / "inputs.py").write_text(OPENING + CACHED + SAME_FILES_AS_INPUTS)
    names = "cached", "cached", "inputs"
    experiments = [Experiment(str(folder / f"{name}.py"), Budget(GIB)) for name in names]
    first, second, inputs = try_tracing(plain_build, experiments)
    assert (limiting(first.sites)[0].size, gaps(first)) == (3_579_140, [])
    assert "If that is a cache" in gaps(second)[0]
    assert "No narrow integer grew" not in second.summary
    assert (limiting(inputs.sites)[0].size, gaps(inputs)) == (3_579_140, [])


def test_a_library_of_a_standard_module_is_traced_when_other_code_calls_it(traces):
    trace = traces["direct"]
    assert ([name[:7] for name in trace.libraries], gaps(trace)) == (["libz.so"], [])
    assert any(site.library.startswith("libz.so") for site in trace.sites)


def test_the_laws_in_several_axes_know_their_coverage(cli, folder):
    (folder / "both.py").write_text(
        OPENING + "def run(n): subprocess.run(['true']); return load('libm.so').area(n)"
    )
    flags = "--python", sys.executable, "--memory", "1GiB", "--results", folder / "results"
    cli("headroom", folder / "both.py", "--size", "1000", *flags)
    (laws,) = Store(folder / "results").read(Laws)
    assert (laws.libraries, "libc.so.6" in laws.untraced) == (["libm.so"], True)
    assert any("subprocess" in doubt for doubt in laws.doubts)


def test_the_command_answers_unknown_to_a_gap(cli, folder):
    done = cli("trace", folder / "program.py", "--python", sys.executable)
    assert (done.status, "unknown" in done.stdout, "subprocess" in done.stdout) == (3, True, True)


@pytest.mark.parametrize(
    ("helper", "is_plain"),
    [
        ("import os, time", True),
        ("import subprocess", False),
        ("import zlib", False),
        ("import os; os.system('true')", False),
        ("from os import fork", False),
        ("__import__('ctypes')", False),
        ("import sys; sys.path.insert(0, 'build')", False),
    ],
)
def test_only_proven_plain_python_needs_no_tracer(plain_build, tmp_path, helper, is_plain):
    (tmp_path / "helper.py").write_text(helper)
    path = tmp_path / "toy.py"
    path.write_text("import helper\ndef setup(size, device): pass\ndef run(n): pass")
    assert is_plain_python(plain_build, find_workload(str(path))) is is_plain
    if is_plain:
        (trace,) = try_tracing(plain_build, [Experiment(str(path), Budget(GIB))])
        assert (trace.libraries, trace.traced_sizes, gaps(trace)) == ([], [], [])


def test_a_word_that_names_a_folder_and_a_package_selects_both(plain_build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "numpy").mkdir()
    named = select_libraries(plain_build, [], ["numpy"]).named
    assert matches(str(tmp_path / "numpy/libtoy.so"), named)
    assert matches("/env/site-packages/numpy/core.so", named)


def test_a_huge_limit_on_open_files_is_lowered_for_valgrind(plain_build, monkeypatch):
    # Few machines allow a billion, so the tracer is only told of it.
    own = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**30, 2**30))
    monkeypatch.setattr("k2scale.predict.toolchain._MOST_OPEN_FILES", min(own, 500))
    command = tracer_command(select_libraries(plain_build, [], []), Progress())
    shell = [*command, f"--exchange={os.devnull}", "/bin/sh", "-c", "ulimit -n"]
    assert 0 < int(subprocess.check_output(shell)) <= 500
