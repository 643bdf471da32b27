"""After any change to what a probe read, the limit is found again; otherwise it is reused."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from toy_workloads import experiment, write_workload

from k2scale.builds.env.runtimes import find_interpreter
from k2scale.probe.catalog import describe_workload, find_workload
from k2scale.probe.connection import with_huge_pages
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Outcome, Probe
from k2scale.records.store import Store
from k2scale.search.find import Effort, find_limit

FAILS_FROM = """
import glob, os, subprocess, tempfile
VERSION = 1
def optional():
    try:
        return __import__("extra").LIMIT
    except ImportError:
        return 1000
def setup(size, device, data=""):
    return size, data
def run(inputs):
    size, data = inputs
    if size >= int({}):
        raise OverflowError("int32")
"""
# libc reads the variable, so no record can show that it changed.
UNSEEN = "ctypes.string_at(GETENV(b'LIMIT'))"
GETENV = "import ctypes\nGETENV = ctypes.CDLL(None).getenv\nGETENV.restype = ctypes.c_void_p\n"


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for name in ("HOME", "K2SCALE_CACHE"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("LIMIT", "1000")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def k2s_python():
    return find_interpreter("3.8", Progress(), complete=True).path


def plan_for(limit, folder=None, **fields):
    path = write_workload(folder or Path.cwd(), FAILS_FROM.format(limit) + GETENV)
    return experiment(path, store=Store("results"), **fields)


def at_700(build, plan):
    with Prober(build, plan) as prober:
        return prober.probe(700).outcome, prober.probes_run


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def assert_follows(build, plan, change):
    assert [at_700(build, plan) for _ in range(2)] == [("ok", 1), ("ok", 0)]
    change()
    assert at_700(build, plan) == ("overflow", 1)


@pytest.mark.parametrize(
    ("limit", "file", "before", "after"),
    [
        ("__import__('beside').LIMIT", "beside.py", "LIMIT = 900", "LIMIT = 500"),
        ("optional()", "extra.py", None, "LIMIT = 500"),
        ("open('in/n').read()", "in/n", "900", "500"),
        ("500 if os.path.exists('in/n') else 1000", "in/n", None, ""),
        ("500 if glob.glob('HOME/*.txt') else 1000", "HOME/n.txt", None, ""),
        ("subprocess.check_output(['cat', 'in/n'])", "in/n", "900", "500"),
        ("os.popen('cat ' + data).read()", "HOME/LG.txt", "900", "500"),
    ],
)
def test_a_changed_or_new_file_is_followed(plain_build, limit, file, before, after):
    if before:
        write(file, before)
    plan = plan_for(limit, options={"data": "~/LG.txt"})
    assert_follows(plain_build, plan, lambda: write(file, after))


def test_a_file_that_an_old_pathlib_looked_for_is_followed(plain_build, k2s_python):
    plan = plan_for("500 if __import__('pathlib').Path('in/n').exists() else 1000")
    assert_follows(replace(plain_build, python=k2s_python), plan, lambda: write("in/n", ""))


@pytest.mark.parametrize("limit", ["os.getenv('LIMIT')", "dict(os.environ)['LIMIT']"])
def test_a_changed_variable_is_followed(plain_build, monkeypatch, limit):
    assert_follows(plain_build, plan_for(limit), lambda: monkeypatch.setenv("LIMIT", "500"))


def test_a_patched_library_is_followed(plain_build, tmp_path):
    write("site-packages/library/__init__.py", "from library.core import LIMIT")
    write("site-packages/library/core.py", "LIMIT = 900")
    build = replace(plain_build, env={"PYTHONPATH": str(tmp_path / "site-packages")})
    path = write_workload(tmp_path, "import library\n" + FAILS_FROM.format("library.LIMIT"))
    plan = experiment(path, store=Store("results"))
    assert_follows(build, plan, lambda: write("site-packages/library/core.py", "LIMIT = 500"))


def test_a_version_vouches_neither_for_an_edit_nor_for_another_folder(plain_build, tmp_path):
    assert_follows(plain_build, plan_for(1000), lambda: plan_for(500))
    for folder, limit, outcome in (("a", 1000, "ok"), ("b", 500, "overflow")):
        write(f"{folder}/beside.py", f"LIMIT = {limit}")
        plan = plan_for("__import__('beside').LIMIT", tmp_path / folder)
        assert at_700(plain_build, plan) == (outcome, 1)


def test_outputs_scratch_files_and_unread_variables_do_not_matter(
    plain_build, monkeypatch, tmp_path
):
    notes = []
    progress = Progress()
    progress.note = notes.append
    limit = (
        "[print(1, file=open(data, 'a')), tempfile.TemporaryDirectory().cleanup(),"
        " tempfile.TemporaryFile(), open('n').read()][-1]"
    )
    write("n", "1000")
    plan = plan_for(limit, options={"data": "log"}, progress=progress)
    assert (at_700(plain_build, plan), notes) == (("ok", 1), [])
    monkeypatch.setenv("LIMIT", "500")
    os.utime("n", (0, 0))
    assert [at_700(plain_build, replace(plan)) for _ in range(2)] == [("ok", 0)] * 2
    assert ["--fresh" in note for note in notes] == [True]
    assert all(str(tmp_path) not in file.read_text() for file in Path("results").rglob("*.*"))


def test_an_error_in_setup_is_not_replayed(plain_build, tmp_path):
    body = "import os\ndef setup(size, device): assert not os.system('test -e n')\ndef run(_): pass"
    plan = experiment(write_workload(tmp_path, body), store=Store("results"))
    assert at_700(plain_build, plan) == ("error", 1)
    write("n", "")
    assert at_700(plain_build, plan) == ("ok", 1)


def test_a_fresh_search_replaces_the_older_one(plain_build, monkeypatch):
    plan = plan_for(UNSEEN)
    search = partial(find_limit, plain_build, largest=2000, effort=Effort(trace=False))
    search(plan)
    monkeypatch.setenv("LIMIT", "500")
    search(replace(plan, fresh=True))
    again = search(plan)
    assert ([onset.size for onset in again.onsets], again.flaky, again.probes) == ([500], [], 0)
    with Prober(plain_build, plan) as prober:
        assert prober.probe(999).outcome is Outcome.OVERFLOW


def test_a_pass_of_the_first_release_is_not_reused(plain_build):
    plan = plan_for(1000)
    with Prober(plain_build, replace(plan, store=None)) as prober:
        plan.store.append(Probe(prober.conditions, 700, Outcome.OK, checked=True))
    assert at_700(plain_build, plan) == ("ok", 1)


def test_huge_pages_are_asked_for_recorded_and_never_mixed(plain_build):
    plan = plan_for("500 if os.getenv('GLIBC_TUNABLES') else 1000")
    assert at_700(plain_build, plan) == ("ok", 1)
    assert at_700(with_huge_pages(plain_build), plan) == ("overflow", 1)
    assert [probe.conditions.huge_pages for probe in plan.store.read(Probe)] == [False, True]


@pytest.mark.parametrize(("lg", "files"), [("~/LG.txt", ["lg"]), ("dense", [])])
def test_a_choice_is_no_file_and_a_tilde_is_the_home_folder(lg, files):
    for name in ("openfst/README", "dense/README", "HOME/LG.txt"):
        write(name, "")
    info = describe_workload(find_workload("compose-hlg"), {"engine": "openfst", "lg": lg})
    assert list(info.files) == files


def test_two_graphs_of_one_name_differ_in_records_that_name_neither_folder(tmp_path):
    workload = find_workload("compose-hlg")
    first, second = (describe_workload(workload, {"lg": f"{tmp_path}/{n}/LG.pt"}) for n in "ab")
    assert first.key != second.key
    assert re.fullmatch(r"compose-hlg lg=FOLDER-\w{8}/LG.pt", first.label)
