"""`profile`: where an operation's memory goes."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import BuildFlags, Json, ProbeFlags, Size, WorkloadArgument
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.profile import SiteChange, compare_sites
from k2scale.records import Outcome, Phase
from k2scale.records.codec import to_json
from k2scale.units import format_bytes

if TYPE_CHECKING:
    from k2scale.profile import Profile

# Smaller shares of the heap peak are noise in a table.
_LEAST_SHARE = 0.001


def profile(
    workload: WorkloadArgument,
    size: Size,
    folder: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where captures and flame graphs go.")
    ],
    builds: BuildFlags,
    flags: ProbeFlags,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many sites to list.")] = 10,
    as_json: Json = False,
) -> None:
    """Show where an operation's memory goes, with memray. With two builds, show what changed."""
    progress, before = ConsoleProgress(), None
    profiles = api.profile_memory(
        workload, size, folder, builds.sources(), **flags.settings(progress)
    )
    for result in progress.each(profiles):
        # Against a build whose holders are unknown, every function would seem to have changed.
        before = None if result.unknown or (before and before.unknown) else before
        if as_json:
            print_json(_as_json(result, before, top))
        else:
            _print_profile(result, top)
            if before:
                _print_changes(before, result, top)
        before = result


def _as_json(result: Profile, before: Profile | None, top: int) -> dict[str, Any]:
    changes = compare_sites(before.sites, result.sites) if before else []
    return {
        **to_json(result.probe),
        "kind": "profile",
        "heap_peak_bytes": None if result.unknown else result.heap_peak_bytes,
        "capture": str(result.capture.absolute()),
        "flame_graph": str(result.flame_graph.absolute()),
        "cuda_snapshot": result.cuda_snapshot and str(result.cuda_snapshot.absolute()),
        "sites": [asdict(site) for site in result.sites[:top]],
        "unknown": result.unknown,
        "compared_with": before and asdict(before.probe.conditions.build),
        "changes": [asdict(change) for change in changes[:top]],
    }


def _print_profile(result: Profile, top: int) -> None:
    # A time taken under memray is no measure of the operation.
    show.probe(replace(result.probe, seconds=None, setup_seconds=None))
    peak = result.heap_peak_bytes
    until = " until the probe ended" if _cut_short(result) else ""
    total = f"{format_bytes(peak)} allocated{until} (measured)"
    out.print(f"  {_peak_name(result) + ':':<13}{result.unknown or total}\n")
    rows = [
        (
            format_bytes(site.bytes),
            f"{site.bytes / peak:.0%}",
            f"{site.allocations:,}",
            site.function,
            site.caller,
        )
        for site in result.sites[:top]
        if site.bytes > peak * _LEAST_SHARE
    ]
    if rows:
        numbers = ("at the peak", "share", "blocks")
        print_table((*numbers, "function", "called from"), rows, right=numbers)
    if _was_refused(result):
        out.print("\nThe request that was refused allocated nothing, so it is not among the sites.")
    out.print(f"\nFlame graph: {result.flame_graph}\nCapture:     {result.capture}")
    if result.cuda_snapshot:
        out.print(f"GPU memory:  {result.cuda_snapshot}")
    if result.probe.conditions.device != "cpu":
        out.print("The flame graph and the capture are the host's, with the driver's mappings.")
    out.print()


def _print_changes(before: Profile, after: Profile, top: int) -> None:
    old, new = (result.probe.conditions.build.label for result in (before, after))
    total = SiteChange(_peak_name(after), before.heap_peak_bytes, after.heap_peak_bytes)
    least = max(total.before_bytes, total.after_bytes) * _LEAST_SHARE
    changes = [
        change for change in compare_sites(before.sites, after.sites) if abs(change.growth) > least
    ]
    out.print(f"What changed from {old} to {new}:")
    rows = [
        (
            format_bytes(change.before_bytes),
            format_bytes(change.after_bytes),
            f"{'+' if change.growth > 0 else ''}{format_bytes(change.growth)}",
            change.function,
        )
        for change in (total, *changes[:top])
    ]
    numbers = ("before", "after", "change")
    print_table((*numbers, "function"), rows, right=numbers)
    if _cut_short(before) or _cut_short(after):
        out.print(
            "A probe that failed stopped early, so its figures cover only a part of the work."
        )


def _peak_name(result: Profile) -> str:
    return "heap peak" if result.probe.conditions.device == "cpu" else "card peak"


def _was_refused(result: Profile) -> bool:
    probe = result.probe
    return _cut_short(result) and probe.outcome is Outcome.OOM and probe.kill_reason is None


def _cut_short(result: Profile) -> bool:
    probe = result.probe
    return probe.outcome is not Outcome.OK and probe.phase is Phase.RUN and probe.seconds is None
