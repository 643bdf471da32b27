"""Starts the worker in any interpreter: `python boot.py COMMAND_FD REPORT_FD`.

The package is loaded by its path. Putting its parent folder on `sys.path` would show the build
everything else that is installed beside it.
"""

import importlib.util
import sys
from pathlib import Path


def load_package() -> None:
    folder = Path(__file__).resolve().parents[1]
    spec = importlib.util.spec_from_file_location("k2scale", folder / "__init__.py")
    assert spec and spec.loader
    sys.modules["k2scale"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["k2scale"])


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    load_package()
    from k2scale.worker.server import guard

    guard(int(sys.argv[1]), int(sys.argv[2]))
elif __name__ == "__mp_main__":
    # A process that multiprocessing spawns runs this file, and then needs the workload's functions.
    load_package()
    from k2scale.worker.workload import load_in_spawned_process

    load_in_spawned_process()
