import os
import resource
import subprocess
import sys

import pytest

from k2scale.errors import UnavailableError

EXEC = [sys.executable, "-m", "k2scale", "exec", "--with", "toylib==1.0", "--", "python", "-c"]


def builds_in(cache):
    return list(cache.glob("builds/*"))


@pytest.mark.parametrize("fault", [429, 503, "cut", "corrupt"])
def test_a_passing_fault_is_retried(index, select, fault):
    index.publish()
    index.faults = [fault]
    assert select("toylib").info.version == "1.0"
    assert len(index.downloads) == 2


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_index_is_asked_again(index, select, status):
    index.publish()
    index.listing_faults = [status, status]
    assert select("toylib").info.version == "1.0"


@pytest.mark.parametrize(
    ("fault", "message"),
    [(429, "429"), (503, "503"), (403, "403"), ("cut", "was cut"), ("corrupt", "sha256")],
)
def test_a_lasting_fault_is_named_and_leaves_a_usable_cache(index, select, cache, fault, message):
    index.publish()
    index.faults = [fault] * 100
    with pytest.raises(UnavailableError, match=message):
        select("toylib")
    assert builds_in(cache) == []
    index.faults = []
    assert select("toylib").info.version == "1.0"


def test_a_file_that_is_no_wheel_is_refused(index, select, cache):
    index.publish().write_text("not a zip")
    with pytest.raises(UnavailableError, match="not a valid wheel"):
        select("toylib")
    assert builds_in(cache) == []


def test_a_full_disk_is_named_and_leaves_a_usable_cache(index, select, cache):
    index.publish(source="#" * 2**20)

    def shrink_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))

    done = subprocess.run([*EXEC, ""], preexec_fn=shrink_the_disk, capture_output=True, text=True)
    assert done.returncode == 3
    assert "has no room" in done.stderr
    assert builds_in(cache) == []
    assert select("toylib").info.version == "1.0"


def test_a_killed_installation_leaves_no_half_build(index, select, evaluate, cache):
    index.publish("helper")
    index.publish(requires=["helper"])
    index.faults = [None, "stall"]
    with subprocess.Popen([*EXEC, ""]) as process:
        assert index.stalled.wait(600)
        process.kill()
    index.resume.set()
    assert builds_in(cache)
    assert evaluate(select("toylib"), "toylib, helper", "helper.__version__") == "1.0"


def test_racing_processes_install_once(index):
    index.publish()
    index.faults = ["stall"]
    script = (
        "from k2scale.builds.select import Progress, Sources, select_builds\n"
        "progress = Progress()\n"
        "progress.doing = lambda activity: print(activity, flush=True)\n"
        "next(select_builds(Sources(requirements=('toylib==1.0',)), progress))"
    )
    with subprocess.Popen([*EXEC, "import toylib"]) as first:
        assert index.stalled.wait(600)
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as second:
            activity = second.stdout.readline()
            index.resume.set()
    assert activity.startswith(b"Waiting for another process")
    assert [first.returncode, second.returncode] == [0, 0]
    assert len(index.downloads) == 1


def test_prune_spares_what_is_in_use_and_what_is_not_ours(index, cli, cache):
    index.publish("helper")
    index.publish(requires=["helper"])
    script = "print(flush=True); input(); import toylib, helper"
    with subprocess.Popen([*EXEC, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        (cache / "builds" / "thesis").mkdir()
        assert "toylib-1.0" in cli("cache", "prune", "--all").stderr
        user.communicate(b"\n")
    assert user.returncode == 0
    assert cli("cache", "prune", "--all").status == 0
    assert cli("cache", "list", "--json").json == []
    assert builds_in(cache) == [cache / "builds" / "thesis"]


def test_prune_removes_old_builds_and_keeps_what_newer_ones_share(index, cli, cache):
    index.publish("helper")
    for version in ("1.0", "2.0"):
        index.publish(version=version, requires=["helper"])
        assert cli("exec", "--with", f"toylib=={version}", "--", "true").status == 0
    for pattern in ("builds/toylib-1.0*/*.json", "packages/helper*/*.json"):
        os.utime(next(cache.glob(pattern)), (1, 1))
    planned = cli("cache", "prune", "--dry-run", "--json").json
    assert len(builds_in(cache)) == 2
    assert cli("cache", "prune", "--json").json == planned
    assert [plan["name"].rpartition("-")[0] for plan in planned] == ["toylib-1.0"]
    assert "Did you mean 'toylib-2.0'" in cli("cache", "prune", "toylib-2").stderr
    assert cli("cache", "prune", "toylib-2.0").status == 0
    assert builds_in(cache) == []
