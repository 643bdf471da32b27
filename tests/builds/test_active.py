"""Which k2 `headroom` and `check` take when no build is named."""

import os
import shlex
import venv
import zipfile

import pytest
from toy_repo import make_wheel

import k2scale
from k2scale.builds.active import python_with_k2, with_active_k2

LG = ("check", "--lg", "LG.txt", "--tokens", 500)


@pytest.fixture
def make_python(tmp_path, cache):
    (tmp_path / "LG.txt").write_text("0 1 1 1\n1 2 2 0\n2\n")

    def make(name, version=None, source=""):
        venv.create(tmp_path / name, symlinks=True)
        if version:
            with zipfile.ZipFile(make_wheel(tmp_path, "k2", version, source=source)) as wheel:
                wheel.extractall(next(tmp_path.glob(f"{name}/lib/*/site-packages")))
        return tmp_path / name / "bin" / "python"

    return make


def chosen(program=None, **flags):
    return with_active_k2(k2scale.Sources(**flags), k2scale.Progress(), program).pythons


def test_the_first_python_with_a_k2_is_taken(make_python, monkeypatch):
    assert chosen() == ()
    own, conda, virtual, shell = (make_python(name, "1.22") for name in "abcd")
    monkeypatch.setattr("sys.executable", str(own))
    assert chosen() == (str(own),)
    for variable, python in {"CONDA_PREFIX": conda, "VIRTUAL_ENV": virtual}.items():
        monkeypatch.setenv(variable, str(python.parent.parent))
        assert chosen() == (str(python),)
    monkeypatch.setenv("PATH", str(shell.parent), prepend=os.pathsep)
    assert (chosen(), chosen("python3.99")) == ((str(shell),), ())
    assert chosen(str(conda)) == (str(conda),)
    assert chosen(k2="1.19") == chosen(nightly=True) == chosen(needs="six") == ()


def test_a_folder_or_a_program_that_only_looks_like_one_is_no_k2(
    make_python, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k2.py").touch()
    (tmp_path / "checkouts" / "k2").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", "checkouts")
    monkeypatch.setenv("VIRTUAL_ENV", "deleted")
    assert chosen() == ()
    (tmp_path / "run.sh").write_text("#!/bin/sh\ntouch ran; echo True")
    (tmp_path / "run.sh").chmod(0o755)
    assert python_with_k2("./run.sh") is None
    assert not (tmp_path / "ran").exists()


def test_it_says_so_and_its_next_command_names_the_same_build(cli, make_python):
    python = make_python("env", "1.22")
    env = {"VIRTUAL_ENV": python.parent.parent}
    said = f"Using k2 1.22 of the active environment, {python}."
    assert said in cli(*LG, env=env).stdout
    done = cli(*LG, "--json", env=env)
    assert said in done.stderr
    assert done.json[0]["k2"] == "1.22"
    peak = max(stage["peak_bytes"] for stage in done.json[0]["stages"])
    (near,) = cli(*LG, "--json", "--memory", peak, env=env).json
    assert shlex.join(["--python", str(python)]) in near["next_command"]


def test_a_k2_with_no_version_is_not_taken_for_the_oldest(cli, make_python, tmp_path):
    (tmp_path / "built").mkdir()
    for module in ("k2.py", "_k2.py"):
        (tmp_path / "built" / module).touch()
    done = cli(*LG, "--json", env={"PYTHONPATH": "built"})
    assert done.json[0]["k2"].startswith("1.24")
    assert "names no version" in done.stderr


@pytest.mark.parametrize("command", [LG, ("headroom", "ctc-loss", "--size", 8)])
def test_a_broken_k2_is_an_error(cli, make_python, command):
    python = make_python("env", "1.22", "raise ImportError('undefined symbol: _ZN3c10')")
    done = cli(*command, env={"CONDA_PREFIX": python.parent.parent})
    assert (done.status, done.stdout) == (3, "")
    assert all(part in done.stderr for part in (str(python), "undefined symbol", "--k2 VERSION"))


def test_so_is_an_environment_that_lost_its_interpreter(make_python, monkeypatch):
    python = make_python("env", "1.22")
    python.unlink()
    python.symlink_to("uninstalled")
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    with pytest.raises(k2scale.UnavailableError, match="cannot be used"):
        k2scale.find_headroom("ctc-loss", 8, results=None)
