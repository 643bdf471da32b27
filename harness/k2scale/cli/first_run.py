"""`bare.py first-run`. Like the rest of bare.py, it needs only the standard library."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any, Iterable, Sequence

from k2scale import api
from k2scale.errors import UnavailableError
from k2scale.first_run import FirstRun, WorkloadRun
from k2scale.progress import Progress
from k2scale.records.codec import to_json
from k2scale.units import format_bytes, format_seconds

_VERDICTS = {True: "passed", False: "FAILED", None: "not tried"}
_PROBE_SECONDS = 120.0


def run(parser: argparse.ArgumentParser, arguments: Sequence[str], progress: Progress) -> int:
    """`parser` has the flags of every command. Returns the exit status: 1 if a check failed."""
    parser.prog = "bare.py first-run"
    parser.description = (
        "Check the GPU, then run scale and limit for each workload that can run here. "
        "The same command resumes."
    )
    parser.add_argument("workloads", nargs="*", help="default: all the built-in ones")
    parser.add_argument(
        "--minutes", type=float, default=api.DEFAULT_MINUTES, help="when to stop (%(default)g)"
    )
    parser.set_defaults(device="cuda", timeout=_PROBE_SECONDS)
    flags = vars(parser.parse_args(arguments))
    as_json = flags.pop("json")
    result = api.measure_machine(**flags, progress=progress)
    print(json.dumps(_to_json(result)) if as_json else _to_text(result))
    if any(check.passed is False for check in result.checks):
        return 1
    if all(each.obstacle for each in result.workloads):
        raise UnavailableError("No workload can run here. Use a Python with torch, CuPy or k2.")
    return 0


def _to_json(result: FirstRun) -> dict[str, Any]:
    return {
        "device": result.device,
        "checks": [asdict(check) for check in result.checks],
        "workloads": [
            {
                **vars(each),
                "pending": each.pending,
                "scaling": each.scaling and each.scaling.to_json(),
                "largest_point": each.largest_point and to_json(each.largest_point),
                "limit": each.limit and to_json(each.limit),
            }
            for each in result.workloads
        ],
    }


def _to_text(result: FirstRun) -> str:
    checks = [(each.name, _VERDICTS[each.passed], each.detail) for each in result.checks]
    heading = ("workload", f"largest point on {result.device}", "limit")
    parts = [
        _table([("check", "result", "detail"), *checks]),
        _table([heading, *map(_row, result.workloads)]),
    ]
    if any(each.pending for each in result.workloads):
        parts.append("The time ran out. The same command goes on from the saved probes.")
    return "\n\n".join(parts)


def _row(run: WorkloadRun) -> tuple[str, str, str]:
    if run.obstacle:
        return run.workload, "not run", run.obstacle
    curve = "none"
    if last := run.largest_point:
        cost = f"{format_seconds(last.seconds or 0)}, {format_bytes(last.device_peak_bytes or 0)}"
        sampled = last.peak_sampled and last.conditions.device == "cpu"
        curve = f"{last.size:,}: {cost}{' (sampled)' * sampled}{' (unchecked)' * last.unchecked}"
    curve += "" if run.scaling else ", so far"
    return run.workload, curve, run.limit.summary if run.limit else "unfinished"


def _table(rows: Iterable[tuple[str, str, str]]) -> str:
    rows = list(rows)
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{a:<{first}}  {b:<{second}}  {c}" for a, b, c in rows)
