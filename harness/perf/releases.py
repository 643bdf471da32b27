"""Times a k2scale command as this checkout runs it, and as an earlier commit of it does."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from k2scale.probe.sampling import sample_below

CHECKOUT, THIS_PYTHON = Path(__file__).parents[2], Path(sys.executable)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    """Of all its processes together, sampled twice a second."""
    status: int
    output: str


@contextlib.contextmanager
def exported(commit: str) -> Iterator[Path]:
    """The Python of an environment with that commit, which has dependencies of its own."""
    with tempfile.TemporaryDirectory() as folder:
        tree = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        subprocess.run(["tar", "-x", "-C", folder], input=tree, check=True)
        subprocess.run(["make", "-s", "-C", folder, "env", f"PYTHON={THIS_PYTHON}"], check=True)
        yield Path(folder, ".venv", "bin", "python")


def run_command(python: Path, *arguments: str) -> Run:
    """With an empty store, so that nothing is reused but the builds."""
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryFile("w+") as output:
        command = [str(python), "-m", "k2scale", *arguments, "--results", store]
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=output, cwd=store)
        while process.poll() is None:
            peak = max(peak, sample_below(os.getpid()).bytes)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - start
        output.seek(0)
        return Run(seconds, peak, process.returncode, output.read())
