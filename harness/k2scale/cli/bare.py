"""The commands of bare.py. They need only the standard library, so they parse with argparse."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from typing import Any

from k2scale import api
from k2scale.arguments import DEFAULT_RESULTS
from k2scale.builds.env.own_python import this_build
from k2scale.cli import first_run
from k2scale.errors import BadInputError, K2ScaleError
from k2scale.probe.experiment import parse_settings
from k2scale.progress import Progress
from k2scale.records import Budget, Probe
from k2scale.records.codec import to_json


class _PlainProgress(Progress):
    def probed(self, probe: Probe, reused: bool) -> None:
        name = probe.conditions.workload.name
        self.note(f"{name} {probe.size:>15,} {probe.outcome}{' (stored)' * reused}")

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)


def run() -> int:
    logging.basicConfig(format="warning: %(message)s")
    try:
        if sys.argv[1:2] == ["first-run"]:
            return first_run.run(_shared_flags(), sys.argv[2:], _PlainProgress())
        print(json.dumps(_run(**vars(_parser().parse_args()))))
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


def _run(command: str, workload: str, size: str | None, **flags: Any) -> dict[str, Any]:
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
