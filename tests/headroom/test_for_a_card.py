"""`headroom --device cuda`: on real k2, and on made-up laws where a case is too costly to have."""

import json
from dataclasses import replace

import pytest
from report.made_up import failed, on, passed, replayed

from k2scale.findings.card import ANY_CARD, CardConfiguration
from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.card_memory import CardModel
from k2scale.findings.configuration import Configuration
from k2scale.findings.wording import describe_card_limit
from k2scale.formulas import Term
from k2scale.records import Bound, Laws, Outcome, Verdict
from k2scale.units import GIB, MIB

CARD = on(device="cuda:0")
WINDOW = 5419  # times 387 is 2^21 + 1
WIDER_WHEN_LONG = """
import torch
def setup(size, device, width=10_000_000): return size, width
def run(axes):
    return torch.ones(axes, dtype=torch.uint8 if axes[1] < 8_000_000 else torch.int64)
"""


def law(name, factor, **fields):
    limit = BY_NAME[name]
    until = limit.windows[0][1] if len(limit.windows) > 1 else None
    known = {"card_limit": name, "failing_count": limit.first, "until": until, **fields}
    return Bound([Term(factor, ["size"])], limit.first, limit.function, Verdict.KNOWN, "", **known)


def ask(size, *card_bounds, probes=(), on_cpu=(), memory=ANY_CARD):
    laws = Laws(on(), ["size"], {"size": 1}, card_bounds=list(card_bounds))
    host = Configuration({"size": size}, ANY_CARD, laws, on_cpu)
    return CardConfiguration({"size": size}, memory, laws, probes, host=host)


def on_card(size, gib=1, reserved_gib=0):
    gpu = {"held_bytes": gib * GIB, "torch_reserved_bytes": reserved_gib * GIB}
    return passed(CARD, size, gpu=gpu)


def test_a_window_fails_only_the_sizes_that_land_in_it():
    states = law("float-logarithm", 387)
    answers = [ask(WINDOW + step, states).correctness for step in (-1, 0, 1)]
    assert answers == ["pass", "fail", "pass"]
    assert ask(WINDOW, states).verdict == "wrong"
    one_each = law("float-logarithm", 1)
    failing = [more for more in range(8) if ask(2**23 + more, one_each).broken]
    assert failing == [1, 2, 3, 4, 5]


def test_only_the_first_window_is_said_to_be_measured():
    first, second = (
        describe_card_limit(ask(size, law("float-logarithm", 1)).broken[0])
        for size in (2**21 + 1, 2**22 + 1)
    )
    assert "derived" not in first
    assert second.startswith(first)
    assert "4,194,305 too, which no card has run (derived)" in second


def test_a_loud_limit_beside_a_silent_one_is_an_overflow():
    laws = law("doubled-arcs", 2**15), law("merge-path", 2**15)
    assert [ask(size, *laws).verdict for size in (2**15, 2**15 + 1)] == ["wrong", "overflow"]


def test_a_count_that_depends_on_the_data_gets_its_windows_and_their_chance():
    states = law("float-logarithm", 387, error=0.25)
    assert ask(1000, states).chances == []
    known = ask(WINDOW, states)
    (found,) = known.chances
    assert (known.correctness, found.windows) == ("pass", [(2**21 + 1, 2**21 + 1)])
    assert found.chance == pytest.approx(1 / (2**21 * (1.25 - 0.8)), rel=0.01)
    assert "2,097,153" in found.summary
    real_batches = replace(ask(WINDOW, law("float-logarithm", 387)), has_varied_lengths=True)
    assert (real_batches.correctness, len(real_batches.chances)) == ("pass", 1)


def test_a_pass_on_the_cpu_clears_no_limit_of_the_card_but_a_failure_there_counts():
    known = ask(WINDOW, law("float-logarithm", 387), on_cpu=[passed(on(), WINDOW)])
    assert (known.verdict, known.basis) == ("wrong", "predicted")
    known = ask(100, on_cpu=[failed(on(), 100, Outcome.CRASH)])
    assert (known.verdict, known.basis) == ("crash", "predicted")


def test_a_probe_on_the_card_outranks_the_h100():
    states = law("float-logarithm", 387)
    known = ask(WINDOW, states, probes=[on_card(WINDOW)], memory=2 * GIB)
    assert (known.verdict, known.basis) == ("fits", "measured")
    wrong = [failed(CARD, WINDOW, Outcome.WRONG)]
    assert ask(WINDOW, states, probes=wrong).basis == "measured"
    assert ask(WINDOW + 1, states, probes=wrong).correctness == "pass"
    assert ask(WINDOW + 1, probes=wrong).correctness == "fail"


def test_what_torch_only_cached_is_no_measured_lack_of_memory():
    roomy = [on_card(100, gib=10, reserved_gib=4)]
    verdicts = [ask(100, probes=roomy, memory=gib * GIB).verdict for gib in (5, 8, 11)]
    assert verdicts == ["oom", "unknown", "fits"]


def card_model(bytes_each, parts=None, along=None, **reached):
    replay = replayed(on(), [Term(bytes_each, ["size"])])
    blocks = [replace(*replay.allocations, allocator="posix_memalign")]
    replay = replace(replay, allocations=blocks, along=along, reached={**replay.reached, **reached})
    return CardModel(replay, replay.aim, parts)


def ask_of_memory(model, part):
    return replace(ask(2**27, on_cpu=[part], memory=16 * GIB), memory_model=model)


def part_of(size, mib):
    return passed(on(), size, resident_bytes=GIB + mib * MIB)


@pytest.mark.parametrize(
    ("part", "wants_parts", "answer"),
    [
        (part_of(2**24, 1024), False, "pass"),
        (part_of(2**24, 900), True, "pass"),  # Pages may be untouched.
        (part_of(2**24, 1400), True, "unknown"),
        (part_of(2**24, 64), True, "unknown"),
        (failed(on(gib=3), 2**24, Outcome.OOM), True, "unknown"),
        (part_of(2**19, 512), False, "pass"),  # The replay has seen the blocks of a larger run.
    ],
)
def test_a_larger_probe_on_the_cpu_overrules_the_cards_replay(part, wants_parts, answer):
    known = ask_of_memory(card_model(64), part)
    assert (known.wants_parts, known.memory) == (wants_parts, answer)


def test_parts_take_over_only_where_they_account_for_the_probe():
    def with_parts(bytes_each, along, mib):
        parts = card_model(bytes_each, along=along, size=2**23)
        return ask_of_memory(card_model(64, parts), part_of(2**24, mib))

    doubled = with_parts(128, "size", 2048)
    assert (doubled.memory, doubled.wants_parts) == ("fail", False)
    assert "contradict" in doubled.doubts_of_shapes[0]
    assert with_parts(64, "size", 2048).memory == "unknown"
    assert with_parts(64, "width", 2048).wants_parts
    confirmed = with_parts(64, "size", 900)
    assert (confirmed.replayed.model.replay.along, confirmed.doubts_of_shapes) == (None, [])


def test_a_branch_that_small_runs_miss_is_no_pass_on_a_card(
    cli, newest_k2, tmp_path, short_replays
):
    (tmp_path / "wide.py").write_text(WIDER_WHEN_LONG)
    flags = "--size", 1000, "--device", "cuda", "--gpu-memory", "16GiB", "--k2", "1.23.4", "--json"
    done = cli("headroom", tmp_path / "wide.py", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    found = json.loads(done.stdout)
    assert (done.status, found["verdict"]) == (1, "oom")
    assert found["operation_bytes"] == pytest.approx(8 * 10**10, rel=0.01)


def test_real_k2_is_judged_for_a_card_that_is_not_here(cli, newest_k2, short_replays):
    def headroom(size, *flags):
        words = ["serialize", "--size", size, "--device", "cuda", "--k2", "1.23.4", *flags]
        done = cli("headroom", *words, "--json", env={"CUDA_VISIBLE_DEVICES": ""})
        return done.status, json.loads(done.stdout)

    status, found = headroom(268_435_550, "--gpu-memory", "80GiB")
    assert (status, found["verdict"], found["basis"]) == (1, "overflow", "predicted")
    assert "one H100" in found["reason"]
    assert found["build"]["key"] == newest_k2.info.key  # A card's build has CuPy as well.
    assert (found["axes"][0]["largest"], found["axes"][0]["function"]) == (268_435_549, "k2::Cat")
    # The H100 ran out of 6 GiB from 122,094,858 arcs on.
    assert headroom(150_000_000, "--gpu-memory", "6GiB")[1]["verdict"] == "oom"
    status, found = headroom(1000, "--gpu-memory", "6GiB")
    assert (status, found["basis"], found["gpu_memory_bytes"]) == (0, "predicted", 6 * GIB)
    status, found = headroom(1000)
    assert status == 3
    assert "--gpu-memory" in found["unknown"][0]


def test_a_workload_that_no_card_runs_is_refused(cli, newest_k2):
    done = cli("headroom", "determinize", "--size", 10, "--device", "cuda", "--k2", "1.23.4")
    assert (done.status, "does not run on a GPU" in done.stderr) == (3, True)
