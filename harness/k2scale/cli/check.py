"""`check`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from k2scale.builds.sources import Sources
from k2scale.cli.flags import DEFAULT_RESULTS, BuildFlags, Json, expand_groups
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.errors import BadInputError, unknown
from k2scale.runner.experiment import default_memory
from k2scale.store import Store
from k2scale.units import format_bytes, format_seconds, parse_bytes, parse_count

if TYPE_CHECKING:
    from k2scale.forecast.result import Check, StageForecast
    from k2scale.forecast.summary import Summary

_USAGE = "Give either LANG_DIR --lm FILE, or --lg FILE --tokens V."
_STYLES = {"fits": "green", "oom": "yellow", "overflow": "red"}
_MOST_TOKENS = 2**31 - 1


def register(app: typer.Typer) -> None:
    app.command()(expand_groups(check))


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
        str | None, _option("--tokens", "V", "With --lg: the tokens, blank not counted.")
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
    as_json: Json = False,
) -> None:
    """Tell whether an HLG will build, before building it. Exits with 1 if it won't."""
    from k2scale.forecast.result import Verdict
    from k2scale.graphs.count import TOPOLOGIES

    if topo not in TOPOLOGIES:
        raise unknown("topology", topo, TOPOLOGIES)
    budget = default_memory() if memory is None else parse_bytes(memory)
    sources, store = builds.sources(), Store(results)
    if lg and tokens is not None and not (lang_dir or lm or silence):
        answers = _check_lg(lg, _parse_tokens(tokens), topo, budget, sources, store)
    elif lang_dir and lm and not lg and tokens is None:
        answers = _check_recipe(lang_dir, lm, silence, topo, budget, sources, store)
    else:
        raise BadInputError(_USAGE)

    all_fit = True
    for answer in answers:
        print_json(_fields(answer)) if as_json else _show(answer)
        all_fit &= answer.verdict is Verdict.FITS
    raise typer.Exit(0 if all_fit else 1)


def _parse_tokens(text: str) -> int:
    tokens = parse_count(text)
    if tokens is None or not 1 <= tokens <= _MOST_TOKENS:
        raise BadInputError(
            f"--tokens {text!r} is not a number of tokens. Give the highest id in tokens.txt "
            "below #0, from 1 to 2^31-1, such as 500."
        )
    return tokens


def _check_lg(
    path: Path, tokens: int, topo: str, budget: int, sources: Sources, store: Store
) -> "Iterator[Check]":
    from k2scale.forecast.check_lg import check_lg, count_lg
    from k2scale.forecast.summary import load_summary

    with ConsoleProgress() as progress:
        summary = load_summary(store)
        versions = _versions(sources, summary, progress)
        progress.doing(f"Reading {path}")
        counted = count_lg(path, tokens, topo)
    for version in versions:
        yield check_lg(counted, budget, summary, version)


def _versions(sources: Sources, summary: "Summary", progress: ConsoleProgress) -> list[str | None]:
    """Nothing is installed, and the index is asked only about a version that is not on record."""
    recorded = {each.version for each in summary.limits} | {each.version for each in summary.costs}
    if dataclasses.replace(sources, k2=()) == Sources() and recorded.issuperset(sources.k2):
        return [*dict.fromkeys(sources.k2)] or [None]
    from k2scale.builds.select import select_candidates

    return [candidate.revision.version for candidate in select_candidates(sources, progress)]


def _check_recipe(
    folder: Path,
    lm: Path,
    silence: str | None,
    topo: str,
    budget: int,
    sources: Sources,
    store: Store,
) -> "Iterator[Check]":
    from k2scale.builds.select import select_candidates
    from k2scale.forecast.check_recipe import Prunings, check_recipe
    from k2scale.forecast.inputs import read_recipe
    from k2scale.forecast.summary import load_summary

    with ConsoleProgress() as progress:
        summary = load_summary(store)
        progress.doing(f"Reading {folder} and {lm}")
        curve = Prunings(read_recipe(folder, lm, silence), topo)
        candidates = select_candidates(sources, progress)
    for candidate in candidates:
        with progress:
            answer = check_recipe(curve, budget, summary, candidate.provision(progress), progress)
        yield answer


def _fields(answer: "Check") -> dict[str, Any]:
    fields = dataclasses.asdict(answer)
    for stage, each in zip(answer.stages, fields["stages"], strict=True):
        each["verdict"] = stage.verdict(answer.memory_bytes)
    failure = answer.first_failure
    return {"verdict": answer.verdict, "first_failure": failure and failure.name, **fields}


def _show(answer: "Check") -> None:
    from k2scale.forecast.result import advise, headline

    numbers = ("states", "arcs", "peak memory", "time")
    print_table(
        ("stage", *numbers, "basis", "verdict"),
        (_row(stage, answer.memory_bytes) for stage in answer.stages),
        right=numbers,
    )
    verdict = answer.verdict.value
    out.print(Text.assemble("\n", (verdict, f"bold {_STYLES[verdict]}"), f": {headline(answer)}"))
    for line in (*advise(answer), *answer.notes):
        out.print(line)


def _row(stage: "StageForecast", memory_bytes: int) -> list[str | Text]:
    verdict, peak = stage.verdict(memory_bytes).value, ""
    if stage.peak_bytes and stage.peak_bytes_interval:
        peak = format_bytes(stage.peak_bytes) + _spread(stage.peak_bytes, stage.peak_bytes_interval)
    return [
        stage.name,
        f"{stage.states:,}",
        f"{stage.arcs:,}{_spread(stage.arcs, stage.arcs_interval)}",
        peak,
        "" if stage.seconds is None else format_seconds(stage.seconds),
        stage.basis,
        Text(verdict, _STYLES[verdict]),
    ]


def _spread(value: int, interval: tuple[int, int]) -> str:
    low, high = interval
    return "" if low == high else f" ±{max(high - value, value - low) / max(1, value):.0%}"
