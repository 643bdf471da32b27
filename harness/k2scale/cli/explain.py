"""The `explain` command."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from k2scale import api
from k2scale.cli.flags import Json
from k2scale.cli.output import err, out, print_json

if TYPE_CHECKING:
    from k2scale.explain import Explanation

_STYLES = {"overflow": "bold red", "oom": "bold yellow"}


def explain(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="A log file, plain or compressed; - reads stdin.")
    ],
    as_json: Json = False,
) -> None:
    """Say what a crash log means: whether size was the cause, and what to do."""
    if log == "-" and sys.stdin.isatty():
        err.print("Paste the log, then press Ctrl-D.")
    explanations = api.explain_log(sys.stdin.buffer if log == "-" else log)
    for index, explanation in enumerate(explanations):
        if as_json:
            print_json(asdict(explanation))
        else:
            out.print(Text("\n" if index else "") + _describe(explanation))


def _describe(explanation: "Explanation") -> Text:
    cause = explanation.cause.value
    text = Text.assemble(
        (cause, _STYLES.get(cause, "bold")),
        " (probable)" if explanation.probable else "",
        f" in {explanation.operation}" if explanation.operation else "",
        f": {explanation.summary}",
    )
    if explanation.line:
        repeats = ", and repeated" if explanation.messages > 1 else ""
        text.append(f"\n  line {explanation.line_number:,}{repeats}: {explanation.line}", "dim")
    for advice in explanation.advice:
        text.append(f"\n  - {advice}")
    return text
