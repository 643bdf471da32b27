"""How failures are grouped by their cause, and which comes first."""

import json
from dataclasses import replace

from report.made_up import failed, on, passed, store_of

from k2scale.findings.bugs import find_bugs
from k2scale.findings.results import group_records
from k2scale.findings.sites import judge
from k2scale.records import Outcome, Phase, Rehearsal, Site, Trace
from k2scale.report import write_report
from k2scale.report.bugs import script


def site(function, size, line=None, outcome=Outcome.CRASH, bits=32):
    rehearsal = outcome and Rehearsal(5, outcome, checked=True)
    location = line and f"ops.cu:{line}"
    known = {"location": location, "rehearsal": rehearsal, "other_size": 2 * size}
    return judge(Site(size, bits, True, "4n", function, "lib.so", **known))


def trace(where, *sites):
    return Trace(where, [2, 3, 5], list(sites))


def bugs(*records):
    return [
        (
            bug.named.function,
            bug.named.location,
            sorted(case.history.label for case in bug.workloads),
            [build.name for build in bug.builds],
        )
        for bug in find_bugs(group_records(records))
    ]


def test_one_line_is_one_bug_in_every_workload_and_two_lines_of_a_function_are_two():
    assert bugs(
        trace(on(name="a"), site("Row<int>", 500, 7)),
        trace(on(name="b"), site("Row<float>", 90, 7)),
        trace(on(name="c"), site("Row<int>", 70, 9)),
    ) == [("Row", "ops.cu:7", ["a", "b"], ["1.0"]), ("Row", "ops.cu:9", ["c"], ["1.0"])]


def test_a_build_without_lines_joins_by_the_size_whatever_the_compiler_inlined():
    assert bugs(
        trace(on("1.0"), site("Caller", 500)),
        trace(on("1.0", name="b"), site("Row", 60)),
        trace(on("2.0"), site("Row", 500, 7)),
    ) == [("Row", "ops.cu:7", ["b", "index"], ["1.0", "2.0"])]


def test_another_law_that_ends_at_the_same_size_is_another_bug():
    old = trace(on("1.0"), replace(site("Sum", 500), law="arcs"))
    found = bugs(old, trace(on("2.0"), site("Row", 500, 7)))
    assert [(bug[0], bug[3]) for bug in found] == [("Row", ["2.0"]), ("Sum", ["1.0"])]


def test_a_failure_with_no_site_joins_the_bug_at_its_size():
    old = passed(on("1.0"), 499), failed(on("1.0"), 500)
    found = bugs(*old, trace(on("2.0"), site("Row", 500, 7)))
    assert found == [("Row", "ops.cu:7", ["index"], ["1.0", "2.0"])]


def test_a_line_that_moves_between_commits_stays_one_bug():
    records = trace(on("1.0"), site("Row", 500, 7)), trace(on("2.0"), site("Row", 500, 12))
    assert bugs(*records) == [("Row", "ops.cu:12", ["index"], ["1.0", "2.0"])]


def test_an_inlined_value_belongs_to_the_line_that_its_own_function_uses_it_on():
    def used_in(function, made):
        rehearsal = replace(made.rehearsal, stack=[function], locations=["ops.h:5"])
        return replace(made, rehearsal=rehearsal)

    assert bugs(
        trace(on(name="a"), replace(site("Index", 500), location="ops.h:5")),
        trace(on(name="b"), used_in("Offsets", site("Offsets", 90, 8))),
        trace(on(name="c"), used_in("Step", site("Init", 70, 9))),
    ) == [("Index", "ops.h:5", ["a", "b"], ["1.0"]), ("Init", "ops.cu:9", ["c"], ["1.0"])]


def test_what_lies_behind_the_first_failure_counts_only_in_the_newest_build():
    old = trace(on("1.0"), site("Row", 500), site("Old", 900))
    new = trace(on("2.0"), site("Row", 500), site("Next", 700))
    assert [bug[0] for bug in bugs(old, new)] == ["Row", "Next"]


def test_of_two_functions_at_one_size_the_one_that_still_fails_joins_the_newer_bug():
    old = trace(on("1.0"), site("Col", 500), site("Row", 500))
    assert bugs(old, trace(on("2.0"), site("Row", 500, 7))) == [
        ("Row", "ops.cu:7", ["index"], ["1.0", "2.0"]),
        ("Col", None, ["index"], ["1.0"]),
    ]


def test_two_functions_that_fail_at_one_size_stay_apart():
    assert len(bugs(trace(on(), site("Sum", 500), site("Count", 500)))) == 2


def test_two_variables_in_one_macro_are_two_bugs():
    def at(name, *places):
        return trace(on(name=name), replace(site("Fill", 500, 7), places=list(places)))

    found = bugs(at("a", "+1", "+2"), at("b", "+9"), at("c", "+2", "+3"))
    assert sorted(bug[2] for bug in found) == [["a", "c"], ["b"]]


def test_only_a_failed_rehearsal_or_the_first_doubt_makes_a_bug():
    sites = site("Hash", 5, outcome=Outcome.OK), site("Row", 500), site("Echo", 502)
    sites += (site("Far", 900, outcome=None),)
    unchecked = trace(on(name="b"), site("Only", 70, outcome=None))
    assert {bug[0] for bug in bugs(trace(on(), *sites), unchecked)} == {"Row", "Only"}
    assert bugs(trace(on(), site("Row", 500)), passed(on(), 510), passed(on(), 1010)) == []


def test_a_later_site_of_the_same_function_is_the_same_count():
    assert len(bugs(trace(on(), site("Fill", 500, 7), site("Fill", 600, 8)))) == 1


def test_an_estimate_is_a_bug_only_if_the_newest_build_rehearsed_it():
    guess = replace(site("Guess", 300), exact=False)
    old, new = trace(on("1.0"), guess), trace(on("2.0"), site("Row", 500))
    assert [bug[0] for bug in bugs(old, new)] == ["Row"]
    assert [bug[0] for bug in bugs(old)] == ["Guess"]
    assert bugs(trace(on(), replace(guess, rehearsal=None))) == []


def test_a_mended_value_stays_apart_from_the_one_that_its_function_still_has():
    old = trace(on("1.0"), site("Cat", 125), site("Cat", 500))
    assert bugs(old, trace(on("2.0"), site("Cat", 500, 7))) == [
        ("Cat", "ops.cu:7", ["index"], ["1.0", "2.0"]),
        ("Cat", None, ["index"], ["1.0"]),
    ]


def test_a_build_that_neither_rehearsed_nor_probed_a_site_does_not_have_its_bug():
    old = trace(on("1.0"), site("Row", 500), site("Next", 700, outcome=None))
    new = trace(on("2.0"), site("Row", 500), site("Next", 700))
    assert [bug[3] for bug in bugs(old, new)] == [["1.0", "2.0"], ["2.0"]]


def test_another_ending_behind_a_failure_is_no_new_bug():
    records = trace(on(), site("Sum", 500), site("Alike", 1700, outcome=None)), passed(on(), 499)
    later = failed(on(), 1699, Outcome.OOM), failed(on(), 1700, Outcome.ERROR)
    assert [bug[0] for bug in bugs(*records, failed(on(), 500), *later)] == ["Sum"]


def test_a_value_that_harms_only_well_after_it_wrapped_joins_the_bug_of_its_instruction():
    def wraps(name, rehearsed, onset):
        where, made = on(name=name), replace(site("Batch", 500, 7, rehearsed), places=["+1"])
        return trace(where, made), passed(where, onset - 1), failed(where, onset, Outcome.WRONG)

    found = bugs(*wraps("a", Outcome.WRONG, 500), *wraps("b", Outcome.OK, 750))
    assert found == [("Batch", "ops.cu:7", ["a", "b"], ["1.0"])]


def test_a_site_whose_inputs_cannot_be_made_is_no_bug():
    refusal = failed(on(), 900, Outcome.OVERFLOW, Phase.SETUP)
    found = bugs(trace(on(), site("Row", 500), site("Dim", 900)), refusal)
    assert [bug[0] for bug in found] == ["Row"]


def test_a_build_whose_set_up_is_broken_hides_no_bug_of_another():
    broken = failed(on("0.9"), 1, Outcome.ERROR, Phase.SETUP)
    assert len(bugs(broken, passed(on(), 499), failed(on(), 500, Outcome.WRONG))) == 1


def test_a_line_is_silent_if_it_is_so_in_any_workload():
    crash = trace(on(name="a"), site("Row", 500, 7)), passed(on(name="a"), 499)
    silent = trace(on(name="b"), site("Row", 90, 7, Outcome.WRONG))
    records = *crash, failed(on(name="a"), 500, Outcome.CRASH), silent
    (bug,) = find_bugs(group_records(records))
    assert (bug.lead.is_silent, bug.lead.history.label) == (True, "b")


def test_a_script_goes_with_the_bug_of_its_own_build():
    records = trace(on("1.0"), site("Old", 50)), trace(on("2.0"), site("Row", 500))
    found, scripts = find_bugs(group_records(records)), {"index on 1.0": "old", "index": "new"}
    assert [(bug.named.function, script(bug, scripts).text, bug.is_current) for bug in found] == [
        ("Row", "new", True),
        ("Old", "old", False),
    ]


def test_a_script_of_a_later_failure_names_its_size():
    records = [trace(on(), site("Row", 500), site("Next", 7000))]
    found = find_bugs(group_records(records))
    first, later = (script(bug, {"index at 7,000": "later"}) for bug in found)
    assert (first, later.text) == (None, "later")


def test_silent_bugs_lead_then_those_that_end_most_jobs_and_mended_ones_come_last():
    found = bugs(
        trace(on("0.9", name="a"), site("Mended", 5, outcome=Outcome.WRONG)),
        trace(on(name="a"), site("Common", 500), site("Hidden", 900)),
        trace(on(name="b"), site("Common", 70)),
        trace(on(name="c"), site("Rare", 10)),
        trace(on(name="c", odd=1), site("Silent", 10**9, outcome=Outcome.WRONG)),
    )
    assert [bug[0] for bug in found] == ["Silent", "Common", "Rare", "Hidden", "Mended"]


def test_the_export_gives_the_probes_outcome_and_only_commands_that_run_anywhere(tmp_path):
    own = on("2.0+cpu")
    own = replace(own, build=replace(own.build, flags=[]))
    records = [
        trace(on(), site("Row", 500)),
        trace(own, site("Row", 500, 7)),
        passed(own, 499),
        failed(own, 500, Outcome.WRONG),
    ]
    store = store_of(tmp_path / "results", records)
    text = "# k2scale's workload: index\nprint('<b>')\n"
    (store.root / "reproducers").mkdir()
    (store.root / "reproducers/row.py").write_text(text)
    out = write_report(store, tmp_path / "out").parent
    (bug,) = json.loads((out / "report.json").read_text())["bugs"]
    assert bug == {
        **bug,
        "function": "Row",
        "location": "ops.cu:7",
        "variable": None,
        "url": None,
        "distance": None,
        "formula": "4n < 2^31, for n arcs",
        "outcome": "wrong",
        "basis": "measured",
        "workloads": ["index"],
        "builds": ["1.0", "2.0+cpu"],
        "commands": ["k2scale trace index --k2 1.0 --memory 4GiB"],
        "reproducer": text,
    }
    for name in ("index.html", "report.md", "details.md"):
        assert "--k2 2.0" not in (out / name).read_text()
    assert "<b>'" not in (out / "index.html").read_text()
