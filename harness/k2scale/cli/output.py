"""Results go to stdout, and everything else to stderr. No text is ever read as markup."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import Progress as RichProgress
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from k2scale.progress import Progress
from k2scale.records import Outcome, Phase, Probe
from k2scale.units import format_bytes, format_seconds

_plain_console = partial(Console, markup=False, highlight=False, emoji=False, soft_wrap=True)
out, err = _plain_console(), _plain_console(stderr=True)

_OUTCOME_STYLES = {Outcome.OK: "green", Outcome.OOM: "yellow", Outcome.UNSUPPORTED: "dim"}
_PIPE_WIDTH = 200

T = TypeVar("T")


def print_json(fields: Mapping[str, Any]) -> None:
    print(json.dumps(fields, allow_nan=False), flush=True)


def print_error(message: str) -> None:
    err.print(Text.assemble(("error: ", "bold red"), message))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[str | Text]], right: Sequence[str] = ()
) -> None:
    """Print a table; the columns named in `right` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, justify="right" if column in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    (out if out.is_terminal else _plain_console(width=_PIPE_WIDTH)).print(table, soft_wrap=False)


def outcome_text(outcome: Outcome) -> Text:
    return Text(outcome.value, _OUTCOME_STYLES.get(outcome, "red"))


class ConsoleProgress(Progress):
    """A line per probe on stderr, with a spinner under them on a terminal."""

    def __init__(self, as_json: bool = True) -> None:
        """Where the result is text, an announcement is printed with it."""
        self._announcements = err if as_json else out
        self._display = RichProgress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=err,
            transient=True,
            redirect_stdout=False,
            disable=not err.is_terminal,
        )
        self._task = self._display.add_task("")

    def __enter__(self) -> ConsoleProgress:
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_terminal:
            self._display.stop()

    def each(self, results: Iterator[T]) -> Iterator[T]:
        """Pass on `results`, with the spinner cleared while each is being printed."""
        while True:
            with self:
                result = next(results, None)
            if result is None:
                return
            yield result

    def doing(self, activity: str) -> None:
        self._display.reset(self._task, description=activity)
        self._display.start()

    def note(self, text: str) -> None:
        err.print(text)

    def announce(self, text: str) -> None:
        self.__exit__()
        self._announcements.print(text)

    def probed(self, probe: Probe, reused: bool) -> None:
        memory = format_bytes(probe.resident_bytes or 0)
        cost = "stored" if reused else f"{format_seconds(probe.wall_seconds)}, {memory}"
        subject = f"{probe.conditions.build.label} {probe.conditions.workload.label}"
        err.print(
            Text.assemble(
                (f"{subject} ", "dim"),
                f"{probe.size:>15,} ",
                outcome_text(probe.outcome),
                " in set-up" if probe.phase is Phase.SETUP else "",
                (f" ({cost})" if probe.wall_seconds else "", "dim"),
            )
        )
