import json
import os
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest
from toy_repo import make_wheel

import k2scale
from k2scale.builds.env.provision import with_tools
from k2scale.progress import Progress


@pytest.fixture
def python(tmp_path, cache):
    venv.create(tmp_path / "env", symlinks=True)
    return tmp_path / "env" / "bin" / "python"


@pytest.fixture
def site(python):
    return next(python.parent.parent.glob("lib/*/site-packages"))


def install(site, **contents):
    with zipfile.ZipFile(make_wheel(site.parent, **contents)) as wheel:
        wheel.extractall(site)


def test_a_virtual_environment_keeps_its_own_packages(python, site, select, evaluate):
    install(site, name="k2", version="9.1")
    build = select(pythons=(str(python),))
    assert build.python == python
    assert (build.info.label, build.info.source) == ("k2 9.1", "python")
    assert evaluate(build, "k2", "k2.__version__") == "9.1"
    assert str(python.parent.parent) not in repr(build.info)


def test_the_key_follows_what_is_installed(python, site, select, evaluate, tmp_path):
    def key():
        return select(pythons=(str(python),)).info.key

    keys = [key()]
    install(site, source="LIMIT = 1")
    keys.append(key())
    install(site, source="LIMIT = 2")
    os.utime(next(site.glob("*/RECORD")), (1, 1))
    keys.append(key())
    (tmp_path / "src").mkdir()
    (site / "editable.pth").write_text(str(tmp_path / "src"))
    for source in ("LIMIT = 3", "LIMIT = 40"):
        (tmp_path / "src" / "mine.py").write_text(source)
        keys.append(key())
    assert len(set(keys)) == len(keys)
    evaluate(select(pythons=(str(python),)), "mine, toylib", "")
    assert key() == keys[-1]


def test_an_unchanged_environment_is_not_started_again(python, select, monkeypatch):
    first = select(pythons=(str(python),))
    monkeypatch.delattr("k2scale.builds.env.own_python.describe")
    assert select(pythons=(str(python),)) == first


def test_tools_are_added_beside_an_environment(index, python, site, select, evaluate):
    index.publish("tool")
    install(site)
    build = select(pythons=(str(python),))
    before = set(site.iterdir())
    equipped = with_tools(build, ["tool"], Progress())
    assert set(site.iterdir()) == before
    assert equipped.info == build.info
    assert evaluate(equipped, "tool, toylib", "tool.__version__") == "1.0"
    assert with_tools(build, ["toylib"], Progress()) is build


def test_a_library_on_pythonpath_belongs_to_the_environment(cli, python, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "built_here.py").write_text("ANSWER = 42")
    workload = "import built_here\ndef setup(size, device): pass\ndef run(inputs): pass"
    (tmp_path / "op.py").write_text(workload)
    command = ("probe", "op.py", "--size", 1, "--python", python, "--json")
    assert cli(*command, env={"PYTHONPATH": "source"}).json[0]["outcome"] == "ok"
    assert cli(*command).json[0]["outcome"] == "unsupported"


def test_a_bare_checkout_sees_the_same_build_as_the_flag(cli, python, site, tmp_path):
    install(site, name="k2", version="9.1")
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "built_here.py").write_text("ANSWER = 42")
    workload = "import built_here\ndef setup(size, device): pass\ndef run(inputs): pass"
    (tmp_path / "op.py").write_text(workload)
    command, env = ("probe", "op.py", "--size", "1", "--json"), {"PYTHONPATH": "source"}
    script = Path(k2scale.__file__).with_name("bare.py")
    bare = json.loads(subprocess.check_output([python, script, *command], cwd=tmp_path, env=env))
    [flagged] = cli(*command, "--python", python, "--fresh", env=env).json
    assert bare["outcome"] == "ok"
    assert bare["build"] == flagged["build"]
