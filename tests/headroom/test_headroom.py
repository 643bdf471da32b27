"""`headroom` with the real tracer, on a small C library and on k2."""

import subprocess
import sys
from pathlib import Path

import pytest

import k2scale
from k2scale.formulas import Term, describe

OPENING = """
import ctypes, pathlib
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libgrid.so")))
for name, count in {"padded": 2, "square": 1, "capped": 3, "fill": 1}.items():
    function = getattr(lib, name)
    function.restype, function.argtypes = ctypes.c_int64, [ctypes.c_int64] * count
"""
WORKLOADS = {
    "grid": """
def setup(size, device, columns=100): return size, columns
def run(axes): return lib.padded(*axes), lib.square(axes[1])
def check(axes, result): assert result == (4 * axes[0] * (axes[1] + 2), 4 * axes[1] ** 2)
""",
    "capped": """
AXES = ("columns", "cap")
def setup(size, device, columns=100, cap=1000, seed=3): return size, columns, cap
def run(axes): return lib.capped(*axes), lib.fill(64 * axes[0])
def check(axes, result): assert result[0] == 8 * axes[0] * min(axes[1:])
""",
    "refusing": """
def setup(size, device, columns=100): return size * columns
def run(cells): assert cells < 10**6, "Too many cells."
""",
    "cubic": """
def setup(size, device): return size
def run(n): return lib.fill(n**3)
""",
    "broken": """
def setup(size, device, columns=100): return size * columns
def run(cells): raise KeyError(cells)
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    source = Path(__file__).with_name("grid.c")
    subprocess.run(
        ["cc", "-O2", "-g", "-shared", "-fPIC", source, "-o", folder / "libgrid.so"], check=True
    )
    for name, body in WORKLOADS.items():
        (folder / f"{name}.py").write_text(OPENING + body)
    return folder


@pytest.fixture(scope="module")
def ask(folder):
    build = k2scale.get_build(python=sys.executable)

    def run(name, size, memory="64GiB", **options):
        settings = {"options": options, "memory": memory, "results": folder / "results"}
        return k2scale.find_headroom(folder / f"{name}.py", size, build=build, **settings)

    return run


def largest(found):
    return {axis.name: (axis.largest, axis.stopped_by) for axis in found.axes}


def test_each_axis_ends_where_probes_begin_to_fail(ask, folder):
    found = ask("grid", 50_000, columns=1000)
    assert found.verdict == "fits"
    assert largest(found) == {"size": (535_799, "overflow"), "columns": (10_735, "overflow")}
    assert found.axes[0].formula == "4 × size × (columns + 2) < 2^31"
    assert (found.axes[0].function, found.axes[0].failure) == (
        "in_bytes",
        "a silently wrong result",
    )
    build = k2scale.get_build(python=sys.executable)
    probes = [
        k2scale.run_probe(
            folder / "grid.py", 50_000, build=build, options={"columns": n}, results=None
        )
        for n in (10_735, 10_736)
    ]
    assert [probe.outcome for probe in probes] == ["ok", "wrong"]


def test_a_shared_helper_has_the_law_of_each_caller(ask):
    assert largest(ask("grid", 3))["columns"] == (23_170, "overflow")


def test_no_value_of_one_axis_mends_an_overflow_of_another(ask):
    found = ask("grid", 3, columns=30_000)
    assert (found.verdict, largest(found)["size"]) == ("overflow", (0, "overflow"))


def test_a_second_question_needs_no_run(ask, folder):
    ask("grid", 3)
    before = sorted(folder.rglob("*.jsonl"))
    assert ask("grid", 10**6, memory="1GiB", columns=10**4).verdict == "overflow"
    assert sorted(folder.rglob("*.jsonl")) == before


def test_a_cap_ends_the_growth_of_a_value(ask):
    assert largest(ask("capped", 10**5, cap=1000))["columns"] == (None, None)
    assert largest(ask("capped", 10**5, cap=5000))["columns"] == (2684, "overflow")
    assert [axis.name for axis in ask("capped", 1).axes] == ["size", "columns", "cap"]


def test_memory_stops_an_axis_and_an_overflow_outranks_it(ask):
    found = ask("capped", 10**8, memory="1GiB", columns=1)
    assert (found.verdict, found.axes[0].stopped_by) == ("oom", "oom")
    assert found.peak_bytes == pytest.approx(64e8, rel=0.15)
    assert 0.7 < found.axes[0].largest * 64 / 2**30 < 1
    assert ask("capped", 10**8, memory="1GiB").verdict == "overflow"


def test_a_failure_that_no_law_explains_leaves_the_axes_unknown(ask):
    found = ask("refusing", 10**5)
    assert {axis.stopped_by for axis in found.axes} == {"unknown"}
    assert "Too many cells" in found.unknown[0]


def test_memory_may_grow_with_a_cube_or_not_at_all(ask):
    assert ask("cubic", 2000).peak_bytes == pytest.approx(8e9, rel=0.15)
    assert ask("grid", 10**15).peak_bytes < 2**27


def test_what_could_not_be_judged_is_never_plainly_safe(cli, folder):
    done = cli("headroom", folder / "broken.py", "--size", 5, "--python", sys.executable)
    assert "unknown" in done.stdout
    assert "it is not known to be safe" in " ".join(done.stdout.split())


@pytest.mark.parametrize("setting", ["frame=3", "frames=many", "frames=-1", "batch=7"])
@pytest.mark.usefixtures("newest_k2")
def test_a_bad_axis_is_refused_with_the_list_of_axes(cli, setting):
    done = cli("headroom", "ctc-loss", "--size", 8, "--set", setting, "--k2", "1.23.4")
    assert done.status == 2
    assert "size (which sets batch), frames, symbols, tokens" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        ({"b s f": 2, "b s": 4, "b f": 2, "b": 4, "": 1}, "2 × b × (s + 1) × (f + 2) + 1"),
        ({"b a": 1, "b s": 2, "b": 1}, "b × (a + 2 × s + 1)"),
        ({"n n": 0.5, "n": -0.5}, "n × (0.5 × n - 0.5)"),
        ({"n": 4, "": -4}, "4 × n - 4"),
    ],
)
def test_a_formula_is_written_as_a_product(terms, text):
    assert describe([Term(factor, names.split()) for names, factor in terms.items()]) == text
