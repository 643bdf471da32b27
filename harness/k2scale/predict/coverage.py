"""What a workload's traced runs and rehearsals saw, and what they could not."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

from k2scale.predict.exchange import Library, Obstacle, Report
from k2scale.predict.libraries import BACKENDS, Selection, matches
from k2scale.probe.transcript import Transcript, anonymize
from k2scale.records import Probe

_UNKNOWN_INSTRUCTION = re.compile(r"unhandled instruction bytes: (0x\w+)")
_SYSTEM_HEADERS = ("/usr/include/", "/usr/lib/")
_KEPT_PARTS = 3
"""Of a source's path. They tell the files of a project apart, and do not name its machine."""
_OBSTACLES = {
    Obstacle.OTHER_PROCESS: "starts another program or keeps a process running",
    Obstacle.SOCKET: "opens a socket",
    Obstacle.UNCOPIED_FILE: "changes a file that cannot be copied, such as one over 1 GiB",
}


class Coverage:
    def __init__(self, selection: Selection) -> None:
        self.obstacles: set[Obstacle] = set()
        self.unarmed_failures: list[Probe] = []
        """The runs that failed with nothing changed."""
        self.compared_output = False
        self._selection = selection
        self._libraries: set[Library] = set()
        self._sources: set[tuple[str, str]] = set()
        self._runs_of_path: Counter[str] = Counter()
        self._runs = 0
        self._worked_in_subprocess = False
        self._missing_instruction = ""
        self._began = time.time()
        self._files_of_runs: set[str] = set()
        self._possible_caches: list[str] = []

    def add_run(self, probe: Probe, report: Report | None, seen: Transcript) -> None:
        self._missing_instruction = self._missing_instruction or missing_instruction(probe)
        if report:
            # What the first run starts or reads, as a lazy import may, does not grow with the size.
            if self._runs:
                self._worked_in_subprocess |= "subprocess" in seen.last
                own_files = seen.files_of_run - self._files_of_runs
                self._possible_caches += filter(self._is_older_data, sorted(own_files))
            self._files_of_runs |= seen.files_of_run
            self._runs += 1
            self._libraries.update(report.libraries)
            self._sources.update(report.sources)
            self._runs_of_path.update(found.path for found in report.libraries if found.traced)

    def _is_older_data(self, name: str) -> bool:
        path = Path(name)
        is_code = path.suffix == ".py" or ".so" in path.suffixes
        try:
            return not is_code and path.is_file() and path.stat().st_ctime < self._began
        except OSError:
            return False

    @property
    def untraced_paths(self) -> set[str]:
        return {library.path for library in self._libraries} - set(self._runs_of_path)

    def library_names(self, traced: bool) -> list[str]:
        """Those that worked during the operation, in any run."""
        paths = self._runs_of_path if traced else self.untraced_paths
        return sorted({PurePath(path).name for path in paths})

    def source_names(self) -> list[str]:
        """The source files whose code ran during the operation, by the ends of their paths."""
        paths = {os.path.normpath(PurePath(folder, name)) for name, folder in self._sources}
        own = (anonymize(path, []) for path in paths if not path.startswith(_SYSTEM_HEADERS))
        return sorted({"/".join(path.strip("/").split("/")[-_KEPT_PARTS:]) for path in own})

    def doubts(self, has_failed_rehearsal: bool) -> list[str]:
        """Each says what is missing, and what would settle it."""
        return [*self._unseen_work(), *(() if has_failed_rehearsal else self._unrehearsed())]

    def _unseen_work(self) -> Iterator[str]:
        runtime, torch = self._selection.runtime, self._selection.torch
        if self._missing_instruction:
            yield self._missing_instruction
        if self._worked_in_subprocess:
            yield (
                "The operation works in a subprocess, which is not traced. "
                "Have `run` call that code in its own process."
            )
        if self._possible_caches:
            yield (
                "At some sizes `run` reads a file that is older than the trace, such as "
                f"{PurePath(self._possible_caches[0]).name}, so it may skip the work. If that is a "
                "cache, clear it or turn it off. If it is an input, have `setup` open it too."
            )
        for path in sorted(self.untraced_paths):
            if not matches(path, [*runtime, *BACKENDS, *torch]):
                name = PurePath(path).name
                yield f"{name} worked, but was not traced. --library {name} traces it."
        # Kernels that torch generates are part of torch.
        callers = (library for library in self._libraries if library.called_generated_code)
        if any(library.traced or not matches(library.path, torch) for library in callers):
            yield (
                "The operation runs code that is compiled at run time, which is not traced. "
                "Compile it into a library, or probe the size that you need."
            )
        # A law needs the same instruction in several runs.
        if list(self._runs_of_path.values()).count(1) > max(1, self._runs / 2):
            yield (
                "Each run loads a library from another file, so no value could be followed. "
                "Load it once, at the top of the workload."
            )

    def _unrehearsed(self) -> Iterator[str]:
        for obstacle in sorted(self.obstacles):
            yield (
                f"It was not rehearsed, to keep your files safe: it {_OBSTACLES[obstacle]}. "
                "Leave that out of the workload, or probe the size that you need."
            )
        if self.unarmed_failures:
            first = min(self.unarmed_failures, key=lambda probe: probe.size)
            yield (
                f"At size {first.size:,} it gives {first.outcome} even with nothing rehearsed. "
                "Probe that size: if it passes there, it cannot work on copies of its files."
            )


def missing_instruction(probe: Probe) -> str:
    """Empty unless the run met an instruction that valgrind does not know."""
    unknown = _UNKNOWN_INSTRUCTION.search(probe.evidence.stderr)
    if not unknown:
        return ""
    kind = "AVX-512" if unknown[1] == "0x62" else "an instruction"
    return (
        f"Valgrind lacks {kind}, which the library ran at size {probe.size:,}. "
        "Build it for an older processor, as with -march=haswell."
    )
