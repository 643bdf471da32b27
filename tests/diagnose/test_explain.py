import gzip
import io
import re
from pathlib import Path

import pytest
from diagnose import crash_logs as logs
from diagnose.crash_logs import FAILURES, k2_failure, traceback
from recorder import Recorder

from k2scale.atlas.known import Summary
from k2scale.atlas.summary import load_summary, summarise
from k2scale.explain import explain_log
from k2scale.probe.diagnose import rules

INDEX_TOO_MANY_COPIES = """
import k2, torch
arcs = torch.tensor([[0, 1, -1, 0]], dtype=torch.int32).repeat(2**20, 1)
graphs = k2.create_fsa_vec([k2.Fsa(arcs)])
k2.index_fsa(graphs, torch.zeros(3000, dtype=torch.int32))
"""


MERGE_MAP = FAILURES["merge map"][0]


@pytest.fixture
def recorder(tmp_path):
    return Recorder(tmp_path / "records")


def advice(log, recorder=None):
    summary = summarise(recorder.store) if recorder else Summary()
    (explanation,) = explain_log(io.BytesIO(log.encode()), summary)
    return "\n".join(explanation.advice)


def test_advice_says_how_far_to_prune():
    text = advice(k2_failure(logs.BYTE_OFFSET, "compose"))
    assert "Prune G: the count that overflowed must fall by at least 11%" in text


def test_a_rehearsed_failure_gives_its_formula_and_the_axes_to_shrink():
    log = k2_failure(logs.NEGATIVE_SIZE, "index_fsa")
    (explanation,) = explain_log(io.BytesIO(log.encode()))
    (sentence,) = (sentence for sentence in explanation.advice if "rehearsal" in sentence)
    assert "k2::RaggedShapeFromTotSizes, which needs batch × (" in sentence
    assert all(f"`{axis}`" in sentence for axis in ("batch", "arcs", "states"))


def test_a_full_card_is_told_from_one_that_others_hold():
    full = advice(traceback(logs.cuda_oom("2.50 GiB"), "intersect_dense"))
    shared = advice(traceback(logs.cuda_oom("2.00 GiB", held="1.00 GiB"), "intersect_dense"))
    assert "longest utterance" in full
    assert "%" not in full
    assert "nvidia-smi" in shared
    assert "utterance" not in shared


@pytest.mark.parametrize(
    ("request_", "processes", "allocated", "unused", "expected"),
    [
        (3, "Process 7 has 39.00 GiB memory in use.", 12, 26, "fragmented"),
        (
            3,
            "Including non-PyTorch memory, this process has 39.00 GiB in use.",
            12,
            26,
            "fragmented",
        ),
        (30, "Process 7 has 39.00 GiB memory in use.", 12, 26, "utterance"),
        (2, "Process 7 has 39.00 GiB memory in use.", 36, 2, "utterance"),
        (3, "Process 7 has 39.00 GiB memory in use.", 5, 0, "utterance"),
        (3, "Process 7 has 33.00 GiB memory in use. Process 8 has 6.00 GiB.", 5, 0, "nvidia-smi"),
    ],
)
def test_what_holds_the_card_is_named(request_, processes, allocated, unused, expected):
    text = advice(traceback(logs.new_cuda_oom(request_, processes, allocated, unused)))
    assert [word for word in ("fragmented", "utterance", "nvidia-smi") if word in text] == [
        expected
    ]


@pytest.mark.parametrize("rest", ["9.00 GiB reserved in total by PyTorch", "7.00 GiB cached"])
def test_an_old_torch_shows_fragments_too(rest):
    numbers = f"11.00 GiB total capacity; 2.00 GiB already allocated; 1.00 GiB free; {rest}"
    assert "fragmented" in advice(f"CUDA out of memory. Tried to allocate 3.00 GiB ({numbers})")


@pytest.mark.parametrize("function", ["as_dict", "from_dict"])
def test_a_crash_while_saving_a_graph_names_the_limits_of_serialize(function):
    log = (
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x7f (most recent call first):\n"
        f'  File "/env/k2/fsa.py", line 900 in {function}\n  File "save.py", line 3 in <module>\n'
    )
    (explanation,) = explain_log(io.BytesIO(log.encode()))
    text = "\n".join(explanation.advice)
    assert "serialize has a limit of 536,870,911 arcs" in text
    assert "`serialize` fails from 134,217,728 arcs" in text


@pytest.mark.parametrize(
    ("module", "function", "operation", "limit"),
    [
        ("fsa_algo", "compose", "compose", "index-ragged fails at 536,870,911 indexes"),
        ("fsa_algo", "arc_sort", "arc_sort", "index-ragged fails at 536,870,911 indexes"),
        ("fsa_algo", "ctc_graph", "ctc_loss", "32,767 symbols"),
        ("ctc_loss", "forward", "ctc_loss", "32,767 symbols"),
        ("rnnt_decode", "advance", "rnnt_decode", "46,340 tokens"),
        ("nbest", "top_k", "nbest", "2,143,198 paths"),
        ("mutual_information", "backward", "rnnt_loss", None),
        ("nbest", "whole_lattice_rescoring", None, None),
        ("rnnt_decode", "<module>", None, None),
    ],
)
def test_a_crash_in_a_measured_call_names_its_limits(module, function, operation, limit):
    frame = f'  File "/env/k2/{module}.py", line 90 in {function}\n'
    log = f"Fatal Python error: Segmentation fault\n\n{frame}"
    (explanation,) = explain_log(io.BytesIO(log.encode()))
    text = "\n".join(explanation.advice)
    assert explanation.operation == operation
    assert limit in text if limit else "limit" not in text


def test_a_request_that_would_have_fitted_is_remarked():
    assert "was not full" in advice(traceback(logs.cuda_oom("1.00 GiB", "6.00 GiB", "4.50 GiB")))
    assert "was not full" not in advice(traceback(logs.cuda_oom("2.00 GiB")))


def test_a_determinize_that_never_ended_is_explained():
    assert "disambiguation symbols" in advice("10:00:01 INFO [run.py:9] Determinizing LG\n")


def test_an_unrelated_error_gets_no_advice_on_size():
    assert advice(FAILURES["small tensor"][0]) == ""


@pytest.mark.parametrize("source", ["import k2", "from asr.model import Decoder"])
@pytest.mark.parametrize("error", ["RuntimeError: std::bad_alloc", "RuntimeError: no registry"])
def test_a_failure_while_importing_is_not_blamed_on_the_input(source, error):
    (sentence,) = advice(traceback(error, source=source)).splitlines()
    assert "while importing" in sentence


def test_an_operation_that_runs_during_an_import_is_still_blamed():
    assert "Prune G" in advice(traceback("MemoryError", "determinize", source="import build"))


@pytest.mark.parametrize(
    ("log", "names_checked_limits"),
    [
        (k2_failure("(1 + product) == n (2160000001 vs. -2134967295)", "ctc_loss"), False),
        (
            "Fatal Python error: Segmentation fault\n\nThread 0x7f (most recent call first):"
            '\n  File "/env/k2/ctc_loss.py", line 90 in forward'
            '\n  File "/env/k2/ctc_loss.py", line 180 in ctc_loss\nSegmentation fault\n',
            True,
        ),
        ("Computing the CTC loss\nframes: 70000\nSegmentation fault (core dumped)\n", True),
    ],
    ids=["overflow", "faulthandler", "announced"],
)
def test_the_limits_that_a_log_cannot_rule_out_are_named(log, names_checked_limits):
    (explanation,) = explain_log(io.BytesIO(log.encode()), load_summary())
    text = "\n".join(explanation.advice)
    assert re.search("ctc_loss has a limit of 65,535 frames: .* wrong results", text)
    assert ("has a limit of 32,767 symbols" in text) == names_checked_limits


def test_advice_names_the_versions_with_a_limit_and_the_one_that_moved_it(recorder):
    for version in ("1.1", "1.2", "1.3", "2.0"):
        recorder.trace("long", [1000], "k2::Merge", version=version, unit="frames")
    recorder.onset("long", 1000, MERGE_MAP, version="1.2", unit="frames")
    recorder.onset("long", 2000, MERGE_MAP, version="2.0", unit="frames")
    text = advice(MERGE_MAP, recorder)
    assert "in k2::Merge: `long` fails from 1,000 frames" in text
    assert "k2 1.1 to 2.0 (builds: measured on 2, predicted on 2)" in text
    assert "Move to k2 2.0 or later, which passes at that size, and fails from 2,000" in text


def test_of_two_limits_that_match_the_one_of_most_builds_is_named(recorder):
    for version, size in (("1.1", 500), ("1.2", 2000), ("1.3", 2000)):
        recorder.onset("long", size, MERGE_MAP, version=version)
    assert "`long` fails from 2,000" in advice(MERGE_MAP, recorder)


def test_a_silent_limit_is_named_although_a_loud_one_comes_sooner():
    log = k2_failure("size >= 0 (-2147483648 vs. 0)", "intersect_dense")
    (explanation,) = explain_log(io.BytesIO(log.encode()), load_summary())
    assert re.search("limit of 65,537 utterances: .* wrong results", "\n".join(explanation.advice))


def test_the_operation_decides_between_limits_and_traces_show_older_builds(recorder):
    recorder.onset("other", 500, k2_failure("t == oarc_idx1 (1 vs. 0)", "connect"), version="2.0")
    recorder.onset("long", 2000, MERGE_MAP, version="2.0")
    recorder.trace("long", [1000], version="1.5")
    assert re.search("k2 1.5 fails sooner, from 1,000 .* to k2 2.0", advice(MERGE_MAP, recorder))


@pytest.mark.parametrize(
    ("version", "passed", "expected"),
    [
        ("3.0", 5000, "Move to k2 3.0"),
        ("1.0", 5000, "The last without it is k2 1.0"),
        ("3.0", 500, "No recorded build is known to pass"),
    ],
)
def test_advice_names_only_a_build_that_was_seen_to_pass(recorder, version, passed, expected):
    recorder.onset("long", 1000, MERGE_MAP, version="2.0")
    recorder.ending("long", passed, version=version)
    assert expected in advice(MERGE_MAP, recorder)


def test_a_common_check_matches_only_in_the_same_function_or_operation(recorder):
    def failure(operation, function):
        return k2_failure(logs.NEGATIVE_SIZE, operation, function).replace("Step", "Init")

    recorder.onset("ctc-topo", 1000, failure("ctc_topo", "k2::CtcTopo(int)"))
    assert "It matches" in advice(failure(None, "k2::CtcTopo(int)"), recorder)
    assert "has a limit like it" in advice(failure("ctc_topo", "k2::Other(int)"), recorder)
    assert "ctc-topo" not in advice(failure("connect", "k2::Connect(int)"), recorder)
    assert "ctc-topo" not in advice(FAILURES["scipy dimension"][0], recorder)


@pytest.mark.parametrize(("onset", "offered"), [(None, False), (1001, False), (9000, True)])
def test_a_remedy_is_offered_only_where_it_was_seen_to_work(recorder, onset, offered):
    log = k2_failure(logs.BYTE_OFFSET, "compose")
    recorder.onset("compose-hlg", 1000, log)
    if onset:
        recorder.onset("compose-hlg", onset, log, topo="modified")
    assert ("modified" in advice(log, recorder)) == offered


@pytest.mark.parametrize(("old_bytes", "offered"), [(200, True), (60, False)])
def test_a_version_that_needs_clearly_less_memory_is_advised(recorder, old_bytes, offered):
    recorder.probe("arc-sort", 10**6, old_bytes, version="1.0")
    recorder.probe("arc-sort", 10**6, 50, version="2.0")
    assert ("move to 2.0" in advice(traceback("MemoryError", "arc_sort"), recorder)) == offered


def test_json_gives_one_finding_a_line_from_stdin(cli):
    log = FAILURES["byte offset"][0] + FAILURES["killed"][0]
    done = cli("explain", "-", "--json", stdin=gzip.compress(log.encode()))
    assert done.status == 0
    assert [
        (explanation["cause"], explanation["size"], explanation["limit"])
        for explanation in done.json
    ] == [
        ("overflow", 600_000_000, 2**29),
        ("oom", None, None),
    ]


def test_text_from_the_log_stays_text(cli, tmp_path):
    (tmp_path / "run.log").write_text(traceback("ValueError: [bold]x[/bold] \x1b[2J\x1bc\x07"))
    done = cli("explain", "run.log")
    assert done.stdout.startswith("unknown: ")
    assert "line 4: ValueError: [bold]x[/bold]" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(("name", "cause"), [("gone.log", "does not exist"), (".", "is a folder")])
def test_a_path_that_is_no_log_is_bad_input(cli, name, cause):
    done = cli("explain", name)
    assert (done.status, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize("build", ["oldest_k2", "newest_k2"])
def test_a_real_overflow_in_k2_is_explained(build, request, cli):
    version = request.getfixturevalue(build).info.version
    crash = cli("exec", "--k2", version, "--", "python", "-c", INDEX_TOO_MANY_COPIES)
    (finding,) = cli("explain", "-", "--json", stdin=crash.stdout + crash.stderr).json
    assert (finding["cause"], finding["operation"]) == ("overflow", "index_fsa")
    assert finding["overshoot"] == pytest.approx(3000 / 2048)


def test_the_docs_list_every_rule():
    page = (Path(__file__).parents[2] / "docs" / "explain.md").read_text()
    names = [rule.name for rule in vars(rules).values() if isinstance(rule, rules.Rule)]
    assert [name for name in names if f"`{name}`" not in page] == []
