import re
from pathlib import Path

import pytest

from k2scale.profile import AllocationStack, find_sites
from k2scale.symbols import short_name

HOARDER = """
def setup(size, device, early=False):
    return size, [hoard(size)] if early else []

def hoard(size):
    return [b"x" * 2**24 for _ in range(size)]

def run(inputs):
    return hoard(inputs[0])
"""


@pytest.fixture
def hoard(cli, tmp_path):
    """Profile, in an environment that lacks memray, a workload that outgrows its budget."""
    (tmp_path / "hoarder.py").write_text(HOARDER)
    command = "profile hoarder.py --size 48 --memory 256MiB --out out --with six==1.16.0"
    return lambda *more: cli(*command.split(), *more)


@pytest.mark.usefixtures("oldest_k2", "newest_k2")
def test_compose_names_k2s_functions_and_what_changed_between_builds(cli, tmp_path):
    command = "profile compose-hlg --size 100k --memory 1GiB --out out --json"
    done = cli(*command.split(), "--k2", "0.3.3.dev20210421", "--k2", "1.23.4")
    old, new = done.json
    for profile in (old, new):
        assert profile["outcome"] == "ok"
        assert re.match("k2(host)?::", profile["sites"][0]["function"])
        page = Path(profile["flame_graph"]).read_text()
        assert "k2::Intersect" in page
        assert not re.search(r'<(script|link)[^>]+(src|href)="http', page)
    assert new["compared_with"]["version"] == "0.3.3.dev20210421"
    assert any(change["function"].startswith("k2::") for change in new["changes"])
    assert not (tmp_path / "results").exists()


def test_a_probe_killed_for_memory_still_gives_its_sites(hoard, tmp_path):
    done = hoard()
    assert done.status == 0
    assert "oom in run" in done.stdout
    assert re.search(r"\d\d\d\.\d MiB +100% .* hoarder\.py:6", done.stdout)
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".bin", ".html"}


def test_inputs_that_do_not_fit_leave_nothing_to_profile(hoard):
    done = hoard("--set", "early=true")
    assert done.status == 2
    assert "oom in setup" in done.stderr
    assert "a larger --memory" in done.stderr


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("k2::Ragged<int> k2::Index<int>(k2::Ragged<int>&, k2::Array1<int> const&)", "k2::Index"),
        ("k2::(anonymous namespace)::Sort(int) [clone .cold]", "k2::Sort"),
        ("k2::Eval(int)::{lambda(int)#1}::operator()(int) const", "k2::Eval"),
    ],
)
def test_symbols_lose_their_types(symbol, name):
    assert short_name(symbol) == name


def test_memory_is_put_down_to_the_caller_of_the_allocator():
    allocator = [
        "c10::alloc_cpu(unsigned long)",
        "k2::NewRegion(int)",
        "k2::Array1<int>::Init(int)",
    ]
    allocator = [(name, "<unknown>", 0) for name in allocator]
    python = [("zeros", "/lib/numpy/core.py", 1), ("run", "/home/mine.py", 9)]
    stacks = [
        AllocationStack(8, 1, [*allocator, ("k2::ArcSort(int)", "", 0)], python),
        AllocationStack(4, 1, allocator, python),
    ]
    sites = find_sites(stacks * 2)
    assert [(site.function, site.caller, site.bytes) for site in sites] == [
        ("k2::ArcSort", "mine.py:9 run", 16),
        ("mine.run", "mine.py:9 run", 8),
    ]


def test_the_meters_own_memory_is_no_site():
    meter = [("read_text", "/lib/pathlib.py", 1), ("measure", "/k2scale/worker/meter.py", 7)]
    frozen = [("exec_module", "<frozen importlib._bootstrap>", 9)]
    sites = find_sites([AllocationStack(8192, 1, [], meter), AllocationStack(64, 1, [], frozen)])
    assert [site.function for site in sites] == ["importlib._bootstrap.exec_module"]


def test_the_heap_peak_covers_the_block_alone(cli):
    script = """
from k2scale.worker.capture import capture, heap_peak
before = bytes(2**26)
with capture("capture.bin"):
    bytes(2**24)
print(heap_peak("capture.bin") // 2**20)
"""
    assert cli("exec", "--k2", "1.23.4", "--", "python", "-c", script).stdout == "16\n"
