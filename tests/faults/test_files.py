import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness_process import TOY_FLAGS, Harness, onsets, stored
from toy_workloads import overflowing_at, write_workload

from k2scale.records import Limit

SEARCH = ("limit", "toy.py", "--to", "2^40", *TOY_FLAGS)
WITH_CORES = ("sh", "-c", 'ulimit -c unlimited && exec "$@"', "sh")
# The mount exists only for this command, which then saves a copy of what it wrote there.
ON_A_TINY_DISK = (
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'mount -t tmpfs -o size=8k tmpfs disk && "$@"; status=$?; cp -r disk/. results; exit $status',
    "sh",
)


def test_a_crash_leaves_no_core_file(tmp_path):
    if resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY:
        pytest.skip("core dumps are limited here")
    subprocess.run([*WITH_CORES, sys.executable, "-c", "import os; os.abort()"], cwd=tmp_path)
    cores = list(tmp_path.iterdir())
    if not cores:
        pytest.skip(f"cores go to {Path('/proc/sys/kernel/core_pattern').read_text().strip()}")
    cores[0].unlink()

    write_workload(tmp_path, "import os\ndef run(size): os.abort()")
    with Harness(tmp_path, "probe", "toy.py", "--size", 1, *TOY_FLAGS, prefix=WITH_CORES) as run:
        assert (run.wait(), run.json[0]["signal"]) == (0, "SIGABRT")
    assert {path.suffix or path.name for path in tmp_path.iterdir()} == {
        *(".py", ".out", ".err"),
        "results",
    }


def test_racing_writers_lose_nothing(tmp_path, caplog):
    write_workload(tmp_path, overflowing_at(123_456_789))
    with ExitStack() as stack:
        writers = [stack.enter_context(Harness(tmp_path, *SEARCH, "--fresh")) for _ in range(4)]
        assert [writer.wait() for writer in writers] == [0] * 4
    limits = [writer.json[0] for writer in writers]
    assert [onsets(limit) for limit in limits] == [[("overflow", 123_456_789)]] * 4
    assert len(stored(tmp_path)) == sum(limit["probes"] for limit in limits)
    assert len(stored(tmp_path, Limit)) == 4
    assert not caplog.records


def assert_refused_and_resumable(harness, cli, cause, caplog):
    assert harness.wait() == 3
    assert f"{cause}. Earlier records are intact" in harness.stderr
    assert "Traceback" not in harness.stderr
    kept = stored(harness.folder)
    assert (len(kept), caplog.records) == (harness.stderr.count(" ok ("), [])
    (resumed,) = cli(*SEARCH).json
    assert onsets(resumed) == [("overflow", 2**39)]
    assert resumed["reused"] == len(kept) > 0


def test_a_full_disk_is_a_clear_error_and_leaves_the_store_readable(cli, tmp_path, caplog):
    (tmp_path / "disk").mkdir()
    trial = [*ON_A_TINY_DISK, "true"]
    if not shutil.which("unshare") or subprocess.run(trial, cwd=tmp_path).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    write_workload(tmp_path, overflowing_at(2**39))
    with Harness(tmp_path, *SEARCH, "--results", "disk", prefix=ON_A_TINY_DISK) as harness:
        assert_refused_and_resumable(harness, cli, "No space left on device", caplog)


def test_a_limit_on_file_size_is_a_clear_error_too(cli, tmp_path, caplog):
    write_workload(tmp_path, overflowing_at(2**39))
    small_files = ("sh", "-c", 'ulimit -f 16 && exec "$@"', "sh")
    with Harness(tmp_path, *SEARCH, prefix=small_files) as harness:
        assert_refused_and_resumable(harness, cli, "File too large", caplog)
