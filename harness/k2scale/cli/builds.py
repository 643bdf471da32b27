"""The commands about builds and the machine: versions, exec, cache and doctor."""

from dataclasses import asdict
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Annotated, Any

import typer

from k2scale import api
from k2scale.builds.sources import Sources
from k2scale.cli.flags import BuildFlags, Json
from k2scale.cli.output import ConsoleProgress, err, out, outcome_text, print_json, print_table
from k2scale.units import format_bytes

if TYPE_CHECKING:
    from k2scale.builds.cache import CacheItem
    from k2scale.builds.doctor import CardState, MachineState, SmokeTest
    from k2scale.builds.index.releases import Release


def versions(
    package: Annotated[str, typer.Option(metavar="NAME", help="Whose releases to list.")] = "k2",
    find_links: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR_OR_URL", help="A further source of wheels, as in pip."),
    ] = None,
    python_version: Annotated[
        str | None, typer.Option(metavar="X.Y", help="Judge each release for this Python only.")
    ] = None,
    nightly: Annotated[
        bool, typer.Option("--nightly", help="Also list k2's own wheel page for the device.")
    ] = False,
    device: Annotated[
        str, typer.Option("--device", metavar="DEVICE", help="Judge each release for this device.")
    ] = "cpu",
    as_json: Json = False,
) -> None:
    """List published builds, oldest first, with their dates and commits."""
    sources = Sources(
        package=package,
        find_links=tuple(find_links or ()),
        python_version=python_version,
        nightly=nightly,
        device=device,
    )
    rows = map(_release_fields, api.list_versions(sources))
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table(("version", "date", "commit", "python", "installable"), map(_release_row, rows))


def _release_row(fields: dict[str, Any]) -> list[str]:
    state = "yes, but yanked" if fields["yanked"] else "yes"
    cells = fields["version"], fields["date"], (fields["commit"] or "")[:8], fields["python"]
    installable = state if fields["installable"] else f"no: it {fields['reason']}"
    return [*(cell or "" for cell in cells), installable]


def _release_fields(release: "Release") -> dict[str, Any]:
    origin = release.origin
    return {
        "package": release.package,
        "version": str(release.version),
        "date": release.date and release.date[:10],
        "commit": origin and origin.commit,
        "commit_date": origin and origin.commit_date,
        "python": release.wheel and release.wheel.python,
        "installable": release.problem is None,
        "reason": release.problem,
        "yanked": release.yanked,
    }


def exec_(
    command: Annotated[
        list[str], typer.Argument(metavar="-- python ARGS", help="The command and its arguments.")
    ],
    builds: BuildFlags,
    device: Annotated[str, typer.Option(help="With cuda, the build gets CuPy too.")] = "cpu",
) -> None:
    """Run a command inside a build, where `python` is the build's interpreter."""
    api.exec_in_build(command, builds.sources(device), ConsoleProgress())


def cache_list(as_json: Json = False) -> None:
    """List the cached builds, and what they share."""
    from k2scale.builds.cache import cache_dir

    items = api.list_cache()
    _print_items(items, as_json)
    if not as_json:
        out.print(f"{format_bytes(sum(item.bytes for item in items))} in {cache_dir()}")


def cache_prune(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Remove just these entries, such as k2-1.19."),
    ] = None,
    older_than: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=36500, help="Remove what lay unused so long.")
    ] = api.DEFAULT_UNUSED_DAYS,
    everything: Annotated[
        bool, typer.Option("--all", help="Remove all that is not in use.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Remove cached builds that have not been used lately. Those in use always stay."""
    pruning = api.prune_cache(
        names or (), older_than=0 if everything else older_than, dry_run=dry_run
    )
    _print_items(pruning.removed, as_json)
    for item in pruning.kept:
        err.print(f"Kept {item.entry.path.name}: a running process or another build needs it.")
    if as_json:
        return
    if pruning.removed or pruning.kept or everything:
        size = format_bytes(sum(item.bytes for item in pruning.removed))
        out.print(f"{'Would remove' if dry_run else 'Removed'} {size}.")
    else:
        out.print(f"Nothing has lain unused for {older_than} days. --all removes the rest too.")


def _print_items(items: "list[CacheItem]", as_json: bool) -> None:
    rows = [_item_fields(item) for item in items]
    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        cells = (
            (
                row["kind"],
                row["name"],
                format_bytes(row["bytes"]),
                "in use" if row["in_use"] else (row["last_used"] or "incomplete")[:10],
            )
            for row in rows
        )
        print_table(("kind", "name", "size", "last used"), cells, right=("size",))


def _item_fields(item: "CacheItem") -> dict[str, Any]:
    used = datetime.fromtimestamp(item.last_used, timezone.utc) if item.last_used else None
    return {
        "kind": item.entry.path.parent.name,
        "name": item.entry.path.name,
        "path": str(item.entry.path),
        "bytes": item.bytes,
        "last_used": used and used.isoformat(timespec="seconds"),
        "in_use": item.in_use,
    }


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
    with ConsoleProgress() as progress:
        found, trials = api.examine_machine(builds.sources(), device=device, progress=progress)
    if as_json:
        print_json({**asdict(found), "trials": [asdict(trial) for trial in trials]})
    else:
        _show_machine(found)
        _show_trials(trials)


def _show_machine(found: "MachineState") -> None:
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


def _show_trials(trials: "list[SmokeTest]") -> None:
    out.print()
    if not trials:
        out.print("No build was tried. Name one with --k2 VERSION or --python PATH.")
        return
    print_table(
        ("build", "workload", "device", "outcome", "reason"),
        ((t.build, t.workload, t.device, outcome_text(t.outcome), t.reason) for t in trials),
    )
