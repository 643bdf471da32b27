"""The real command in the background, for tests that disturb it while it runs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from k2scale.cli.app import make_app
from k2scale.errors import K2ScaleError
from k2scale.records import Probe
from k2scale.records.store import Store

OWN_PYTHON = ("--python", sys.executable)
TOY_FLAGS = (*OWN_PYTHON, "--memory", "256MiB", "--json")
# Only a hang takes this long. No test may count on anything ending sooner.
HANG_SECONDS = 600

# With the file `hold`, a probe of that size or more writes `held` and waits for `hold` to go.
HOLDING = """
import pathlib, time
def hold(size):
    gate = pathlib.Path("hold")
    if gate.exists() and size >= int(gate.read_text()):
        with open("held", "a") as held:
            held.write(".")
        while gate.exists():
            time.sleep(0.02)
"""


def holding_then_overflowing_at(threshold):
    """Small probes do not look for `hold`, so they are still reused once it has gone."""
    return (
        f"{HOLDING}\ndef run(size):\n    if size >= 100: hold(size)\n"
        f"    if size >= {threshold}:\n        raise OverflowError('not an int32')\n"
    )


def wait_for(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {HANG_SECONDS} s"
        time.sleep(0.02)
    return value


def onsets(limit):
    return [(onset["outcome"], onset["size"]) for onset in limit["onsets"]]


def refusal(*args):
    """The error of a command that ends before any probe. In this process, that is quick."""
    with pytest.raises(K2ScaleError) as raised:
        make_app()([*map(str, args)], standalone_mode=False)
    return raised.value


def stored(folder, kind=Probe):
    return Store(folder / "results").read(kind)


class Harness:
    """Use it in a `with` block. All that it starts carries a mark in its environment."""

    def __init__(self, folder, *args, prefix=(), env=None):
        self.folder, self._mark = folder, uuid.uuid4().hex
        self._out, self._err = (folder / f"{self._mark}.{name}" for name in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "k2scale", *map(str, args)],
                cwd=folder,
                env={**os.environ, **(env or {}), "K2SCALE_TEST_MARK": self._mark},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                # A shell ignores Ctrl-C in its background jobs, and they pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def json(self):
        return [json.loads(line) for line in self._out.read_text().splitlines()]

    def wait(self):
        return self.process.wait(HANG_SECONDS)

    def wait_until_held(self, probes=1):
        held = self.folder / "held"

        def reached():
            assert self.process.poll() is None, self.stderr
            return held.exists() and held.stat().st_size >= probes

        wait_for(reached)

    def send(self, number):
        """Ctrl-C goes to the terminal's whole process group, and the rest to one process."""
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)

    def processes(self):
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
        return found
