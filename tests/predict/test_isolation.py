"""Rehearsals change no file, and a failure that they did not cause is no limit."""

import subprocess

import pytest

from k2scale.findings.missing import gaps
from k2scale.findings.sites import limiting
from k2scale.predict import each_trace
from k2scale.predict.process import TracedHost
from k2scale.probe.experiment import Experiment
from k2scale.records import Budget
from k2scale.units import GIB

LIBRARY = b"""
#include <stdio.h>
volatile long sink, width = 600;
static void toil(int n) { for (long i = 0; i < n; i += 8) sink = i; }
long area(int n) { toil(n); volatile int cells = 600 * n; return cells; }
long ignored(int n) { area(n); return width * n; }
void save(const char *path, long value) {
  FILE *file = fopen(path, "w");
  fprintf(file, "%ld", value);
  fclose(file);
}
"""
OPENING = """
import ctypes, mmap, os, pathlib, random, shutil, socket, subprocess, tempfile, threading, time
HERE = pathlib.Path(__file__).parent
lib = ctypes.CDLL(str(HERE.parent / "libarea.so"))
lib.area.restype = lib.ignored.restype = ctypes.c_long
def text(n): return b"%20d" % lib.{function}(n)
def saved(): return (HERE / "result").read_bytes()
def setup(size, device): return size
def check(n, result): assert int(saved()) == 600 * n
SMALLEST = 20_000
"""
SAVES = {
    "python": "def run(n): (HERE / 'result').write_bytes(text(n))",
    "fopen": "def run(n): lib.save(bytes(HERE / 'result'), ctypes.c_long(int(text(n))))",
    "link": "def run(n): (HERE / 'old' / 'link').write_bytes(text(n))",
    "at_import": """
fd = os.open(HERE / 'result', os.O_RDWR)
def run(n): os.pwrite(fd, text(n), 0)""",
    "in_setup": """
def setup(size, device):
    global file
    file = open(HERE / 'result', 'wb', buffering=0)
    return size
def run(n): file.write(text(n))""",
    "mapped": """
with open(HERE / 'result', 'r+b') as file:
    mapping = mmap.mmap(file.fileno(), 20)
def run(n): mapping[:] = text(n)""",
    "folders": """
def run(n):
    os.chdir(HERE)
    os.rename('old', 'moved')
    os.makedirs(f'moved/{n}/deep')
    with tempfile.NamedTemporaryFile(dir=f'moved/{n}/deep', delete=False) as file:
        file.write(text(n))
    os.replace(file.name, f'moved/{n}/../../result')
    shutil.rmtree(f'moved/{n}')
    os.chmod('moved/kept', 0o600)
    assert {e.name: e.is_symlink() for e in os.scandir('moved')} == {'kept': False, 'link': True}
    os.rename('moved', 'old')""",
    "fork": """
def run(n):
    value = text(n)
    if not os.fork():
        (HERE / 'result').write_bytes(value)
        os._exit(0)
    os.wait()""",
    "thread": """
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
fd = os.open(HERE / 'result', os.O_RDWR | os.O_TRUNC)
def run(n): os.pwrite(fd, text(n), 0)""",
}
UNSAFE = {
    "program": """
def run(n): return text(n)
def check(n, result): subprocess.run(['tee', HERE / 'result'], input=result)""",
    "server": """
child = subprocess.Popen(['tee', HERE / 'result'], stdin=subprocess.PIPE, bufsize=0)
def run(n): return text(n)
def check(n, result): child.stdin.write(result)""",
    "cleaner": """
def setup(size, device):
    subprocess.run(['rm', HERE / 'result'], check=True)
    return size
def run(n): (HERE / 'result').write_bytes(text(n))""",
    "socket": "def run(n): socket.socket(socket.AF_UNIX).close(); return text(n)",
}
# The failures come in a fixed order, so that the test does not depend on chance. Each run leaves
# its mark in memory that its forks share.
FLAKY = """
runs = mmap.mmap(-1, 1)
def run(n): return text(n)
def check(n, result):
    runs[0] += 1
    assert int(result) == 600 * n and runs[0] not in {failing}
"""
FAILING = {
    "first": [1],
    "all_repeats": [1, 3, 4, 5, 6, 7, 8],
    "unarmed_too": [1, 2],
    "every_other": list(range(1, 256, 2)),
}
CASES = {
    **{(name, "area"): body for name, body in {**SAVES, **UNSAFE}.items()},
    ("folders", "ignored"): SAVES["folders"],
    **{(name, "ignored"): FLAKY.format(failing=runs) for name, runs in FAILING.items()},
    ("every_other", "area"): FLAKY.format(failing=FAILING["every_other"]),
}


def snapshot(folder):
    return {
        path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


@pytest.fixture(scope="module")
def found(plain_build, tmp_path_factory):
    """The traces, and the names of the workloads whose folders changed during a rehearsal."""
    root, experiments, changed = tmp_path_factory.mktemp("isolation"), [], set()
    command = ["cc", "-O1", "-shared", "-fPIC", "-o", root / "libarea.so", "-xc", "-"]
    subprocess.run(command, input=LIBRARY, check=True)
    for (name, function), body in CASES.items():
        folder = root / f"{name}_{function}"
        (folder / "old").mkdir(parents=True)
        (folder / "old/kept").touch()
        (folder / "old/link").symlink_to(folder / "result")
        (folder / "result").write_bytes(bytes(20))
        path = folder / f"{folder.name}.py"
        path.write_text(OPENING.format(function=function) + body)
        experiments.append(Experiment(str(path), Budget(GIB)))
    rehearse = TracedHost.rehearse

    def watched(host, prober, *arguments, **keywords):
        folder = prober.workload.path.parent
        before, result = snapshot(folder), rehearse(host, prober, *arguments, **keywords)
        if snapshot(folder) != before:
            changed.add(folder.name)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TracedHost, "rehearse", watched)
        traces = [trace for _, trace in each_trace(plain_build, experiments)]
    return dict(zip(CASES, traces, strict=True)), changed


def first_failures(trace):
    return [(site.fails_from, site.verdict) for site in limiting(trace.sites) if site.size < 2**30]


def test_no_rehearsal_changes_a_file(found):
    assert found[1] == set()


@pytest.mark.parametrize("name", SAVES)
def test_a_result_that_is_saved_and_read_back_is_rehearsed(found, name):
    assert first_failures(found[0][name, "area"]) == [(3_579_140, "rehearsed")]


def test_a_harmless_wrap_passes_on_the_copies(found):
    harmless = found[0]["folders", "ignored"]
    assert (harmless.sites[0].verdict, first_failures(harmless)) == ("harmless", [])


@pytest.mark.parametrize("name", UNSAFE)
def test_what_cannot_be_made_safe_is_not_rehearsed(found, name):
    trace = found[0][name, "area"]
    assert first_failures(trace) == [(3_579_140, "undecided")]
    assert any("not rehearsed" in gap or "nothing rehearsed" in gap for gap in gaps(trace))


@pytest.mark.parametrize("name", FAILING)
def test_a_check_that_fails_now_and_then_makes_no_limit(found, name):
    trace = found[0][name, "ignored"]
    assert (trace.sites[0].verdict, first_failures(trace), gaps(trace)) == ("harmless", [], [])


def test_a_check_that_fails_now_and_then_hides_no_limit(found):
    assert first_failures(found[0]["every_other", "area"]) == [(3_579_140, "rehearsed")]
