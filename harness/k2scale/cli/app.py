"""Wires the commands together, and turns expected failures into one message and a status."""

from __future__ import annotations

import io
import logging
import signal
import sys
from typing import Annotated, NoReturn

import typer
from typer.core import TyperOption

from k2scale import __version__
from k2scale.cli import builds, check, explain, headroom, history, measure, profile, report, trace
from k2scale.cli.flags import expand_groups
from k2scale.cli.output import ConsoleProgress, print_error
from k2scale.errors import K2ScaleError, own_errors
from k2scale.probe.command import is_command, join_command

# In the order of --help.
_COMMANDS = (
    measure.workloads,
    measure.probe,
    measure.limit,
    measure.scale,
    trace.trace,
    headroom.headroom,
    history.compare,
    history.bisect,
    history.watch,
    profile.profile,
    report.overview,
    report.report,
    explain.explain,
    check.check,
    builds.versions,
)
# How often a command after `--` runs: for one build, and with nothing stored yet.
_RUNS = {
    "probe": "once",
    "profile": "twice: with a size of 1 for its imports, and then with yours",
    "scale": "about 10 to 50 times, at growing sizes",
    "limit": "about 50 to 300 times: most at tiny sizes, and about 20 up to its limit",
    "trace": "about 50 to 300 times, all at small sizes",
    "headroom": "about 100 to 500 times: most with tiny values, and a few with yours",
    **dict.fromkeys(
        ("compare", "bisect", "watch"), "up to about 300 times on each build, at growing sizes"
    ),
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"k2scale {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show k2scale's version.")
    ] = False,
) -> None:
    """Find the size at which k2's graph operations overflow or run out of memory."""


def make_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for command in _COMMANDS:
        app.command()(expand_groups(command))
    # What follows its first argument belongs to the command that it runs.
    app.command("exec", context_settings={"allow_interspersed_args": False})(
        expand_groups(builds.exec_)
    )
    app.command()(expand_groups(builds.doctor))
    cache = typer.Typer(no_args_is_help=True, help="Show or free the disk space that builds take.")
    cache.command("list")(builds.cache_list)
    cache.command("prune")(builds.cache_prune)
    app.add_typer(cache, name="cache")
    return app


def _hide_types_of_switches() -> None:
    """Recent versions of Typer print `<bool>` after a flag that takes no value."""
    if shown := getattr(TyperOption, "display_type_rich", None):
        TyperOption.display_type_rich = (  # type: ignore[method-assign]
            lambda self, ctx: None if self.is_flag else shown(self, ctx)
        )


def _with_joined_command(arguments: list[str]) -> list[str]:
    """The functions take a command as one text, as hyperfine does."""
    verb, end = "".join(arguments[:1]), [*arguments, "--"].index("--") + 1
    words = arguments[end:]
    if verb not in _RUNS or not is_command(" ".join(words)):
        return arguments
    ConsoleProgress("--json" in arguments[:end]).announce(
        f"The command will run {_RUNS[verb]}. "
        "Its seeds are fixed, and what it writes is thrown away."
    )
    return [*arguments[:end], words[0] if len(words) == 1 else join_command(words)]


def _terminate(number: int, _frame: object) -> NoReturn:
    # Unwinding ends the probe and releases the locks, as it does for Ctrl-C.
    raise SystemExit(128 + number)


def run() -> int:
    logging.basicConfig(format="warning: %(message)s", level=logging.WARNING)
    signal.signal(signal.SIGTERM, _terminate)
    _hide_types_of_switches()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with own_errors():
            make_app()(_with_joined_command(sys.argv[1:]), prog_name="k2scale")
    except K2ScaleError as error:
        print_error(str(error))
        return error.exit_status
    except SystemExit as stop:
        # typer and rich answer a closed pipe with 1, which is a verdict of `check` and `compare`.
        if isinstance(stop.__context__, BrokenPipeError):
            return 128 + signal.SIGPIPE
        raise
    return 0
