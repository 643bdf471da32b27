"""Real rehearsals of each kind of wrap, without optimisation and with all of it."""

import sys

import pytest
from predict.kernels import GUARDED, HARMFUL, HARMLESS, INT32, compile_kernels, write_workload

import k2scale
from k2scale.findings.sites import limiting
from k2scale.predict import each_trace

KERNELS = [*HARMFUL, *HARMLESS, *GUARDED]


@pytest.fixture(scope="module", params=["-O0", "-O3"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    compile_kernels(folder, request.param)
    return folder


@pytest.fixture(scope="module")
def traces(folder):
    paths = [write_workload(folder, name) for name in KERNELS]
    paths += (write_workload(folder, name, checked=False) for name in ("statistic", "overwrite"))
    settings = {"memory": "512MiB", "results": folder / "results"}
    experiments = [k2scale.make_experiment(path, **settings) for path in paths]
    # As rehearsed: the public functions would go on to probe these cheap sites.
    found = each_trace(k2scale.get_build(python=sys.executable), experiments)
    with pytest.MonkeyPatch.context() as patch:
        # No kernel fails by chance, so one repeat is enough. test_isolation.py has those that do.
        for name in ("_REPEATS", "_LATER_REPEATS", "_UNARMED_REPEATS"):
            patch.setattr(f"k2scale.predict.rehearsals.{name}", 1)
        return {path.stem: trace for path, (_, trace) in zip(paths, found, strict=True)}


def first(traces, name):
    return limiting(traces[name].sites)[0]


@pytest.mark.parametrize("name", HARMFUL)
def test_a_harmful_wrap_is_placed_to_the_element(traces, name):
    site = first(traces, name)
    assert (site.fails_from, site.verdict) == (HARMFUL[name][2], "rehearsed")


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_wrap_predicts_nothing(traces, name):
    assert traces[name].outcome == "ok"
    assert limiting(traces[name].sites) == []


def test_a_rehearsal_ends_as_the_real_size_will(traces):
    endings = {name: first(traces, name).rehearsal for name in ("offset", "overwrite", "endless")}
    assert [(each.outcome, each.signal) for each in endings.values()] == [
        ("wrong", None),
        ("crash", "SIGSEGV"),
        ("timeout", "SIGKILL"),
    ]


def test_the_function_that_made_the_value_is_blamed_and_no_other(traces):
    assert [site.function for site in limiting(traces["cut"].sites)][:1] == ["set_length"]
    assert "scramble" not in [site.function for site in limiting(traces["cut"].sites)]
    assert first(traces, "cut").location.startswith("kernels.c:")
    assert first(traces, "lane").function == "scale"


def test_without_a_check_only_a_crash_decides(traces):
    assert first(traces, "statistic_unchecked").verdict == "undecided"
    assert first(traces, "overwrite_unchecked").verdict == "rehearsed"


def test_a_guard_that_is_too_costly_to_reach_leaves_the_site_to_a_probe(traces, folder):
    site = first(traces, "refuses_late")
    assert (site.verdict, site.guard.size, site.guard.function) == ("undecided", INT32, "refuses")

    path, settings = folder / "refuses_late.py", {"memory": "512MiB", "results": folder / "results"}
    build = k2scale.get_build(python=sys.executable)
    assert k2scale.run_probe(path, INT32, build=build, **settings).outcome == "error"
    assert limiting(k2scale.trace_workload(path, build=build, **settings).sites) == []


def test_a_test_of_the_carry_is_never_taken_for_a_silent_failure(traces):
    assert traces["refuses_on_carry"].sites
    endings = {site.rehearsal.outcome for site in limiting(traces["refuses_on_carry"].sites)}
    assert endings <= {"error"}


def test_the_first_row_is_the_first_failure_and_harmless_sites_are_only_counted(
    cli, traces, folder
):
    flags = "--python", sys.executable, "--memory", "512MiB", "--results", folder / "results"
    flags += ("--no-formula",)
    lines = cli("trace", folder / "unsigned_area.py", *flags).stdout.splitlines()
    assert lines[3].split()[:6] == ["7,158,279", "confirmed", "a", "silently", "wrong", "result"]
    assert any(line.split()[:3] == ["used", "in", "unsigned_area"] for line in lines)

    quiet, full = (
        cli("trace", folder / "statistic.py", *flags, *x).stdout for x in ([], ["--all"])
    )
    assert ("Harmless sites: " in quiet, "600n" in quiet, "600n" in full) == (True, False, True)

    (trace,) = cli("trace", folder / "overwrite.py", *flags, "--json").json
    site = trace["sites"][0]
    assert (site["fails_from"], site["verdict"]) == (INT32 + 1, "confirmed")
    assert {"size", "outcome", "evidence", "stack"} <= set(site["rehearsal"])
    assert site["rehearsal"]["stack"] == ["overwrite"]
