import sys

import pytest
from harness_process import refusal
from toy_workloads import write_workload

import k2scale
from k2scale.errors import BadInputError
from k2scale.units import parse_bytes, parse_size

OWN = ("--python", sys.executable)


def assert_refused(done, *words):
    assert (done.status, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    for word in words:
        assert word in done.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("probe index-raged --size 1", "'index-ragged'"),
        ("probe missing.py --size 1", "no workload file"),
        ("probe index-fsa --size 1 --set arc=3", "'arcs'"),
        ("probe index-fsa --size 1 --set arcs=many", "whole number"),
        ("probe index-fsa --size 1 --set arcs", "KEY=VALUE"),
        ("probe compose-hlg --size 1 --set topo=modifed", "'modified'"),
        ("probe index-fsa --size 9^999", "2^62"),
        ("probe index-fsa --size 1 --memory 6", "6GiB"),
        ("probe index-fsa --size 1 --timeout nan", "seconds"),
        ("probe index-fsa --size 1 --gpu-memory 1GiB", "--device cuda"),
        ("limit index-fsa --from 100 --to 10", "--from 10 --to 100"),
        ("limit index-fsa --tolerance 5", "0.02"),
    ],
)
def test_a_bad_flag_is_refused_with_advice_before_anything_is_made(
    cli, tmp_path, arguments, advice
):
    assert_refused(cli(*arguments.split(), env={"K2SCALE_CACHE": tmp_path / "cache"}), advice)
    assert not list(tmp_path.iterdir())


PARSER = "import argparse; p = argparse.ArgumentParser(); p.add_argument('words'); p.parse_args()"


def test_an_operation_that_exits_through_argparse_shows_its_message(cli, tmp_path):
    path = write_workload(tmp_path, f"def run(size): {PARSER}")
    (probe,) = cli("probe", path, "--size", "1", *OWN, "--json").json
    assert "arguments are required: words" in probe["evidence"]["summary"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def run(:", "line 1"),
        ("def setup(size): pass\ndef run(inputs): pass", "`setup` must take (size, device)"),
        ("def run(size): pass\ndef check(result): pass", "`check` must take (inputs, result)"),
        ("PRELOAD = 5\ndef run(size): pass", "PRELOAD"),
        ("CHOICES = [1]\ndef run(size): pass", "CHOICES"),
        ("x = 1", "no function `run`"),
        ("x = 1\n1 / 0\ndef run(size): pass", "line 2: ZeroDivisionError"),
        ("import os\nos._exit(3)\ndef run(size): pass", "its process ended"),
        (f"{PARSER}\ndef run(size): pass", "arguments are required: words"),
        ("raise SystemExit('no such model')\ndef run(size): pass", "no such model"),
        ("def run(size): pass\ndef counts(size): return 5", "`counts`"),
    ],
)
def test_a_broken_workload_file_is_refused(cli, tmp_path, body, cause):
    assert_refused(cli("limit", write_workload(tmp_path, body), *OWN), "toy.py", cause)


SCRIPT = """
import sys
from ctypes import c_int16
if __name__ == "__main__":
    print("ran", file=open("log", "a"))
    if c_int16(int(sys.argv[1])).value < 0:
        raise OverflowError("the index does not fit in int16")
"""


@pytest.mark.parametrize(
    "command",
    [
        *("trace", "limit", "scale", "watch", "probe --size 1", "profile --size 1 --out out"),
        *("compare --base 1.11 --head 1.22", "bisect --good 1.11 --bad 1.22"),
    ],
)
def test_a_script_is_refused_before_it_runs_or_a_build_is_made(monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("K2SCALE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "script.py").write_text(SCRIPT)
    error = refusal(*command.split(), "script.py")
    assert (error.exit_status, [path.name for path in tmp_path.iterdir()]) == (2, ["script.py"])
    assert "-- python script.py {size}" in str(error)


def test_the_command_in_the_refusal_runs_the_script(cli, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = cli("trace", "script.py").stderr.rpartition(": ")[2].split()
    flags = (*OWN, "--memory", "64MiB", "--json", "--size")
    probes = [cli("probe", *flags, size, *command).json[0] for size in (2**15 - 1, 2**15)]
    assert [probe["outcome"] for probe in probes] == ["ok", "overflow"]


@pytest.mark.parametrize(
    "source",
    [
        "from beside import run, setup",
        "from beside import *",
        "import beside\nsetup, run = beside.setup, beside.run",
        "import beside\nglobals().update(vars(beside))",
    ],
)
def test_a_file_may_import_or_compute_its_functions(plain_build, tmp_path, source):
    write_workload(tmp_path, "def run(size): pass", "beside.py")
    (tmp_path / "own.py").write_text(source)
    probe = k2scale.run_probe(tmp_path / "own.py", 1, build=plain_build, results=None)
    assert probe.outcome == "ok"


def test_a_script_that_may_compute_its_setup_is_refused_without_being_traced(cli, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os\nfrom ctypes import *\nprint(os.getenv('LD_PRELOAD'), file=open('log', 'a'))"
    )
    assert_refused(cli("trace", "script.py", *OWN), "-- python script.py {size}")
    assert "vgpreload" not in (tmp_path / "log").read_text()


def test_options_take_the_type_of_their_defaults(cli, tmp_path):
    body = """
        def setup(size, device, count=1, share=0.5, deep=False, name="a"):
            assert (count, share, deep, name) == (2**20, 2.0, True, "007 [red]")
        def run(inputs): pass
    """
    settings = ("count=2^20", "share=2", "deep=true", "name=007 [red]")
    flags = [word for setting in settings for word in ("--set", setting)]
    done = cli("probe", write_workload(tmp_path, body), *OWN, "--size", 1, *flags)
    assert "size 1: ok" in done.stdout
    assert "name=007 [red]" in done.stdout


@pytest.mark.parametrize(
    "text", ["2147483648", "2_147_483_648", "2^31", "2,147,483,648", "2^30+1073741824"]
)
def test_sizes_are_read_as_people_write_them(text):
    assert parse_size(text) == 2**31


def test_decimal_sizes_and_byte_units_are_exact():
    assert [parse_size(text) for text in ("2e9", "35M", "1.5k")] == [2 * 10**9, 35 * 10**6, 1500]
    assert [parse_bytes(text) for text in ("6GiB", "6G", "1.5 GB")] == [6 * 2**30] * 2 + [
        15 * 10**8
    ]


@pytest.mark.parametrize("text", ["", "0", "-5", "1.5", "nan", "1e999", "2^63", "9" * 5000])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(BadInputError):
        parse_size(text)


def test_defaults_that_json_lacks_keep_their_types_and_allow_reuse(cli, tmp_path):
    body = """
        from pathlib import Path
        def setup(size, device, beam=float("inf"), key=lambda: 0, shape=(1,), data=Path("a")):
            assert (beam > 1e308, key(), shape, data) == (True, 0, (3, 4), Path("b"))
        def run(inputs): pass
    """
    command = ("probe", write_workload(tmp_path, body), *OWN, "--size", 1, "--memory", "64MiB")
    flags = ("--set", "shape=3,4", "--set", "data=b", "--json")
    (first,), (second,) = cli(*command, *flags).json, cli(*command, *flags).json
    assert (first["outcome"], first["workload"]["options"]["beam"]) == ("ok", "Infinity")
    assert second["id"] == first["id"]


def test_the_help_gives_no_type_to_a_flag_that_takes_no_value(cli):
    shown = cli("limit", "--help").stdout
    assert "--no-trace" in shown
    assert "bool" not in shown


@pytest.mark.parametrize("command", ["scale", "limit"])
@pytest.mark.parametrize("terminal", [{}, {"FORCE_COLOR": 1, "TERM": "xterm", "COLUMNS": 200}])
def test_a_users_text_is_never_read_as_markup(cli, tmp_path, command, terminal):
    unit = "frames [/s] [bold] :smile:"
    body = f"""
        UNIT = {unit!r}
        def counts(size): return {{"[/count]": size}}
        def observed(size): return counts(size)
        def run(size):
            if size > 2: raise ValueError("[/cause]")
            return size
    """
    path = write_workload(tmp_path, body, "[red].py")
    done = cli(command, path, *OWN, "--memory", "256MiB", "--to", 4, env=terminal)
    assert done.status == 0
    for text in (unit, "[red].py", "[/count]" if command == "scale" else "[/cause]"):
        assert text in done.stdout
