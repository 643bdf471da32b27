"""The commands of bare.py. They need only the standard library, so they parse with argparse."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from typing import Any

from k2scale import api
from k2scale.builds.env.own_python import this_build
from k2scale.cli import first_run
from k2scale.errors import BadInputError, K2ScaleError
from k2scale.progress import Progress
from k2scale.records import Budget, Probe
from k2scale.runner.experiment import parse_settings
from k2scale.store.codec import to_json


class _PlainProgress(Progress):
    def probed(self, probe: Probe, reused: bool) -> None:
        name = probe.conditions.workload.name
        self.note(f"{name} {probe.size:>15,} {probe.outcome}{' (stored)' * reused}")

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)


def main() -> int:
    logging.basicConfig(format="warning: %(message)s")
    try:
        if sys.argv[1:2] == ["first-run"]:
            return first_run.run(sys.argv[2:], _PlainProgress())
        print(json.dumps(_run(_parser().parse_args())))
    except K2ScaleError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="The flags are those of the k2scale command.",
        epilog="`bare.py first-run` measures all that can run on a GPU: see its --help.",
    )
    parser.add_argument("command", choices=("probe", "limit", "scale"))
    parser.add_argument("workload")
    parser.add_argument("--size")
    parser.add_argument("--from", dest="smallest")
    parser.add_argument("--to", dest="largest")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--memory")
    parser.add_argument("--gpu-memory")
    parser.add_argument("--timeout", type=float, default=Budget.timeout_seconds)
    parser.add_argument("--results", default=api.DEFAULT_RESULTS)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--json", action="store_true", help="the output is always JSON")
    return parser


def _run(flags: argparse.Namespace) -> dict[str, Any]:
    settings = api.RunSettings(
        options=parse_settings(flags.set),
        device=flags.device,
        memory=flags.memory,
        gpu_memory=flags.gpu_memory,
        timeout=flags.timeout,
        results=flags.results,
        fresh=flags.fresh,
        progress=_PlainProgress(),
    )
    build = this_build()
    if flags.command == "probe":
        if flags.size is None:
            raise BadInputError("probe needs --size N.")
        return to_json(api.run_probe(flags.workload, flags.size, build=build, **settings))
    bounds = {"smallest": flags.smallest, "largest": flags.largest}
    if flags.command == "limit":
        return to_json(api.find_limit(flags.workload, build=build, **bounds, **settings))
    return api.measure_scaling(flags.workload, build=build, **bounds, **settings).to_json()
