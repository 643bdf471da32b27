"""Overflows across builds: wheels of a small C library, traced and rehearsed for real."""

import subprocess
import zipfile
from pathlib import Path

import pytest
from toy_repo import BUILD_COMMAND

import k2scale
from k2scale.history.unexecuted import files_behind

ROW_START = 71_582_789
MODULE = """
import ctypes, pathlib
process = ctypes.CDLL(str(pathlib.Path(__file__).parents[1] / "rows.libs/libcore-1a2b.so")).process
process.restype, process.argtypes = ctypes.c_int64, [ctypes.c_int64]
"""
UNCHECKED = """
import rows
def setup(size, device): return size
def run(n):
    wrong = rows.process(n)
    if wrong < 0: raise ValueError("Too many rows.")
    return wrong
"""
CHECKED = UNCHECKED + "def check(n, wrong): assert not wrong"
IN_A_CHILD = """
import subprocess, sys
def setup(size, device): return size
def run(n): subprocess.run([sys.executable, "-c", f"import rows; rows.process({n})"], check=True)
"""
WORKLOADS = {
    "op.py": CHECKED,
    "blind.py": UNCHECKED,
    "helper.py": "from rows import process",
    "indirect.py": CHECKED.replace("import rows", "import helper as rows"),
    "child.py": IN_A_CHILD,
}
HISTORY = [
    "",
    "-DSHARD",
    "-DSHARD -DROW_START",
    "-DSHARD -DROW_START -DREFUSES",
    "-DSHARD -Os",
    "-DNARROW_TOTAL",
    "-DAS_INT -O0",
    "-DAS_INT",
    "-DROW_START -DBYTE_COUNT",
    "-DNEAR_START",
    "-DROW_START -DAVX512",
    "-DSHARD -O1",
    "-DSQUARE",
    "-DNEAR_START -DSQUARE",
    "-g",
]


def make_wheel(folder, flags):
    """The library lies where auditwheel puts it, under a name that says nothing."""
    name, library = f"rows-1.{HISTORY.index(flags)}", folder / "built.so"
    path = folder / f"{name}-py3-none-linux_x86_64.whl"
    source = Path(__file__).with_name("gate.c")
    command = ["cc", "-O2", *flags.split(), "-fwrapv", "-shared", "-fPIC", "-o", library, source]
    subprocess.run(command, check=True)
    files = {
        "rows/__init__.py": MODULE,
        "rows.libs/libcore-1a2b.so": library.read_bytes(),
        f"{name}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: rows\nVersion: {name[5:]}\n",
        f"{name}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
    }
    files[f"{name}.dist-info/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory, toy_cache):
    folder = tmp_path_factory.mktemp("gate")
    for name, source in WORKLOADS.items():
        (folder / name).write_text(source)
    (folder / "wheels").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("K2SCALE_CACHE", str(toy_cache))
        yield folder


@pytest.fixture(scope="module")
def wheels(folder):
    return {flags: make_wheel(folder / "wheels", flags) for flags in HISTORY}


@pytest.fixture
def compare(cli, folder, wheels):
    def run(base, head, *more, workload="op.py"):
        sides = "--base", wheels[base], "--head", wheels[head]
        flags = "--memory", "128MiB", "--to", 2, "--min-effect", 1, "--json"
        return cli("compare", workload, *sides, *flags, *more, cwd=folder)

    return run


def sites(deltas):
    return [(change["function"], change["size"]) for change in deltas]


@pytest.mark.parametrize(
    ("base", "head"), [("", "-DSHARD"), ("-DSHARD -Os", "-DSHARD"), ("-DAS_INT -O0", "-DAS_INT")]
)
def test_neither_a_hash_nor_the_optimisation_level_raises_an_alarm(compare, base, head):
    done = compare(base, head)
    assert (done.status, done.json[0]["regressions"], done.json[0]["improvements"]) == (0, [], [])


def test_a_hash_hides_no_overflow(compare):
    done = compare("-DSHARD", "-DSHARD -DROW_START")
    assert (done.status, sites(done.json[0]["regressions"])) == (1, [("row_start", ROW_START)])


def test_an_estimated_site_counts_when_it_is_new_or_gone(compare):
    ((function, size),) = sites(compare("", "-DNARROW_TOTAL").json[0]["regressions"])
    assert (function, size) == ("total_length", pytest.approx(2**31 / 31.5, rel=0.02))
    assert sites(compare("-DNARROW_TOTAL", "").json[0]["improvements"]) == [(function, size)]


def test_an_accepted_site_is_listed_and_the_next_one_counts(compare):
    head = "-DROW_START -DBYTE_COUNT"
    (found,) = compare("", head, "--accept", "row_start").json
    assert sites(found["accepted"]) == [("row_start", ROW_START)]
    assert sites(found["regressions"]) == [("byte_count", 2**28)]
    assert compare("", head, "--accept", "row_start", "--accept", "byte_count").status == 0


def test_with_no_check_a_pass_refutes_nothing(compare):
    done = compare("", "-DNEAR_START", workload="blind.py")
    assert (done.status, sites(done.json[0]["regressions"])) == (1, [("near_start", 2_386_093)])


def test_a_side_that_cannot_be_traced_is_no_pass(compare, cli, folder, wheels):
    head = "-DROW_START -DAVX512"
    done = compare("", head)
    assert (done.status, "Valgrind lacks AVX-512" in done.stderr) == (3, True)
    assert compare("", head, "--no-trace").status == 0
    assert cli("trace", "op.py", "--with", wheels[head], cwd=folder).status == 3


def test_a_library_that_a_helper_module_imports_is_compared(compare):
    done = compare("", "-DSHARD -DROW_START", workload="indirect.py")
    assert (done.status, sites(done.json[0]["regressions"])) == (1, [("row_start", ROW_START)])


def test_work_in_a_subprocess_is_no_pass(compare):
    done = compare("", "-DSHARD -DROW_START", workload="child.py")
    assert (done.status, done.json[0]["verdict"]) == (3, "unknown")
    assert "process" in done.json[0]["unknown"][0]
    assert "--no-trace" in done.json[0]["unknown"][-1]


def test_with_no_tracer_only_a_measured_regression_is_an_answer(repo, workload, monkeypatch):
    def refuse(*_arguments):
        raise k2scale.UnavailableError("valgrind cannot be installed.")

    monkeypatch.setattr("k2scale.predict.process.tracer_command", refuse)
    sources = k2scale.Sources(repo=str(repo.path), build_command=BUILD_COMMAND)
    settings = {"largest": 8, "memory": "128MiB", "results": repo.path.parent / "results"}
    base, same = repo.commit(LIMIT=8), repo.commit()
    with pytest.raises(k2scale.UnavailableError, match="valgrind cannot"):
        k2scale.compare(base, same, [workload], sources, **settings)
    for _ in range(2):
        with pytest.raises(k2scale.UnavailableError, match="valgrind cannot"):
            k2scale.watch([workload], sources, **settings)
    repo.commit(LIMIT=4)
    assert k2scale.watch([workload], sources, **settings).verdict == "fail"


@pytest.mark.parametrize(
    ("flags", "listed"), [("-g", ["src/other.c", "src/tool.py"]), ("", ["src/tool.py"])]
)
def test_the_summary_names_the_changed_files_that_did_not_run(repo, folder, wheels, flags, listed):
    (repo.path / "src").mkdir()
    base = repo.commit()
    for name in ("gate.c", "other.c", "tool.py", "notes.txt"):
        (repo.path / "src" / name).write_text("changed")
    sources = k2scale.Sources(
        repo=str(repo.path), build_command=f"cp {wheels[flags]} {{wheel_dir}}"
    )
    summary = repo.path.parent / "summary.md"
    settings = {"largest": 2, "min_effect": 1, "memory": "128MiB", "results": folder / "results"}
    found = k2scale.compare(
        base, repo.commit(), [folder / "op.py"], sources, summary=summary, **settings
    )

    assert (found.verdict, found.unexecuted) == ("pass", listed)
    assert "| src/tool.py |" in summary.read_text()
    assert any("no line numbers" in note for note in found.notes) is (flags == "")


def test_an_executed_file_is_told_from_its_namesakes():
    repository = ["k2/csrc/fsa.cu", "k2/csrc/host/fsa.cc", "k2/csrc/fsa.h", "k2/csrc/utils.h"]
    executed = ["k2/csrc/fsa.cc", "torch/detail/utils.h"]
    assert files_behind(executed, repository) == {"k2/csrc/fsa.cu"}


def test_a_wrong_library_is_refused_before_any_verdict(compare):
    assert compare("", "-DSHARD", "--library", "nosuchpkg").status == 2


@pytest.mark.parametrize(
    ("good", "change", "step"),
    [("1.0", "regression", ("1.1", "1.2")), ("1.3", "fix", ("1.3", "1.2"))],
)
def test_an_overflow_and_the_guard_that_refuses_it_are_bisected(folder, wheels, good, change, step):
    sources = k2scale.Sources(package="rows", find_links=(str(folder / "wheels"),))
    settings = {"metric": "overflow", "memory": "128MiB", "results": folder / "results"}
    found = k2scale.bisect(folder / "op.py", good, "1.2", sources, **settings)
    assert (found.change, found.good.version, found.bad.version) == (change, *step)
    assert found.size == ROW_START


def test_watch_accepts_a_site_and_never_passes_an_untraced_build(cli, folder, wheels, tmp_path):
    def watch(flags):
        (tmp_path / wheels[flags].name).write_bytes(wheels[flags].read_bytes())
        own = "--package", "rows", "--find-links", tmp_path, "--accept", "row_start"
        more = "--memory", "128MiB", "--to", 2, "--min-effect", 1, "--json"
        return cli("watch", folder / "op.py", *own, *more)

    assert watch("").status == 0
    accepted = watch("-DSHARD -DROW_START")
    assert (accepted.status, sites(accepted.json[0]["accepted"])) == (0, [("row_start", ROW_START)])
    untraced = watch("-DROW_START -DAVX512")
    assert (untraced.status, untraced.json[0]["measured"]) == (3, [])
    assert watch("-DROW_START -DAVX512").status == 3
    assert watch("-DSHARD -O1").status == 0


def test_a_square_counts_only_below_the_overflow_that_the_base_is_traced_to_have(compare):
    assert compare("-DNEAR_START", "-DNEAR_START -DSQUARE").status == 0
    (worse,) = compare("", "-DSQUARE").json[0]["regressions"]
    assert (worse["kind"], worse["steeper"], worse["function"]) == ("memory", True, "pair_table")
