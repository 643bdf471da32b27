"""A standalone script that shows an onset, made from the workload's own source."""

from __future__ import annotations

import itertools
import math
import re
import tempfile
import textwrap
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from k2scale.errors import BadInputError
from k2scale.findings.margins import interval, likely_error
from k2scale.findings.sites import limiting
from k2scale.findings.wording import describe_failure, describe_onset, describe_value
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober, Stage
from k2scale.records import Basis, Conditions, Limit, Onset, Outcome, Site, Trace
from k2scale.reproducer.whole import copy_whole
from k2scale.units import MAX_SIZE
from k2scale.worker.script import PLACEHOLDER

# A wall is noisy, and a script's own limit leaves out the libraries: at the onset it would pass.
_PAST_THE_WALL = 1.25
_LARGEST_SCRIPT = 2**26
_CHECKSUM_LINE = b"# Unedited since k2scale wrote it, so --reproducer may replace it: %08x\n"
_COMMAND = """import re, subprocess

def setup(size, device, **options):
    values = dict(dict(batch=size), **options, size=size, device=device)
    return [re.sub({placeholder!r}, lambda name: str(values[name[1]]), word) for word in {words!r}]

run = subprocess.check_call
"""
# A workload's functions may be missing, or imported, so the script looks them up as a probe does.
_CHECK = """\
found = globals()
verdict = check(inputs, result) if "check" in found else None
if verdict is False or "bool" in str(getattr(verdict, "dtype", "")) and not verdict.all():
    raise AssertionError("check returned False")
if "counts" in found and "observed" in found:
    import inspect
    taken = inspect.signature(counts).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in taken.values())
    given = inspect.signature(setup).bind(size, device, **{options!r})
    given.apply_defaults()
    options = dict(list(given.arguments.items())[2:])
    if "device" in taken:
        options["device"] = device
    expected = counts(size, **{{k: v for k, v in options.items() if takes_any or k in taken}})
    for name, count in observed(result).items():
        if expected.get(name, count) != count:
            raise AssertionError(f"{{count}} {{name}}, where {{expected[name]}} were expected")
"""


@dataclass(frozen=True)
class Reproduced:
    conditions: Conditions
    onset: Onset | None = None
    script: str = ""


class ScriptFiles:
    """Refuses, as it is made, a path that cannot be written or holds someone else's file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: list[Path] = []
        try:
            if _is_users_file(path):
                raise BadInputError(
                    f"--reproducer {path} exists, and k2scale did not write it, or it has been "
                    "edited since. Give another path, or remove the file."
                )
            with path.open("a") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
                pass
        except OSError as error:
            raise BadInputError(
                f"Cannot write --reproducer {path}: {error.strerror}. "
                "Give a file in a folder that exists and is writable."
            ) from error

    def save(self, found: Reproduced, one_of_several: bool) -> str:
        """Returns a sentence on what was done."""
        conditions, onset = found.conditions, found.onset
        if onset is None:
            return f"No reproducer was written: {conditions.label} has no onset to reproduce."
        # A search is long, and the path may have been taken since it began.
        is_free = not one_of_several and not _is_users_file(self._path)
        path = self._path if is_free else self._named_for(conditions)
        script = found.script.encode(errors="backslashreplace")
        path.write_bytes(script + _CHECKSUM_LINE % zlib.crc32(script))
        self._written.append(path)
        verb = "should reproduce" if onset.basis is Basis.PREDICTED else "reproduces"
        return f"Wrote {path}, which {verb} the onset of {onset.outcome} at {onset.size:,}."

    def _named_for(self, conditions: Conditions) -> Path:
        """The path with the build and the workload in its name, and a number where they recur."""
        words = f"{conditions.build.label} {conditions.workload.name.removesuffix('.py')}"
        stem = "-".join([self._path.stem, *re.findall(r"[\w.+]+", words)])
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        paths = (self._path.with_name(f"{stem}{end}{self._path.suffix}") for end in endings)
        return next(
            path for path in paths if path not in self._written and not _is_users_file(path)
        )


def _is_users_file(path: Path) -> bool:
    """Whether writing there would lose anything but an earlier script."""
    if not path.is_file() or not path.stat().st_size:
        return False
    if path.stat().st_size > _LARGEST_SCRIPT:
        return True
    content, length = path.read_bytes(), len(_CHECKSUM_LINE % 0)
    return content[-length:] != _CHECKSUM_LINE % zlib.crc32(content[:-length])


def search_and_reproduce(
    search: Callable[[Build, Experiment], Limit], build: Build, experiment: Experiment
) -> tuple[Limit, Reproduced]:
    """Also make a script for the first overflow, met or rehearsed, or else for the wall.

    That takes a probe, so it is done where the search has its memory and card.
    """
    limit = search(build, experiment)
    onsets = [
        *limit.onsets,
        *(_expected(site) for site in limit.predicted if site.failed_rehearsal),
    ]
    onset = min(onsets, key=lambda onset: (onset.outcome.is_wall, onset.size), default=None)
    return limit, _reproduce(limit.conditions, onset, build, experiment)


def reproduce_trace(trace: Trace, build: Build, experiment: Experiment) -> Reproduced:
    """A script for the first site that is not harmless."""
    onset = next(map(_expected, limiting(trace.sites)), None)
    return _reproduce(trace.conditions, onset, build, experiment)


def _expected(site: Site) -> Onset:
    size = site.fails_from or site.size
    return Onset(
        Outcome.OVERFLOW,
        size if site.exact or site.failed_at else interval(size, likely_error(site)).high,
        Basis.MEASURED if site.failed_at else Basis.PREDICTED,
        note=f"{describe_value(site)} The site is {site.verdict}: "
        f"{describe_failure(site)}. This size may need more memory than the machine has.",
        function=site.function,
    )


def _reproduce(
    conditions: Conditions, onset: Onset | None, build: Build, experiment: Experiment
) -> Reproduced:
    if onset is None:
        return Reproduced(conditions)
    case = _failing_case(build, experiment, conditions, onset)
    workload = find_workload(case.workload)
    # Where no probe has seen the failure, it may be a silent one.
    wrong = onset.outcome is Outcome.WRONG or not onset.probe_id
    check = _CHECK.format(options=case.options).splitlines() if wrong else []
    if workload.command:
        source = _COMMAND.format(words=workload.command.words, placeholder=PLACEHOLDER.pattern)
        check = []
    else:
        source = copy_whole(workload.source, workload.path.parent)
    parts = (_header(conditions, onset), source, _main(conditions, onset, case, check, source))
    return Reproduced(conditions, onset, "\n".join(parts))


def _failing_case(
    build: Build, experiment: Experiment, conditions: Conditions, onset: Onset
) -> Stage:
    """For a derived onset that is the stage, which fails within the memory at hand."""
    if onset.basis is Basis.DERIVED and onset.stage:
        with Prober(build, replace(experiment, store=None)) as prober:
            stages = prober.stages(onset.size)
        for stage in sorted(stages, key=lambda stage: -stage.size):
            own = replace(experiment, workload=stage.workload, options=stage.options, store=None)
            with Prober(build, own) as prober:
                if prober.conditions.workload.label == onset.stage:
                    return stage
    # The record has no folders in its options, and only the loaded file knows all their types.
    with Prober(build, replace(experiment, device="cpu", store=None)) as prober:
        options = {key: prober.options[key] for key in conditions.workload.changed}
    size = onset.size
    if onset.outcome.is_wall:
        size = min(math.ceil(size * _PAST_THE_WALL), onset.until or MAX_SIZE)
    return Stage(experiment.workload, options, size)


def _header(conditions: Conditions, onset: Onset) -> str:
    build = conditions.build
    versions = {"commit": build.commit, "Python": build.python, "torch": build.torch}
    known = ", ".join(f"{name} {value}" for name, value in versions.items() if value)
    paragraphs = [
        f"{conditions.workload.label}: {describe_onset(onset)}. {onset.note}",
        f"Found by k2scale on {build.label} ({known}). An argument sets another size.",
    ]
    lines = (line for text in paragraphs for line in textwrap.wrap(text.replace("\0", ""), 98))
    return "".join(f"# {line}\n" for line in lines)


def _main(conditions: Conditions, onset: Onset, case: Stage, check: list[str], source: str) -> str:
    limits = conditions.limits
    guards = {
        Outcome.OOM: [
            "import resource",
            "# The memory budget, so that the script fails and the machine does not.",
            f"resource.setrlimit(resource.RLIMIT_DATA, ({limits.memory_bytes},) * 2)",
        ],
        Outcome.TIMEOUT: [
            "import signal",
            f"signal.setitimer(signal.ITIMER_REAL, {limits.timeout_seconds})  # the deadline",
        ],
    }
    arguments = ["size", "device", *(f"{k}={v!r}" for k, v in case.options.items())]
    lines = [
        "import sys",
        *(guards.get(onset.outcome, []) if conditions.device == "cpu" else []),
        f"size = int(sys.argv[1]) if len(sys.argv) > 1 else {case.size:_}",
        f"device = {conditions.device!r}",
        f"inputs = setup({', '.join(arguments)})",
        "result = run(inputs)" if check else "run(inputs)",
        *check,
        'print("passed at size", size)',
    ]
    # In a function, its names cannot replace the workload's globals.
    body = textwrap.indent("\n".join(lines), "    ")
    name = "reproduce"
    while name in source:
        name += "_"
    return f'def {name}():\n{body}\n\nif __name__ == "__main__":\n    {name}()\n'
