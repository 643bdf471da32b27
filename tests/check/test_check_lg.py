import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest

import k2scale
from k2scale.atlas.summary import load_summary
from k2scale.check.forecast import check_lg
from k2scale.check.inputs import count_lg
from k2scale.graphs.count import GraphSize, count_hlg
from k2scale.graphs.graph import Graph
from k2scale.probe.catalog import PACKAGE_FOLDER
from k2scale.units import parse_bytes


@pytest.fixture
def dense_lg(tmp_path):
    """Ten states with an arc for each of 500 tokens. Real k2 composes it to 2,510,511 arcs."""
    lines = [f"{s} {(s + t) % 10} {t} 0\n" for s in range(10) for t in range(1, 501)]
    path = tmp_path / "LG.fst.txt"
    path.write_text("".join(lines) + "0\n")
    return path


def stage(answer, name="compose-hlg"):
    return next(stage for stage in answer["stages"] if stage["name"] == name)


def test_text_is_counted_exactly_with_no_build(cli, dense_lg, tmp_path):
    cache = tmp_path / "cache"
    done = cli("check", "--lg", dense_lg, "--tokens", 500, "--json", env={"K2SCALE_CACHE": cache})
    [answer] = done.json
    assert (done.status, answer["verdict"]) == (0, "fits")
    assert (stage(answer)["arcs"], stage(answer)["basis"]) == (2_510_511, "derived")
    batch = answer["mmi_batch"]
    assert (batch["frames"], batch["denominator"]["states"]) == (500, 1502)
    assert 0 < batch["by_overflow"] <= 2**31 // batch["denominator"]["arcs"]
    assert not cache.exists()


@pytest.mark.parametrize(
    ("onset", "memory", "verdict"),
    [
        (2_510_512, "4GiB", "fits"),
        (2_510_512, "2500MiB", "unknown"),
        (2_510_512, "2400MiB", "unknown"),
        (2_510_512, "2GiB", "oom"),
        (2_510_511, "2GiB", "overflow"),
    ],
)
def test_the_users_own_records_decide(cli, dense_lg, recorder, onset, memory, verdict):
    recorder.limit("index-ragged", onset, {"indexes": onset})
    recorder.probe("compose-hlg", 10**6, 1000)
    flags = (
        "--tokens",
        500,
        "--memory",
        memory,
        "--results",
        recorder.root,
        "--json",
        "--k2",
        "99.0",
    )
    done = cli("check", "--lg", dense_lg, *flags)
    [answer] = done.json
    assert (answer["verdict"], done.status) == (verdict, {"fits": 0, "unknown": 3}.get(verdict, 1))
    assert ("probe compose-hlg" in (answer["next_command"] or "")) == (verdict == "unknown")
    assert stage(answer)["peak_bytes"] == pytest.approx(2_510_511_000 + 100 * 2**20, rel=0.01)


@pytest.mark.parametrize(("memory", "stopped_by"), [("2GiB", "oom"), ("1TiB", "overflow")])
def test_the_headroom_is_what_still_fits_to_two_digits(dense_lg, memory, stopped_by):
    lg, summary, budget = count_lg(dense_lg, 500, "standard"), load_summary(), parse_bytes(memory)
    room = check_lg(lg, budget, summary, None).headroom
    within, beyond = (
        check_lg(lg.grown(int(room.count * factor)), budget, summary, None) for factor in (1, 2)
    )
    assert (within.verdict, beyond.verdict, room.stopped_by) == ("fits", stopped_by, stopped_by)
    assert beyond.headroom is None


def test_the_mmi_batch_is_printed_only_when_asked_for(cli, dense_lg):
    command = ("check", "--lg", dense_lg, "--tokens", 500, "--memory", "8GiB")
    plain, asked = cli(*command).stdout, cli(*command, "--mmi").stdout
    assert "more arcs of H∘LG would fit" in plain
    assert ("MMI" in plain, "Largest batch for MMI" in asked) == (False, True)
    assert "headroom mmi-loss" in asked


def test_a_large_alphabet_overflows_h_itself_and_the_answer_says_what_to_try(cli, dense_lg):
    done = cli("check", "--lg", dense_lg, "--tokens", 50_000)
    assert done.status == 1
    assert "is ctc-topo, with 2,500,150,002 arcs" in done.stdout
    assert "--topo modified" in done.stdout


PLAIN_SCRIPT = """
import sys, torch, k2
H, LG = k2.ctc_topo(500), k2.Fsa.from_dict(torch.load(sys.argv[1]))
HLG = k2.compose(H, LG, inner_labels="tokens")
HLG = k2.connect(HLG)
HLG = k2.arc_sort(HLG)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
SAVE_LG = """
import sys, torch
from k2scale.graphs.lg import make_lg
from k2scale.workloads import _adapter
torch.save(_adapter.to_fsa(make_lg(300_000, 500)).as_dict(), sys.argv[1])
"""


def test_the_peak_is_that_of_a_plain_script_through_the_last_stage(cli, newest_k2, tmp_path):
    env = {**newest_k2.env, "PYTHONPATH": str(PACKAGE_FOLDER.parent)}
    for script in (SAVE_LG, PLAIN_SCRIPT):
        command = [newest_k2.python, "-c", script, tmp_path / "LG.pt"]
        printed = subprocess.run(command, env=env, capture_output=True, check=True).stdout
    [answer] = cli("check", "--lg", "LG.pt", "--tokens", 500, "--k2", "1.23.4", "--json").json
    assert answer["stages"][-1]["name"] == "arc-sort-hlg"
    peak = max(stage["peak_bytes"] for stage in answer["stages"])
    assert peak == pytest.approx(int(printed) * 1024, rel=0.15)


@pytest.mark.parametrize(
    ("name", "text"),
    [("tokens.txt", "<blk> 0\na 1\nb 2\n#0 3\n#1 4\n"), ("lexicon.txt", "ab a b\n")],
)
def test_a_lang_folder_gives_the_tokens(dense_lg, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    [answer] = k2scale.check_graph(tmp_path, lg=dense_lg, results=tmp_path / "none")
    assert answer.tokens == 2


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_verdict(dense_lg, tmp_path, flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        sys.executable,
        "-m",
        "k2scale",
        "check",
        "--lg",
        dense_lg,
        "--tokens",
        "500",
        *flags,
    ]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_pickle_is_opened_in_a_child_and_cannot_run_code(cli, tmp_path):
    (tmp_path / "LG.pt").write_bytes(pickle.dumps(time.sleep, protocol=2))
    done = cli("check", "--lg", "LG.pt", "--tokens", 5)
    assert done.status == 2
    assert "it would call 'time.sleep'" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lg", "LG.txt"], "Give either"),
        (["--lg", "LG.txt", "--tokens", "0"], "not a number of tokens"),
        (["--lg", "LG.txt", "--tokens", "5"], "does not exist"),
        (["--lg", "LG.txt", "--tokens", "5", "--topo", "modifed"], "Did you mean 'modified'"),
        ([".", "--lm", "lm.arpa"], "has no lexicon.txt"),
    ],
)
def test_bad_arguments_get_a_message_and_status_2(cli, arguments, message):
    done = cli("check", *arguments)
    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_count_beyond_32_bits_is_exact():
    tokens = 70_000
    arcs = np.zeros((tokens + 1, 4), np.int32)
    arcs[:, 2] = np.arange(1, tokens + 2)
    arcs[-1, 1:3] = 1, -1
    # A loop for each token composes to H itself.
    assert count_hlg(Graph(arcs), tokens) == GraphSize(tokens + 2, (tokens + 1) * (tokens + 2))


def test_a_long_chain_numbered_backwards_is_followed_to_its_end():
    length = 50_000
    arcs = np.zeros((length, 4), np.int32)
    arcs[:, 0] = np.arange(length)
    arcs[:, 1] = (arcs[:, 0] - 1) % length
    arcs[:, 2] = 1
    arcs[1, 1:3] = length, -1
    assert count_hlg(Graph(arcs), 1).states == 2 * length
