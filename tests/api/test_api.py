import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from toy_workloads import overflowing_at, write_workload

import k2scale

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs" / "python.md").read_text()


@pytest.mark.usefixtures("huge_pages")
def test_the_examples_of_the_manual_run_from_an_installed_wheel(tmp_path):
    uv, site = Path(sys.executable).with_name("uv"), tmp_path / "site"
    install = [uv, "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([*install, "--python", sys.executable, CHECKOUT], check=True)
    examples = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    done = subprocess.run(
        [sys.executable, "-c", "\n".join([*examples, "print(k2scale.__file__)"])],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    onsets, bytes_each, origin = done.stdout.splitlines()
    assert "'overflow': 2048" in onsets
    assert 8 < float(bytes_each.split()[0]) < 40
    assert site in Path(origin).parents


def test_every_function_is_exported_and_documented():
    from k2scale import api
    from k2scale.history import commands

    functions = {
        name
        for module in (api, commands)
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__ and name[0].islower()
    }
    assert functions - set(k2scale.__all__) == set()
    assert [name for name in k2scale.__all__ if not getattr(k2scale, name)] == []
    assert [name for name in functions if name not in PAGE] == []


def test_a_search_prints_nothing_and_can_store_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    path, build = (
        write_workload(tmp_path, overflowing_at(77)),
        k2scale.get_build(python=sys.executable),
    )
    limit = k2scale.find_limit(path, build=build, largest=100, memory="1TiB", results=None)
    assert [(onset.outcome, onset.size) for onset in limit.onsets] == [("overflow", 77)]
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.usefixtures("newest_k2")
def test_a_version_serves_as_a_build_and_none_as_a_default():
    unset = dict.fromkeys(["timeout", "progress", "device", "options", "results"])
    probe = k2scale.run_probe("index-ragged", 10, build="1.23.4", **unset)
    assert isinstance(probe, k2scale.Probe)
    assert (probe.outcome, probe.conditions.limits.timeout_seconds) == ("ok", 600)
    assert k2scale.Sources(k2="1.23.4") == k2scale.Sources(k2=["1.23.4"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: k2scale.run_probe("index-raged", 1), "'index-ragged'"),
        (lambda: k2scale.run_probe("index-fsa", 0), "not a size"),
        (lambda: k2scale.find_limit("index-fsa", memory=6), "6GiB"),
        (lambda: k2scale.find_limit("index-fsa", options={"arc": 3}), "'arcs'"),
        (lambda: k2scale.get_build("1.23.4", python=sys.executable), "one build"),
        (lambda: k2scale.write_report("out", results="/no/such/store"), "no store"),
        (lambda: k2scale.run_probe("index-fsa", 1, build=1.23), "`build`"),
        (lambda: k2scale.run_probe("index-fsa", 1, timeout="1h"), "seconds"),
        (lambda: k2scale.run_probe("index-fsa", 1, progress=print), "`Progress`"),
        (lambda: k2scale.run_probe("index-fsa", 1, options=["arcs=3"]), "dict"),
        (lambda: k2scale.list_versions("k2"), "`Sources`"),
        (lambda: k2scale.Sources(k2=1.23), "`k2`"),
        (lambda: k2scale.Effort(0.1, 60, None), "`trace`"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(call, cause):
    with pytest.raises(k2scale.BadInputError, match=cause):
        call()
