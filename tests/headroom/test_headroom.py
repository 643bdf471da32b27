"""`headroom` with the real tracer, on a small C library and on k2."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import k2scale
from k2scale.findings.batches import Shapes
from k2scale.formulas import Term, covers, describe

OPENING = """
import ctypes, pathlib
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libgrid.so")))
ONE = "square", "fill", "wrapping_sum", "block_of", "late_product"
for name, count in {"padded": 2, "capped": 3, **dict.fromkeys(ONE, 1)}.items():
    function = getattr(lib, name)
    function.restype, function.argtypes = ctypes.c_int64, [ctypes.c_int64] * count
"""
WORKLOADS = {
    "grid": """
def setup(size, device, columns=100): return size, columns
def run(axes): return lib.padded(*axes), lib.square(axes[1])
def check(axes, result): assert result == (4 * axes[0] * (axes[1] + 2), 4 * axes[1] ** 2)
""",
    "capped": """
AXES = ("columns", "cap")
def setup(size, device, columns=100, cap=1000, seed=3): return size, columns, cap
def run(axes): return lib.capped(*axes), lib.fill(64 * axes[0])
def check(axes, result): assert result[0] == 8 * axes[0] * min(axes[1:])
""",
    "refusing": """
def setup(size, device, columns=100): return size * columns
def run(cells): assert cells < 10**6, "Too many cells."
""",
    "cubic": """
def setup(size, device): return size
def run(n): return lib.fill(n**3)
""",
    "always_wrong": """
def setup(size, device): return size
def run(n): return lib.square(n % 100)
def check(n, result): assert result < 0
""",
    "unchecked": """
def setup(size, device, columns=100): return size, columns
def run(axes): return lib.padded(*axes)
""",
    "discarding": """
def setup(size, device, columns=100): return size, columns
def run(axes): lib.padded(*axes)
""",
    "late_square": """
def setup(size, device): return size
def run(n): return lib.fill(n + (n // 25_000) ** 2 * 16)
def check(n, result): pass
""",
    "late_cap": """
def setup(size, device): return size
def run(n): return lib.fill(min(n, 120 * 2**20))
def check(n, result): pass
""",
    "sum_of_bytes": """
def setup(size, device): return size
def run(n): return lib.wrapping_sum(n) % 2**32
def check(n, result): assert result == 20 * n % 2**32
""",
    "hidden_crash": """
import os
def setup(size, device): return size
def run(n): return os.abort() if n == 10**7 + 1 else lib.fill(n)
def check(n, result): pass
""",
    "hidden_hang": """
import time
def setup(size, device): return size
def run(n): return time.sleep(600) if n == 10**7 + 1 else lib.square(n % 100)
def check(n, result): pass
""",
    "slow_count": """
def setup(size, device): return size
def run(n): return lib.block_of(n), lib.fill(8 * n)
def check(n, result): assert result[0] == n // 4096
""",
    "late_branch": """
def setup(size, device): return size
def run(n): return lib.late_product(n), lib.fill(8 * n)
def check(n, result): assert result[0] == 7 * n
""",
    "greedy_check": """
def setup(size, device): return size
def run(n): return lib.square(n % 100)
def check(n, result):
    bytearray(n if n == 2**40 else 0)
    assert n < 2**36
""",
    "lucky_check": """
def setup(size, device): return size
def run(n): return lib.padded(n, 98)
def check(n, result): assert n == 6_000_000 or result == 400 * n
""",
    "speech": """
def setup(size, device, frames=100, symbols=10): return size, frames, symbols
def run(n): return lib.padded(n[0], 9998), lib.fill(40 * n[0] * n[1] * n[2])
def check(n, result): assert result[0] == 40_000 * n[0]
""",
    "middling": """
def setup(size, device, frames=100): return size, frames
def run(n): return lib.fill(n[0] * n[1] * (400 if 90 <= n[1] <= 260 else 4))
def check(n, result): pass
""",
    "broken": """
def setup(size, device, columns=100): return size * columns
def run(cells): raise KeyError(cells)
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    source = Path(__file__).with_name("grid.c")
    subprocess.run(
        ["cc", "-O2", "-g", "-shared", "-fPIC", source, "-o", folder / "libgrid.so"], check=True
    )
    for name, body in WORKLOADS.items():
        (folder / f"{name}.py").write_text(OPENING + body)
    return folder


@pytest.fixture(scope="module")
def ask(folder):
    build = k2scale.get_build(python=sys.executable)

    def run(name, size, memory="64GiB", timeout=None, batching=None, **options):
        settings = {"options": options, "memory": memory, "results": folder / "results"}
        return k2scale.find_headroom(
            folder / f"{name}.py", size, build=build, timeout=timeout, batching=batching, **settings
        )

    return run


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    """In a job of Slurm, this machine's own budget follows the job's memory, given in MiB."""
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")


def largest(found):
    return {axis.name: (axis.largest, axis.stopped_by) for axis in found.axes}


def test_each_axis_ends_where_probes_begin_to_fail(ask, folder):
    found = ask("grid", 50_000, columns=1000)
    assert (found.verdict, found.basis, found.peak_error) == ("fits", "measured", 0)
    assert largest(found) == {"size": (535_799, "overflow"), "columns": (10_735, "overflow")}
    assert found.axes[0].formula == "4 × size × (columns + 2) < 2^31"
    assert (found.axes[0].function, found.axes[0].failure) == (
        "in_bytes",
        "a silently wrong result",
    )
    build = k2scale.get_build(python=sys.executable)
    probes = [
        k2scale.run_probe(
            folder / "grid.py", 50_000, build=build, options={"columns": n}, results=None
        )
        for n in (10_735, 10_736)
    ]
    assert [probe.outcome for probe in probes] == ["ok", "wrong"]


def test_an_axis_and_a_verdict_name_the_users_line(ask):
    found = ask("grid", 10**6, columns=10**4)
    call = "def run(axes): return lib.padded(*axes), lib.square(axes[1])"
    line = f"grid.py:{(OPENING + WORKLOADS['grid']).splitlines().index(call) + 1}"
    assert {(own.python_line, own.python_call) for own in (found, *found.axes)} == {(line, call)}
    assert found.reason.endswith(f"{line}: {call}")


def test_a_shared_helper_has_the_law_of_each_caller(ask):
    assert largest(ask("grid", 3))["columns"] == (23_170, "overflow")


def test_no_value_of_one_axis_mends_an_overflow_of_another(ask):
    found = ask("grid", 3, columns=30_000)
    assert (found.verdict, largest(found)["size"]) == ("overflow", (0, "overflow"))


def test_a_question_that_was_settled_needs_no_run(ask, folder):
    ask("grid", 10**6, columns=10**4)
    before = sorted(folder.rglob("*.jsonl"))
    again = ask("grid", 10**6, memory="1GiB", columns=10**4)
    assert (again.verdict, again.basis) == ("overflow", "measured")
    assert sorted(folder.rglob("*.jsonl")) == before


def test_a_cap_ends_the_growth_of_a_value(ask):
    assert largest(ask("capped", 10**5, cap=1000))["columns"] == (None, None)
    assert largest(ask("capped", 10**5, cap=5000))["columns"] == (2684, "overflow")
    assert [axis.name for axis in ask("capped", 1).axes] == ["size", "columns", "cap"]


def test_memory_stops_an_axis_and_an_overflow_outranks_it(ask):
    found = ask("capped", 10**8, memory="1GiB", columns=1)
    assert (found.verdict, found.axes[0].stopped_by) == ("oom", "oom")
    assert found.peak_bytes == pytest.approx(64e8, rel=0.15)
    assert 0.7 < found.axes[0].largest * 64 / 2**30 < 1
    assert ask("capped", 10**8, memory="1GiB").verdict == "overflow"


def test_a_failure_that_no_law_explains_leaves_the_axes_unknown(ask):
    found = ask("refusing", 10**5)
    assert {axis.stopped_by for axis in found.axes} == {"unknown"}
    assert "Too many cells" in found.unknown[0]


def test_memory_may_grow_with_a_cube_or_not_at_all(ask):
    assert ask("cubic", 2000).peak_bytes == pytest.approx(8e9, rel=0.15)
    assert ask("grid", 10**15).peak_bytes < 2**27


@pytest.mark.parametrize(
    ("name", "size", "verdict"),
    [("always_wrong", 1000, "wrong"), ("broken", 5, "error"), ("hidden_crash", 10**7 + 1, "crash")],
)
def test_a_failure_that_no_law_foresees_is_measured(ask, name, size, verdict):
    found = ask(name, size)
    assert (found.verdict, found.basis, found.answer) == (verdict, "measured", "fail")
    assert (found.axes[0].largest, found.axes[0].at_most) == (None, size - 1)


def test_a_stored_failure_outranks_the_laws_at_a_size_too_large_to_probe(ask):
    ask("hidden_crash", 10**7 + 1)
    assert ask("hidden_crash", 2 * 10**7).verdict == "fits"
    # The pass lies between, so it is a window.
    assert ask("hidden_crash", 10**10).verdict == "fits"
    assert ask("always_wrong", 10**15).answer == "fail"


def test_a_hang_that_no_law_foresees_is_no_pass(ask, monkeypatch):
    monkeypatch.setattr("k2scale.predict.memory.recorder._LEAST_SECONDS", 1)
    found = ask("hidden_hang", 10**7 + 1, timeout=2)
    assert found.verdict == "unknown"
    assert found.unknown[0].startswith("It may hang")
    assert found.next_command.endswith("--timeout 20")
    assert " --results " in found.next_command


@pytest.mark.parametrize(("name", "onset"), [("slow_count", 2**28), ("late_branch", 306_783_379)])
def test_what_only_a_trace_reaches_is_no_pass(ask, name, onset):
    beyond = ask(name, 2 * onset)
    assert (beyond.answer != "pass", beyond.basis) == (True, "predicted")
    size = ask(name, 1000).axes[0]
    assert 0 < (size.largest or size.at_least) < onset


def test_where_its_check_cannot_finish_its_parts_are_checked(ask):
    found = ask("greedy_check", 2**40)
    assert (found.verdict, found.basis) == ("wrong", "predicted")


def test_a_check_that_passes_by_luck_past_a_silent_overflow_is_no_pass(ask):
    found = ask("lucky_check", 6_000_000)
    assert found.verdict == "unknown"
    assert found.axes[0].largest == 5_368_709


def test_laws_that_hold_pass_what_is_too_large_for_this_machine(ask):
    found = ask("capped", 10**8, columns=1)
    assert (found.verdict, found.basis, found.next_command) == ("fits", "predicted", None)


def test_a_peak_too_near_the_memory_is_unknown_with_the_command_that_settles_it(ask, cli, folder):
    ask("capped", 10**8, columns=1)
    done = cli(
        *("headroom", folder / "capped.py", "--size", 10**8, "--set", "columns=1", "--json"),
        *("--memory", "6GiB", "--python", sys.executable, "--results", folder / "results"),
    )
    (found,) = done.json
    assert (done.status, found["verdict"]) == (3, "unknown")
    assert found["unknown"][0].startswith("Its peak lies between")
    assert found["next_command"].startswith(f"k2scale probe {folder}/capped.py --size 100000000")


def test_a_term_that_small_probes_miss_is_no_pass(ask):
    near = ask("late_square", 90 * 10**6, memory="256MiB")
    assert (near.verdict, near.basis) == ("oom", "measured")
    assert ask("late_square", 2 * 10**9).answer != "pass"  # It takes 97 GiB.


def test_a_cap_that_the_replay_misses_raises_no_alarm(ask):
    found = ask("late_cap", 10**11, memory="8GiB")
    assert (found.verdict, found.peak_formula) == ("fits", None)


def test_a_configuration_gets_its_formula_and_its_holders(ask):
    found = ask("capped", 10**8, columns=1)
    assert (found.peak_formula, found.operation_bytes) == ("64 × size", pytest.approx(64e8, 0.01))
    assert [(holder.formula, holder.function) for holder in found.holders] == [
        ("64 × size", "fill")
    ]
    assert found.holders[0].location.startswith("grid.c:")


def test_with_no_check_only_laws_can_pass_it(ask):
    assert ask("unchecked", 1000).verdict == "fits"
    assert ask("unchecked", 10**7).verdict == "overflow"
    beyond = ask("discarding", 10**7)
    assert (beyond.verdict, beyond.answer) == ("unknown", "unknown")
    assert any("no `check`" in sentence for sentence in beyond.unknown)
    assert beyond.next_command is None


@pytest.mark.usefixtures("short_replays")
def test_a_wrap_that_probes_show_to_be_harmless_stops_nothing(ask):
    assert ask("sum_of_bytes", 220 * 10**6).verdict == "fits"
    assert largest(ask("sum_of_bytes", 1000)) == {"size": (None, None)}


def test_a_configuration_that_is_too_slow_to_trace_says_so(ask, monkeypatch):
    monkeypatch.setattr("k2scale.headroom.runs._TRACEABLE_SECONDS", 0)
    found = ask("capped", 10**8, columns=2)
    assert "no trace of its own" in found.notes[-1]
    assert "too costly to trace" in found.notes[-1]


def test_the_longest_utterances_fill_the_memory_and_the_shortest_overflow(ask):
    def batches(max_duration, memory):
        return ask("speech", None, memory, batching=k2scale.Batching(max_duration, longest=20))

    few = batches(200, "1GiB")
    assert (few.verdict, few.basis) == ("fits", "measured")
    shapes = [(batch.batch, batch.frames, batch.symbols) for batch in few.batches]
    assert (shapes[0], shapes[-1]) == ((10, 500, 100), (200, 25, 5))
    assert few.max_duration_axis.stopped_by == "oom"
    # A second of the longest utterances takes 100,000 bytes.
    assert 0.9 < (few.peak_bytes + 10**5 * (few.largest_max_duration - 200)) / 2**30 < 1
    many = batches(53_688, "1TiB")
    assert (many.verdict, many.axes[0].value) == ("overflow", 53_688)
    assert many.largest_max_duration == (2**31 - 1) // 40_000


def test_a_batch_that_is_neither_the_longest_nor_the_shortest_may_be_the_worst(ask):
    found = ask("middling", None, "200MiB", batching=k2scale.Batching(25_000, longest=20))
    assert (found.verdict, found.basis) == ("oom", "measured")
    assert [found.batches[end].verdict for end in (0, -1)] == ["fits", "fits"]
    assert (found.largest_max_duration or 0) < 20_000


@pytest.mark.parametrize(
    ("max_duration", "longest", "shortest"),
    [(100, 20, 1), (30, 20, 2), (7, 20, 1), (41.5, 3.3, 0.4)],
)
def test_each_batch_that_a_sampler_can_make_is_within_one_that_is_considered(
    max_duration, longest, shortest
):
    shapes = Shapes(k2scale.Batching(max_duration, longest, shortest), {}, "batch", "frames").asked
    for centiseconds in range(round(100 * shortest), round(100 * longest) + 1):
        batch = max(1, round(100 * max_duration) // centiseconds)
        assert any(covers(shape, {"batch": batch, "frames": centiseconds // 4}) for shape in shapes)
    assert all(shape["batch"] * shape["frames"] <= 25 * max_duration for shape in shapes[1:])


@pytest.mark.parametrize(
    ("name", "size", "terms", "options", "cause"),
    [
        ("speech", None, None, {}, "--size N, or --max-duration"),
        ("speech", 8, {}, {}, "drop --size"),
        ("speech", None, {}, {"frames": 9}, "drop --set frames"),
        ("speech", None, {"symbols_per_second": 4}, {"symbols": 9}, "not both"),
        ("speech", None, {"shortest": 30}, {}, "above --longest"),
        ("speech", None, {"shortest": 0.01}, {}, "has no frame"),
        ("speech", None, {"frame_rate": float("nan")}, {}, "--frame-rate is nan"),
        ("middling", None, {"symbols_per_second": 4}, {}, "no axis symbols"),
        ("grid", None, {}, {}, "needs the axes batch and frames"),
    ],
)
def test_terms_that_do_not_go_together_are_refused(ask, name, size, terms, options, cause):
    batching = None if terms is None else k2scale.Batching(100, 20, **terms)
    with pytest.raises(k2scale.BadInputError, match=cause):
        ask(name, size, batching=batching, **options)


def test_the_text_states_what_is_assumed(cli, folder):
    command = "headroom", folder / "speech.py", "--python", sys.executable, "--max-duration", 1010
    assert "both --max-duration and --longest" in cli(*command).stderr
    terms = "--longest", 10, "--frame-rate", 50, "--shortest", 0.5, "--set", "symbols=100"
    done = cli(*command, *terms, "--memory", "1GiB", "--results", folder / "results")
    assert "Assumed: 50 frames a second (--frame-rate), and no utterance under 0.5 s" in done.stdout
    assert re.search(r"2,020 +0.5 +25 +100 .* fits", done.stdout)
    assert re.search(r"Largest safe max-duration: about 5,[0-2]\d+ seconds", done.stdout)


@pytest.mark.parametrize("setting", ["frame=3", "frames=many", "frames=-1", "batch=7"])
@pytest.mark.usefixtures("newest_k2")
def test_a_bad_axis_is_refused_with_the_list_of_axes(cli, setting):
    done = cli("headroom", "ctc-loss", "--size", 8, "--set", setting, "--k2", "1.23.4")
    assert done.status == 2
    assert "size (which sets batch), frames, symbols, tokens" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        ({"b s f": 2, "b s": 4, "b f": 2, "b": 4, "": 1}, "2 × b × (s + 1) × (f + 2) + 1"),
        ({"b a": 1, "b s": 2, "b": 1}, "b × (a + 2 × s + 1)"),
        ({"n n": 0.5, "n": -0.5}, "n × (0.5 × n - 0.5)"),
        ({"n": 4, "": -4}, "4 × n - 4"),
        ({"n n n s": 2, "n n s": -6, "n s": 6, "s": -2}, "2 × (n - 1)^3 × s"),
        ({"n n n": 1, "n n": 3, "n": 2}, "n × (n × (n + 3) + 2)"),
    ],
)
def test_a_formula_is_written_as_a_product(terms, text):
    assert describe([Term(factor, names.split()) for names, factor in terms.items()]) == text
