"""A command as the workload, and rehearsals that are judged by their output."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import k2scale
from k2scale.findings.sites import limiting
from k2scale.units import MIB

OWN = ("--python", sys.executable, "--memory", "512MiB")
PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int)
parser.add_argument("--width", type=int, default=600)
flags = parser.parse_args()
"""
LIBRARY = """
#include <stdint.h>
int64_t area(int32_t rows, int32_t width) { int32_t cells = rows * width; return cells; }
int64_t hinted(int32_t rows, int32_t width) {
  volatile int32_t hint = rows * width;
  volatile int64_t buffer = hint > 0 ? hint : 16;
  return buffer ? (int64_t)rows * width : 0;
}
"""
CALLING = f"""{PARSER}
import ctypes, datetime, os, sys, time
library = ctypes.CDLL("./libarea.so")
library.area.restype = library.hinted.restype = ctypes.c_int64
began = time.time()
area = lambda: library.area(flags.rows, flags.width)
hinted = lambda: library.hinted(flags.rows, flags.width)
clock = lambda: f"{{datetime.datetime.now()}} {{os.getpid()}} took {{time.time() - began:.0f}} s"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def probe(plain_build):
    def run(source, size=1, command="python job.py --rows {size}", **options):
        Path("job.py").write_text(source)
        return k2scale.run_probe(command, size, build=plain_build, options=options, results=None)

    return run


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "results" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    "start", ["python job.py", "./job.py", "python3 -u -m job", "env python job.py"]
)
def test_a_script_gets_its_placeholders_as_they_were_written(probe, start):
    source = "import sys\nif __name__ == '__main__': print(sys.argv[1:]); sys.exit(0)"
    command = f"{start} --rows={{size}} {{width}} {{rate}} 'a {{name}}' {{code}}"
    found = probe(source, 7, command, width="2k", rate="1e-3", name="$b", code="007")
    assert (found.outcome, found.conditions.workload.unit) == ("ok", "rows")
    assert found.evidence.stdout == "['--rows=7', '2000', '1e-3', 'a $b', '007']\n"


def test_imports_are_no_part_of_the_operation(probe):
    Path("slow.py").write_text("table = b'1' * 2**25\nb'1' * (len(table) * 4)")
    source = f"{PARSER}\ndef main():\n import slow\n return b'1' * flags.rows\nmain()"
    found = probe(source, 16 * MIB)
    assert found.peak_bytes == pytest.approx(16 * MIB, abs=2 * MIB)
    assert found.resident_bytes > 160 * MIB


def test_a_module_that_reads_the_arguments_does_the_work(probe):
    Path("work.py").write_text(f"{PARSER}\nb'1' * flags.rows")
    assert probe("import work", 32 * MIB).peak_bytes > 30 * MIB


@pytest.mark.parametrize(
    "start",
    [
        "import atexit; atexit.register(work)",
        "import multiprocessing; multiprocessing.Process(target=work).start()",
        "import os; work(); os._exit(0)",
        "import io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); work()",
    ],
)
def test_a_script_ends_as_its_own_process_would(probe, start):
    found = probe(f"import sys, time\ndef work(): time.sleep(0.1); print('done')\n{start}")
    assert (found.outcome, found.evidence.stdout) == ("ok", "done\n")


def test_a_record_names_no_folder_that_the_script_prints(probe, tmp_path_factory):
    command = f"python job.py {{size}} --graph={tmp_path_factory.mktemp('lang')}/HLG.pt"
    found = probe("import os, sys; print(os.getcwd(), sys.argv[2])", command=command)
    assert found.evidence.stdout == ". --graph=HLG.pt\n"


def test_the_runs_of_another_program_are_not_reused(plain_build):
    Path("run.sh").write_text("python job.py")
    for source, outcome in (("pass", "ok"), ("1 / 0", "error")):
        Path("job.py").write_text(source)
        assert k2scale.run_probe("sh run.sh {size}", 1, build=plain_build).outcome == outcome


def test_seeds_are_fixed(probe):
    source = """
import random, numpy as np
print(random.random(), np.random.rand(), np.random.default_rng().random(), hash("k2"))
"""
    assert len({probe(source).evidence.stdout for _ in range(2)} - {""}) == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (PARSER.replace("--rows", "--lines"), "status 2: job.py: error: unrecognized arguments"),
        ("raise SystemExit('no such model')", "no such model"),
        ("{}['words']", "KeyError: 'words'"),
    ],
)
def test_a_script_fails_in_its_own_words(probe, source, words):
    found = probe(source)
    assert (found.outcome, words in found.evidence.summary) == ("error", True)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("python job.py --rows 5", "has no {size}"),
        ("python job.py --rows {size} --width {width}", "add --set width=VALUE"),
        ("python lost.py {size}", "no script at lost.py"),
        ("lost {size}", "no program lost"),
        ("python job.py --lines {size}", "unrecognized arguments: --lines"),
    ],
)
def test_a_bad_command_is_refused(cli, command, words):
    Path("job.py").write_text(PARSER)
    done = cli("headroom", "--size", 4, *OWN, "--", *command.split())
    assert (done.status, words in done.stderr, "Traceback" in done.stderr) == (2, True, False)


WRITING = """
import os, pathlib, shutil, sqlite3
assert not os.path.exists("out/new"), "an earlier run shows"
pathlib.Path("out/new").write_text("new")
print("more", file=open("out/old", "a"), flush=True)
assert open("out/old").read() == "old more\\n"
os.rename("out/old", "out/moved")
sqlite3.connect("out/scores.db").execute("create table scores (score)")
shutil.rmtree("data")
"""
WORK = """
assert flags.width <= 100 * flags.rows, "a rule of the script, and no limit"
b"1" * (flags.rows * flags.width)
"""


@pytest.fixture
def user_files(folder):
    for name in ("out", "data"):
        (folder / name).mkdir()
        (folder / name / "old").write_text("old ")
    (folder / "job.py").write_text(WRITING + PARSER + WORK)
    return files_in(folder)


def test_headroom_leaves_the_files_alone_and_says_how_often_it_runs(cli, folder, user_files):
    command = ["python", "job.py", "--rows", "{size}", "--width", "{width}"]
    done = cli("headroom", "--size", "30k", "--set", "width=1000", *OWN, "--json", "--", *command)
    (found,) = done.json
    assert (found["verdict"], found["unknown"]) == ("fits", [])
    assert [axis["name"] for axis in found["axes"]] == ["size", "width"]
    assert found["peak_formula"] == "size × width"
    assert "The command will run about" in done.stderr
    assert files_in(folder) == user_files


@pytest.mark.parametrize(
    ("wrapper", "outcome"),
    [
        (["unshare", "--map-user=1000", "--map-group=1000"], "ok"),
        (["unshare", "--user"], "error"),  # With no user, it can make no namespace.
    ],
)
def test_the_files_are_safe_without_privileges(folder, user_files, wrapper, outcome):
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("This machine has no user namespaces.")
    command = [sys.executable, "-m", "k2scale", "probe", "--size", "10", *OWN, "--json"]
    done = subprocess.check_output([*wrapper, *command, "python job.py --rows {size}"])
    found = json.loads(done)
    assert found["outcome"] == outcome
    assert ("K2SCALE_IN_PLACE=1" in found["evidence"]["summary"]) == (outcome == "error")
    assert files_in(folder) == user_files


def test_in_place_changes_the_real_files(probe, folder, user_files, monkeypatch):
    monkeypatch.setenv("K2SCALE_IN_PLACE", "1")
    assert probe(WRITING).outcome == "ok"
    assert (folder / "out" / "new").exists()


def test_a_search_begins_where_the_script_accepts_the_size(cli, folder):
    Path("job.py").write_text(
        f"{PARSER}\nassert flags.rows > 5\nif flags.rows >= 1000: raise OverflowError('too large')"
    )
    flags = ("--no-trace", "--to", "2k", "--reproducer", "again.py", "--set", "width=3", "--json")
    command = (sys.executable, "job.py", "--rows", "{size}", "--width", "{width}")
    (found,) = cli("limit", *flags, "--", *command).json
    assert [(onset["outcome"], onset["size"]) for onset in found["onsets"]] == [("overflow", 1000)]
    assert str(Path(sys.executable).parent) not in json.dumps(found)
    again = subprocess.run([sys.executable, "again.py"], capture_output=True, check=False)
    assert b"OverflowError: too large" in again.stderr


def test_compare_takes_further_placeholders(cli):
    Path("job.py").write_text(PARSER)
    flags = ("--base", sys.executable, "--head", sys.executable, "--no-trace", "--to", 4)
    command = ("python", "job.py", "--rows", "{size}", "--width", "{width}")
    assert cli("compare", *flags, "--set", "width=3", "--", *command).status == 0


@pytest.fixture
def traced(plain_build):
    compiler = ["cc", "-O1", "-shared", "-fPIC", "-o", "libarea.so", "-xc", "-"]
    subprocess.run(compiler, input=LIBRARY.encode(), check=True)

    def run(source, workload="python job.py --rows {size}"):
        Path("job.py").write_text(source)
        trace = k2scale.trace_workload(workload, build=plain_build, results=None, formula=False)
        assert trace.sites
        first = [(site.fails_from, site.verdict) for site in limiting(trace.sites)][:1]
        return trace, [site for site in first if site[0] < 2**31]  # There `rows` itself wraps.

    return run


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("print(clock(), area())", "rehearsed"),
        (
            "print(clock()); open('area', 'wb').write(area().to_bytes(8, 'big', signed=True))",
            "rehearsed",
        ),
        ("log = open(f'area-{time.time_ns()}', 'w'); log.write(str(area()))", "rehearsed"),
        (
            "print(flags.rows * 7); print(area(), '. ' * (os.getpid() % 999), file=sys.stderr)",
            "undecided",
        ),
        ("print(clock(), hinted())", None),
        ("area(); print(clock(), 'done with', flags.rows)", "undecided"),
    ],
)
def test_a_wrap_does_harm_if_it_changes_the_output(traced, body, verdict):
    trace, first = traced(CALLING + body)
    assert first == ([(-(-(2**31) // 600), verdict)] if verdict else [])
    assert trace.compared_output or verdict
    assert not Path("area").exists()


def test_a_helper_that_writes_as_it_is_imported_does_so_in_each_run(traced):
    Path("local").mkdir()
    Path("local/logs.py").write_text("import os; os.mkdir('exp')")
    body = "sys.stdout.close(); print(area(), file=open('exp/log', 'w'))"
    assert traced(f"import local.logs\n{CALLING}{body}")[1][0][1] == "rehearsed"
    assert not Path("exp").exists()


@pytest.mark.parametrize(("function", "verdicts"), [("area", ["rehearsed"]), ("hinted", [])])
def test_a_workload_with_no_check_is_judged_by_its_result(traced, function, verdicts):
    source = f"""
import array, ctypes, time
function = ctypes.CDLL("./libarea.so").{function}
function.restype = ctypes.c_int64
def setup(size, device): return size
def run(rows): return {{"cells": array.array("q", [function(rows, 600)]), "at": time.time()}}
"""
    assert [verdict for _, verdict in traced(source, "job.py")[1]] == verdicts


def test_a_profile_leaves_the_imports_out(cli):
    Path("table.py").write_text("rows = b'1' * 2**25")
    Path("job.py").write_text(f"import table\n{PARSER}\nb'1' * flags.rows")
    command = ["python", "job.py", "--rows", "{size}"]
    (found,) = cli("profile", "--size", "2^23", "--out", "out", *OWN, "--json", "--", *command).json
    assert found["heap_peak_bytes"] == pytest.approx(8 * MIB, abs=MIB)
