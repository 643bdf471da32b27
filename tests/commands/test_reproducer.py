import subprocess
import sys

import pytest
from toy_workloads import overflowing_at, write_workload

SEARCH = ("--python", sys.executable, "--memory", "256MiB", "--to", 200)

REGISTERING = '''"""Its operation is reached only through a decorator and a metaclass."""
from __future__ import annotations
from kit.tables import STEPS, register  # a comment that stays
from k2scale.worker.meter import step

class Registered(type):
    def __init__(cls, *arguments):
        STEPS["class"] = cls

class Narrow(metaclass=Registered):
    most = 99

@register
def reproduce(n):
    if n > STEPS["class"].most:
        raise OverflowError("too many")

def setup(size, device): return size
def run(n):
    with step("all"):
        STEPS["reproduce"](n)

if __name__ == "__main__":
    raise SystemExit("this is for running by hand")
'''


def run_alone(script, *arguments):
    """With neither k2scale nor the script's folder to import from."""
    command = [sys.executable, "-I", "-S", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_users_workload_is_copied_whole_with_the_modules_that_it_imports(cli, tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit" / "state.py").write_text("STEPS = {}  # ''' \\\n")
    (tmp_path / "kit" / "tables.py").write_text(
        "from .state import STEPS\ndef register(f): STEPS[f.__name__] = f\n"
    )
    (tmp_path / "own.py").write_text(REGISTERING)
    cli("limit", "own.py", *SEARCH, "--reproducer", "out.py")
    assert "# a comment that stays" in (tmp_path / "out.py").read_text()
    assert "OverflowError: too many" in run_alone(tmp_path / "out.py").stderr
    assert run_alone(tmp_path / "out.py", "99").stdout == "passed at size 99\n"


@pytest.mark.parametrize(
    "judge",
    [
        "def check(n, result): return result == n",
        "def counts(size): return {'n': size}\ndef observed(result): return {'n': result}",
    ],
)
def test_a_wrong_result_shows_however_the_workload_finds_it(cli, tmp_path, judge):
    path = write_workload(tmp_path, f"def run(n): return min(n, 99)\n{judge}")
    cli("limit", path, *SEARCH, "--reproducer", "out.py")
    assert "AssertionError" in run_alone(tmp_path / "out.py").stderr
    assert run_alone(tmp_path / "out.py", "99").returncode == 0


def test_only_an_unedited_script_is_replaced(cli, tmp_path):
    command = ("limit", write_workload(tmp_path, overflowing_at(100)), *SEARCH, "--reproducer")
    script = tmp_path / "out.py"
    assert [cli(*command, script).status for _ in range(2)] == [0, 0]
    for text in (script.read_text().replace("passed", "fine"), "print('mine')\n"):
        script.write_text(text)
        done = cli(*command, script)
        assert (done.status, script.read_text()) == (2, text)
        assert "Give another path" in done.stderr


READING = """
from pathlib import Path
def setup(size, device, data="", home=Path("/opt/someone/corpus")):
    return size, data
def run(inputs):
    size, data = inputs
    if size >= int(open(data).read()):
        raise OverflowError(f"{data} does not fit in int32")
"""


def test_an_options_folder_reaches_the_script_but_not_the_store(cli, tmp_path_factory, tmp_path):
    path, inputs = write_workload(tmp_path, READING), tmp_path_factory.mktemp("private")
    limits = []
    for folder, threshold in (("it's", 60), ("b", 90)):
        (inputs / folder).mkdir()
        (inputs / folder / "n.txt").write_text(str(threshold))
        setting = ("--set", f"data={inputs / folder}/n.txt")
        limits += cli("limit", path, *SEARCH, *setting, "--reproducer", "out.py", "--json").json
    first, second = (limit["workload"]["options"]["data"] for limit in limits)
    assert first != second
    assert first.endswith("/n.txt")
    assert [limit["onsets"][0]["size"] for limit in limits] == [60, 90]
    store = "".join(file.read_text() for file in (tmp_path / "results").rglob("*.jsonl"))
    assert [word for word in (inputs.name, "someone") if word in store] == []
    assert "OverflowError" in run_alone(tmp_path / "out.py").stderr
