"""The commands of bare.py. They need only the standard library, so they parse with argparse."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from dataclasses import asdict
from typing import Any, Iterator, Sequence

from k2scale import api
from k2scale.arguments import DEFAULT_RESULTS
from k2scale.builds.env.own_python import this_build
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError
from k2scale.findings.answer import Answer
from k2scale.first_run import FirstRun, PredictionTest, WorkloadRun
from k2scale.probe.experiment import parse_settings
from k2scale.probe.reuse import may_be_crowded_out
from k2scale.progress import Progress
from k2scale.records import Budget, Probe
from k2scale.records.codec import to_json
from k2scale.units import format_bytes, format_seconds

_CHECK_RESULTS = {True: "passed", False: "FAILED", None: "not tried"}
_FIRST_RUN_TIMEOUT = 120.0


class _PlainProgress(Progress):
    def probed(self, probe: Probe, reused: bool) -> None:
        remark = " (stored)" if reused else ""
        if may_be_crowded_out(probe):
            remark = " beside others, which does not count"
        self.note(f"{probe.conditions.workload.label} {probe.size:>15,} {probe.outcome}{remark}")

    def note(self, text: str) -> None:
        # In one piece, as several threads report.
        sys.stderr.write(f"{text}\n")


def run() -> int:
    logging.basicConfig(format="warning: %(message)s")
    try:
        if sys.argv[1:2] == ["first-run"]:
            return _first_run(sys.argv[2:])
        print(json.dumps(_measure(**vars(_parser().parse_args()))))
    except K2ScaleError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0


def _shared_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--to", dest="largest", metavar="N")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (%(default)s)")
    parser.add_argument("--memory")
    parser.add_argument("--gpu-memory")
    parser.add_argument("--timeout", type=float, default=Budget.timeout_seconds, help="of a probe")
    parser.add_argument("--results", default=DEFAULT_RESULTS)
    parser.add_argument("--json", action="store_true")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = _shared_flags()
    parser.description = "The flags are those of the k2scale command. The output is always JSON."
    parser.epilog = "`bare.py first-run` measures all that can run on a GPU: see its --help."
    parser.add_argument("command", choices=("probe", "limit", "scale"))
    parser.add_argument("workload")
    parser.add_argument("--size")
    parser.add_argument("--from", dest="smallest")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--fresh", action="store_true")
    return parser


def _measure(command: str, workload: str, size: str | None, **flags: Any) -> dict[str, Any]:
    del flags["json"]
    bounds = {end: flags.pop(end) for end in ("smallest", "largest")}
    flags.update(options=parse_settings(flags.pop("set")), progress=_PlainProgress())
    if command == "probe":
        if size is None:
            raise BadInputError("probe needs --size N.")
        return to_json(api.run_probe(workload, size, build=this_build(), **flags))
    if command == "limit":
        return to_json(api.find_limit(workload, build=this_build(), **bounds, **flags))
    return api.measure_scaling(workload, build=this_build(), **bounds, **flags).to_json()


def _first_run(arguments: Sequence[str]) -> int:
    """Returns the exit status: 1 if a check failed."""
    parser = _shared_flags()
    parser.prog = "bare.py first-run"
    parser.description = (
        "Run each workload once, test the known limits and the predicted memory, and then run "
        "scale and limit. It ends with the predictions that were contradicted. "
        "The same command resumes."
    )
    parser.add_argument("workloads", nargs="*", help="default: all the built-in ones")
    parser.add_argument(
        "--minutes", type=float, default=api.DEFAULT_MINUTES, help="when to stop (%(default)g)"
    )
    parser.set_defaults(device="cuda", timeout=_FIRST_RUN_TIMEOUT)
    flags = vars(parser.parse_args(arguments))
    as_json = flags.pop("json")
    result = api.measure_machine(**flags, progress=_PlainProgress())
    print(json.dumps(_to_json(result)) if as_json else _to_text(result))
    if any(check.passed is False for check in result.checks):
        return 1
    if all(run.obstacle for run in result.workloads):
        raise UnavailableError("No workload can run here. Use a Python with torch, CuPy or k2.")
    return 0


def _to_json(result: FirstRun) -> dict[str, Any]:
    return {
        "device": result.device,
        "checks": [asdict(check) for check in result.checks],
        "workloads": [
            {
                **vars(run),
                "pending": run.pending,
                "scaling": run.scaling and run.scaling.to_json(),
                "largest_point": run.largest_point and to_json(run.largest_point),
                "limit": run.limit and to_json(run.limit),
                "first_probe": run.first_probe and to_json(run.first_probe),
            }
            for run in result.workloads
        ],
        "predictions": [
            {**vars(test.expected), "verdict": test.verdict, "detail": test.detail}
            for test in result.predictions
        ],
    }


def _to_text(result: FirstRun) -> str:
    checks = [(check.name, _CHECK_RESULTS[check.passed], check.detail) for check in result.checks]
    heading = ("workload", f"largest point on {result.device}", "limit")
    parts = [
        _table([("check", "result", "detail"), *checks]),
        _table([heading, *map(_row, result.workloads)]),
    ]
    if any(run.pending for run in result.workloads):
        parts.append("The time ran out. The same command goes on from the saved probes.")
    if result.predictions:
        parts += _about_predictions(result.predictions)
    return "\n\n".join(parts)


def _about_predictions(tests: Sequence[PredictionTest]) -> Iterator[str]:
    held, untested, contradicted = (
        [test for test in tests if test.verdict is verdict]
        for verdict in (Answer.PASS, Answer.UNKNOWN, Answer.FAIL)
    )
    if untested:
        rows = [(test.expected.label, test.expected.statement, test.detail) for test in untested]
        yield _table([("not tested", "prediction", "why"), *rows])
    yield (
        f"Predictions: {len(held)} held, {len(untested)} not tested, "
        f"{len(contradicted)} contradicted."
    )
    for test in contradicted:
        expected = test.expected
        yield (
            f"Contradicted: {expected.label} {expected.statement}, {expected.source}.\n"
            f"  Measured here: {test.detail}"
        )


def _row(run: WorkloadRun) -> tuple[str, str, str]:
    if run.obstacle:
        return run.workload, "not run", run.obstacle
    curve = "none"
    if first := run.first_probe:
        curve = f"{first.size:,}: {first.outcome}, not timed"
    if last := run.largest_point:
        cost = f"{format_seconds(last.seconds or 0)}, {format_bytes(last.device_peak_bytes or 0)}"
        curve = f"{last.size:,}: {cost}"
        if last.peak_sampled and last.conditions.device == "cpu":
            curve += " (sampled)"
        if last.unchecked:
            curve += " (unchecked)"
    if not run.scaling:
        curve += ", so far"
    return run.workload, curve, run.limit.summary if run.limit else "unfinished"


def _table(rows: Sequence[tuple[str, str, str]]) -> str:
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{a:<{first}}  {b:<{second}}  {c}" for a, b, c in rows)
