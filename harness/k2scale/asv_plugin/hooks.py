"""The places where the plugin changes asv itself. They are why asv's version is pinned."""

from __future__ import annotations

import copy
import logging
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, partialmethod
from pathlib import Path
from typing import Any

from asv import environment, runner, util
from asv.benchmarks import Benchmarks
from asv.commands import Command, asv_profiling, find, publish, run
from asv.commands.check import Check
from asv.commands.compare import Compare
from asv.commands.setup import Setup
from asv.commands.show import Show
from asv.console import log
from asv.machine import Machine, MachineCollection
from asv.plugins.regressions import _GraphDataFilter
from asv.repo import NoSuchNameError
from asv.results import iter_results, iter_results_for_machine_and_hash

from k2scale.asv_plugin.compare import across_environments
from k2scale.asv_plugin.environment import BuildEnvironment
from k2scale.asv_plugin.existing import ExistingEnvironment, existing_python, find_installed
from k2scale.asv_plugin.plan import BenchmarkCase
from k2scale.asv_plugin.repos import EXISTING, choose_history, existing_commits, is_existing
from k2scale.asv_plugin.settings import read_settings
from k2scale.errors import BadInputError, K2ScaleError
from k2scale.findings.answer import Answer
from k2scale.growth import MEMORY_NOISE

REFERENCE = "reference"
"""The machine name of the results that the checkout comes with."""

_SAME_ON_ANY_PROCESSOR = re.compile(r"(cpu|cuda)\.\w+\.track_")
_VIEWS = (publish.Publish, Show, Compare)
_Entry = Callable[[Any, Namespace], Any]
# asv writes each version's label along the top of a graph, where long ones run into each other.
_SLANTED_LABELS = """
#main-graph > div[style*="top: -2ex"] {
  background: none !important;
  font-size: 9px !important;
  white-space: nowrap;
  transform: rotate(-30deg);
  transform-origin: left center;
}
"""

_unknown: list[str] = []
"""What this command could not trace. asv records it as n/a, which it takes for no change."""


def install_hooks() -> None:
    # A plugin is not shown the configuration, so it is caught on its way into the command.
    for command in util.iter_subclasses(Command):
        command.run_from_conf_args = staticmethod(_configured(command, command.run_from_conf_args))
    for module in (run, find, asv_profiling):
        module.run_benchmarks = _run_benchmarks
    # asv finds an environment's class by this name, and saves no results of its own class.
    environment.ExistingEnvironment.tool_name = None
    Compare.print_table = staticmethod(partial(across_environments, Compare.print_table))
    run.skip_benchmarks = _skip_but_keep_results
    run.get_existing_hashes = _own_hashes
    publish.Benchmarks = _WithResults
    publish.iter_results = _in_series
    _GraphDataFilter.get_graph_data = partialmethod(_above_noise, _GraphDataFilter.get_graph_data)
    # The host names of CI runners and cluster nodes change from run to run.
    if name := os.environ.get("K2SCALE_MACHINE"):
        Machine.hardcoded_machine_name = re.sub(r"[^\w.-]", "_", name)
    logging.getLogger("urllib3").setLevel(logging.WARNING)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_fill_in_message)


def _fill_in_message(record: logging.LogRecord) -> bool:
    """asv's formatter would print a message's placeholders in place of its arguments."""
    record.msg, record.args = record.getMessage(), ()
    return True


def _configured(command: type, entry: _Entry) -> _Entry:
    def run_command(conf: Any, args: Namespace) -> Any:
        try:
            _configure(conf, command, args)
            _describe_machine(Machine.get_unique_machine_name())
            if command is Compare:
                args.machine = args.machine or _only_own_machine(conf.results_dir)
            elif getattr(args, "machine", None) == REFERENCE:
                _describe_machine(REFERENCE)
            # There is one environment, and its state lives in this process.
            args.parallel = 1
            status = entry(conf, args)
            if command is publish.Publish:
                with Path(conf.html_dir, "asv.css").open("a", encoding="utf-8") as style:
                    style.write(_SLANTED_LABELS)
            return _with_unknown(status)
        except K2ScaleError as error:
            raise util.UserError(str(error)) from error
        except NoSuchNameError as error:
            raise util.UserError(f"Unknown commit {error}") from error

    return run_command


def _with_unknown(status: Any) -> Any:
    if not _unknown:
        return status
    advice = "Mend that and run it again, or leave those benchmarks out with --bench."
    log.error("\n".join(["Unknown, as it could not be traced:", *dict.fromkeys(_unknown), advice]))
    return status or Answer.UNKNOWN.exit_status


def _configure(conf: Any, command: type, args: Namespace) -> None:
    settings = read_settings(conf)
    specs = getattr(args, "env_spec", [])
    pythons = list(map(existing_python, specs))
    args.env_spec = [
        f"{EXISTING}:{python}" if python else spec
        for spec, python in zip(specs, pythons, strict=True)
    ]
    python = next(filter(None, pythons), "")
    if command in _VIEWS:
        # Results of an existing environment may be on a machine that has no network.
        settings = replace(settings, offline=bool(python or existing_commits(settings)))
    elif python:
        _check_existing(command, args)
        settings = replace(settings, offline=True)
        installed = find_installed(python, settings, getattr(args, "set_commit_hash", None))
        settings = replace(settings, installed=installed)
        args.range, args.set_commit_hash = [installed.commit], None
    conf.dvcs = choose_history(settings).dvcs
    # This value is all that asv hands to a repository's class.
    conf.repo = settings
    conf.environment_type = BuildEnvironment.tool_name
    conf.pythons = [settings.sources.python_version or "auto"]
    # For the --skip-existing flags: one kind of environment does not stand for the other.
    own = ExistingEnvironment(conf, python, {}, {}).name if settings.installed else None
    run.iter_results_for_machine_and_hash = partial(_results_of, own)


def _check_existing(command: type, args: Namespace) -> None:
    if command not in (run.Run, Check, Setup) or getattr(args, "range", None):
        raise BadInputError(
            "An existing environment has only the commit that is installed in it. Do `asv run` "
            "there with no range, and then `asv compare`."
        )
    if len(args.env_spec) > 1:
        raise BadInputError("An existing environment runs alone. Do one `asv run` for each.")


def _results_of(existing: str | None, *place: str) -> Iterator[Any]:
    """Those of the existing environment with this name or, with None, those of no existing one."""
    for results in iter_results_for_machine_and_hash(*place):
        if existing == (results.env_name if is_existing(results) else None):
            yield results


def _describe_machine(name: str) -> None:
    """Do what `asv machine --yes` does, where asv would stop to ask."""
    try:
        MachineCollection.load(name)
    except util.UserError:
        MachineCollection.save(name, {**Machine.get_defaults(), "machine": name})


def _only_own_machine(results: str) -> str | None:
    names = {path.parent.name for path in Path(results).glob("*/machine.json")} - {REFERENCE}
    return names.pop() if len(names) == 1 else None


def _own_hashes(results: str) -> list[str]:
    """For NEW and EXISTING, which are about what the user has measured."""
    own = (result for result in iter_results(results) if result.params["machine"] != REFERENCE)
    return list({result.commit_hash for result in own if not is_existing(result)})


def _run_benchmarks(benchmarks: Any, env: BuildEnvironment, *args: Any, **kwargs: Any) -> Any:
    def cases(key: str) -> list[BenchmarkCase]:
        return [
            BenchmarkCase(**benchmark[key]) for benchmark in benchmarks.values() if key in benchmark
        ]

    _unknown.extend(env.trace(cases("traced_case"), cases("counted_case")))
    results = runner.run_benchmarks(benchmarks, env, *args, **kwargs)
    results._requirements = {**results._requirements, **env.versions}
    for name in (name for name, benchmark in benchmarks.items() if benchmark.get("is_noisy")):
        _add_error_bars(results, name)
    return results


def _add_error_bars(results: Any, name: str) -> None:
    """asv calls two values different only if their intervals part, and a `track_` has none."""

    def statistics(value: float) -> dict[str, float]:
        low, high = value - MEMORY_NOISE / 2, value + MEMORY_NOISE / 2
        return {"ci_99_a": low, "ci_99_b": high, "q_25": low, "q_75": high}

    if values := results._results.get(name):
        results._stats[name] = [
            None if util.is_na(value) else statistics(value) for value in values
        ]


def _above_noise(data: Any, steps_of: Any, graph: Any, benchmark: Any) -> Iterator[Any]:
    """The website's list of regressions reads no error bars, but only each step's scatter."""
    noise = MEMORY_NOISE if benchmark.get("is_noisy") else 0
    for index, name, steps, threshold in steps_of(data, graph, benchmark):
        yield index, name, [(*step, max(scatter, noise)) for *step, scatter in steps], threshold


def _skip_but_keep_results(benchmarks: Any, env: Any, results: Any) -> Any:
    """After a failed install, asv would replace all of that commit's results with null."""
    measured = set(results.get_all_result_keys()) & set(benchmarks)
    runner.skip_benchmarks(benchmarks.filter_out(measured), env, results=results)
    # The run still counts as failed. Error codes are not saved.
    results.errcode.update(dict.fromkeys(measured, 1))
    return results


def _in_series(folder: str) -> Iterator[Any]:
    """asv draws a line for each kind of hardware. Runners mix kinds, which only times show."""
    for results in iter_results(folder):
        steady = set(filter(_SAME_ON_ANY_PROCESSOR.match, results._results))
        parts = {("cpu", "num_cpu"): steady, (): results._results.keys() - steady}
        for ignored, names in parts.items():
            part = copy.copy(results)
            part._results = {name: results._results[name] for name in names}
            kept = results.params.keys() - {"os", "ram"}
            part._params = {key: "any" if key in ignored else results.params[key] for key in kept}
            if names:
                yield part


class _WithResults:
    """What `asv publish` takes for the list of benchmarks: only those that have a value."""

    @staticmethod
    def load(conf: Any) -> Any:
        # Each run rewrites the list, so the reference results have one of their own.
        folder = Path(conf.results_dir)
        lists = [parent / "benchmarks.json" for parent in (folder / REFERENCE, folder)]
        known: dict[str, Any] = {}
        for path in filter(Path.exists, lists):
            known |= util.load_json(str(path), api_version=Benchmarks.api_version)
        measured = {
            name
            for results in iter_results(conf.results_dir)
            for name in results.get_result_keys(known)
            if not all(map(util.is_na, results.get_result_value(name, known[name]["params"])))
        }
        if not measured:
            raise util.UserError(f"{folder} holds no results to publish. Do `asv run` first.")
        return Benchmarks(
            conf, [benchmark for name, benchmark in known.items() if name in measured]
        )
