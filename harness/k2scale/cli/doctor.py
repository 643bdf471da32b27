"""`doctor`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from k2scale.cli.flags import BuildFlags, Json
from k2scale.cli.groups import expand_groups
from k2scale.cli.output import ConsoleProgress, out, outcome_text, print_json, print_table
from k2scale.runner.device import require_device
from k2scale.units import format_bytes

if TYPE_CHECKING:
    from k2scale.jobs.doctor import CardState, Survey, Trial


def register(app: typer.Typer) -> None:
    app.command()(expand_groups(doctor))


def doctor(
    builds: BuildFlags,
    device: Annotated[
        str | None,
        typer.Option("--device", metavar="DEVICE", help="Where to try builds. Default: a GPU."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the memory budget, driver and cards, and try builds on a card.

    It tries the builds that the flags name, or else the cached k2 builds.
    """
    from k2scale.builds.select import select_candidates
    from k2scale.jobs.doctor import survey, try_build

    found = survey()
    target = require_device(device or ("cuda" if found.cards else "cpu"))
    is_named = builds != BuildFlags()
    if not is_named and (device or found.cards):
        builds = replace(builds, k2=found.cached_k2)
    trials: list[Trial] = []
    if is_named or builds.k2:
        with ConsoleProgress() as progress:
            for candidate in select_candidates(builds.sources(target), progress):
                trials += try_build(candidate, target, progress)
    if as_json:
        print_json({**asdict(found), "trials": [asdict(trial) for trial in trials]})
    else:
        _show_survey(found)
        _show_trials(trials)


def _show_survey(found: "Survey") -> None:
    machine, available = found.machine, format_bytes(found.available_bytes)
    driver = found.cuda and f"{found.driver or 'unknown version'}, runs CUDA up to {found.cuda}"
    lines = [
        ("machine", f"{machine.cpu}, {machine.cores} cores, {machine.os}"),
        ("memory", f"{available} available of {format_bytes(machine.memory_bytes)}"),
        ("budget", f"{format_bytes(found.budget_bytes)} a probe, unless --memory is given"),
        ("cache", found.cache),
        ("cached k2", ", ".join(found.cached_k2) or "none"),
        ("driver", driver or "none"),
        *((card.device, _describe(card)) for card in found.cards),
    ]
    if found.gpu_problem:
        lines.append(("GPU", f"none: {found.gpu_problem}"))
    for name, text in lines:
        out.print(f"{name:<10} {text}")


def _describe(card: "CardState") -> str:
    used = "" if card.used_bytes is None else f", {format_bytes(card.used_bytes)} in use"
    return f"{card.name}, compute {card.capability}, {format_bytes(card.total_bytes)}{used}"


def _show_trials(trials: "list[Trial]") -> None:
    out.print()
    if not trials:
        out.print("No build was tried. Name one with --k2 VERSION or --python PATH.")
        return
    print_table(
        ("build", "workload", "device", "outcome", "reason"),
        ((t.build, t.workload, t.device, outcome_text(t.outcome), t.reason) for t in trials),
    )
