"""`limit` with the real tracer, on a small C library with real overflows."""

import subprocess
import sys

import pytest

import k2scale
from k2scale.cli import show

LIBRARY = """
#include <stdint.h>
int32_t row_offset(int32_t rows) { return rows * 1000 + 7; }
uint32_t work_estimate(uint32_t rows) { return rows * 9000; }
uint32_t checksum(uint32_t rows) { return rows * 3000; }
uint32_t merge_key(uint32_t rows) { return rows * 5000; }
"""
OPENING = """
import ctypes, pathlib
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("librows.so")))
def setup(size, device): return size
"""
WORKLOADS = {
    "stage": """
def run(n): return lib.work_estimate(n), lib.row_offset(n)
def check(n, result): assert result[1] == 1000 * n + 7
""",
    "unsigned": """
def run(n): return lib.merge_key(n) % 2**32
def check(n, key): assert key == 5000 * n
""",
    "whole": """
def run(n):
    if n > 200_000: raise MemoryError
    return lib.row_offset(4 * n)
def check(n, result): assert result == 4000 * n + 7
""",
    "guarded": """
def run(n):
    if n > 200_000: raise MemoryError
    return 4000 * n + 7 if 4000 * n + 7 > 2**31 - 1 else lib.row_offset(4 * n)
def check(n, result): assert result == 4000 * n + 7
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "librows.so"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    for name, body in WORKLOADS.items():
        (folder / f"{name}.py").write_text(OPENING + body)
    return folder


@pytest.fixture(scope="module")
def limits(folder):
    """`whole` comes before and after the search that measures its function to fail."""
    sources = k2scale.Sources(pythons=(sys.executable,))
    settings = {"largest": 3 * 10**6, "memory": "1GiB", "results": folder / "results"}
    first = k2scale.sweep_limits(
        [folder / f"{name}.py" for name in reversed(WORKLOADS)], sources, **settings
    )
    found = dict(zip(reversed(WORKLOADS), first, strict=True))
    (found["whole again"],) = k2scale.sweep_limits([folder / "whole.py"], sources, **settings)
    (found["guarded"],) = k2scale.sweep_limits([folder / "guarded.py"], sources, **settings)
    return found


def test_an_onset_names_its_function_and_a_harmless_site_is_refuted(limits):
    limit = limits["stage"]
    assert [(o.outcome, o.size, o.function) for o in limit.onsets] == [
        ("wrong", 2_147_484, "row_offset")
    ]
    statuses = {site.function: site.status for site in limit.sites}
    assert statuses == {"work_estimate": "refuted", "row_offset": "confirmed"}
    assert limit.predicted == []


def test_a_site_that_passes_its_signed_bound_is_tried_at_its_unsigned_one(limits):
    (onset,) = limits["unsigned"].onsets
    assert (onset.size, onset.function) == (858_994, "merge_key")


def test_behind_the_wall_a_site_is_predicted_until_it_was_measured_to_fail(limits, capsys):
    before, after = limits["whole"], limits["whole again"]
    assert [onset.outcome for onset in before.onsets] == ["oom"]
    assert [(site.size, site.function) for site in before.predicted] == [(536_871, "row_offset")]
    derived = after.onsets[-1]
    assert (derived.size, derived.basis, derived.function) == (536_871, "derived", "row_offset")
    show.limits([after])
    shown = " ".join(capsys.readouterr().out.split())
    assert "should end with a silently wrong result in row_offset" in shown
    assert (after.predicted, after.probes) == ([], 0)


def test_nothing_is_derived_for_a_workload_that_only_shares_the_function(limits):
    assert [onset.outcome for onset in limits["guarded"].onsets] == ["oom"]
    assert limits["guarded"].predicted == []


def test_the_reproducer_is_of_the_overflow_behind_the_wall(cli, folder, tmp_path):
    flags = "--python", sys.executable, "--memory", "1GiB", "--results", folder / "own"
    for command in (("limit", "--to", "1M"), ("trace",)):
        done = cli(*command, folder / "whole.py", *flags, "--reproducer", "bug.py")
        assert "should reproduce the onset of overflow at 536,871" in done.stderr
        script = (tmp_path / "bug.py").read_text()
        assert "else 536_871" in script
        assert "a silently wrong result" in " ".join(script.replace("#", "").split())


def test_a_stored_trace_shows_what_the_probes_found(limits, folder):
    build = k2scale.get_build(python=sys.executable)
    trace = k2scale.trace_workload(folder / "stage.py", build=build, results=folder / "results")
    assert [site.status for site in trace.sites] == ["refuted", "confirmed"]


@pytest.mark.parametrize(
    ("work", "memory", "verdict"),
    [
        ("sum(range(4 * n))", "1GiB", "harmless"),
        ("b'x' * (300 * n)", "200MiB", "rehearsed"),
        ("sum(range(n * n // 1000))", "1GiB", "rehearsed"),
    ],
    ids=["cheap", "too large", "too slow"],
)
def test_trace_probes_a_site_where_that_is_cheap(folder, tmp_path, work, memory, verdict):
    """The sum is meant to wrap, but a rehearsal's wrap at a small size fails the check."""
    path = folder / f"checksum_{tmp_path.name}.py"
    body = f"""
lib.checksum.restype = ctypes.c_uint32
def run(n):
    {work}
    return lib.checksum(n)
def check(n, result): assert result == 3000 * n % 2**32
"""
    path.write_text(OPENING + body)
    build = k2scale.get_build(python=sys.executable)
    settings = {"build": build, "memory": memory, "results": tmp_path, "formula": False}
    (site,) = k2scale.trace_workload(path, **settings).sites
    assert (site.bound, site.rehearsal.outcome, site.verdict) == (1_431_656, "wrong", verdict)


def test_without_a_tracer_limit_says_so_and_searches_by_probes(cli, folder, tmp_path):
    env = {"K2SCALE_CACHE": tmp_path / "cache", "K2SCALE_CONDA_CHANNEL": tmp_path / "nothing"}
    flags = (folder / "whole.py", "--python", sys.executable, "--to", "1M", "--json")
    (limit,) = cli("limit", *flags, env=env).json
    assert ([onset["outcome"] for onset in limit["onsets"]], limit["predicted"]) == (["oom"], [])
    assert "Not traced: The tracer cannot be built." in limit["summary"]
    assert "\n" not in limit["summary"]
    (untraced,) = cli("limit", *flags, "--no-trace", env=env).json
    assert "traced" not in untraced["summary"]
