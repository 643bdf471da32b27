import sys

import pytest
from toy_workloads import write_workload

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


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def run(:", "line 1"),
        ("def setup(size): pass\ndef run(inputs): pass", "`setup` must take (size, device)"),
        ("def run(size): pass\ndef check(result): pass", "`check` must take (inputs, result)"),
        ("PRELOAD = 5", "PRELOAD"),
        ("CHOICES = [1]\ndef run(size): pass", "CHOICES"),
        ("x = 1", "no function `run`"),
        ("x = 1\n1 / 0", "line 2: ZeroDivisionError"),
        ("import os\nos._exit(3)", "its process ended"),
        ("def run(size): pass\ndef counts(size): return 5", "`counts`"),
    ],
)
def test_a_broken_workload_file_is_refused(cli, tmp_path, body, cause):
    assert_refused(cli("limit", write_workload(tmp_path, body), *OWN), "toy.py", cause)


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
