import gzip
import io
import re
from pathlib import Path

import pytest
from diagnose import crash_logs as logs
from diagnose.crash_logs import FAILURES, k2_failure, traceback

from k2scale.diagnose import rules
from k2scale.explain import explain_log
from k2scale.forecast.summary import KnownLimit, Summary
from k2scale.records import Outcome

INDEX_TOO_MANY_COPIES = """
import k2, torch
arcs = torch.tensor([[0, 1, -1, 0]], dtype=torch.int32).repeat(2**20, 1)
graphs = k2.create_fsa_vec([k2.Fsa(arcs)])
k2.index_fsa(graphs, torch.zeros(3000, dtype=torch.int32))
"""


def advice(log, limits=()):
    (explanation,) = explain_log(io.BytesIO(log.encode()), Summary(list(limits)))
    return "\n".join(explanation.advice)


def known(version, largest_ok, rule=None):
    return KnownLimit(
        workload="index-skewed",
        options={},
        version=version,
        commit=None,
        date=f"202{version[0]}-01-01",
        outcome=Outcome.OVERFLOW if rule else None,
        rule=rule,
        size=largest_ok + 1 if rule else None,
        counts={},
        largest_ok=largest_ok,
    )


def test_advice_says_how_far_to_prune():
    text = advice(k2_failure(logs.BYTE_OFFSET, "compose"))
    assert "Prune G: the count that overflowed must fall by at least 11%" in text
    assert "modified=True" in text


def test_the_modified_topology_is_not_offered_for_a_step_before_h():
    text = advice(k2_failure(logs.BYTE_OFFSET, "remove_epsilon"))
    assert "modified topology will not help" in text
    assert "modified=True" not in text


def test_a_full_card_is_told_from_one_that_others_hold():
    full = advice(traceback(logs.cuda_oom("13.00 GiB"), "intersect_dense"))
    shared = advice(traceback(logs.cuda_oom("2.00 GiB", held="1.00 GiB"), "intersect_dense"))
    assert re.search("Shrink the batch.* at least 50%", full)
    assert "nvidia-smi" in shared
    assert "Shrink" not in shared


def test_an_unrelated_error_gets_no_advice_on_size():
    assert advice(FAILURES["small tensor"][0]) == ""


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ([known("3.0", 999), known("1.0", 99, "uint16-cast"), known("2.0", 999)], "Move to 2.0"),
        ([known("1.0", 999), known("2.0", 99, "uint16-cast")], "older builds .* up to 1.0"),
        ([known("1.0", 99, "uint16-cast"), known("2.0", 98, "row-splits")], "No .* up to 2.0"),
        ([known("1.0", 99, "uint16-cast"), known("2.0", 50)], "No recorded build"),
    ],
)
def test_advice_names_only_a_build_that_was_seen_to_pass(limits, expected):
    assert re.search(expected, advice(FAILURES["uint16"][0], limits))


def test_records_of_k2_are_not_cited_for_another_library():
    limits = [known("1.0", 99, "negative-size"), known("2.0", 999)]
    assert "2.0" not in advice(FAILURES["scipy dimension"][0], limits)


def test_json_gives_one_finding_a_line_from_stdin(cli):
    log = FAILURES["byte offset"][0] + FAILURES["killed"][0]
    done = cli("explain", "-", "--json", stdin=gzip.compress(log.encode()))
    assert done.status == 0
    assert [(each["cause"], each["size"], each["limit"]) for each in done.json] == [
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
