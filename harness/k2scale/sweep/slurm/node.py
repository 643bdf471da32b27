"""A search as it runs on a compute node, where Slurm may stop it at any moment."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from k2scale.records import Record
from k2scale.store import Store
from k2scale.sweep.journal import run_journaled
from k2scale.sweep.task import R, Task


class _Continued(BaseException):
    """SIGCONT: Slurm sends it after a suspension, and to every process ahead of SIGTERM."""


class _OwnProbes(Store):
    """For --fresh: a search that begins again may reuse what it has measured itself."""

    def __init__(self, store: Store, ids: set[str]) -> None:
        super().__init__(store.root, store.subfolder)
        self._ids = ids

    def records(self, containing: str = "") -> Iterator[Record]:
        return (record for record in super().records(containing) if record.id in self._ids)

    def append(self, record: Record) -> None:
        super().append(record)
        self._ids.add(record.id)


def run_on_node(task: Task[R], journal: Path, measured: set[str]) -> None:
    """`measured` holds the ids of the probes that earlier jobs ran for this search."""
    # Like nodes count as one machine, or a search could resume only where it began.
    place = [os.environ.get(name, "") for name in ("SLURM_CLUSTER_NAME", "SLURM_JOB_PARTITION")]
    os.environ.setdefault("K2SCALE_MACHINE", " ".join(["slurm", *place]))
    if task.experiment.fresh and task.experiment.store:
        store = _OwnProbes(task.experiment.store, measured)
        task = replace(task, experiment=replace(task.experiment, store=store, fresh=False))
    # submitit would ignore SIGTERM. The worker cleans up after any death of this process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while True:
        # The probe under way is dropped: its time, or its death, would be Slurm's doing.
        with contextlib.suppress(_Continued):
            signal.signal(signal.SIGCONT, _drop_probe)
            run_journaled(task, journal)
            signal.signal(signal.SIGCONT, signal.SIG_DFL)
            return


def _drop_probe(*_: object) -> NoReturn:
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    raise _Continued
