"""The places where the plugin changes asv itself. They are why asv's version is pinned."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import asv.commands.run
from asv import runner, util
from asv.commands import Command
from asv.machine import Machine, MachineCollection
from asv.repo import NoSuchNameError

from k2scale.asv_plugin.environment import BuildEnvironment
from k2scale.asv_plugin.repos import Commits, Releases
from k2scale.asv_plugin.settings import read_settings
from k2scale.errors import K2ScaleError

_Entry = Callable[[Any, Namespace], Any]


def install_hooks() -> None:
    # A plugin is not shown the configuration, so it is caught on its way into the command.
    for command in util.iter_subclasses(Command):
        command.run_from_conf_args = staticmethod(_configured(command.run_from_conf_args))
    asv.commands.run.skip_benchmarks = _skip_but_keep_results
    logging.getLogger("httpx").setLevel(logging.WARNING)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_fill_in_message)


def _fill_in_message(record: logging.LogRecord) -> bool:
    """asv's formatter would print a message's placeholders in place of its arguments."""
    record.msg, record.args = record.getMessage(), ()
    return True


def _configured(entry: _Entry) -> _Entry:
    def run(conf: Any, args: Namespace) -> Any:
        try:
            _configure(conf)
            _describe_machine()
            # There is one environment, and its state lives in this process.
            args.parallel = 1
            return entry(conf, args)
        except K2ScaleError as error:
            raise util.UserError(str(error)) from error
        except NoSuchNameError as error:
            raise util.UserError(f"Unknown commit {error}") from error

    return run


def _configure(conf: Any) -> None:
    settings = read_settings(conf)
    conf.dvcs = (Commits if settings.sources.repo else Releases).dvcs
    # This value is all that asv hands to a repository's class.
    conf.repo = settings
    conf.environment_type = BuildEnvironment.tool_name
    conf.pythons = [settings.sources.python_version or "auto"]


def _describe_machine() -> None:
    """Do what `asv machine --yes` does, where asv would stop to ask."""
    name = Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)
    except util.UserError:
        MachineCollection.save(name, Machine.get_defaults())


def _skip_but_keep_results(benchmarks: Any, env: Any, results: Any) -> Any:
    """After a failed install, asv would replace all of that commit's results with null."""
    measured = set(results.get_all_result_keys()) & set(benchmarks)
    runner.skip_benchmarks(benchmarks.filter_out(measured), env, results=results)
    # The run still counts as failed. Error codes are not saved.
    results.errcode.update(dict.fromkeys(measured, 1))
    return results
