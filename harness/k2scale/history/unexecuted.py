"""The source files that changed between two commits, and that no workload's operation executed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

from k2scale.builds.clone import Clone, GitError
from k2scale.findings.change import Changes
from k2scale.findings.results import group_by
from k2scale.history.searcher import Searcher, Side
from k2scale.records import Revision, Trace
from k2scale.units import counted

_PYTHON = ".py"
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".tcc")
_UNITS = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".f", ".f90", ".rs")
"""A build may compile a copy with another of these endings, as k2's does of each .cu file."""
_INSTALLED = re.compile(r".*/(site|dist)-packages/")


def find_unexecuted(
    repo: str, base: Revision, head: Revision, sides: Sequence[Side], searcher: Searcher
) -> Changes:
    """`sides` are the head's. A build that is no commit of the repository has no changed files."""
    if not (sides and base.commit and head.commit):
        return Changes()
    clone = Clone(repo, sides[0].experiment.progress)
    try:
        every = clone.git("ls-tree", "-rz", "--name-only", head.commit).split("\0")
        differing = "diff-tree", "-r", "-z", "--name-only", "--diff-filter=d"
        changed = clone.git(*differing, base.commit, head.commit).split("\0")
    except GitError as error:
        return Changes(notes=[f"It is not known which source files changed: {error}"])
    python = {path for path in changed if path.endswith(_PYTHON)}
    for side in sides:
        if not python:
            break
        ran = [_INSTALLED.sub("", name) for name in searcher.python_files(side)]
        python -= files_behind(ran, every)
    compiled = {path for path in changed if path.endswith((*_HEADERS, *_UNITS))}
    traces = [side.trace for side in sides if isinstance(side.trace, Trace)]
    executed = files_behind({name for trace in traces for name in trace.sources}, every)
    if executed or not compiled:
        return Changes(unexecuted=sorted(python | compiled - executed))
    cause = "has no line numbers (compile it with -g)" if traces else "was not traced"
    note = (
        f"{head.version} {cause}, so it is not known whether the workloads executed the "
        f"{counted(len(compiled), 'compiled file')} that changed."
    )
    return Changes(unexecuted=sorted(python), notes=[note])


def files_behind(executed: Iterable[str], repository: Collection[str]) -> set[str]:
    """For each executed path, the repository's files whose own paths end most like it."""
    by_stem = group_by(map(PurePosixPath, repository), lambda path: path.stem)
    found: set[str] = set()
    for ran in map(PurePosixPath, executed):
        likeness = {path: _likeness(path, ran) for path in by_stem.get(ran.stem, ())}
        best = max(filter(None, likeness.values()), default=None)
        found |= {str(path) for path in likeness if best and likeness[path] == best}
    return found


def _likeness(path: PurePosixPath, ran: PurePosixPath) -> tuple[int, bool] | None:
    """Of two files with one stem: the folders that they share, and whether they end alike."""
    pairs = list(zip(path.parent.parts[::-1], ran.parent.parts[::-1], strict=False))
    folders = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    is_unit = path.suffix in _UNITS and ran.suffix in _UNITS
    # Other libraries bring headers and modules of the same names, but in folders of their own.
    if is_unit or (path.suffix == ran.suffix and (folders or not pairs)):
        return folders, path.suffix == ran.suffix
    return None
