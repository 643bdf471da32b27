"""Small workload files, and experiments on them."""

import textwrap

from k2scale.probe.experiment import Experiment
from k2scale.records import Budget
from k2scale.units import MIB

SETUP = "def setup(size, device):\n    return size\n"
TOUCH = "def touch(mib):\n    return b'x' * int(mib * 2**20)\n"


def write_workload(folder, body, name="toy.py"):
    """A file with `body`, a default `setup` that returns the size, and a `touch` helper."""
    body = textwrap.dedent(body)
    path = folder / name
    path.write_text("\n".join([body, TOUCH, "" if "def setup" in body else SETUP]))
    return path


def experiment(path, memory_mib=256, timeout=Budget.timeout_seconds, **fields):
    return Experiment(str(path), Budget(memory_mib * MIB, timeout), **fields)


def overflowing_at(threshold):
    return f"""
    def run(size):
        if size >= {threshold}:
            raise OverflowError("the index does not fit in int32")
    """
