"""`check`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from k2scale import api
from k2scale.cli.flags import DEFAULT_RESULTS, BuildFlags, Json
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.findings.answer import Fit
from k2scale.units import format_bytes, format_seconds

if TYPE_CHECKING:
    from k2scale.check.result import Check
    from k2scale.findings.stages import StageForecast

_STYLES = {"fits": "green", "unknown": "yellow", "oom": "yellow", "overflow": "red"}


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def check(
    builds: BuildFlags,
    lang_dir: Annotated[
        Path | None, typer.Argument(metavar="[LANG_DIR]", help="A folder with lexicon.txt.")
    ] = None,
    lm: Annotated[Path | None, _option("--lm", "FILE", "G, as ARPA or OpenFst text.")] = None,
    lg: Annotated[Path | None, _option("--lg", "FILE", "LG, as text or LG.pt.")] = None,
    tokens: Annotated[
        str | None, _option("--tokens", "V", "With --lg and no LANG_DIR: the tokens, less blank.")
    ] = None,
    topo: Annotated[str, _option("--topo", "NAME", "H: standard or modified.")] = "standard",
    silence: Annotated[
        str | None,
        _option("--silence", "TOKEN", "The silence between words, or none. Default: as icefall."),
    ] = None,
    memory: Annotated[
        str | None,
        _option("--memory", "64GiB", "What the build may use. Default: 80% of what is free here."),
    ] = None,
    results: Annotated[
        Path, _option("--results", "DIR", "Your own records, which overrule the shipped ones.")
    ] = DEFAULT_RESULTS,
    mmi: Annotated[
        bool, typer.Option("--mmi", help="Also print the largest batch for MMI training.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Tell whether an HLG will build, before building it.

    Exits with 1 if it won't, and with 3 if that is unknown.
    """
    with ConsoleProgress(as_json) as progress:
        answers = api.check_graph(
            lang_dir,
            lm=lm,
            lg=lg,
            tokens=tokens,
            topo=topo,
            silence=silence,
            memory=memory,
            sources=builds.sources(),
            results=results,
            progress=progress,
        )
    for answer in answers:
        print_json(_fields(answer)) if as_json else _show(answer, mmi)
    raise typer.Exit(Fit.gravest(answer.verdict for answer in answers).answer.exit_status)


def _fields(answer: "Check") -> dict[str, Any]:
    fields = dataclasses.asdict(answer)
    for stage, own in zip(answer.stages, fields["stages"], strict=True):
        own["verdict"] = stage.verdict(answer.memory_bytes)
    failure = answer.first_failure
    return {"verdict": answer.verdict, "first_failure": failure and failure.name, **fields}


def _show(answer: "Check", mmi: bool) -> None:
    from k2scale.check.result import advise, headline

    numbers = ("states", "arcs", "peak memory", "time")
    print_table(
        ("stage", *numbers, "basis", "verdict"),
        (_row(stage, answer.memory_bytes) for stage in answer.stages),
        right=numbers,
    )
    verdict = answer.verdict.value
    out.print(Text.assemble("\n", (verdict, f"bold {_STYLES[verdict]}"), f": {headline(answer)}"))
    for line in (*advise(answer, mmi), *answer.notes):
        out.print(line)


def _row(stage: "StageForecast", memory_bytes: int) -> list[str | Text]:
    verdict = stage.verdict(memory_bytes).value
    return [
        stage.name,
        f"{stage.states:,}",
        f"{stage.arcs:,}{_spread(stage.arcs, stage.arcs_interval)}",
        format_bytes(stage.peak_bytes) + _spread(stage.peak_bytes, stage.peak_bytes_interval),
        format_seconds(stage.seconds),
        stage.basis,
        Text(verdict, _STYLES[verdict]),
    ]


def _spread(value: int, interval: tuple[int, int]) -> str:
    low, high = interval
    return "" if low == high else f" ±{max(high - value, value - low) / max(1, value):.0%}"
