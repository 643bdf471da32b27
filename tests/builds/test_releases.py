import base64
import sys

import pytest
from toy_repo import make_wheel

from k2scale.builds.index.settings import read_settings
from k2scale.builds.select import open_history, select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.progress import Progress


def history(**flags):
    return open_history(Sources(**flags), Progress())


def versions(candidates):
    return [candidate.revision.version for candidate in candidates]


def test_a_build_has_its_dependencies_and_needs_and_shares_them(index, select, evaluate):
    index.publish("helper", "2.0")
    index.publish("needed", "3.0", requires=["toylib"])
    requires = ["helper>=2", "absent; python_version < '3'", "absent; extra == 'docs'"]
    for version in ("1.0", "1.1"):
        index.publish(version=version, requires=requires)
    old, new = (select(f"toylib=={v}", needs=("needed",)) for v in ("1.0", "1.1"))
    assert evaluate(old, "toylib, needed", "toylib.__version__, needed.__version__") == "1.0 3.0"
    assert evaluate(old, "helper", "helper.__file__") == evaluate(new, "helper", "helper.__file__")
    assert old.info.key != new.info.key


def test_a_dependencys_wheel_is_preferred_to_its_newer_source(index, select, evaluate, tmp_path):
    make_wheel(tmp_path / "wheels", "helper", "1.0")
    (tmp_path / "wheels" / "helper-2.0.tar.gz").write_text("does not compile")
    index.publish(requires=["helper"])
    build = select("toylib", find_links=(str(tmp_path / "wheels"),))
    assert evaluate(build, "helper", "helper.__version__") == "1.0"


def test_extras_bring_their_dependencies(index, select, evaluate):
    index.publish("helper")
    index.publish(requires=["helper; extra == 'fast'"])
    assert evaluate(select("ToyLib[fast]"), "helper", "helper.__version__") == "1.0"


def test_a_range_takes_the_newest_final_release_that_installs(index, select):
    for version in ("1.9", "1.10", "2.0rc1", "3.0"):
        index.publish(version=version)
    index.publish(version="1.11", tag="cp311-cp311-win_amd64")
    assert select("toylib<3").info.version == "1.10"


def test_a_cached_build_is_selected_without_the_network(index, select):
    index.publish()
    first = select("toylib==1.0")
    index.requests.clear()
    assert select("toylib==1.0") == first
    assert index.requests == []


def test_a_record_has_flags_only_for_a_build_that_needs_no_path(index, select, tmp_path):
    index.publish("helper")
    index.publish()
    flags = select("toylib[fast]", needs=("helper",)).info.flags
    assert (flags[:2], flags[-2:]) == (["--with", "toylib[fast]==1.0"], ["--needs", "helper"])
    wheel = str(make_wheel(tmp_path / "wheels", "helper", "2.0"))
    assert select(wheel).info.flags == select("toylib", needs=(wheel,)).info.flags == []


def test_find_links_serves_a_build_while_the_index_is_down(index, select, evaluate, tmp_path):
    make_wheel(tmp_path / "my wheels", "helper")
    make_wheel(tmp_path / "my wheels", requires=["helper"])
    index.listing_faults = [503] * 100
    build = select("toylib", find_links=(str(tmp_path / "my wheels"),))
    assert evaluate(build, "toylib, helper", "helper.__version__") == "1.0"


def test_find_links_may_be_a_page(index, select, monkeypatch):
    index.publish()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert select("toylib", find_links=(f"{index.url}/page/toylib",)).info.wheel_sha256


def test_a_wheel_that_changed_on_disk_is_a_new_build(index, select, evaluate, tmp_path):
    first = select(str(make_wheel(tmp_path, source="LIMIT = 1")))
    second = select(str(make_wheel(tmp_path, source="LIMIT = 2")))
    assert [evaluate(build, "toylib", "toylib.LIMIT") for build in (first, second)] == ["1", "2"]
    assert first.info.key != second.info.key
    assert str(tmp_path) not in repr(second.info)


@pytest.mark.parametrize(
    ("login", "sent"), [("me:hunter2", b"me:hunter2"), ("hunter2", b"hunter2:")]
)
def test_an_index_login_is_used_and_never_stored(index, select, monkeypatch, cache, login, sent):
    index.publish("helper")
    index.publish(requires=["helper"])
    index.authorization = f"Basic {base64.b64encode(sent).decode()}"
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", f"//{login}@") + "/simple")
    assert select("toylib").info.version == "1.0"
    kept = [*cache.glob("notes/*"), *cache.glob("logs/*"), *cache.glob("*/*/*.json")]
    assert kept
    assert not any("hunter2" in path.read_text() for path in kept)


def test_pip_and_uv_files_name_the_indexes(index, monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_INDEX_URL")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {index.url}/a\nextra_index_url =\n {index.url}/b\n"
        f"find-links = {tmp_path}/gone\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    settings = read_settings()
    assert settings.indexes[-2:] == (f"{index.url}/b", f"{index.url}/a")
    assert settings.find_links == ()
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.url}/c"\ndefault = true\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    assert read_settings().indexes[-1] == f"{index.url}/c"


@pytest.mark.parametrize(
    ("given", "nearest"),
    [("1.25", "1.23.4"), ("1.23.5", "1.23.4"), ("1.3", "1.2"), ("x", "1.23.4")],
)
def test_an_unknown_version_suggests_the_nearest(index, select, given, nearest):
    for version in ("1.2", "1.5", "1.23.1", "1.23.4"):
        index.publish("k2", version)
    with pytest.raises(BadInputError, match=f"Did you mean '{nearest}'"):
        select(k2=(given,))


def test_a_release_for_another_platform_exits_with_3_and_points_to_python(index, cli):
    index.publish("k2", "1.20", tag="cp38-cp38-win_amd64")
    done = cli("exec", "--k2", "1.20", "--", "python")
    assert done.status == 3
    assert "win_amd64" in done.stderr
    assert "--python" in done.stderr


def test_a_python_without_a_wheel_names_one_that_has(index, select):
    index.publish(tag="py310-none-any")
    with pytest.raises(UnavailableError, match=r"--python-version 3\.1"):
        select("toylib", python_version="3.9")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"requirements": ("toylib=1",)}, "not a requirement"),
        ({"requirements": ("gone-1.0-py3-none-any.whl",)}, "no such file"),
        ({"requirements": ("absent",)}, "package named 'absent'"),
        ({"needs": ("--pre",)}, "not a requirement"),
        ({"python_version": "3.7"}, "3.8 or newer"),
        ({"package": "../x"}, "not a package's name"),
        ({"find_links": ("gone",)}, "does not exist"),
        ({"paths": ("src",)}, "needs --repo"),
        ({"nightly": True, "requirements": ("scipy",)}, "--nightly adds"),
        ({"commits": ("HEAD",)}, "needs --repo"),
        ({"repo": "gone", "build_command": "true"}, "does not exist"),
        ({"pythons": ("gone",)}, "was not found"),
        ({"pythons": (__file__,)}, "does not run as Python"),
        ({"pythons": (sys.executable,), "needs": ("six",)}, "leaves your environment"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(index, flags, message):
    with pytest.raises(BadInputError, match=message):
        select_candidates(Sources(**flags), Progress())


def test_k2_nightlies_follow_the_release_whose_number_they_keep(index):
    days = {"1.0.dev20210619": "06-19", "1.0": "06-17", "1.1": "07-06", "0.3.5": "06-08"}
    for version, day in days.items():
        index.publish("k2", version, f"2021-{day}T00:00:00.000Z")
    releases = history()
    assert versions(releases.candidates) == ["0.3.5", "1.0", "1.0.dev20210619", "1.1"]
    assert versions(releases.between("1.1", "1.0")) == ["1.0", "1.0.dev20210619", "1.1"]


def test_versions_works_offline_from_the_cache(index, cli):
    index.publish(uploaded="2024-05-06T07:08:09Z")
    index.publish(version="2.0", tag="cp311-cp311-win_amd64")
    online = cli("versions", "--package", "toylib", "--json").json
    assert [(v["version"], v["date"], v["commit"], v["installable"]) for v in online] == [
        ("1.0", "2024-05-06", None, True),
        ("2.0", None, None, False),
    ]
    assert "win_amd64" in online[1]["reason"]
    index.shutdown()
    index.server_close()
    offline = cli("versions", "--package", "toylib", "--json")
    assert offline.json == online
    assert "cache" in offline.stderr


def test_exec_passes_stdio_and_status_and_shows_only_k2scale(index, cli, tmp_path):
    index.publish()
    (tmp_path / "host").mkdir()
    (tmp_path / "host" / "leak.py").touch()
    script = (
        "import sys, toylib, k2scale.units; from importlib.util import find_spec\n"
        "print(input(), sys.argv[1], find_spec('leak'), find_spec('typer')); sys.exit(7)"
    )
    command = ("exec", "--with", "toylib", "--", "python", "-c", script, "--help")
    done = cli(*command, stdin="hello\n", env={"PYTHONPATH": tmp_path / "host"})
    assert (done.status, done.stdout) == (7, "hello --help None None\n")
    assert cli("exec", "--with", "toylib", "--", "no-such-program").status == 2
